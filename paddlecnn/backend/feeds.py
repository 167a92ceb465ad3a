"""What a training step is fed, and the loss that it lowers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph

TARGETS = "targets"


class Feeds:
    """The inputs of the program that is being built.

    Dropout masks are fed like the images, which makes them the same on every place and
    lowering, and a function of the seed and the step alone.
    """

    def __init__(self, graph: Graph, images: int, dtype: str = "uint8") -> None:
        data = paddle.static.data
        self.images = data(IMAGES, [images, *graph.input], dtype)
        self.targets = data(TARGETS, [images, *graph.shapes[graph.output]], "float32")
        self.masks = {
            name: data(f"{name}.mask", [images, *graph.shapes[name]], "float32")
            for name in _dropout_rates(graph)
        }

    def loss_gradient(
        self, logits: Variable, smoothing: float = 0.0, images: int | None = None
    ) -> Variable:
        """The gradient of the mean cross-entropy. `images` counts the other ranks' too."""
        images, classes = images or self.targets.shape[0], self.targets.shape[1]
        smoothed = paddle.scale(self.targets, 1 - smoothing, smoothing / classes)
        gradient = paddle.scale(paddle.nn.functional.softmax(logits) - smoothed, 1 / images)
        gradient.stop_gradient = True
        return gradient


def feed_for(
    graph: Graph, images: NDArray[Any], labels: NDArray[Any], random: np.random.Generator
) -> dict[str, NDArray[Any]]:
    targets = np.zeros((len(labels), *graph.shapes[graph.output]), np.float32)
    targets[np.arange(len(labels)), labels] = 1
    feed: dict[str, NDArray[Any]] = {IMAGES: images, TARGETS: targets}
    for name, rate in _dropout_rates(graph).items():
        kept = random.random((len(images), *graph.shapes[name]), np.float32) >= rate
        feed[f"{name}.mask"] = kept * np.float32(1 / (1 - rate))
    return feed


def _dropout_rates(graph: Graph) -> dict[str, float]:
    return {node.name: node.op.rate for node in graph.nodes if isinstance(node.op, ops.Dropout)}
