"""Lays out a confusion matrix, for 2 classes or for thousands. Lengths are in pixels."""

from dataclasses import dataclass

import numpy as np

from paddlecnn.results import Evaluation

MOST_CLASSES = 100
MOST_IN_A_COLUMN = 12
_NAME_LETTERS = 16


@dataclass(frozen=True)
class Matrix:
    names: list[str]
    cells: list[tuple[int, int, int, float]]
    """The row, column, count and share of its row, for each cell that is not empty."""

    @property
    def wide(self) -> bool:
        return len(self.names) > MOST_IN_A_COLUMN

    @property
    def cell(self) -> int:
        room, largest = (1000, 34) if self.wide else (400, 170)
        return min(room // len(self.names), largest)

    @property
    def font(self) -> int:
        return min(self.cell - 1, 13)

    @property
    def short_names(self) -> list[str]:
        return [n if len(n) <= _NAME_LETTERS else f"{n[: _NAME_LETTERS - 1]}…" for n in self.names]

    @property
    def margin(self) -> int:
        """Room for the longest name. The browser picks the font, so its width is an estimate."""
        widths = (sum(0.68 if c.isascii() else 1 for c in name) for name in self.short_names)
        return round((max(widths) + 1) * self.font) + 8


def confusion_matrix(evaluation: Evaluation) -> Matrix:
    """Of too many classes, those with the most mistakes are kept."""
    scores = evaluation.per_class
    outcomes = np.stack([evaluation.labels, evaluation.predicted], axis=1)
    trouble = np.bincount(outcomes[~evaluation.correct].ravel(), minlength=len(scores))
    shown = sorted(np.argsort(-trouble, kind="stable")[:MOST_CLASSES].tolist())
    place = {index: position for position, index in enumerate(shown)}
    pairs, counts = np.unique(outcomes, axis=0, return_counts=True)
    cells = [
        (place[truth], place[predicted], count, count / scores[truth].count)
        for (truth, predicted), count in zip(pairs.tolist(), counts.tolist(), strict=True)
        if truth in place and predicted in place
    ]
    return Matrix([evaluation.classes[index] for index in shown], cells)
