"""Fits the temperature that makes a model's probabilities mean what they say."""

import numpy as np

from paddlecnn.data.image_set import Indices
from paddlecnn.tasks import SINGLE_LABEL, Floats, Task

LEAST_IMAGES = 10
"""A temperature is one number, so a few held-out images are much better than none."""
NOT_CALIBRATED = (
    "There were too few images to calibrate the probabilities, so the model may be less sure "
    "or more sure than it should be."
)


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
