"""The methods that compute a tile of outputs at a time."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from paddlecnn.backend.cpu import windows
from paddlecnn.backend.cpu.autodiff import Tape, Value
from paddlecnn.backend.cpu.conv import transforms
from paddlecnn.backend.cpu.conv.method import COPY, Footprint, Method, product_cost
from paddlecnn.backend.cpu.feature_maps import FeatureMap
from paddlecnn.backend.lowering.base import Layout
from paddlecnn.graph.ops import Shape, Window

KEPT_VALUES = 100_000
"""An image's float32 tiles, if larger, are transformed again for the backward pass, not kept."""
DENSE_ROWS = 25
"""On a map this small, one product both cuts the tiles and transforms them."""


@dataclass(frozen=True)
class Tiled(Method):
    """Its filters are not the weight itself, but are computed from it."""

    tile: Shape

    @property
    def window(self) -> Window:
        return windows.tile_window(self.op, self.tile)

    @property
    def points(self) -> int:
        return prod(self.window.kernel)

    @property
    def tiles(self) -> int:
        return prod(windows.tile_counts(self.needed, self.tile))

    @property
    def fits_pool(self) -> bool:
        return self.tile[0] % self.pool[0] == self.tile[1] % self.pool[1] == 0

    def tile_pixels(self) -> windows.Indices:
        counts = windows.tile_counts(self.needed, self.tile)
        return windows.window_pixels(self.input[1:], self.window, counts)

    def untiled(self, y: Value, images: int) -> FeatureMap:
        """The output, from results ordered [place in `pool_order`, which tile]."""
        order = windows.pool_order(self.tile, self.pool)
        return self._map(y, images, windows.untiling(self.needed, self.tile, order))


