"""A few bytes for each image, which change little when it is resized, recompressed or brightened.

A signature's pattern is the lowest 8 x 8 terms of the cosine transform of the grey image, as in a
perceptual hash, scaled to one length. Its digest tells whether two images have equal pixels.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from threadpoolctl import threadpool_limits

from paddlecnn.data.hashing import Hashes, row_hashes

TERMS = 8
SIGNATURE = np.dtype([("digest", "<u8"), ("pattern", "i1", (TERMS, TERMS))])
Signatures = NDArray[np.void]

_SIDE = 32
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_LEAST_CONTRAST = 0.25
"""In grey levels. A fainter pattern is mostly rounding, so the image counts as blank."""
_WEIGHTS = np.hypot(*np.ogrid[:TERMS, :TERMS]).astype(np.float32) ** 0.75
"""Unrelated images often share their broad shading, so finer terms count for more."""
_CHUNK_VALUES = 1 << 19


def make_signatures(
    images: NDArray[np.uint8], rows: NDArray[np.int64], hashes: Hashes
) -> Signatures:
    """The signatures of some rows of an N x C x H x W array, whose content hashes are given."""
    signatures = np.zeros(len(rows), SIGNATURE)
    step = max(1, _CHUNK_VALUES // int(np.prod(images.shape[1:])))
    # These products are small. More threads would wait for the core on which Paddle is starting.
    with threadpool_limits(1, "blas"):
        for start in range(0, len(rows), step):
            chunk, part = images[rows[start : start + step]], signatures[start : start + step]
            part["digest"], part["pattern"] = row_hashes(chunk), _patterns(chunk)
    # Two plain colours can have the same grey, so blank images go by their content.
    blank = ~signatures["pattern"].any(axis=(1, 2))
    signatures["digest"][blank] = hashes[blank]
    return signatures


def shifted(patterns: NDArray[np.int8], down: float, across: float) -> NDArray[np.float32]:
    """Nearly the patterns that the images would have if moved by these shares of their sides."""
    terms = patterns / np.maximum(_WEIGHTS, 1)
    return np.asarray(_shift(down) @ terms @ _shift(across).T * _WEIGHTS, np.float32)


@cache
def _shift(share: float) -> NDArray[np.float32]:
    """The matrix that best turns a line's terms into those of the moved line."""
    cosines, places = _cosines(_SIDE), np.arange(_SIDE)
    moved = np.stack([np.interp(places + share * _SIDE, places, row) for row in cosines])
    return np.asarray(moved @ np.linalg.pinv(cosines), np.float32)


def _patterns(images: NDArray[np.uint8]) -> NDArray[np.int8]:
    count, channels, height, width = images.shape
    down, across = _cosines(height), _cosines(width)
    lines = (images.reshape(-1, width).astype(np.float32) @ across.T).reshape(count, channels, -1)
    grey = _LUMA @ lines[:, :3] if channels >= 3 else lines[:, 0]
    terms = down @ grey.reshape(count, height, TERMS)
    terms -= terms[:, :1, :1] * np.outer(down.sum(axis=1), across.sum(axis=1))  # The brightness.
    terms *= _WEIGHTS
    largest = np.abs(terms).max(axis=(1, 2), keepdims=True)
    scale = np.where(largest > _LEAST_CONTRAST / 2, 127 / np.maximum(largest, 1e-6), 0)
    return np.asarray(np.rint(terms * scale), np.int8)


@cache
def _cosines(length: int) -> NDArray[np.float32]:
    """The matrix from a line of pixels to its terms. Its first row takes the line's mean.

    It fades towards the ends, where a shift or a crop brings in new content. It includes the
    resizing to 32 pixels, so an image and its thumbnail give the same terms.
    """
    angles = np.pi * (np.arange(_SIDE) + 0.5) / _SIDE
    window = np.sin(angles) ** 0.75
    cosines = np.cos(np.outer(np.arange(TERMS), angles)) * window / window.sum()
    cosines[1:] *= np.sqrt(2)
    identity = Image.fromarray(np.eye(length, dtype=np.float32))
    resizing = np.asarray(identity.resize((length, _SIDE), Image.Resampling.BILINEAR))
    return np.asarray(cosines @ resizing, np.float32)
