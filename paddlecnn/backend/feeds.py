"""What a training step is fed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.runtime.startup import paddle
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph
from paddlecnn.tasks import Task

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


def feed_for(
    graph: Graph,
    images: NDArray[Any],
    labels: NDArray[Any],
    task: Task,
    random: np.random.Generator,
) -> dict[str, NDArray[Any]]:
    """`labels` are the task's own, or float targets with a row for each image."""
    ready = labels.dtype.kind == "f" and labels.ndim == 2
    targets = labels if ready else task.targets(labels, graph.shapes[graph.output][0])
    feed: dict[str, NDArray[Any]] = {IMAGES: images, TARGETS: np.asarray(targets, np.float32)}
    for name, rate in _dropout_rates(graph).items():
        kept = random.random((len(images), *graph.shapes[name]), np.float32) >= rate
        feed[f"{name}.mask"] = kept * np.float32(1 / (1 - rate))
    return feed


def _dropout_rates(graph: Graph) -> dict[str, float]:
    return {node.name: node.op.rate for node in graph.nodes if isinstance(node.op, ops.Dropout)}
