"""Convolutions as matrix products. `choose_method` picks from a layer's shape alone."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from itertools import product
from math import prod

import numpy as np

from paddlecnn.backend.lowering import Layout
from paddlecnn.backend.tuned import windows, winograd
from paddlecnn.backend.tuned.maps import Map
from paddlecnn.backend.tuned.tape import PADDING, Tape, Value
from paddlecnn.graph.ops import Conv, Shape, Window

COPY = 12
"""Moving one value through memory takes about as long as this many multiplications."""
Footprint = tuple[int, int]
DENSE_ROWS = 25
"""On a map this small, one product both cuts the tiles and transforms them."""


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
    def pixels(self) -> int:
        return prod(self.input[1:])

    @property
    def taps(self) -> int:
        return prod(self.op.kernel)

    @abstractmethod
    def cost(self, pictures: int) -> float:
        """An estimate, in multiplications, of the forward pass of a batch."""

    @abstractmethod
    def footprint(self) -> Footprint:
        """The values in the largest tensor of one picture, and those in the filters."""

    @abstractmethod
    def layout(self) -> Layout:
        """How the weight is kept, so that no step has to rearrange it."""

    @abstractmethod
    def convolve(self, tape: Tape, x: Map, filters: Value) -> Map:
        """One tower's output."""

    def _map(self, y: Value, pictures: int, rows: windows.Indices) -> Map:
        """The output, given the row of each needed pixel."""
        margins = [(0, side - needed) for side, needed in zip(self.output[1:], rows.shape, strict=True)]
        whole = np.pad(rows, margins, constant_values=PADDING)
        return Map(y.view(-1, pictures, self.op.filters), whole.ravel())


class Patches(Method):
    """Copy each window to a row (im2col), and multiply once."""

    def footprint(self) -> Footprint:
        depth = self.taps * self.channels
        return prod(self.needed) * max(depth, self.op.filters), depth * self.op.filters

    def cost(self, pictures: int) -> float:
        values = pictures * prod(self.needed) * self.taps * self.channels
        return values * (self.op.filters + 2 * COPY)

    def layout(self) -> Layout:
        return Layout((2, 3, 1, 0), (self.taps * self.channels, self.op.filters))

    def convolve(self, tape: Tape, x: Map, filters: Value) -> Map:
        if (self.op.kernel, self.op.stride, self.op.padding) == ((1, 1), (1, 1), (0, 0)):
            return x.holding(tape.matmul(x.value.view(-1, self.channels), filters))
        order, count = windows.slab_order(self.needed, self.pool), x.value.shape[0]
        pixels = windows.window_pixels(self.input[1:], self.op, self.needed)
        rows = x.rows_of(pixels.reshape(self.taps, -1)[:, order])
        if self.channels < min(x.pictures, 16):  # Copy the longer runs: a value of every picture.
            planes = tape.flip(x.value.view(-1, self.channels))
            rows = _subrows(rows[:, None, :], 1, count * np.c_[: self.channels])
            columns = tape.select(planes, self.channels * count, rows)
            y = tape.matmul(columns.view(filters.shape[0], -1), filters, transpose_a=True)
        else:
            rows = _subrows(rows.T[:, None, :], x.pictures, np.c_[: x.pictures])
            patches = tape.select(x.value, count * x.pictures, rows)
            y = tape.matmul(patches.view(-1, filters.shape[0]), filters)
        return self._map(y, x.pictures, np.argsort(order).reshape(self.needed))


def _subrows(rows: windows.Indices, step: int, offsets: windows.Indices) -> windows.Indices:
    """Row numbers after each pixel's row is cut in parts."""
    return np.where(rows == PADDING, PADDING, rows * step + offsets)


@dataclass(frozen=True)
class Tiled(Method):
    """A method that computes a tile of outputs at a time, from filters that the weight gives."""

    tile: tuple[int, int]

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

    @property
    @abstractmethod
    def filter_shape(self) -> Shape: ...

    @abstractmethod
    def filters(self, tape: Tape, weight: Value) -> Value:
        """What the towers multiply by: a linear function of the weight."""

    def tile_pixels(self) -> windows.Indices:
        counts = windows.tile_counts(self.needed, self.tile)
        return windows.window_pixels(self.input[1:], self.window, counts)

    def untiled(self, y: Value, pictures: int) -> Map:
        """The output, from results ordered [place in the slab order, which tile]."""
        order = windows.slab_order(self.tile, self.pool)
        return self._map(y, pictures, windows.untiling(self.needed, self.tile, order))


