"""Runs a graph's forward pass on any number of pictures, from weights in memory."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend import settings
from paddlecnn.backend.choice import LoweringName, make_lowering
from paddlecnn.backend.lowering import Factory
from paddlecnn.backend.session import Program
from paddlecnn.backend.startup import Variable, paddle
from paddlecnn.graph.graph import IMAGES, Graph, Weights
from paddlecnn.graph.rewrites import fold_batch_norms

VALUES_PER_THREAD = 2**23
"""A batch's largest map has about this many values for each thread."""


class Forward:
    def __init__(
        self,
        graph: Graph,
        weights: Weights,
        place: str = "cpu",
        lowering: LoweringName = "tuned",
        factory: Factory | None = None,
    ) -> None:
        self.graph = graph
        largest = max(map(prod, graph.shapes.values()))
        threads = settings.current.threads if place == "cpu" else 16
        self.batch_size = min(threads, 16) * int(np.clip(VALUES_PER_THREAD // largest, 2, 128))
        folded, weights = fold_batch_norms(graph, weights)
        self._lowering = make_lowering(
            folded, place, lowering, training=False, batch_size=self.batch_size, factory=factory
        )
        self._lowering.write(weights)
        self._programs: dict[tuple[int, str], tuple[Program, Variable]] = {}

    def load(self, weights: Weights) -> None:
        """Take other weights for the same graph."""
        self._lowering.write(fold_batch_norms(self.graph, weights)[1])

    def __call__(self, images: NDArray[Any]) -> NDArray[np.float32]:
        """The graph's output, for uint8 (0..255) or float32 (0..1) pictures in NCHW order."""
        outputs = np.empty((len(images), *self.graph.shapes[self.graph.output]), np.float32)
        for start in range(0, len(images), self.batch_size):
            batch = images[start : start + self.batch_size]
            # A program has one batch size. Rounding up to a power of two keeps their number small.
            size = min(self.batch_size, 1 << (len(batch) - 1).bit_length())
            size = self.batch_size if start else size
            padded = np.resize(batch, (size, *batch.shape[1:])) if size > len(batch) else batch
            program, output = self._program(size, str(images.dtype))
            (result,) = self._lowering.session.run(program, {IMAGES: padded}, [output])
            outputs[start : start + len(batch)] = result[: len(batch)]
        return outputs

    def _program(self, size: int, dtype: str) -> tuple[Program, Variable]:
        if (size, dtype) not in self._programs:
            with self._lowering.session.building() as program:
                images = paddle.static.data(IMAGES, [size, *self.graph.input], dtype)
                self._programs[size, dtype] = program, self._lowering.lower(images, {}).output
        return self._programs[size, dtype]