class Winograd(Tiled):
    """Transform tiles and filters, so that each point of a tile is one product over channels."""

    @cached_property
    def axes(self) -> list[transforms.Transforms]:
        """Down the rows, and across the columns."""
        op = self.op
        geometry = self.tile, op.kernel, op.stride, self.input[1:], op.padding
        return list(map(transforms.along_axis, *geometry))

    @property
    def blocks(self) -> Shape:
        """How the last transform deals a tile's pixels: into a pool's blocks, or row by row."""
        return self.pool if self.fits_pool and self.pool != (1, 1) else (self.tile[0], 1)

    @property
    def points(self) -> int:
        return prod(len(axis.inputs) for axis in self.axes)

    @property
    def filter_shape(self) -> Shape:
        return self.points, self.channels, self.op.filters

    def footprint(self) -> Footprint:
        widest = max(self.channels, self.op.filters)
        return self.points * self.tiles * widest, prod(self.filter_shape)

    def work(self) -> tuple[float, float]:
        (down, height), (across, width) = (axis.inputs.shape for axis in self.axes)
        (rows, columns), blocks = self.tile, self.blocks[0]
        cutting = 1.5 * COPY * height * width
        inward = width * product_cost(height, down) + down * product_cost(width, across)
        outward = across * product_cost(down, rows)
        outward += blocks * product_cost(rows // blocks * across, rows // blocks * columns)
        if self.half:  # Each transform is one product, too short to gain from bfloat16.
            cutting, inward = cutting / 2, product_cost(height * width, self.points)
            outward = product_cost(self.points, rows * columns)
        outward += 0 if self.fits_pool else COPY * rows * columns
        moves = self.channels * (cutting + inward) + self.op.filters * outward
        return self.tiles * self.points * self.work_at_point(), self.tiles * moves

    def work_at_point(self) -> float:
        return product_cost(self.channels, self.op.filters, self.half)

    def multiply(self, tape: Tape, points: Value, filters: Value) -> Value:
        return tape.matmul(points, filters)

    def layout(self) -> Layout:
        return Layout((2, 3, 1, 0), (self.taps, prod(self.filter_shape[1:])))

    def filters(self, tape: Tape, weight: Value) -> Value:
        matrix = np.kron(*(axis.filters for axis in self.axes))
        if self.half:  # The weight is smaller than the filters, so it is the one to be cast.
            factor = prod(axis.denominator for axis in self.axes)
            matrix, weight = matrix * factor, tape.cast(tape.scale(weight, 1 / factor), half=True)
        return tape.mix(matrix, weight)

    def transformed(self, tape: Tape, x: FeatureMap) -> Value:
        """The input's tiles, as [points, tiles of every image, channels]."""
        down, across = self.axes
        if (count := x.value.shape[0]) <= DENSE_ROWS:
            both = np.kron(down.inputs, across.inputs)
            cut = windows.selection_matrix(x.rows_of(self.tile_pixels()), count)
            points = tape.mix((both @ cut.reshape(both.shape[1], -1)).reshape(-1, count), x.value)
        elif self.half:  # One product rounds once, and moves less memory than two.
            points = tape.mix(np.kron(down.inputs, across.inputs), x.take(tape, self.tile_pixels()))
        else:
            partly = tape.mix(down.inputs, x.take(tape, self.tile_pixels()))
            points = tape.mix(across.inputs, partly, blocks=len(down.inputs))
        return points.view(self.points, -1, self.channels)

    def convolve(self, tape: Tape, x: FeatureMap, filters: Value) -> FeatureMap:
        down, across = self.axes
        x = x.cast(tape, self.half)
        points = self.transformed(tape, x)
        # Beside a depthwise layer's few products, a second transform would cost too much.
        large = self.points * self.tiles * self.channels > KEPT_VALUES
        if large and self.op.groups == 1 and not self.half:
            points.remake = lambda: self.transformed(tape, x.holding(Value(x.value.made)))
        y = self.multiply(tape, points, filters)
        if self.half:
            both = np.kron(down.outputs, across.outputs)[windows.pool_order(self.tile, self.pool)]
            return self.untiled(tape.mix(both, y), x.images)

        # The second transform also deals the pixels into a pool's blocks, so it takes several rows.
        (rows, columns), (blocks, step) = self.tile, self.blocks
        partly = tape.mix(down.outputs[windows.pool_order((rows, 1), (blocks, 1))], y)
        several = np.kron(np.eye(rows // blocks), across.outputs)
        order = windows.pool_order((rows // blocks, columns), (1, step))
        return self.untiled(tape.mix(several[order], partly, blocks), x.images)


class Depthwise(Winograd):
    """Where each filter reads one channel of its own, a point's product is value by value."""

    @property
    def filter_shape(self) -> Shape:
        return self.points, self.channels

    def work_at_point(self) -> float:
        return 1.5 * COPY * self.channels

    def multiply(self, tape: Tape, points: Value, filters: Value) -> Value:
        return tape.scale_blocks(points, filters)


class Grouped(Tiled):
    """Spread each group's filters into the matrix that takes a tile of inputs to its outputs.

    A small group's sum over channels is too short for a matrix product, so the sum over pixels
    joins it.
    """

    @property
    def filter_shape(self) -> Shape:
        groups = self.op.groups
        outputs, inputs = self.op.filters * prod(self.tile), self.channels * self.points
        return groups, outputs // groups, inputs // groups

    def footprint(self) -> Footprint:
        return self.points * self.tiles * self.channels, prod(self.filter_shape)

    def work(self) -> tuple[float, float]:
        groups, outputs, inputs = self.filter_shape
        # The products are small, and the transposes around them slow.
        products, moves = 2 * outputs * inputs, 5 * COPY * (inputs + outputs)
        return self.tiles * groups * products, self.tiles * groups * moves

    def layout(self) -> Layout:
        return Layout((0, 1, 2, 3), (self.op.filters * self.channels // self.op.groups, self.taps))

    def filters(self, tape: Tape, weight: Value) -> Value:
        unpadded = Window(self.op.kernel, self.op.stride, (0, 0))
        taps = windows.window_pixels(self.window.kernel, unpadded, self.tile)
        taps = taps[..., windows.pool_order(self.tile, self.pool)]
        spread = windows.selection_matrix(taps, self.points).reshape(self.taps, -1)
        matrices = tape.matmul(weight, Value(tape.constant(spread)))
        matrices = matrices.view(self.op.filters, -1, prod(self.tile), self.points)
        return tape.transpose(matrices, 0, 2, 1, 3)

    def convolve(self, tape: Tape, x: FeatureMap, filters: Value) -> FeatureMap:
        tiles = x.cast(tape, half=False).take(tape, self.tile_pixels()).view(-1, self.channels)
        by_group = tape.transposed(tiles).view(self.op.groups, filters.shape[2], -1)
        y = tape.matmul(filters, by_group).view(self.op.filters, -1)
        return self.untiled(tape.transposed(y), x.images)
