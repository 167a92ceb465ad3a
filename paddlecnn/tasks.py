"""What a model is asked to do. A task holds its loss, its output function and its metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from paddlecnn.multi_label import (
    DEFAULT_THRESHOLD,
    MultiLabelEvaluation,
    MultiLabelPrediction,
    choose_threshold,
)
from paddlecnn.plurals import counted
from paddlecnn.results import Evaluation, Prediction

Floats = NDArray[np.float32]
Loss = Literal["cross_entropy", "binary_cross_entropy"]
"""Each has its Paddle ops in backend/losses.py."""
TaskName = Literal["single-label", "multi-label"]
Activation = Literal["softmax", "sigmoid"]


@dataclass(frozen=True)
class Task:
    """Each image has exactly one class. Another task overrides what differs."""

    name: TaskName = "single-label"
    loss: Loss = "cross_entropy"
    activation: Activation = "softmax"
    score_name: str = "accuracy"
    exclusive: bool = True
    """Whether the classes compete for an image, so that two can be too close to call."""
    thresholds: tuple[float, ...] = ()
    """The probability from which each class is named, in a task that has such a rule."""

    def with_thresholds(self, thresholds: Sequence[float]) -> "Task":
        return replace(self, thresholds=tuple(thresholds))

    def choose_thresholds(self, held_out: Evaluation | None, classes: int) -> tuple[float, ...]:
        return ()

    def probabilities(self, logits: Floats) -> Floats:
        return softmax(logits)

    def targets(self, labels: NDArray[Any], classes: int) -> Floats:
        """The probabilities that a perfect model would give."""
        return np.asarray(np.equal.outer(labels, np.arange(classes)), np.float32)

    def losses(self, probabilities: Floats, targets: Floats) -> Floats:
        """The loss of each image."""
        return np.asarray(-(targets * np.log(probabilities + 1e-30)).sum(axis=1))

    def evidence(self, label: int, classes: int) -> Floats:
        """How much each logit speaks for a class. Softmax ignores what all classes share."""
        return np.asarray((np.arange(classes) == label) - 1 / classes, np.float32)

    def prediction(self, classes: tuple[str, ...], row: Floats, unsure: bool = False) -> Prediction:
        return Prediction(classes, row, unsure)

    def evaluate(
        self,
        classes: Sequence[str],
        labels: NDArray[Any],
        probabilities: Floats,
        groups: NDArray[np.int64] | None = None,
    ) -> Evaluation:
        return Evaluation(tuple(classes), labels, probabilities, groups)

    def score(self, evaluation: Evaluation, balanced: bool) -> float:
        """The figure by which a run chooses between two sets of weights."""
        return evaluation.balanced_accuracy if balanced else evaluation.accuracy

    def describe(self, evaluation: Evaluation) -> str:
        """The figure that `score_name` names, for people."""
        return str(evaluation.estimate)


@dataclass(frozen=True)
class MultiLabelTask(Task):
    """Each class is there or not, whatever the others are. Labels have a column for each class."""

    name: TaskName = "multi-label"
    loss: Loss = "binary_cross_entropy"
    activation: Activation = "sigmoid"
    score_name: str = "mean average precision"
    exclusive: bool = False

    def choose_thresholds(self, held_out: Evaluation | None, classes: int) -> tuple[float, ...]:
        if held_out is None:
            return (DEFAULT_THRESHOLD,) * classes
        return tuple(map(choose_threshold, held_out.probabilities.T, held_out.labels.T))

    def probabilities(self, logits: Floats) -> Floats:
        return sigmoid(logits)

    def targets(self, labels: NDArray[Any], classes: int) -> Floats:
        return np.asarray(labels, np.float32)

    def losses(self, probabilities: Floats, targets: Floats) -> Floats:
        absent = super().losses(1 - probabilities, 1 - targets)
        return np.asarray(super().losses(probabilities, targets) + absent)

    def evidence(self, label: int, classes: int) -> Floats:
        return np.asarray(np.arange(classes) == label, np.float32)

    def prediction(self, classes: tuple[str, ...], row: Floats, unsure: bool = False) -> Prediction:
        return MultiLabelPrediction(classes, row, unsure, thresholds=self.thresholds)

    def evaluate(
        self,
        classes: Sequence[str],
        labels: NDArray[Any],
        probabilities: Floats,
        groups: NDArray[np.int64] | None = None,
    ) -> Evaluation:
        thresholds = self.thresholds or self.choose_thresholds(None, len(classes))
        return MultiLabelEvaluation(
            tuple(classes), labels, probabilities, groups, thresholds=thresholds
        )

    def score(self, evaluation: Evaluation, balanced: bool) -> float:
        assert isinstance(evaluation, MultiLabelEvaluation)
        return evaluation.mean_average_precision

    def describe(self, evaluation: Evaluation) -> str:
        return f"{self.score(evaluation, False):.3f} (on {counted(evaluation.count, 'image')})"


SINGLE_LABEL, MULTI_LABEL = Task(), MultiLabelTask()
TASKS: dict[TaskName, Task] = {task.name: task for task in (SINGLE_LABEL, MULTI_LABEL)}


def sigmoid(logits: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-logits)))


def softmax(logits: Floats) -> Floats:
    with np.errstate(invalid="ignore", over="ignore"):  # The classifier reports what is not finite.
        powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=-1, keepdims=True))
