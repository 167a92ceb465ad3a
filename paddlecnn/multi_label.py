"""Predictions, metrics and thresholds for images that may have several labels, or none."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.results import ClassScore, ConfidenceBin, Evaluation, Prediction, confidence_bins

DEFAULT_THRESHOLD = 0.5
PRIOR_IMAGES = 20
"""With this many images of a class, its threshold moves half of the way to the best one."""


@dataclass(frozen=True, eq=False, repr=False)
class MultiLabelPrediction(Prediction):
    """`labels` is the answer. `label` is the likeliest class, even if it is under its threshold."""

    thresholds: tuple[float, ...] = field(kw_only=True)

    @property
    def labels(self) -> list[str]:
        order = np.argsort(-self.probabilities, kind="stable")
        present = np.greater_equal(self.probabilities, self.thresholds)
        return [self.classes[index] for index in order[present[order]]]

    def as_json(self, top: int = 5) -> dict[str, object]:
        """`top` is made long enough to have the probability of every label."""
        labels, ranked = self.labels, [guess.label for guess in self.top(len(self.classes))]
        needed = ranked.index(labels[-1]) + 1 if labels else 0
        return {"labels": labels} | super().as_json(max(top, needed))

    def __repr__(self) -> str:
        return f"Prediction(labels={self.labels!r})"


@dataclass(frozen=True, eq=False)
class MultiLabelEvaluation(Evaluation):
    """`labels` and `predicted` have a column for each class.

    An image counts as correct only if all of its labels are found, and no others.
    """

    thresholds: tuple[float, ...] = field(kw_only=True, repr=False)

    @cached_property
    def predicted(self) -> NDArray[Any]:
        return np.greater_equal(self.probabilities, self.thresholds)

    @cached_property
    def correct(self) -> NDArray[np.bool_]:
        return np.asarray(np.equal(self.predicted, self.labels).all(axis=1))

    @cached_property
    def confidence(self) -> NDArray[np.float32]:
        """How sure the model is of its worst answer for each image."""
        return np.asarray(np.abs(self.probabilities - self.labels).max(axis=1), np.float32)

    @cached_property
    def average_precisions(self) -> list[float | None]:
        """For each class, or None if no image has it."""
        columns = zip(self.probabilities.T, self.labels.T, strict=True)
        return [average_precision(s, present) if present.any() else None for s, present in columns]

    @property
    def mean_average_precision(self) -> float:
        """The mean over the classes that have images."""
        known = [value for value in self.average_precisions if value is not None]
        return float(np.mean(known)) if known else 0.0

    @property
    def chance_average_precision(self) -> float:
        """The mean average precision of giving every image the same probabilities."""
        shares = self.labels.mean(axis=0)
        return float(shares.sum() / max(np.count_nonzero(shares), 1))

    @cached_property
    def per_class(self) -> list[ClassScore]:
        counts = zip(self.classes, *self._counts.tolist(), strict=True)
        return [ClassScore.of(*row) for row in counts]

    @property
    def weakest_first(self) -> list[tuple[ClassScore, float, float]]:
        """The classes that have images, each with its average precision and its threshold."""
        rows = zip(self.per_class, self.average_precisions, self.thresholds, strict=True)
        return sorted(((s, a, t) for s, a, t in rows if a is not None), key=lambda row: row[1])

    @property
    def micro(self) -> ClassScore:
        """Precision, recall and F1 over all the labels of all the images."""
        return ClassScore.of("(all)", *self._counts.sum(axis=1).tolist())

    @property
    def macro_f1(self) -> float:
        """The mean over the classes that have images."""
        return float(np.mean([score.f1 for score in self.per_class if score.count] or [0]))

    @property
    def hamming_loss(self) -> float:
        """The share of wrong answers, where each class of each image is one answer."""
        return float(np.not_equal(self.predicted, self.labels).mean())

    @cached_property
    def calibration(self) -> list[ConfidenceBin]:
        return confidence_bins(self.probabilities.ravel(), self.labels.ravel().astype(bool))

    def names(self, answer: Any) -> list[str]:
        return [self.classes[index] for index in np.flatnonzero(answer)]

    @cached_property
    def _counts(self) -> NDArray[np.int64]:
        """For each class, the images that have it, that are given it, and both."""
        marks = self.labels, self.predicted, self.predicted & self.labels
        return np.array([np.count_nonzero(mark, axis=0) for mark in marks])


def average_precision(scores: NDArray[np.float32], present: NDArray[np.bool_]) -> float:
    """The precision at each distinct score, weighted by the recall that it adds."""
    _, named, hits = _operating_points(scores, present)
    return float((np.diff(hits, prepend=0) * hits / named).sum() / hits[-1])


def choose_threshold(scores: NDArray[np.float32], present: NDArray[np.bool_]) -> float:
    """The threshold with the best F1, drawn towards 0.5 as far as there are few images."""
    evidence = int(min(present.sum(), (~present).sum()))
    if not evidence:
        return DEFAULT_THRESHOLD
    levels, named, hits = _operating_points(scores, present)
    best = int(np.argmax(hits / (named + hits[-1])))
    # Every threshold between this score and the next lower one gives the same answers.
    upper, lower = levels[best], np.append(levels, 0)[best + 1]
    margin = (upper - lower) / 4
    nearest = np.clip(DEFAULT_THRESHOLD, lower + margin, upper - margin)
    trust = evidence / (evidence + PRIOR_IMAGES)
    return round(float(trust * nearest + (1 - trust) * DEFAULT_THRESHOLD), 4)


def _operating_points(
    scores: NDArray[np.float32], present: NDArray[np.bool_]
) -> tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.int64]]:
    """Each distinct score from the top, how many images reach it, and how many of those rightly."""
    order = np.argsort(-scores, kind="stable")
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    return scores[order][ends], ends + 1, np.cumsum(present[order])[ends]
