"""What every way to convolve has: a cost, a layout for its weight, and a micro-batch's ops."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from math import prod

import numpy as np

from paddlecnn.backend.cpu import windows
from paddlecnn.backend.cpu.autodiff import PADDING, Tape, Value
from paddlecnn.backend.cpu.feature_maps import FeatureMap
from paddlecnn.backend.lowering.base import Layout
from paddlecnn.graph.ops import Conv, Shape

COPY = 12
"""Moving one value through the cache takes about as long as this many multiplications."""
Footprint = tuple[int, int]


def product_cost(inputs: int, outputs: int) -> float:
    """The cost of one row of a matrix product. A narrow one waits for memory."""
    return max(inputs * outputs, (inputs + outputs) * COPY / 2)


@dataclass(frozen=True)
class Method(ABC):
    op: Conv
    input: Shape
    output: Shape
    pool: Shape = field(default=(1, 1), kw_only=True)
    """The sides of a pool that alone reads the output, in windows that do not overlap."""

    @property
    def needed(self) -> Shape:
        """The output's sides, less what the pool leaves over."""
        return tuple(s - s % step for s, step in zip(self.output[1:], self.pool, strict=True))

    @property
    def channels(self) -> int:
        return self.input[0]

    @property
    def taps(self) -> int:
        return prod(self.op.kernel)

    def cost(self, images: int, training: bool) -> float:
        """An estimate, in multiplications, of one pass over a batch."""
        products, moves = self.work()
        # What has no weight gradient takes two passes to the products' three.
        passes = products + moves * (2 / 3 if training else 1)
        return images * passes + self.footprint()[1] * COPY * (3 if training else 1)

    @abstractmethod
    def work(self) -> tuple[float, float]:
        """For one image: the cost of the products with the filters, and that of all else."""

    @abstractmethod
    def footprint(self) -> Footprint:
        """The values in the largest tensor of one image, and those in the filters."""

    @abstractmethod
    def layout(self) -> Layout:
        """How the weight is kept, so that no step has to rearrange it."""

    @abstractmethod
    def convolve(self, tape: Tape, x: FeatureMap, filters: Value) -> FeatureMap:
        """One micro-batch's output."""

    def _map(self, y: Value, images: int, rows: windows.Indices) -> FeatureMap:
        """The output, given the row of each needed pixel."""
        margins = [
            (0, side - needed) for side, needed in zip(self.output[1:], rows.shape, strict=True)
        ]
        whole = np.pad(rows, margins, constant_values=PADDING)
        return FeatureMap(y.view(-1, images, self.op.filters), whole.ravel())
