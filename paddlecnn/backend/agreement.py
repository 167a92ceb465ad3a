"""Compares one training step between two lowerings, or between two places."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.cpu.replicas import Lane
from paddlecnn.backend.feeds import Feeds, feed_for
from paddlecnn.backend.lowering.base import Factory
from paddlecnn.backend.lowering.choice import LoweringName, make_lowering
from paddlecnn.backend.runtime.startup import Variable
from paddlecnn.graph.graph import STATISTICS, Graph, Weights
from paddlecnn.graph.weights import initial_weights

LOGITS = "(logits)"


def one_step(
    graph: Graph,
    weights: Weights,
    images: NDArray[np.uint8],
    labels: NDArray[Any],
    lowering: LoweringName,
    factory: Factory | None = None,
    place: str = "cpu",
) -> Weights:
    """A batch's logits, each parameter's gradient, and the batch-norm statistics after it."""
    lowered_by = make_lowering(
        graph, place, lowering, training=True, batch_size=len(images), factory=factory
    )
    lowered_by.write(weights)
    names: list[str] = []

    def build(lane: Lane) -> list[Variable]:
        feeds = Feeds(graph, lane.images)
        lowered = lowered_by.lower(feeds.images, feeds.masks, lane)
        found = lowered.gradients(feeds.loss_gradient(lowered.output, images=len(images)))
        names[:] = found
        return [lowered.output, *lane.add_up(found, dict.fromkeys(found, 0)).values()]

    division = lowered_by.divide(len(images))
    feed = feed_for(graph, images, labels, np.random.default_rng(0))
    fetched = lowered_by.session.prepare(build, division)(division.deal(feed))
    logits, values = np.concatenate([own[0] for own in fetched]), fetched[0][1:]
    statistics = [name for name, p in graph.parameters.items() if p.role in STATISTICS]
    return (
        {LOGITS: logits}
        | {name: lowered_by.unpack(name, value) for name, value in zip(names, values, strict=True)}
        | lowered_by.read(statistics)
    )


def gradients(
    graph: Graph,
    weights: Weights,
    images: NDArray[np.uint8],
    labels: NDArray[Any],
    lowering: LoweringName = "plain",
    factory: Factory | None = None,
) -> Weights:
    found = one_step(graph, weights, images, labels, lowering, factory)
    return {n: found[n] for n, p in graph.parameters.items() if p.trainable and n in found}


def disagreement(graph: Graph, seed: int = 0, batch: int = 4) -> dict[str, float]:
    """The relative L2 error of the tuned lowering against the plain one, on random images."""
    random = np.random.default_rng(seed)
    images = random.integers(0, 256, (batch, *graph.input), np.uint8)
    labels = random.integers(0, graph.shapes[graph.output][0], batch)
    weights = initial_weights(graph, seed, images)
    for name, parameter in graph.parameters.items():
        if len(parameter.shape) == 1:  # Biases of 0 and scales of 1 would hide mistakes.
            weights[name] += random.uniform(-0.2, 0.2, parameter.shape).astype(np.float32)
    plain, tuned = (one_step(graph, weights, images, labels, name) for name in ("plain", "tuned"))
    return relative_errors(graph, tuned, plain)


def relative_errors(graph: Graph, found: Weights, reference: Weights) -> dict[str, float]:
    """Each tensor's relative L2 error.

    Some gradients are zero but for rounding, as is that of a bias before a batch norm. So none
    counts as smaller than a twentieth of the root mean square of all the gradients' norms.
    """
    norms = {name: float(np.linalg.norm(value)) for name, value in reference.items()}
    trained = {name for name, p in graph.parameters.items() if p.trainable and name in norms}
    floor = float(np.sqrt(np.mean([norms[name] ** 2 for name in trained] or [0]))) / 20
    return {
        name: float(np.linalg.norm(found[name] - value))
        / max(norms[name], floor if name in trained else 0, 1e-30)
        for name, value in reference.items()
    }
