"""Ridge regression with exact leave-one-group-out predictions, for free cross-validation."""

import numpy as np
from numpy.typing import NDArray

from paddlecnn.data.image_set import Indices
from paddlecnn.data.memory import Mask
from paddlecnn.tasks import Floats

INTERCEPT = 3.0
"""A constant feature. The others together have a length of 1, so this one is hardly penalised."""
CHUNK_ROWS = 2048
"""Rows are turned into float64 so many at a time, to save memory."""


class Ridge:
    """One eigendecomposition serves every penalty, and every group that is left out."""

    def __init__(self, features: Floats, targets: Floats, importance: Floats) -> None:
        """`importance` weighs each row's squared error."""
        self._root = np.sqrt(importance)[:, None]
        rows = np.hstack([features, np.full((len(features), 1), INTERCEPT, np.float32)])
        rows *= self._root
        self._targets = targets * self._root
        self._wide = rows.shape[0] <= rows.shape[1]
        gram = rows @ rows.T if self._wide else rows.T @ rows
        variances, self._vectors = np.linalg.eigh(gram.astype(np.float64))
        self._variances = np.maximum(variances, 0)
        # `_rotated` has the rows in coordinates that are uncorrelated.
        if self._wide:
            self._rows, self._rotated = rows, self._vectors * np.sqrt(self._variances)
        else:
            self._rotated = rows @ self._vectors.astype(np.float32)
        self._products = self._rotated.T @ self._targets

    def solve(self, penalty: float) -> tuple[Floats, Floats]:
        """The weight, as [outputs, features], and the bias."""
        coefficients = self._coefficients(penalty)
        if self._wide:
            solution = (self._targets - self._rotated @ coefficients).T @ self._rows / penalty
        else:  # With many rows, the formula above would magnify the rounding of their sums.
            solution = (self._vectors @ coefficients).T
        return solution[:, :-1].astype(np.float32), (solution[:, -1] * INTERCEPT).astype(np.float32)

    def held_out(self, penalty: float, groups: Indices, wanted: Mask | None = None) -> Floats:
        """What a fit without each row's group would predict for that row: for all, or those wanted.

        A group's residuals r become (I - H)^-1 r, where H is its block of the hat matrix.
        """
        coefficients, lengths = self._coefficients(penalty), np.sqrt(self._variances + penalty)
        needed = np.flatnonzero(np.isin(groups, groups if wanted is None else groups[wanted]))
        order = needed[np.argsort(groups[needed], kind="stable")]
        _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
        predictions = np.zeros(self._targets.shape, np.float32)
        for size in np.unique(sizes):
            members = order[starts[sizes == size, None] + np.arange(size)]
            for rows in np.array_split(members, min(len(members), members.size // CHUNK_ROWS + 1)):
                rotated, targets = self._rotated[rows], self._targets[rows]
                fitted = np.tensordot(rotated, coefficients, 1)
                residuals = _undo_fit(rotated / lengths, targets - fitted)
                predictions[rows] = (targets - residuals) / self._root[rows]
        return predictions if wanted is None else predictions[wanted]

    def _coefficients(self, penalty: float) -> NDArray[np.float64]:
        return np.asarray(self._products / (self._variances + penalty)[:, None])


def _undo_fit(factors: NDArray[np.float64], residuals: NDArray[np.float64]) -> NDArray[np.float64]:
    """(I - F F')^-1 r for a stack of groups, by the smaller of two equal formulas (Woodbury)."""
    size, rank = factors.shape[1:]
    transposed = factors.transpose(0, 2, 1)
    if size == 1:  # A solver is slow on a stack of single numbers.
        return np.asarray(residuals / (1 - factors @ transposed))
    if size <= rank:
        return np.asarray(np.linalg.solve(np.eye(size) - factors @ transposed, residuals))
    inner = np.linalg.solve(np.eye(rank) - transposed @ factors, transposed @ residuals)
    return np.asarray(residuals + factors @ inner)
