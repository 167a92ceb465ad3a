"""Plain records of what a run, an evaluation or a prediction found."""

from dataclasses import dataclass, field
from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import NDArray

CALIBRATION_BINS = 15


class StepMetrics(msgspec.Struct, frozen=True):
    step: int
    epoch: float
    loss: float
    accuracy: float
    lr: float


class EpochMetrics(msgspec.Struct, frozen=True):
    epoch: int
    step: int
    seconds: float
    train_loss: float
    train_accuracy: float
    validation_accuracy: float | None = None
    test_accuracy: float | None = None


class History(msgspec.Struct):
    steps: list[StepMetrics] = []
    epochs: list[EpochMetrics] = []


class Guess(msgspec.Struct, frozen=True):
    label: str
    probability: float


class ClassScore(msgspec.Struct, frozen=True):
    """A share of nothing, such as the precision of a class never predicted, is 0."""

    label: str
    count: int
    precision: float
    recall: float
    f1: float


class Confusion(msgspec.Struct, frozen=True):
    truth: str
    predicted: str
    count: int


class ConfidenceBin(msgspec.Struct, frozen=True):
    """The predictions whose confidence is in one range: how many, how sure, and how often right."""

    count: int
    confidence: float
    accuracy: float


@dataclass(frozen=True, eq=False)
class Prediction:
    """What a model makes of one image."""

    classes: tuple[str, ...] = field(repr=False)
    probabilities: NDArray[np.float32]

    @property
    def label(self) -> str:
        return self.classes[self.probabilities.argmax()]

    @property
    def probability(self) -> float:
        return float(self.probabilities.max())

    def top(self, count: int = 5) -> list[Guess]:
        """The likeliest classes, best first."""
        order = np.argsort(-self.probabilities, kind="stable")[:count]
        return [Guess(self.classes[index], float(self.probabilities[index])) for index in order]

    def as_json(self, top: int = 5) -> dict[str, object]:
        guesses = msgspec.to_builtins(self.top(top))
        return {**guesses[0], "top": guesses}

    def __repr__(self) -> str:
        return f"Prediction(label={self.label!r}, probability={self.probability:.4f})"


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Probabilities for labelled images, a row each, and the figures that follow from them."""

    classes: tuple[str, ...]
    labels: NDArray[np.int64] = field(repr=False)
    probabilities: NDArray[np.float32] = field(repr=False)

    @property
    def count(self) -> int:
        return len(self.labels)

    @cached_property
    def predicted(self) -> NDArray[np.int64]:
        return np.asarray(self.probabilities.argmax(axis=1), np.int64)

    @cached_property
    def confidence(self) -> NDArray[np.float32]:
        return np.asarray(self.probabilities.max(axis=1))

    @cached_property
    def correct(self) -> NDArray[np.bool_]:
        return np.equal(self.predicted, self.labels)

    @property
    def accuracy(self) -> float:
        return float(self.correct.mean())

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have images."""
        return float(np.mean([score.recall for score in self.per_class if score.count]))

    @property
    def majority_baseline(self) -> float:
        """The accuracy of always naming the commonest class."""
        return max(score.count for score in self.per_class) / self.count

    @property
    def worst_class(self) -> ClassScore:
        return min((score for score in self.per_class if score.count), key=lambda s: s.recall)

    def top_accuracy(self, k: int) -> float:
        """How often the truth is among the `k` likeliest classes; ties go to the earlier class."""
        truth = self.labels[:, None]
        own = np.take_along_axis(self.probabilities, truth, axis=1)
        earlier = np.arange(len(self.classes)) < truth
        ahead = (self.probabilities > own) | ((self.probabilities == own) & earlier)
        return float((ahead.sum(axis=1) < k).mean())

    @cached_property
    def per_class(self) -> list[ClassScore]:
        actual, named, hits = (
            np.bincount(labels, minlength=len(self.classes)).tolist()
            for labels in (self.labels, self.predicted, self.labels[self.correct])
        )
        return [
            ClassScore(label, a, h / max(n, 1), h / max(a, 1), 2 * h / max(a + n, 1))
            for label, a, n, h in zip(self.classes, actual, named, hits, strict=True)
        ]

    @cached_property
    def confusions(self) -> list[Confusion]:
        """Each kind of mistake, commonest first."""
        wrong = np.stack([self.labels, self.predicted], axis=1)[~self.correct]
        pairs, counts = np.unique(wrong, axis=0, return_counts=True)
        return [
            Confusion(self.classes[pairs[i, 0]], self.classes[pairs[i, 1]], int(counts[i]))
            for i in np.argsort(-counts, kind="stable")
        ]

    @property
    def mistakes(self) -> list[int]:
        """The rows that are wrong, most confident first."""
        order = np.argsort(-self.confidence, kind="stable")
        return [int(row) for row in order[~self.correct[order]]]

    @cached_property
    def calibration(self) -> list[ConfidenceBin]:
        """The predictions in equal ranges of confidence; empty ranges are left out."""
        edges = np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1]
        bins = np.searchsorted(edges, self.confidence)
        return [
            ConfidenceBin(
                int(rows.sum()),
                float(self.confidence[rows].mean(dtype=np.float64)),
                float(self.correct[rows].mean()),
            )
            for rows in (bins == index for index in np.unique(bins))
        ]

    @property
    def calibration_error(self) -> float:
        """The expected gap between confidence and accuracy (ECE)."""
        return sum(b.count * abs(b.confidence - b.accuracy) for b in self.calibration) / self.count
