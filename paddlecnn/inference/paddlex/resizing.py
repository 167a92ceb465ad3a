"""Resizes and crops an image as PaddleX and PaddleClas do, with Pillow or with OpenCV's rules."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from paddlecnn.data.images.decoding import Preprocessing
from paddlecnn.system import MAX_PIXELS

LONGEST_JPEG_SIDE = 65_535
_WEIGHT_STEPS = 2048
"""OpenCV holds the weights for 8-bit images in fixed point."""

Floats = NDArray[np.floating[Any]]


def _cubic(x: Floats) -> Floats:
    """Keys's cubic with a = -0.75. Pillow's has a = -0.5."""
    return np.where(x < 1, (1.25 * x - 2.25) * x**2 + 1, 0.75 * (1 - x) * (2 - x) ** 2)


OPENCV_FILTERS: dict[str, tuple[int, Callable[[Floats], Floats]]] = {
    "bilinear": (1, lambda x: 1 - x),
    "bicubic": (2, _cubic),
    "lanczos": (4, lambda x: np.sinc(x) * np.sinc(x / 4)),
}
"""Each filter's radius in pixels, and its weight at a distance."""
FILTERS = {
    "cv2": tuple(OPENCV_FILTERS),
    "pil": tuple(member.name.lower() for member in Image.Resampling),
}


class ResizeAndCrop(Preprocessing, frozen=True, kw_only=True):
    """`ResizeImage`, and then `CropImage` to the size of the input. `resample` is not used."""

    resize_to: int | tuple[int, int]
    """The length of the shorter side; or the width and height."""
    backend: Literal["cv2", "pil"]
    interpolation: str

    @property
    def detail(self) -> int:
        """These tools decode a JPEG at its full size, and the pixels must match theirs."""
        return LONGEST_JPEG_SIDE

    def resize(self, image: Image.Image) -> Image.Image:
        sides, wanted = np.array(image.size), np.array(self.input[:0:-1])
        if isinstance(self.resize_to, int):
            resized = np.rint(sides * (self.resize_to / sides.min())).astype(int)
        else:
            resized = np.array(self.resize_to)
        corner, step = (resized - wanted) // 2, sides / resized
        if self.backend == "pil":
            if resized.prod() > MAX_PIXELS:
                raise ValueError("it is too long and thin for this model; crop it")
            image = image.resize(resized.tolist(), Image.Resampling[self.interpolation.upper()])
            return image.crop((*corner.tolist(), *(corner + wanted).tolist())).convert("RGB")
        xs, ys = ((corner[i] + np.arange(wanted[i]) + 0.5) * step[i] - 0.5 for i in (0, 1))
        return Image.fromarray(_interpolate(image, xs, ys, self.interpolation))


def _interpolate(image: Image.Image, xs: Floats, ys: Floats, name: str) -> NDArray[np.uint8]:
    """The pixels at these positions. Unlike Pillow, OpenCV does not smooth what it shrinks.

    The default filter rounds as OpenCV's fixed-point code does, because a difference of one level
    in one pixel of 200 can move a probability by 0.005.
    """
    pixels = np.atleast_3d(np.asarray(image))
    columns, column_weights = _taps(xs, image.width, name)
    rows, row_weights = _taps(ys, image.height, name)
    result = np.zeros((len(ys), len(xs), 3), np.float32)
    for row, weight in zip(rows.T, row_weights.T[..., None, None], strict=True):
        chosen = pixels[row]
        taps = zip(columns.T, column_weights.T[..., None], strict=True)
        line = sum(chosen.take(column, axis=1) * share for column, share in taps)
        if name == "bilinear":
            result += _rounded_down(_rounded_down(line, 7) * weight.astype(np.float64), 2)
        else:
            result += line * weight
    return _rounded_down(result + 0.5, 0).clip(0, 255).astype(np.uint8)


def _rounded_down(values: Any, fraction_bits: int) -> Floats:
    return np.asarray(np.floor(values * 2**fraction_bits) / 2**fraction_bits)


def _taps(positions: Floats, length: int, name: str) -> tuple[NDArray[np.intp], Floats]:
    """For each position, the pixels that it is made of, and their weights. The edge repeats."""
    radius, weigh = OPENCV_FILTERS[name]
    positions = positions.astype(np.float32)[:, None]
    indices = np.floor(positions).astype(np.intp) + np.arange(1 - radius, radius + 1)
    weights = weigh(np.abs(indices - positions))
    weights = np.rint(weights / weights.sum(axis=1, keepdims=True) * _WEIGHT_STEPS) / _WEIGHT_STEPS
    return indices.clip(0, length - 1), weights.astype(np.float32)
