"""Convolutions as matrix products. `choose_method` picks from a layer's shape alone."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from paddlecnn.backend.lowering import Layout
from paddlecnn.backend.tuned import windows, winograd
from paddlecnn.backend.tuned.tape import PADDING, Tape, Value
from paddlecnn.graph.ops import Conv, Shape, Window

COPY = 12
"""Moving one value through memory takes about as long as this many multiplications."""
Footprint = tuple[int, int]
DENSE_PIXELS = 25
"""On a map this small, one product both cuts the tiles and transforms them."""


@dataclass(frozen=True)
class Method(ABC):
    op: Conv
    input: Shape
    output: Shape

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

    def filters(self, tape: Tape, weight: Value) -> Value:
        """What the towers multiply by. It is computed once, for all of them."""
        return weight

    @abstractmethod
    def convolve(self, tape: Tape, x: Value, filters: Value) -> Value:
        """One tower's output, in the order [pixels, pictures, filters] and in any view."""


class Patches(Method):
    """Copy each window to a row (im2col), and multiply once."""

    def footprint(self) -> Footprint:
        depth = self.taps * self.channels
        return prod(self.output[1:]) * max(depth, self.op.filters), depth * self.op.filters

    def cost(self, pictures: int) -> float:
        values = pictures * prod(self.output[1:]) * self.taps * self.channels
        return values * (self.op.filters + 2 * COPY)

    def layout(self) -> Layout:
        return Layout((2, 3, 1, 0), (self.taps * self.channels, self.op.filters))

    def convolve(self, tape: Tape, x: Value, filters: Value) -> Value:
        pictures = x.shape[1]
        pixels = windows.window_pixels(self.input[1:], self.op, self.output[1:])
        pixels = pixels.reshape(self.taps, -1)
        if self.taps == 1:
            patches = tape.select(x, self.pixels, pixels)
        elif self.channels < min(
            pictures, 16
        ):  # Copy the longer runs: here, one value of every picture.
            by_channel = tape.transpose(x, 0, 2, 1)
            rows = _subrows(pixels[:, None, :], self.channels, axis=1)
            columns = tape.select(by_channel, self.pixels * self.channels, rows)
            return tape.matmul(columns.view(filters.shape[0], -1), filters, transpose_a=True)
        else:
            rows = _subrows(pixels.T[:, None, :], pictures, axis=1)
            patches = tape.select(x, self.pixels * pictures, rows)
        return tape.matmul(patches.view(-1, filters.shape[0]), filters)


def _subrows(pixels: windows.Indices, parts: int, axis: int) -> windows.Indices:
    """Row numbers after each pixel's row is cut in parts, with the parts along the given axis."""
    offsets = np.arange(parts).reshape([-1 if a == axis else 1 for a in range(pixels.ndim)])
    return np.where(pixels == PADDING, PADDING, pixels * parts + offsets)


@dataclass(frozen=True)
class Tiled(Method):
    """A method that computes a tile of outputs at a time."""

    tile: tuple[int, int]

    @property
    def window(self) -> Window:
        return windows.tile_window(self.op, self.tile)

    @property
    def points(self) -> int:
        return prod(self.window.kernel)

    @property
    def tiles(self) -> int:
        return prod(windows.tile_counts(self.output[1:], self.tile))

    def tile_pixels(self) -> windows.Indices:
        counts = windows.tile_counts(self.output[1:], self.tile)
        return windows.window_pixels(self.input[1:], self.window, counts)

    def untile(self, tape: Tape, y: Value) -> Value:
        order = windows.untiling(self.output[1:], self.tile)
        return tape.select(y, prod(self.tile) * self.tiles, order)


