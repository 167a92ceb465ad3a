"""What a model is asked to do. A task holds its loss, its output function and its metrics."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from paddlecnn.results import Evaluation

Floats = NDArray[np.float32]
Loss = Literal["cross_entropy"]
"""Each has its Paddle ops in backend/losses.py."""
TaskName = Literal["single-label"]


class Task:
    """Each image has exactly one class. Another task overrides what differs."""

    name: TaskName = "single-label"
    loss: Loss = "cross_entropy"

    def probabilities(self, logits: Floats) -> Floats:
        return softmax(logits)

    def targets(self, labels: NDArray[Any], classes: int) -> Floats:
        """The probabilities that a perfect model would give."""
        return np.asarray(np.equal.outer(labels, np.arange(classes)), np.float32)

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


SINGLE_LABEL = Task()
TASKS: dict[TaskName, Task] = {task.name: task for task in [SINGLE_LABEL]}


def softmax(logits: Floats) -> Floats:
    with np.errstate(invalid="ignore", over="ignore"):  # The classifier reports what is not finite.
        powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=-1, keepdims=True))
