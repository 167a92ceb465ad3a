"""Plain records of what a run, an evaluation or a prediction found."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from paddlecnn.plurals import counted

CALIBRATION_BINS = 15
_Z = 1.959964  # 95% of a normal distribution lies within this many standard deviations.
_PRIOR_GROUPS = 4
_Evaluation = TypeVar("_Evaluation", bound="Evaluation")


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

    @classmethod
    def of(cls, label: str, actual: int, named: int, hits: int) -> "ClassScore":
        """From how many images have the class, how many are given it, and how many both."""
        f1 = 2 * hits / max(actual + named, 1)
        return cls(label, actual, hits / max(named, 1), hits / max(actual, 1), f1)


class Confusion(msgspec.Struct, frozen=True):
    truth: str
    predicted: str
    count: int


class ConfidenceBin(msgspec.Struct, frozen=True):
    """The predictions whose confidence is in one range: how many, how sure, and how often right."""

    count: int
    confidence: float
    accuracy: float


class Accuracy(msgspec.Struct, frozen=True):
    """A share of right answers, with its count and its 95% interval.

    `str()` words it for people: "79% (95% interval 72% to 85%, on 160 images)".
    """

    value: float
    low: float
    high: float
    count: int
    groups: int
    """How many groups of related images the count is made of."""

    @classmethod
    def of(
        cls,
        correct: NDArray[np.bool_],
        groups: NDArray[np.int64] | None = None,
        weights: NDArray[np.float64] | None = None,
    ) -> "Accuracy":
        """From whether each answer is right. Images of one group count as less than independent."""
        count = len(correct)
        group_of = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
        weights = np.ones(count) if weights is None else weights
        value = float(weights[correct].sum() / weights.sum())
        size = _effective_size(correct, value, group_of, weights / weights.sum())
        low, high = _wilson_bound(value, size), 1 - _wilson_bound(1 - value, size)
        return cls(value, low, high, count, int(group_of.max()) + 1)

    @property
    def decimals(self) -> int:
        """The last digit that is shown is about as large as the margin of error, or smaller."""
        margin = 100 * (self.high - self.low) / 2
        return 0 if margin >= 1 else 1 if margin >= 0.1 else 2

    @property
    def percent(self) -> str:
        """Such as "79%". It is "100%" only if there was no mistake."""
        decimals = self.decimals
        while self.value < 1 and round(100 * self.value, decimals) == 100:
            decimals += 1
        return f"{self.value:.{decimals}%}"

    @property
    def bounds(self) -> str:
        """Such as "72% to 85%", rounded outwards."""
        steps = 10 ** (self.decimals + 2)
        low, high = math.floor(self.low * steps) / steps, math.ceil(self.high * steps) / steps
        return f"{low:.{self.decimals}%} to {high:.{self.decimals}%}"

    @property
    def basis(self) -> str:
        """Such as "160 images", or "160 images in 40 groups"."""
        images = counted(self.count, "image")
        groups = counted(self.groups, "group")
        return f"{images} in {groups}" if self.groups < 0.9 * self.count else images

    def __str__(self) -> str:
        return f"{self.percent} (95% interval {self.bounds}, on {self.basis})"


def _effective_size(
    correct: NDArray[np.bool_],
    value: float,
    group_of: NDArray[np.int64],
    shares: NDArray[np.float64],
) -> float:
    """How many independent images would measure the accuracy as precisely as these do."""
    # Variances, in units of one image's: if images are independent, and if a group acts as one.
    least, most = (shares**2).sum(), (np.bincount(group_of, shares) ** 2).sum()
    errors = np.bincount(group_of, shares * (correct - value))
    measured = (errors**2).sum() / (value * (1 - value)) if 0 < value < 1 else most
    # Few groups, or few mistakes, say little about how alike a group's answers are.
    evidence = min(value, 1 - value) / most
    variance = (evidence * measured + _PRIOR_GROUPS * most) / (evidence + _PRIOR_GROUPS)
    return float(1 / np.clip(variance, least, max(least, most)))


def _wilson_bound(value: float, size: float) -> float:
    """The lower end of Wilson's score interval, with a continuity correction."""
    hits = max(0.0, value * size - 0.5)
    spread = _Z * math.sqrt(hits * (1 - hits / size) + _Z**2 / 4)
    return max(0.0, (hits + _Z**2 / 2 - spread) / (size + _Z**2)) if hits else 0.0


