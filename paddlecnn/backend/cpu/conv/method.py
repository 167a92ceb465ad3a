"""What every way to convolve has: a cost, a layout for its weight, and a micro-batch's ops."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from math import prod

import numpy as np

from paddlecnn.backend.cpu import windows
from paddlecnn.backend.cpu.autodiff import PADDING, Tape, Value
from paddlecnn.backend.cpu.feature_maps import FeatureMap
from paddlecnn.backend.lowering.base import Layout
from paddlecnn.backend.runtime.session import Session
from paddlecnn.backend.runtime.startup import Variable
from paddlecnn.graph.ops import Conv, Shape

COPY = 12
"""Moving one value through the cache takes about as long as this many multiplications."""
CAST = 30
"""The same for changing one value's precision."""
HALF_START = 10_000_000
"""The same for starting a layer's bfloat16 ops, which a small layer does not repay."""
Footprint = tuple[int, int]


def product_cost(inputs: int, outputs: int, half: bool = False) -> float:
    """The cost of one row of a matrix product. A narrow one waits for memory."""
    return max(inputs * outputs / (2 if half else 1), (inputs + outputs) * COPY / 2)


@dataclass(frozen=True)
class Method(ABC):
    op: Conv
    input: Shape
    output: Shape
    pool: Shape = field(default=(1, 1), kw_only=True)
    """The sides of a pool that alone reads the output, in windows that do not overlap."""
    half: bool = field(default=False, kw_only=True)
    """Whether the products with the filters are in bfloat16."""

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
        if self.half:
            moves += CAST * (prod(self.input) + prod(self.output))
        # What has no weight gradient takes two passes to the products' three.
        passes = products + moves * (2 / 3 if training else 1)
        # In training, filters are made and their gradient is summed; and cast, if they are half.
        per_filter = COPY * (3 if training else 1) + (CAST if training and self.half else 0)
        start = HALF_START if self.half else 0
        return start + images * passes + self.footprint()[1] * per_filter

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

    @property
    def filter_shape(self) -> Shape:
        return self.layout().shape

    def filters(self, tape: Tape, weight: Value) -> Value:
        """What the images are multiplied by: a linear function of the weight."""
        return weight

    def prepared(
        self, tape: Tape, session: Session, weight: Value, name: str
    ) -> tuple[Value, Variable] | None:
        """The filters as they are computed and as they are stored, unless they are the weight."""
        computed = tape.cast(self.filters(tape, weight), self.half)
        if computed is weight:
            return None
        stored = session.variable(f"{name} as filters", self.filter_shape, computed.made.dtype)
        return computed.view(*self.filter_shape), stored

    def _map(self, y: Value, images: int, rows: windows.Indices) -> FeatureMap:
        """The output, given the row of each needed pixel."""
        margins = [
            (0, side - needed) for side, needed in zip(self.output[1:], rows.shape, strict=True)
        ]
        whole = np.pad(rows, margins, constant_values=PADDING)
        return FeatureMap(y.view(-1, images, self.op.filters), whole.ravel())
