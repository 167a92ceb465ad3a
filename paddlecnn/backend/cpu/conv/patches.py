"""Direct convolution, as one matrix product."""

from math import prod

import numpy as np

from paddlecnn.backend.cpu import windows
from paddlecnn.backend.cpu.autodiff import PADDING, Tape, Value
from paddlecnn.backend.cpu.conv.method import COPY, Footprint, Method, product_cost
from paddlecnn.backend.cpu.feature_maps import FeatureMap
from paddlecnn.backend.cpu.windows import Indices
from paddlecnn.backend.lowering.base import Layout
from paddlecnn.graph.ops import Shape, Window

FEW_CHANNELS = 16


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
        # With few channels, the time goes to starting copies. These are the copies for one window.
        height, width = self.op.kernel
        at_once, by_planes = self.taps, self.taps * self.channels / x.images
        by_axes = self.op.stride[0] * width + height
        order, few = windows.pool_order(self.needed, self.pool), self.channels < FEW_CHANNELS
        if few and by_planes < min(at_once, by_axes):
            y = tape.matmul(self._columns(tape, x, order), filters, transpose_a=True)
        else:
            copy = self._rows_by_axes if few and by_axes < at_once else self._rows
            y = tape.matmul(copy(tape, x, order), filters)
        return self._map(y, x.images, np.argsort(order).reshape(self.needed))

    def _columns(self, tape: Tape, x: FeatureMap, order: Indices) -> Value:
        """A column for each window. One copy takes a value of every image."""
        pixels = windows.window_pixels(self.input[1:], self.op, self.needed)
        rows, count = x.rows_of(pixels.reshape(self.taps, -1)[:, order]), x.value.shape[0]
        planes = tape.transposed(x.value.view(-1, self.channels))
        rows = _subrows(rows[:, None, :], 1, count * np.c_[: self.channels])
        return tape.select(planes, self.channels * count, rows).view(self.taps * self.channels, -1)

    def _rows(self, tape: Tape, x: FeatureMap, order: Indices) -> Value:
        """A row for each window. One copy takes a pixel's channels."""
        return _window_rows(tape, x, self.input[1:], self.op, self.needed, order)

    def _rows_by_axes(self, tape: Tape, x: FeatureMap, order: Indices) -> Value:
        """The same rows, from a first pass across the map and a second one down it."""
        op, between = self.op, (self.input[1], self.needed[1])
        across = Window((1, op.kernel[1]), (1, op.stride[1]), (0, op.padding[1]))
        down = Window((op.kernel[0], 1), (op.stride[0], 1), (op.padding[0], 0))
        lines = _window_rows(tape, x, self.input[1:], across, between, np.arange(prod(between)))
        wide = FeatureMap.in_order(lines, prod(between), lines.shape[1])
        return _window_rows(tape, wide, between, down, self.needed, order)


def _window_rows(
    tape: Tape, x: FeatureMap, sides: Shape, window: Window, counts: Shape, order: Indices
) -> Value:
    taps = prod(window.kernel)
    pixels = windows.window_pixels(sides, window, counts).reshape(taps, -1)
    rows = _subrows(x.rows_of(pixels[:, order]).T[:, None, :], x.images, np.c_[: x.images])
    return tape.select(x.value, x.value.shape[0] * x.images, rows).view(-1, taps * x.channels)


def _subrows(rows: Indices, step: int, offsets: Indices) -> Indices:
    """Row numbers after each pixel's row is cut in parts."""
    return np.where(rows == PADDING, PADDING, rows * step + offsets)
