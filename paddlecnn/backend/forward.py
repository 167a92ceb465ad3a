"""Runs a graph's forward pass on any number of images, from weights in memory."""

from math import log2, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.lowering.base import Factory
from paddlecnn.backend.lowering.choice import LoweringName, make_lowering
from paddlecnn.backend.runtime import settings
from paddlecnn.backend.runtime.devices import release_memory
from paddlecnn.backend.runtime.gpu_errors import GPUOutOfMemory
from paddlecnn.backend.runtime.replicas import Division, Replica
from paddlecnn.backend.runtime.session import Executable
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.graph.graph import IMAGES, Graph, Weights
from paddlecnn.graph.rewrites import fold_batch_norms

VALUES_PER_THREAD = 2**22
"""A batch's largest feature map has about this many values for each thread."""


class Forward:
    def __init__(
        self,
        graph: Graph,
        weights: Weights,
        place: str = "cpu",
        lowering: LoweringName = "tuned",
        factory: Factory | None = None,
        batch_size: int = 0,
        gpu_limit: int | None = None,
    ) -> None:
        """The layers' methods are chosen to suit `batch_size`; by default, work in bulk.

        On a GPU, a batch has at most `gpu_limit` images, and fewer if memory runs out.
        """
        self.graph = graph
        largest = max(map(prod, graph.shapes.values()))
        threads = settings.current.threads if place == "cpu" else 16
        each = 1 << int(np.clip(log2(VALUES_PER_THREAD / largest), 1, 7))
        self.batch_size = batch_size or min(threads, 16) * each
        if gpu_limit and place != "cpu":
            self.batch_size = min(self.batch_size, gpu_limit)
        folded, weights = fold_batch_norms(graph, weights)
        self._lowering = make_lowering(
            folded, place, lowering, training=False, batch_size=self.batch_size, factory=factory
        )
        self._lowering.write(weights)
        self._executables: dict[tuple[int, np.dtype[Any]], tuple[Division, Executable]] = {}

    def load(self, weights: Weights) -> None:
        """Take other weights for the same graph."""
        self._lowering.write(fold_batch_norms(self.graph, weights)[1])

    def __call__(self, images: NDArray[Any]) -> NDArray[np.float32]:
        """The graph's output, for uint8 (0..255) or float32 (0..1) images in NCHW order."""
        outputs = np.empty((len(images), *self.graph.shapes[self.graph.output]), np.float32)
        start = 0
        while len(batch := images[start : start + self.batch_size]):
            size = self._size_for(len(batch), images.dtype)
            try:
                outputs[start : start + len(batch)] = self._run(batch, size)
                start += len(batch)
            except GPUOutOfMemory:
                self._lowering.session.drop_intermediates()
                self._executables.clear()
                release_memory()  # cuBLAS and cuDNN cannot use what Paddle keeps for reuse.
                if size == 1:
                    raise
                self.batch_size = size // 2
        return outputs

    def _run(self, batch: NDArray[Any], size: int) -> NDArray[np.float32]:
        padded = np.resize(batch, (size, *batch.shape[1:])) if size > len(batch) else batch
        division, execute = self._executable(size, batch.dtype)
        results = [output for (output,) in execute(division.split({IMAGES: padded}))]
        return np.concatenate(results)[: len(batch)]

    def _size_for(self, count: int, dtype: np.dtype[Any]) -> int:
        """A program has one batch size. Padding a batch is quicker than building another."""
        built = [
            size for size, kind in self._executables if kind == dtype and count <= size < 4 * count
        ]
        return min(built, default=min(self.batch_size, 1 << (count - 1).bit_length()))

    def _executable(self, size: int, dtype: np.dtype[Any]) -> tuple[Division, Executable]:
        def build(replica: Replica) -> list[Variable]:
            images = paddle.static.data(IMAGES, [replica.images, *self.graph.input], str(dtype))
            return [self._lowering.lower(images, {}, replica).output]

        if (size, dtype) not in self._executables:
            division = self._lowering.divide(size)
            execute = self._lowering.session.prepare(build, division, alike=True)
            self._executables[size, dtype] = division, execute
        return self._executables[size, dtype]
