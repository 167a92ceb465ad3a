"""The TIFF files of science and remote sensing: signed, float, or with more than three bands."""

from contextlib import suppress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

_EXTRA_SAMPLES, _SAMPLE_FORMAT, _GDAL_NO_DATA = 338, 339, 42113
_BITS, _COMPRESSION, _PLANAR = 258, 259, 284
_WITHOUT_CODECS = {1, 8, 32773, 32946}  # What tifffile unpacks by itself: not LZW or JPEG.
_ALPHA, _SIGNED = {1, 2}, 2
_MOST_BYTES = 2 << 30


class BandedTiff(ImageFile.ImageFile):
    """A TIFF that Pillow has no mode for. It has a size, and `bands` reads its values."""

    format = "TIFF"
    fp: IO[bytes]

    def _open(self) -> None:
        import tifffile

        self._page = page = tifffile.TiffFile(self.fp).pages.first
        if page.nbytes > _MOST_BYTES or page.axes not in ("YX", "YXS", "SYX"):
            raise ValueError(f"it is a volume, or has over {_MOST_BYTES >> 30} GiB of pixels")
        self._size, self._mode = (page.imagewidth, page.imagelength), "F"

    def bands(self) -> NDArray[Any]:
        """H x W x C: the first three bands as RGB, or the first of two as grey."""
        values = np.atleast_3d(self._page.asarray(maxworkers=1))
        if self._page.axes == "SYX":
            values = values.transpose(1, 2, 0)
        values = values[..., : 3 if values.shape[2] >= 3 else 1]
        return _without_gaps(values, self._page.tags.valueof(_GDAL_NO_DATA))


def has_separate_planes(image: Image.Image) -> bool:
    """Whether 16-bit bands are stored one after another, which Pillow reads with 8 bits."""
    tags = getattr(image, "tag_v2", {})
    deep = 16 in tags.get(_BITS, ())
    return deep and tags.get(_PLANAR) == 2 and tags.get(_COMPRESSION, 1) in _WITHOUT_CODECS


def is_signed(image: Image.Image) -> bool:
    """Pillow reads signed bytes as if they had no sign."""
    return _SIGNED in getattr(image, "tag_v2", {}).get(_SAMPLE_FORMAT, ())


def grey_values(image: Image.Image) -> NDArray[Any]:
    values = np.asarray(image)
    values = values.view(np.int8) if image.mode == "L" else values
    return _without_gaps(values, getattr(image, "tag_v2", {}).get(_GDAL_NO_DATA))


def _without_gaps(values: NDArray[Any], no_data: str | None) -> NDArray[Any]:
    """Maps mark missing pixels with a value such as -9999, which must not set the scale."""
    if values.dtype.kind == "u":
        return values
    gaps = np.abs(values) > 1e30
    with suppress(ValueError):
        gaps |= values == float(no_data or "nan")
    return np.where(gaps, np.float32("nan"), values) if gaps.any() else values


def has_alpha(image: Image.Image, fourth: NDArray[Any]) -> bool:
    """Whether a fourth band is transparency. Many programs mark infrared as if it were."""
    if image.format != "TIFF":
        return True
    declared = _ALPHA.intersection(getattr(image, "tag_v2", {}).get(_EXTRA_SAMPLES, ()))
    opaque = fourth == np.iinfo(fourth.dtype).max
    clear_or_opaque = (opaque | (fourth == 0)).mean() > 0.5
    return bool(declared and opaque.any() and clear_or_opaque)
