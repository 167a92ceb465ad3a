"""Scores weights on a held-out split, and fits the temperature that calibrates them."""

from collections.abc import Callable
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.forward import Forward
from paddlecnn.data.image_set import ImageSet, Indices
from paddlecnn.data.parallel import prefetched
from paddlecnn.data.prepare import LEAST_VALIDATION
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.results import Evaluation
from paddlecnn.tasks import SINGLE_LABEL, Task
from paddlecnn.training.job import Job, WorkerContext
from paddlecnn.training.recipes import is_balanced

Logits = NDArray[np.float32]
"""As [views, images, classes]."""


class Evaluator:
    """Evaluates a graph with one set of weights after another, building its program once."""

    def __init__(self, job: Job, graph: Graph, context: WorkerContext) -> None:
        self.job, self.graph, self.context = job, graph, context
        self.balanced = is_balanced(job.data, job.options)
        self.can_choose = len(job.data.validation or ()) >= LEAST_VALIDATION
        """A choice by fewer images would be mostly luck."""
        self._forward: Forward | None = None

    def logits(self, weights: Weights, images: ImageSet, mirror_views: bool = False) -> Logits:
        if self._forward:
            self._forward.load(weights)
        else:
            place, lowering = self.context.place, self.job.options.lowering
            limit, factory = self.job.options.batch_size, self.job.factory
            self._forward = Forward(self.graph, weights, place, lowering, factory, gpu_limit=limit)
        return self.outputs(self._forward, images, mirror_views)

    def outputs(
        self,
        forward: Forward,
        images: ImageSet,
        mirror_views: bool = False,
        watch: Callable[[float], None] = lambda done: None,
    ) -> Logits:
        """The output as [views, images, values]. Each image is computed by one rank."""
        group, size, steps = self.context.group, forward.batch_size, (1, -1)[: 1 + mirror_views]
        shape = forward.graph.shapes[forward.graph.output]
        outputs = np.zeros((len(steps), len(images), *shape), np.float32)
        own = np.arange(len(images))[group.part(len(images))]
        starts = range(0, len(own), size)
        batches = prefetched(lambda start: images.take(own[start : start + size]), starts)
        for start, batch in zip(starts, batches, strict=True):
            outputs[:, own[start : start + size]] = [forward(batch[..., ::s]) for s in steps]
            watch((start + len(batch)) / len(own))
        return group.sum(outputs)

    def evaluate(self, weights: Weights, images: ImageSet) -> Evaluation:
        return self.evaluation(self.logits(weights, images), images)

    def evaluation(self, logits: Logits, images: ImageSet, temperature: float = 1) -> Evaluation:
        probabilities = probabilities_of(logits, temperature, self.job.task)
        return self.job.task.evaluate(self.job.data.classes, images.labels, probabilities)

    def score(self, evaluation: Evaluation) -> float:
        return self.job.task.score(evaluation, self.balanced)


def probabilities_of(logits: Logits, temperature: float, task: Task = SINGLE_LABEL) -> Logits:
    return np.asarray(task.probabilities(logits / np.float32(temperature)).mean(axis=0))


def clearly_better(score: float, than: float, images: int) -> bool:
    """By more than a standard error. The best of many near-equal scores is mostly luck."""
    return score - than > sqrt(score * (1 - score) / images)


def fit_temperature(logits: Logits, labels: Indices) -> float:
    """The temperature with the least cross-entropy (Guo et al., 2017).

    The targets are softened by one imagined mistake (Platt, 1999). Otherwise a validation split
    with no mistakes would drive every probability to 0 or 1.
    """
    count, classes = logits.shape[1:]
    targets = np.full((count, classes), 1 / (count + 2) / (classes - 1))
    targets[np.arange(count), labels] = 1 - 1 / (count + 2)

    def loss(log_temperature: float) -> float:
        probabilities = probabilities_of(logits, np.exp(log_temperature))
        return float(-(targets * np.log(probabilities + 1e-30)).sum())

    best = 0.0
    for reach in (3, 0.5, 0.08):
        best = min(best + reach * np.linspace(-1, 1, 13), key=loss)
    return float(np.exp(best))
