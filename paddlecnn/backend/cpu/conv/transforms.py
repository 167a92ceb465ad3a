"""The matrices of Winograd's minimal filtering (Lavin and Gray, 2016), by Toom-Cook's method.

For a tile d and a filter g, the correlation is `outputs @ ((filters @ g) * (inputs @ d))`.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Reciprocal pairs keep the matrices well conditioned; past these, float32 would lose too much.
POINTS = (0, 1, -1, 2, -0.5, 0.5, -2)


class Transforms(NamedTuple):
    inputs: NDArray[np.floating]
    filters: NDArray[np.floating]
    outputs: NDArray[np.floating]

    @property
    def denominator(self) -> int:
        """With up to six points, `filters` times this number is exact in bfloat16."""
        return {5: 3, 6: 15}.get(len(self.filters), 1)


def _vandermonde(points: int, powers: int) -> NDArray[np.floating]:
    """Evaluates a polynomial at so many points, the last of them infinity."""
    finite = np.vander(np.array(POINTS[: points - 1], np.float64), powers, increasing=True)
    return np.vstack([finite, np.eye(powers)[-1]])


def _along_one_axis(tile: int, kernel: int) -> Transforms:
    points = tile + kernel - 1
    inputs = np.linalg.inv(_vandermonde(points, points)).T
    inputs[np.abs(inputs) < 1e-12] = 0
    return Transforms(inputs, _vandermonde(points, kernel), _vandermonde(points, tile).T)


def _along_short_axis(tile: int, kernel: int, side: int, padding: int) -> Transforms:
    """A map narrower than the kernel takes fewer points if the two exchange their roles."""
    swapped = _along_one_axis(tile, side)
    inside = np.eye(side, tile + kernel - 1, padding)
    taps = np.eye(tile + side - 1, kernel, padding - tile + 1)
    return Transforms(swapped.filters @ inside, swapped.inputs @ taps, swapped.outputs[::-1])


def _along_strided_axis(tile: int, kernel: int, stride: int) -> Transforms:
    """A sum of correlations of stride 1: one for the even taps, say, and one for the odd."""
    window, taps = np.eye((tile - 1) * stride + kernel), np.eye(kernel)
    inputs, filters, outputs = [], [], []
    for first in range(min(stride, kernel)):
        phase = _along_one_axis(tile, len(taps[first::stride]))
        # Divided by its last number, each row holds only small multiples of 1/2, 1/4 and so on,
        # which bfloat16 represents exactly. The filters make up for it.
        last = np.array([[row[row != 0][-1]] for row in phase.inputs])
        inputs.append(phase.inputs / last @ window[first::stride])
        filters.append(phase.filters * last @ taps[first::stride])
        outputs.append(phase.outputs)
    return Transforms(np.vstack(inputs), np.vstack(filters), np.hstack(outputs))


@cache
def along_axis(tile: int, kernel: int, stride: int, side: int, padding: int) -> Transforms:
    if stride == 1 and side < kernel and tile == side + 2 * padding - kernel + 1:
        return _along_short_axis(tile, kernel, side, padding)
    return _along_strided_axis(tile, kernel, stride)


def _tiled_axis(
    tile: int, outputs: int, kernel: int, stride: int, side: int, padding: int
) -> Transforms:
    """Every tile of an axis, in one set of matrices."""
    inputs, filters, results = [], [], []
    for start in range(0, outputs, tile):
        own = _along_strided_axis(min(tile, outputs - start), kernel, stride)
        inputs.append(own.inputs @ np.eye(own.inputs.shape[1], side, start * stride - padding))
        filters.append(own.filters)
        results.append(np.eye(outputs, len(own.outputs), -start) @ own.outputs)
    return Transforms(np.vstack(inputs), np.vstack(filters), np.hstack(results))


def _fourier_axis(outputs: int, kernel: int, stride: int, side: int, padding: int) -> Transforms:
    """A cyclic correlation, long enough that only padding wraps around.

    Each frequency's complex product is three real ones: (a + ib)(c + id) is ac - bd, plus i times
    (a + b)(c + d) - ac - bd. The constant and the alternating wave are real, and need only one.
    """
    length = max(side + padding, (outputs - 1) * stride + kernel - padding)
    inputs, filters, results = [], [], []
    for frequency in range(length // 2 + 1):
        turn = 2j * np.pi * frequency / length
        x, g = np.exp(-turn * np.arange(side)), np.exp(turn * np.arange(kernel))
        y = np.exp(turn * (np.arange(outputs) * stride - padding)) / length
        if 2 * frequency % length == 0:
            inputs.append(x.real)
            filters.append(g.real)
            results.append(y.real)
        else:  # Twice, since the negative frequency adds the same.
            inputs += [x.real, x.imag, x.real + x.imag]
            filters += [g.real, g.imag, g.real + g.imag]
            results += [2 * (y.real + y.imag), 2 * (y.imag - y.real), -2 * y.imag]
    return Transforms(np.array(inputs), np.array(filters), np.array(results).T)


@cache
def along_whole_axis(outputs: int, kernel: int, stride: int, side: int, padding: int) -> Transforms:
    """Winograd's tiles or Fourier's waves, whichever take fewer points."""
    geometry = outputs, kernel, stride, side, padding
    tiles = range(1, largest_tile(kernel, stride) + 1)
    choices = [_fourier_axis(*geometry), *(_tiled_axis(tile, *geometry) for tile in tiles)]
    return min(choices, key=lambda choice: len(choice.inputs))


def largest_tile(kernel: int, stride: int) -> int:
    return len(POINTS) + 1 - (kernel - 1) // stride
