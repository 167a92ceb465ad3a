"""Brings pixel values of any type to 8 bits, on a scale that is settled once for a data set.

16-bit images are scaled by a `depth` in bits. Float, signed and 32-bit images are scaled by a
`window`, the two values that become black and white. Both are saved with the model.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Window = tuple[float, float]

UNIT: Window = (0.0, 1.0)
BYTE: Window = (0.0, 255.0)
_OVERSHOOT = 0.25  # Resampling and sharpening leave values a little outside the range.
_HOT_PIXELS = 1e-4


class Extent(NamedTuple):
    """How far an image's values reach. An 8-bit image has the defaults."""

    peak: int = 0
    """The brightest value of a 16-bit image."""
    low: float = np.nan
    high: float = np.nan
    """The darkest and brightest values of an image that needs a window."""


def extent_of(values: NDArray[Any]) -> Extent:
    """The range of the values, without the few most extreme, which may be a sensor's faults."""
    if values.dtype == np.uint8:
        return Extent()
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values.ravel()
    if not finite.size:
        return Extent(0, 0, 0)
    spare = int(finite.size * _HOT_PIXELS) + (finite.size > 256)
    low, high = np.partition(finite, [spare, -1 - spare])[[spare, -1 - spare]].tolist()
    return Extent(max(high, 1)) if values.dtype == np.uint16 else Extent(0, low, high)


def depth_for(peak: int) -> int:
    """The sensor depth that the brightest value of a set of 16-bit files points to."""
    return next(depth for depth in (8, 10, 12, 14, 16) if peak < 1 << depth)


def window_for(lows: NDArray[Any], highs: NDArray[Any]) -> Window:
    """The window for a set of images with these darkest and brightest values."""
    # A stray image on another scale must not turn all the others black.
    reach = np.maximum(np.abs(lows), np.abs(highs))
    usual = reach <= 32 * (np.quantile(reach, 0.9, method="higher") or reach.max())
    low, high = float(lows[usual].min()), float(highs[usual].max())
    for _, white in (UNIT, BYTE):
        if low >= -white * _OVERSHOOT and white / 4 < high <= white * (1 + _OVERSHOOT):
            return 0.0, white
    black = min(low, 0.0)
    return black, high if high > black else black + 1


def guessed_window(extent: Extent) -> Window:
    """The window for an image when the model has none, because it was trained on no such image."""
    # Up to 2, and not 1: an image that is so dark on the scale to 255 would show nothing.
    for white, most in ((1.0, 2.0), (255.0, 255 * (1 + _OVERSHOOT))):
        if not _is_signed(extent) and extent.high <= most:
            return 0.0, white
    if extent.low >= 0 and extent.high < 65536:
        return 0.0, 2.0 ** _guessed_depth(int(extent.high)) - 1
    return min(extent.low, 0), max(extent.high, 0)


def _is_signed(extent: Extent) -> bool:
    return extent.low < -_OVERSHOOT * max(extent.high, 0.2)


def _guessed_depth(peak: int) -> int:
    """With no set to judge by, only an image that would keep under 16 levels is scaled up."""
    return depth_for(peak) if peak < 4096 else 16


def array_window(values: NDArray[Any], saved: Window | None) -> Window | None:
    """The window for an array: the saved one, unless it is plainly on the other usual scale.

    Programs pass arrays from 0 to 1 and from 0 to 255, whichever the model was trained on.
    """
    if values.dtype.kind not in "biuf":
        raise ValueError(f"pixels must be numbers, not {values.dtype}")
    if values.dtype in (np.uint8, np.uint16):
        return saved
    if values.dtype == bool:
        return UNIT
    extent, floats = extent_of(values), values.dtype.kind == "f"
    if saved not in (None, UNIT, BYTE):
        return saved
    if saved == BYTE and not (floats and 0.5 < extent.high <= 1 and (values % 1).any()):
        window = BYTE
    else:
        window = guessed_window(extent) if floats or extent.high > 255 else BYTE
    if window[0] < 0 or _is_signed(extent) or not np.isfinite(values).all():
        raise ValueError(
            f"pixels must run from 0 to 1, to 255 or to 65535, not from {values.min():g} to "
            f"{values.max():g} (the model does its own normalising)"
        )
    return window


def eight_bit(
    values: NDArray[Any], depth: int | None, window: Window | None
) -> tuple[NDArray[np.uint8], Extent]:
    """The values as uint8, and how far they reached."""
    extent = extent_of(values)
    if values.dtype == np.uint8:
        return values, extent
    if values.dtype == np.uint16:
        white = (1 << (depth or _guessed_depth(extent.peak))) - 1
        levels = np.rint(np.minimum(np.arange(65536) / white, 1) * 255).astype(np.uint8)
        return levels[values], extent
    return windowed(values, window or guessed_window(extent)), extent


def windowed(values: NDArray[Any], window: Window) -> NDArray[np.uint8]:
    """Values outside the window are clipped, and NaN is black."""
    black, white = window
    scaled = np.clip(values.astype(np.float32), black, white)
    scaled -= black
    scaled *= 255 / (white - black)
    return np.rint(np.nan_to_num(scaled, copy=False), out=scaled).astype(np.uint8)
