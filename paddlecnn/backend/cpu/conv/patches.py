"""Direct convolution, as one matrix product."""

from math import prod

import numpy as np

from paddlecnn.backend.cpu import windows
from paddlecnn.backend.cpu.autodiff import PADDING, Tape, Value
from paddlecnn.backend.cpu.conv.method import COPY, Footprint, Method, product_cost
from paddlecnn.backend.cpu.feature_maps import FeatureMap
from paddlecnn.backend.lowering.base import Layout


class Patches(Method):
    """Copy each window to a row (im2col), and multiply once."""

    def footprint(self) -> Footprint:
        depth = self.taps * self.channels
        return prod(self.needed) * max(depth, self.op.filters), depth * self.op.filters

    def work(self) -> tuple[float, float]:
        depth, pixels = self.taps * self.channels, prod(self.needed)
        return pixels * product_cost(depth, self.op.filters, self.half), pixels * depth * COPY

    @property
    def pointwise(self) -> bool:
        return (self.op.kernel, self.op.stride, self.op.padding) == ((1, 1), (1, 1), (0, 0))

    def layout(self) -> Layout:
        if self.pointwise:  # The graph's own layout, which is quickest to write and to read.
            return Layout((0, 1, 2, 3), (self.op.filters, self.channels))
        return Layout((2, 3, 1, 0), (self.taps * self.channels, self.op.filters))

    def convolve(self, tape: Tape, x: FeatureMap, filters: Value) -> FeatureMap:
        x = x.cast(tape, self.half)
        if self.pointwise:
            return x.holding(
                tape.matmul(x.value.view(-1, self.channels), filters, transpose_b=True)
            )
        order, count = windows.pool_order(self.needed, self.pool), x.value.shape[0]
        pixels = windows.window_pixels(self.input[1:], self.op, self.needed)
        rows = x.rows_of(pixels.reshape(self.taps, -1)[:, order])
        if self.channels < min(x.images, 16):  # Copy the longer runs: a value of every image.
            planes = tape.transposed(x.value.view(-1, self.channels))
            rows = _subrows(rows[:, None, :], 1, count * np.c_[: self.channels])
            columns = tape.select(planes, self.channels * count, rows)
            y = tape.matmul(columns.view(filters.shape[0], -1), filters, transpose_a=True)
        else:
            rows = _subrows(rows.T[:, None, :], x.images, np.c_[: x.images])
            patches = tape.select(x.value, count * x.images, rows)
            y = tape.matmul(patches.view(-1, filters.shape[0]), filters)
        return self._map(y, x.images, np.argsort(order).reshape(self.needed))


def _subrows(rows: windows.Indices, step: int, offsets: windows.Indices) -> windows.Indices:
    """Row numbers after each pixel's row is cut in parts."""
    return np.where(rows == PADDING, PADDING, rows * step + offsets)