class Winograd(Tiled):
    """Transform tiles and filters, so that each point of a tile is one product over channels."""

    @property
    def geometry(self) -> tuple[Shape, ...]:
        return self.tile, self.op.kernel, self.input[1:], self.op.padding

    @property
    def points(self) -> int:
        return winograd.points(*self.geometry)

    def footprint(self) -> Footprint:
        widest = max(self.channels, self.op.filters)
        return self.points * self.tiles * widest, self.points * self.channels * self.op.filters

    def cost(self, pictures: int) -> float:
        channels, filters = self.channels, self.op.filters
        per_point = (
            channels * filters
            # A transform has no weight gradient, so it takes two passes to the product's three.
            + channels * (self.points + 3 * COPY) * 2 / 3
            + filters * (prod(self.tile) + 2 * COPY) * 2 / 3
        )
        return self.points * (pictures * self.tiles * per_point + channels * filters * 3 * COPY)

    def layout(self) -> Layout:
        return Layout((2, 3, 1, 0), (self.taps, self.channels * self.op.filters))

    def filters(self, tape: Tape, weight: Value) -> Value:
        transformed = tape.mix(winograd.transforms(*self.geometry).filters, weight)
        return transformed.view(self.points, self.channels, self.op.filters)

    def convolve(self, tape: Tape, x: Value, filters: Value) -> Value:
        inputs, _, outputs = winograd.transforms(*self.geometry)
        if self.pixels <= DENSE_PIXELS:
            cut = windows.selection_matrix(self.tile_pixels(), self.pixels)
            inputs = (inputs @ cut.reshape(inputs.shape[1], -1)).reshape(-1, self.pixels)
        else:
            x = tape.select(x, self.pixels, self.tile_pixels())
        points = tape.mix(inputs, x).view(self.points, -1, self.channels)
        return self.untile(tape, tape.mix(outputs, tape.matmul(points, filters)))


class Grouped(Tiled):
    """Spread each group's filters into the matrix that takes a tile of inputs to its outputs.

    A depthwise layer has no sum over channels to make a matrix product of; this makes one of the
    sum over pixels.
    """

    def footprint(self) -> Footprint:
        pairs = self.channels * self.op.filters // self.op.groups
        return self.points * self.tiles * self.channels, self.points * prod(self.tile) * pairs

    def cost(self, pictures: int) -> float:
        products = self.footprint()[1]
        moved = self.points * self.channels + prod(self.tile) * self.op.filters
        return pictures * self.tiles * (products + 4 * COPY * moved) + products * 3 * COPY

    def layout(self) -> Layout:
        return Layout((0, 1, 2, 3), (self.op.filters * self.channels // self.op.groups, self.taps))

    def filters(self, tape: Tape, weight: Value) -> Value:
        unpadded = Window(self.op.kernel, self.op.stride, (0, 0))
        taps = windows.window_pixels(self.window.kernel, unpadded, self.tile)
        spread = windows.selection_matrix(taps, self.points).reshape(self.taps, -1)
        matrices = tape.matmul(weight, Value(tape.constant(spread)))
        matrices = matrices.view(self.op.filters, -1, prod(self.tile), self.points)
        depth = self.channels // self.op.groups * self.points
        return tape.transpose(matrices, 0, 2, 1, 3).view(self.op.groups, -1, depth)

    def convolve(self, tape: Tape, x: Value, filters: Value) -> Value:
        tiles = tape.select(x, self.pixels, self.tile_pixels()).view(-1, self.channels)
        by_group = tape.transpose(tiles, 1, 0).view(self.op.groups, filters.shape[2], -1)
        y = tape.matmul(filters, by_group).view(self.op.filters, -1)
        return self.untile(tape, tape.transpose(y, 1, 0))


def choose_method(op: Conv, input: Shape, output: Shape, pictures: int) -> Method:
    """The cheapest way to convolve batches of about so many pictures."""
    sides = (range(1, min(side, 7) + 1) for side in output[1:])
    tiles = [(rows, columns) for rows, columns in product(*sides)]
    methods: list[Method]
    if op.groups > 1:
        methods = [Grouped(op, input, output, tile) for tile in tiles]
    else:
        methods = [Patches(op, input, output)]
        if op.stride == (1, 1) and prod(op.kernel) > 1:
            fast = (Winograd(op, input, output, tile) for tile in tiles)
            methods += [m for m in fast if max(m.window.kernel) <= winograd.MOST_POINTS]
    return min(methods, key=lambda method: method.cost(pictures))