@dataclass(frozen=True, eq=False)
class Prediction:
    """What a model makes of one image."""

    classes: tuple[str, ...] = field(repr=False)
    probabilities: NDArray[np.float32]
    unsure: bool = False
    """Whether the image is unlike the training images, or is too close to call."""

    @property
    def label(self) -> str:
        return self.classes[self.probabilities.argmax()]

    @property
    def labels(self) -> list[str]:
        """The classes that the image has, likeliest first. A single-label model names one."""
        return [self.label]

    @property
    def probability(self) -> float:
        return float(self.probabilities.max())

    def top(self, count: int = 5) -> list[Guess]:
        """The likeliest classes, best first."""
        order = np.argsort(-self.probabilities, kind="stable")[:count]
        return [Guess(self.classes[index], float(self.probabilities[index])) for index in order]

    def as_json(self, top: int = 5) -> dict[str, object]:
        guesses = msgspec.to_builtins(self.top(top))
        return {**guesses[0], "top": guesses, "unsure": self.unsure}

    def __repr__(self) -> str:
        return f"Prediction(label={self.label!r}, probability={self.probability:.4f})"


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Probabilities for labelled images, a row each, and the figures that follow from them."""

    classes: tuple[str, ...]
    labels: NDArray[Any] = field(repr=False)
    probabilities: NDArray[np.float32] = field(repr=False)
    groups: NDArray[np.int64] | None = field(default=None, repr=False)
    """A number for each image, which related images share. None if all are independent."""

    def names(self, answer: Any) -> list[str]:
        """The classes that one item of `labels` or `predicted` stands for."""
        return [self.classes[answer]]

    def subset(self: _Evaluation, chosen: NDArray[np.bool_]) -> _Evaluation:
        groups = None if self.groups is None else self.groups[chosen]
        rows = self.probabilities[chosen]
        return replace(self, labels=self.labels[chosen], probabilities=rows, groups=groups)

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
        return np.asarray(np.equal(self.predicted, self.labels))

    @property
    def accuracy(self) -> float:
        return float(self.correct.mean())

    @cached_property
    def estimate(self) -> Accuracy:
        """The accuracy with its count and interval, as it is shown to people."""
        return Accuracy.of(self.correct, self.groups)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% bounds of the accuracy."""
        return self.estimate.low, self.estimate.high

    @cached_property
    def balanced_estimate(self) -> Accuracy:
        return Accuracy.of(self.correct, self.groups, 1 / np.bincount(self.labels)[self.labels])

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
        return self.top_estimate(k).value

    def top_estimate(self, k: int) -> Accuracy:
        """How often the truth is among the `k` likeliest classes; ties go to the earlier class."""
        truth = self.labels[:, None]
        own = np.take_along_axis(self.probabilities, truth, axis=1)
        earlier = np.arange(len(self.classes)) < truth
        ahead = (self.probabilities > own) | ((self.probabilities == own) & earlier)
        return Accuracy.of(ahead.sum(axis=1) < k, self.groups)

    @cached_property
    def per_class(self) -> list[ClassScore]:
        actual, named, hits = (
            np.bincount(labels, minlength=len(self.classes)).tolist()
            for labels in (self.labels, self.predicted, self.labels[self.correct])
        )
        return [ClassScore.of(*row) for row in zip(self.classes, actual, named, hits, strict=True)]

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
        return confidence_bins(self.confidence, self.correct)

    @property
    def calibration_error(self) -> float:
        """The expected gap between confidence and accuracy (ECE)."""
        gaps = sum(b.count * abs(b.confidence - b.accuracy) for b in self.calibration)
        return gaps / sum(b.count for b in self.calibration)


def confidence_bins(
    confidence: NDArray[np.float32], correct: NDArray[np.bool_]
) -> list[ConfidenceBin]:
    """The predictions in equal ranges of confidence; empty ranges are left out."""
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], confidence)
    return [
        ConfidenceBin(
            int(rows.sum()),
            float(confidence[rows].mean(dtype=np.float64)),
            float(correct[rows].mean()),
        )
        for rows in (bins == index for index in np.unique(bins))
    ]
