"""Fits the temperature that makes a model's probabilities mean what they say."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from paddlecnn.data.image_set import Indices
from paddlecnn.tasks import SINGLE_LABEL, Floats, Task, sigmoid

LEAST_IMAGES = 10
"""A temperature is one number, so a few held-out images are much better than none."""
NOT_CALIBRATED = (
    "There were too few images to calibrate the probabilities, so the model may be less sure "
    "or more sure than it should be."
)


_SLOPES = 0.03, 30.0
"""The range of one over a temperature, for either kind of loss."""


class Calibration(NamedTuple):
    temperature: float | Floats
    shift: float | Floats
    """Each of these two is one number, or has one for each class."""
    loss: float
    """The mean held-out loss that it gives."""

    def __call__(self, logits: Floats) -> Floats:
        return np.asarray(logits / self.temperature + self.shift, np.float32)


UNCHANGED = Calibration(1.0, 0.0, 0.0)


def calibrate(
    task: Task,
    logits: Floats,
    labels: NDArray[Any],
    importance: Floats | None = None,
    may_shift: bool = False,
) -> Calibration:
    """Fit logits of [views, images, classes]. Softmax ignores a shift, and a sigmoid does not."""
    if task.activation == "sigmoid":
        return _fit_sigmoid(logits, labels, importance, may_shift)
    temperature, loss = fit_temperature(logits, labels, importance)
    return Calibration(temperature, 0.0, loss)


def calibrate_each_class(task: Task, logits: Floats, labels: NDArray[Any]) -> Calibration:
    """Refine calibrated logits of [images, classes], as far as each class has images.

    Ridge regression shrinks the scores of a rare class most, which would hide it from a threshold.
    """
    if task.exclusive:
        return UNCHANGED
    fits = [
        _fit_sigmoid(logits[None, :, [column]], labels[:, [column]], None, may_shift=True)
        for column in range(logits.shape[1])
    ]
    temperatures, shifts, losses = np.array(fits, np.float32).T
    evidence = np.minimum(labels.sum(axis=0), (~labels).sum(axis=0))
    trust = (evidence / (evidence + LEAST_IMAGES)).astype(np.float32)
    return Calibration(1 / (1 - trust + trust / temperatures), trust * shifts, float(losses.mean()))


def probabilities_of(logits: Floats, temperature: float, task: Task = SINGLE_LABEL) -> Floats:
    """The mean over the views, for logits of [views, images, classes]."""
    return np.asarray(task.probabilities(logits / np.float32(temperature)).mean(axis=0))


def fit_temperature(
    logits: Floats, labels: Indices, importance: Floats | None = None
) -> tuple[float, float]:
    """The temperature with the least cross-entropy (Guo et al., 2017), and that mean loss.

    The targets are softened by one imagined mistake (Platt, 1999). Otherwise held-out images
    with no mistakes would drive every probability to 0 or 1.
    """
    count, classes = logits.shape[1:]
    targets = np.full((count, classes), 1 / (count + 2) / (classes - 1), np.float32)
    targets[np.arange(count), labels] = 1 - 1 / (count + 2)

    def loss(log_temperature: float) -> float:
        probabilities = probabilities_of(logits, np.exp(log_temperature))
        losses = -(targets * np.log(probabilities + 1e-30)).sum(axis=1)
        return float(np.average(losses, weights=importance))

    best = 0.0
    for reach in (3, 0.5, 0.08):
        best = min(best + reach * np.linspace(-1, 1, 13), key=loss)
    return float(np.exp(best)), loss(best)


def _fit_sigmoid(
    logits: Floats, present: NDArray[np.bool_], importance: Floats | None, may_shift: bool
) -> Calibration:
    """Platt's scaling, shared by the classes: a logistic regression by Newton's method."""
    softened = np.where(present, 1 - 1 / (present.sum() + 2), 1 / ((~present).sum() + 2))
    rows = np.ones(len(present)) if importance is None else importance
    targets, weights = (np.broadcast_to(a, logits.shape).ravel() for a in (softened, rows[:, None]))
    weights = weights / weights.sum()
    inputs = np.stack([logits.ravel(), np.full(logits.size, float(may_shift))])

    def loss(fit: NDArray[Any]) -> float:
        scaled = fit @ inputs
        return float(weights @ (np.logaddexp(0, scaled) - targets * scaled))

    fit = np.array([_SLOPES[0], 0])
    least = loss(fit)
    for _ in range(30):
        probabilities = sigmoid(fit @ inputs)
        curvature = (inputs * (weights * probabilities * (1 - probabilities))) @ inputs.T
        gradient = inputs @ (weights * (probabilities - targets))
        step = np.linalg.solve(curvature + 1e-9 * np.eye(2), gradient)
        if not _SLOPES[0] <= fit[0] - step[0] <= _SLOPES[1] and fit[0] in _SLOPES:
            step = np.array([0, gradient[1] / (curvature[1, 1] + 1e-9)])  # Only the shift is free.
        for share in (1, 0.25, 0.05):
            trial = np.clip(fit - share * step, (_SLOPES[0], -np.inf), (_SLOPES[1], np.inf))
            if (found := loss(trial)) < least - 1e-8:
                fit, least = trial, found
                break
        else:
            break
    return Calibration(float(1 / fit[0]), float(fit[1]), least)
