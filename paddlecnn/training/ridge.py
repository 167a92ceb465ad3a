"""Ridge regression with exact leave-one-group-out predictions, for free cross-validation."""

import numpy as np
from numpy.typing import NDArray

from paddlecnn.data.image_set import Indices
from paddlecnn.tasks import Floats

INTERCEPT = 3.0
"""A constant feature. The others together have a length of 1, so this one is hardly penalised."""


class Ridge:
    """One eigendecomposition serves every penalty, and every group that is left out."""

    def __init__(self, features: Floats, targets: Floats, importance: Floats) -> None:
        """`importance` weighs each row's squared error."""
        self._root = np.sqrt(importance)[:, None]
        constant = np.full((len(features), 1), INTERCEPT, np.float32)
        self._rows = np.hstack([features, constant]) * self._root
        self._targets = (targets * self._root).astype(np.float64)
        wide = self._rows.shape[0] <= self._rows.shape[1]
        gram = self._rows @ self._rows.T if wide else self._rows.T @ self._rows
        variances, vectors = np.linalg.eigh(gram.astype(np.float64))
        self._variances = np.maximum(variances, 0)
        # The rows, in coordinates that are uncorrelated.
        self._rotated = vectors * np.sqrt(self._variances) if wide else self._rows @ vectors

    def solve(self, penalty: float) -> tuple[Floats, Floats]:
        """The weight, as [outputs, features], and the bias."""
        solution = self._residuals(penalty).T @ self._rows / penalty
        return solution[:, :-1].astype(np.float32), (solution[:, -1] * INTERCEPT).astype(np.float32)

    def held_out(self, penalty: float, groups: Indices) -> Floats:
        """What a fit without each row's group would predict for that row.

        A group's residuals r become (I - H)^-1 r, where H is its block of the hat matrix.
        """
        residuals = self._residuals(penalty)
        factors = self._rotated / np.sqrt(self._variances + penalty)
        order = np.argsort(groups, kind="stable")
        _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
        for size in np.unique(sizes):
            rows = order[starts[sizes == size, None] + np.arange(size)]
            residuals[rows] = _undo_fit(factors[rows], residuals[rows])
        return np.asarray((self._targets - residuals) / self._root, np.float32)

    def _residuals(self, penalty: float) -> NDArray[np.float64]:
        projected = self._rotated.T @ self._targets / (self._variances + penalty)[:, None]
        return np.asarray(self._targets - self._rotated @ projected)


def _undo_fit(factors: NDArray[np.float64], residuals: NDArray[np.float64]) -> NDArray[np.float64]:
    """(I - F F')^-1 r for a stack of groups, by the smaller of two equal formulas (Woodbury)."""
    size, rank = factors.shape[1:]
    transposed = factors.transpose(0, 2, 1)
    if size <= rank:
        return np.asarray(np.linalg.solve(np.eye(size) - factors @ transposed, residuals))
    inner = np.linalg.solve(np.eye(rank) - transposed @ factors, transposed @ residuals)
    return np.asarray(residuals + factors @ inner)
