"""Opening an image file by its content, and bringing any mode down to 8-bit grey or RGB."""

import re
import sys
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, UnidentifiedImageError

from paddlecnn.data.arrays import whole_pixels
from paddlecnn.system import MAX_PIXELS, install_command

# A fixed list, since some of Pillow's other formats start programs (EPS runs Ghostscript).
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "PSD")
_HEIF = re.compile(rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)", re.DOTALL)
_OTHER_BYTE_ORDER = {
    "RGB;16B": "RGB;16L",
    "RGB;16L": "RGB;16B",
    "RGB;16N": "RGB;16B" if sys.byteorder == "little" else "RGB;16L",
}


def open_image(file: IO[bytes]) -> ImageFile.ImageFile:
    """Read an image's header. The pixels follow when they are needed."""
    try:
        image = Image.open(file, formats=FORMATS)
    except Image.DecompressionBombError:  # Pillow refuses at twice the limit where it warns.
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise ValueError(f"it has more than {limit:,} pixels; scale it down") from None
    except UnidentifiedImageError:
        image = _open_heif(file)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"it has more than {MAX_PIXELS:,} pixels; scale it down")
    return image


def _open_heif(file: IO[bytes]) -> ImageFile.ImageFile:
    file.seek(0)
    if not (start := file.read(12)):
        raise ValueError("the file is empty")
    if not _HEIF.match(start):
        raise ValueError(f"it is damaged, or none of {', '.join(FORMATS)} and HEIC")
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise ValueError(f"HEIC needs the heif extra: {install_command('heif')}") from None
    file.seek(0)
    image: ImageFile.ImageFile = HeifImageFile(file)
    return image


def _raw_mode(image: Image.Image) -> object:
    """How the file stores its pixels. Pillow forgets this once they are loaded."""
    arguments = image.tile[0].args if isinstance(image, ImageFile.ImageFile) and image.tile else ""
    return arguments[0] if isinstance(arguments, tuple) and arguments else arguments


def wide_pixels(image: Image.Image, file: IO[bytes] | None) -> NDArray[Any] | None:
    """The H x W x C values of an image with more than 8 bits a channel, else None."""
    if image.mode.startswith(("I", "F")):
        return whole_pixels(np.asarray(image))[..., None]
    swapped = _OTHER_BYTE_ORDER.get(str(_raw_mode(image)))
    if swapped is None or file is None:
        return None
    # Pillow keeps only the high byte of 16-bit colour, which leaves 12-bit data 16 levels.
    # Reading the file again in the other byte order gives the low one.
    high = np.asarray(image).astype(np.uint16)
    again = open_image(file)
    again.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in again.tile
    ]
    return np.asarray(high << 8 | np.asarray(again))


def depth_for(peak: int) -> int:
    """The sensor depth that the brightest value of a set of 16-bit files points to."""
    return next(depth for depth in (8, 10, 12, 14, 16) if peak < 1 << depth)


def narrowed(values: NDArray[Any], depth: int | None, clear: Any = None) -> tuple[Image.Image, int]:
    """An 8-bit image of H x W x C values, and their peak if they were 16-bit, else 0."""
    peak = 0
    if values.dtype == np.uint16:
        peak = int(values[..., :3].max())
        # With no set to judge by, only an image that would keep under 16 levels is scaled up.
        white = (1 << (depth or (depth_for(peak) if peak < 4096 else 16))) - 1
        levels = np.rint(np.minimum(np.arange(65536) / white, 1) * 255).astype(np.uint8)
        hidden = None if clear is None else (values == clear).all(axis=2)
        values = levels[values]
        if hidden is not None:
            values[hidden] = 255
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values), peak


def flattened(image: Image.Image) -> Image.Image:
    """The image as L or RGB, on white wherever it is transparent."""
    if image.has_transparency_data:
        # Pillow stretches 2- and 4-bit greys to 0..255, but not the one that tRNS names.
        stretch = {"L;2": 85, "L;4": 17}.get(str(_raw_mode(image)))
        if stretch and image.info["transparency"] * stretch <= 255:
            image.info["transparency"] *= stretch
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        ground = Image.new("L" if image.mode in ("1", "L", "LA") else "RGB", image.size, "white")
        ground.paste(layer, mask=layer)
        return ground
    if image.mode in ("L", "RGB"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")
