"""Opening an image file by its content, and bringing any mode down to 8-bit grey or RGB."""

import re
import sys
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, UnidentifiedImageError

from paddlecnn.data.images import tiff
from paddlecnn.system import MAX_PIXELS, install_command

# A fixed list, since some of Pillow's other formats start programs (EPS runs Ghostscript).
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "PSD")
_HEIF = re.compile(rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)", re.DOTALL)
_TIFF = re.compile(rb"II[*+]\0|MM\0[*+]")
_DEEP_COLOUR = re.compile(r"(RGB[AaX]?);16([BLN])")
_PALE = 224


def open_image(file: IO[bytes]) -> ImageFile.ImageFile:
    """Read an image's header. The pixels follow when they are needed."""
    try:
        image = Image.open(file, formats=FORMATS)
    except Image.DecompressionBombError:  # Pillow refuses at twice the limit where it warns.
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise ValueError(f"it has more than {limit:,} pixels; scale it down") from None
    except UnidentifiedImageError:
        image = _open_other(file)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"it has more than {MAX_PIXELS:,} pixels; scale it down")
    return image


def _open_other(file: IO[bytes]) -> ImageFile.ImageFile:
    """An image of a kind that Pillow alone cannot open."""
    file.seek(0)
    if not (start := file.read(12)):
        raise ValueError("the file is empty")
    file.seek(0)
    if _TIFF.match(start):
        return tiff.BandedTiff(file)
    if not _HEIF.match(start):
        raise ValueError(f"it is damaged, or none of {', '.join(FORMATS)} and HEIC")
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise ValueError(f"HEIC needs the heif extra: {install_command('heif')}") from None
    image: ImageFile.ImageFile = HeifImageFile(file)
    return image


def _raw_mode(image: Image.Image) -> object:
    """How the file stores its pixels. Pillow forgets this once they are loaded."""
    arguments = image.tile[0].args if isinstance(image, ImageFile.ImageFile) and image.tile else ""
    return arguments[0] if isinstance(arguments, tuple) and arguments else arguments


def raw_values(image: Image.Image, file: IO[bytes] | None) -> NDArray[Any] | None:
    """The H x W x C values of an image that Pillow would convert wrongly, else None.

    A fourth channel is there only if it is transparency.
    """
    if isinstance(image, tiff.BandedTiff):
        return image.bands()
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PPM", "PNG")):
        return _with_clear_colour(image, np.asarray(image).astype(np.uint16)[..., None])
    if image.mode in ("I", "F") or tiff.is_signed(image):
        return tiff.grey_values(image)[..., None]
    if file is not None and tiff.has_separate_planes(image):
        file.seek(0)
        return tiff.BandedTiff(file).bands()
    stored = str(_raw_mode(image))
    if file is not None and (deep := _DEEP_COLOUR.fullmatch(stored)):
        # Pillow keeps only the high byte of 16-bit colour, which leaves 12-bit data 16 levels.
        # Reading the file in each byte order gives both bytes.
        first, second = (_read_as(file, f"{deep[1].upper()};16{order}") for order in "BL")
        big_endian = deep[2] == "B" or (deep[2] == "N" and sys.byteorder == "big")
        high, low = (first, second) if big_endian else (second, first)
        values = _with_clear_colour(image, high.astype(np.uint16) << 8 | low)
    elif file is not None and image.format == "TIFF" and stored in ("RGBA", "RGBa"):
        values = _read_as(file, "RGBA")
    else:
        return None
    if values.shape[2] == 4 and not tiff.has_alpha(image, values[..., 3]):
        return values[..., :3]
    return None if values.dtype == np.uint8 else values


def _read_as(file: IO[bytes], raw_mode: str) -> NDArray[np.uint8]:
    image = open_image(file)
    image.tile = [
        tile._replace(args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode)
        for tile in image.tile
    ]
    return np.asarray(image)


def _with_clear_colour(image: Image.Image, values: NDArray[Any]) -> NDArray[Any]:
    """The values with an alpha channel, if a PNG names one colour as transparent."""
    if (clear := image.info.get("transparency")) is None:
        return values
    alpha = (values != clear).any(axis=2) * np.uint16(65535)
    return np.dstack([np.broadcast_to(values, (*alpha.shape, 3)), alpha])


def flattened(image: Image.Image) -> Image.Image:
    """The image as L or RGB, on white wherever it is transparent, or on black if it is white."""
    if image.has_transparency_data:
        # Pillow stretches 2- and 4-bit greys to 0..255, but not the one that tRNS names.
        stretch = {"L;2": 85, "L;4": 17}.get(str(_raw_mode(image)))
        if stretch and image.info["transparency"] * stretch <= 255:
            image.info["transparency"] *= stretch
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        ground = Image.new("L" if image.mode in ("1", "L", "LA") else "RGB", image.size, "white")
        ground.paste(layer, mask=layer)
        if np.min(ground.getextrema()) >= _PALE and np.asarray(layer)[..., 3].max() > 127:
            ground = Image.new(ground.mode, image.size)
            ground.paste(layer, mask=layer)
        return ground
    if image.mode in ("L", "RGB"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")
