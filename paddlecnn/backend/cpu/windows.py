"""Which pixels each window or tile covers. Pixels are numbered row by row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.cpu.autodiff import PADDING
from paddlecnn.graph.ops import Shape, Window

Indices = NDArray[Any]


def window_pixels(sides: Shape, window: Window, counts: Shape, clamp: bool = False) -> Indices:
    """The pixel under each tap of each window, as [tap row, tap column, window].

    A tap outside the map is PADDING or, with `clamp`, the nearest pixel inside.
    """
    rows, columns = (
        np.arange(kernel)[:, None] + np.arange(count) * stride - padding
        for kernel, stride, padding, count in zip(
            window.kernel, window.stride, window.padding, counts, strict=True
        )
    )
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    nearest_rows, nearest_columns = rows.clip(0, sides[0] - 1), columns.clip(0, sides[1] - 1)
    pixels = nearest_rows * sides[1] + nearest_columns
    if not clamp:
        pixels = np.where((rows == nearest_rows) & (columns == nearest_columns), pixels, PADDING)
    return np.reshape(pixels, (*window.kernel, -1))


def tile_counts(output: Shape, tile: Shape) -> Shape:
    return tuple(-(-side // step) for side, step in zip(output, tile, strict=True))


def tile_window(window: Window, tile: Shape) -> Window:
    """The window that covers all the inputs of one tile of outputs."""
    rows, columns = (
        (t - 1) * s + k for t, s, k in zip(tile, window.stride, window.kernel, strict=True)
    )
    stride = tile[0] * window.stride[0], tile[1] * window.stride[1]
    return Window((rows, columns), stride, window.padding)


def pool_order(tile: Shape, pool: Shape) -> Indices:
    """A tile's pixels, ordered so that each tap of a pool over them is one block."""
    if tile[0] % pool[0] or tile[1] % pool[1]:
        return np.arange(tile[0] * tile[1])
    windows = np.arange(tile[0] * tile[1]).reshape(-1, pool[0], tile[1] // pool[1], pool[1])
    return windows.transpose(1, 3, 0, 2).ravel()


def untiling(output: Shape, tile: Shape, order: Indices) -> Indices:
    """Where each pixel lies, row by row, among results ordered [place in `order`, which tile]."""
    down, across = tile_counts(output, tile)
    results = np.add.outer(np.argsort(order) * down * across, np.arange(down * across))
    whole = results.reshape(*tile, down, across).transpose(2, 0, 3, 1)
    return whole.reshape(down * tile[0], across * tile[1])[: output[0], : output[1]]


def selection_matrix(pixels: Indices, count: int) -> NDArray[np.float64]:
    """The matrix whose product with a map of `count` pixels selects these."""
    return np.equal.outer(pixels.ravel(), np.arange(count)).astype(np.float64)
