"""From any image to the pixels that a network sees. Training and prediction both come here."""

import io
import os
import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from paddlecnn.choices import Fit, Resample
from paddlecnn.data.arrays import channels_last
from paddlecnn.data.dataset import Source
from paddlecnn.data.images import formats
from paddlecnn.data.images.resizing import HEADROOM, resized
from paddlecnn.data.images.scale import Extent, Window, array_window, eight_bit
from paddlecnn.data.parallel import ordered_map
from paddlecnn.errors import PaddleCNNError

Side = Annotated[int, msgspec.Meta(ge=1, le=9999)]

THUMBNAIL_SIDE = 32
_LARGE_PIXELS = 16_000_000
_one_large_image = threading.Lock()
_ORIENTATION_TAG = 0x0112
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Preprocessing(msgspec.Struct, frozen=True):
    """How an image becomes a network's input. It is saved with the model."""

    input: tuple[Side, Side, Side]
    """Channels (1 or 3), height and width."""
    fit: Fit = "stretch"
    """`pad` adds black to the right and below; `crop` keeps the centre."""
    resample: Resample = "bicubic"
    depth: Annotated[int, msgspec.Meta(ge=8, le=16)] | None = None
    """The bits in use in 16-bit files; None if the training set had no such file."""
    window: Window | None = None
    """The values that become black and white in float or signed images; None if there were none."""

    def __post_init__(self) -> None:
        if self.input[0] not in (1, 3):
            raise ValueError(f"an input has 1 or 3 channels, not {self.input[0]}")
        if self.window and not -1e38 < self.window[0] < self.window[1] < 1e38:
            raise ValueError(f"a window runs from a lower to a higher value, not {self.window}")

    @property
    def detail(self) -> int:
        """The side for which an image is decoded. A much larger JPEG is shrunk as it is read."""
        return max(self.input[1:])

    def resize(self, image: Image.Image) -> Image.Image:
        """An upright L or RGB image, brought to the input's channels and size."""
        return resized(image, self.input, self.fit, self.resample)


class BadImage(PaddleCNNError):
    """An image that cannot be read."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"Cannot read {self.name}: {self.reason}"


@dataclass(frozen=True)
class Decoded:
    pixels: NDArray[np.uint8]
    size: tuple[int, int]
    """The width and height in the file."""
    extent: Extent
    thumbnail: NDArray[np.uint8] | None = None
    """The whole image in grey, at THUMBNAIL_SIDE squared, if it was asked for."""


def decode(source: Source, preprocessing: Preprocessing) -> NDArray[np.uint8]:
    """A path, a file's bytes, a Pillow image or an array, as uint8 C x H x W."""
    result = examine(source, preprocessing)
    if isinstance(result, BadImage):
        raise result
    return result.pixels


def decode_many(
    sources: Iterable[Source], preprocessing: Preprocessing
) -> Iterator[NDArray[np.uint8] | BadImage]:
    """Each source's pixels, or what is wrong with it: in order, on all cores, a few at a time."""
    for result in ordered_map(lambda source: examine(source, preprocessing), sources):
        yield result if isinstance(result, BadImage) else result.pixels


def examine(
    source: Source, preprocessing: Preprocessing, *, thumbnail: bool = False
) -> Decoded | BadImage:
    """Decode an image, and keep the facts about it that a whole set is judged by."""
    channels, height, width = preprocessing.input
    small = None
    try:
        with ExitStack() as stack:
            image, size, extent = _upright(stack, source, preprocessing.detail, preprocessing)
            if thumbnail:
                square, resample = (THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR
                small = np.asarray(image.convert("L").resize(square, resample, None, HEADROOM))
            image = preprocessing.resize(image)
            pixels = np.asarray(image).reshape(height, width, channels)
    except Exception as error:  # A damaged file can make a decoder raise nearly anything.
        return _bad_image(source, error)
    return Decoded(np.ascontiguousarray(pixels.transpose(2, 0, 1)), size, extent, small)


def open_image(
    source: Source, preprocessing: Preprocessing | None = None, longest: int = 1024
) -> Image.Image:
    """The whole image for people to look at: upright, RGB, and no larger than `longest`."""
    try:
        with ExitStack() as stack:
            scale = preprocessing or Preprocessing((3, 1, 1))
            image = _upright(stack, source, longest // HEADROOM + 1, scale)[0].convert("RGB")
            image.thumbnail((longest, longest))
    except Exception as error:
        raise _bad_image(source, error) from error
    image.info.clear()  # The orientation has been applied, and must not be again.
    return image


def _bad_image(source: Source, error: Exception) -> BadImage:
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"
    if isinstance(error, MemoryError):
        return BadImage(name, "it does not fit in memory; scale it down")
    return BadImage(name, getattr(error, "strerror", None) or str(error) or "it is damaged")


def _upright(
    stack: ExitStack, source: Source, side: int, preprocessing: Preprocessing
) -> tuple[Image.Image, tuple[int, int], Extent]:
    """The image in L or RGB, with enough detail for `side` pixels; its full size; its extent."""
    file: IO[bytes] | None = None
    if isinstance(source, str | os.PathLike | bytes):
        file = io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")  # noqa: SIM115
        image: Image.Image = formats.open_image(stack.enter_context(file))
    elif isinstance(source, Image.Image):
        image = source
    else:
        array = channels_last(np.asarray(source)[None])[0]
        window = array_window(array, preprocessing.window)
        image, extent = _from_values(array, preprocessing.depth, window)
        return image, image.size, extent

    size, extent = image.size, Extent()
    if file and image.format in ("JPEG", "MPO"):
        image.draft(None, (side * HEADROOM, side * HEADROOM))
    # A progressive JPEG is held at full size while it is decoded, whatever the scale asked for.
    held = size if image.info.get("progressive") else image.size
    if held[0] * held[1] > _LARGE_PIXELS:
        stack.enter_context(_one_large_image)
    if (values := formats.raw_values(image, file)) is None:
        plain = formats.flattened(image)
    else:
        plain, extent = _from_values(values, preprocessing.depth, preprocessing.window)
        if image.format == "TIFF":  # Pillow has turned it, and tifffile's images have no EXIF.
            return plain, size, extent
    image.load()  # First, since Pillow turns a TIFF itself as it loads, and then drops the tag.
    turn = None
    with suppress(SyntaxError, struct.error):  # Viewers show an image whose EXIF is damaged.
        turn = _UPRIGHT.get(image.getexif().get(_ORIENTATION_TAG, 1))
    return (plain if turn is None else plain.transpose(turn)), size, extent


def _from_values(
    values: NDArray[Any], depth: int | None, window: Window | None
) -> tuple[Image.Image, Extent]:
    """An image in L or RGB from H x W x C values of any type."""
    pixels, extent = eight_bit(values[..., :3], depth, window)
    if values.shape[2] == 4:
        pixels = np.dstack([pixels, eight_bit(values[..., 3], None, window)[0]])
    image = Image.fromarray(pixels[..., 0] if values.shape[2] == 1 else pixels)
    return formats.flattened(image), extent