class Winograd(Tiled):
    """Transform tiles and filters, so that each point of a tile is one product over channels."""

    @property
    def axes(self) -> list[winograd.Transforms]:
        return winograd.transforms(self.tile, self.op.kernel, self.input[1:], self.op.padding)

    @property
    def points(self) -> int:
        return prod(len(axis.inputs) for axis in self.axes)

    @property
    def filter_shape(self) -> Shape:
        return self.points, self.channels, self.op.filters

    def footprint(self) -> Footprint:
        widest = max(self.channels, self.op.filters)
        return self.points * self.tiles * widest, prod(self.filter_shape)

    def cost(self, pictures: int) -> float:
        channels, filters = self.channels, self.op.filters
        # A transform has no weight gradient, so it takes two passes to the product's three.
        moves = (4 * channels + (2 if self.fits_pool else 3) * filters) * COPY * 2 / 3
        products = pictures * self.tiles * (channels * filters + moves)
        return self.points * (products + channels * filters * 3 * COPY)

    def layout(self) -> Layout:
        return Layout((2, 3, 1, 0), (self.taps, self.channels * self.op.filters))

    def filters(self, tape: Tape, weight: Value) -> Value:
        return tape.mix(np.kron(*(axis.filters for axis in self.axes)), weight)

    def convolve(self, tape: Tape, x: Map, filters: Value) -> Map:
        down, across = self.axes
        if (count := x.value.shape[0]) <= DENSE_ROWS:
            both = np.kron(down.inputs, across.inputs)
            cut = windows.selection_matrix(x.rows_of(self.tile_pixels()), count)
            points = tape.mix((both @ cut.reshape(both.shape[1], -1)).reshape(-1, count), x.value)
        else:
            half = tape.mix(down.inputs, x.take(tape, self.tile_pixels()))
            points = tape.mix(across.inputs, half, slabs=len(down.inputs))
        y = tape.matmul(points.view(self.points, -1, self.channels), filters)

        # The second transform also deals the pixels into a pool's slabs, so it takes several rows.
        rows, columns = self.tile
        slabs, step = self.pool if self.fits_pool and self.pool != (1, 1) else (rows, 1)
        half = tape.mix(down.outputs[windows.slab_order((rows, 1), (slabs, 1))], y)
        several = np.kron(np.eye(rows // slabs), across.outputs)
        order = windows.slab_order((rows // slabs, columns), (1, step))
        return self.untiled(tape.mix(several[order], half, slabs), x.pictures)


class Grouped(Tiled):
    """Spread each group's filters into the matrix that takes a tile of inputs to its outputs.

    A depthwise layer has no sum over channels to make a matrix product of; this makes one of the
    sum over pixels.
    """

    @property
    def filter_shape(self) -> Shape:
        groups = self.op.groups
        outputs, inputs = self.op.filters * prod(self.tile), self.channels * self.points
        return groups, outputs // groups, inputs // groups

    def footprint(self) -> Footprint:
        return self.points * self.tiles * self.channels, prod(self.filter_shape)

    def cost(self, pictures: int) -> float:
        products = prod(self.filter_shape)
        moved = self.points * self.channels + prod(self.tile) * self.op.filters
        return pictures * self.tiles * (products + 4 * COPY * moved) + products * 3 * COPY

    def layout(self) -> Layout:
        return Layout((0, 1, 2, 3), (self.op.filters * self.channels // self.op.groups, self.taps))

    def filters(self, tape: Tape, weight: Value) -> Value:
        unpadded = Window(self.op.kernel, self.op.stride, (0, 0))
        taps = windows.window_pixels(self.window.kernel, unpadded, self.tile)
        taps = taps[..., windows.slab_order(self.tile, self.pool)]
        spread = windows.selection_matrix(taps, self.points).reshape(self.taps, -1)
        matrices = tape.matmul(weight, Value(tape.constant(spread)))
        matrices = matrices.view(self.op.filters, -1, prod(self.tile), self.points)
        return tape.transpose(matrices, 0, 2, 1, 3)

    def convolve(self, tape: Tape, x: Map, filters: Value) -> Map:
        tiles = x.take(tape, self.tile_pixels()).view(-1, self.channels)
        by_group = tape.flip(tiles).view(self.op.groups, filters.shape[2], -1)
        y = tape.matmul(filters, by_group).view(self.op.filters, -1)
        return self.untiled(tape.flip(y), x.pictures)


def choose_method(op: Conv, input: Shape, output: Shape, pool: Shape, pictures: int) -> Method:
    """The cheapest way to convolve batches of about so many pictures."""
    sides = (range(1, min(side, 7) + 1) for side in output[1:])
    tiles = [(rows, columns) for rows, columns in product(*sides)]
    methods: list[Method]
    if op.groups > 1:
        methods = [Grouped(op, input, output, tile, pool=pool) for tile in tiles]
    else:
        methods = [Patches(op, input, output, pool=pool)]
        if op.stride == (1, 1) and prod(op.kernel) > 1:
            fast = (Winograd(op, input, output, tile, pool=pool) for tile in tiles)
            methods += [m for m in fast if max(m.window.kernel) <= winograd.MOST_POINTS]
    return min(methods, key=lambda method: method.cost(pictures))
