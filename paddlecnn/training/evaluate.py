"""Runs weights on held-out images, and scores them."""

from math import sqrt

import numpy as np

from paddlecnn.backend.forward import Forward
from paddlecnn.data.image_set import ImageSet
from paddlecnn.data.parallel import prefetched
from paddlecnn.data.prepare import LEAST_VALIDATION
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.graph.rewrites import with_embedding
from paddlecnn.results import Evaluation
from paddlecnn.tasks import Floats
from paddlecnn.training.calibration import probabilities_of
from paddlecnn.training.job import Job, WorkerContext
from paddlecnn.training.recipes import is_balanced


class Evaluator:
    """Evaluates a graph with one set of weights after another, building its program once."""

    def __init__(self, job: Job, graph: Graph, context: WorkerContext) -> None:
        self.job, self.graph, self.context = job, graph, context
        self.task = job.task
        self.balanced = is_balanced(job.data, job.options)
        self.can_choose = len(job.data.validation or ()) >= LEAST_VALIDATION
        """A choice by fewer images would be mostly luck."""
        self._forward: Forward | None = None

    def logits(self, weights: Weights, images: ImageSet, mirror_views: bool = False) -> Floats:
        """As [views, images, classes]."""
        return self._outputs(weights, images, mirror_views)[..., : len(self.job.data.classes)]

    def embeddings(self, weights: Weights, images: ImageSet) -> Floats:
        """What the head reads, for each image."""
        return self._outputs(weights, images, False)[0, :, len(self.job.data.classes) :]

    def evaluate(self, weights: Weights, images: ImageSet) -> Evaluation:
        return self.evaluation(self.logits(weights, images), images)

    def evaluation(self, logits: Floats, images: ImageSet, temperature: float = 1) -> Evaluation:
        probabilities = probabilities_of(logits, temperature, self.task)
        return self.task.evaluate(self.job.data.classes, images.truth, probabilities, images.groups)

    def score(self, evaluation: Evaluation) -> float:
        return self.task.score(evaluation, self.balanced)

    def _outputs(self, weights: Weights, images: ImageSet, mirror_views: bool) -> Floats:
        """Each image is computed by one rank."""
        forward, group = self._forward_with(weights), self.context.group
        size, steps = forward.batch_size, (1, -1)[: 1 + mirror_views]
        shape = forward.graph.shapes[forward.graph.output]
        outputs = np.zeros((len(steps), len(images), *shape), np.float32)
        own = np.arange(len(images))[group.part(len(images))]
        starts = range(0, len(own), size)
        batches = prefetched(lambda start: images.take(own[start : start + size]), starts)
        for start, batch in zip(starts, batches, strict=True):
            outputs[:, own[start : start + size]] = [forward(batch[..., ::s]) for s in steps]
        return group.sum(outputs)

    def _forward_with(self, weights: Weights) -> Forward:
        if self._forward:
            self._forward.load(weights)
            return self._forward
        graph, options = with_embedding(self.graph), self.job.options
        self._forward = Forward(
            graph, weights, self.context.place, options.lowering, self.job.factory,
            gpu_limit=options.batch_size,
        )  # fmt: skip
        return self._forward


def standard_error(score: float, images: int) -> float:
    """A smaller difference between two scores is mostly luck."""
    return sqrt(score * (1 - score) / images)
