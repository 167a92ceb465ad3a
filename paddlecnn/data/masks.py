"""Tells segmentation masks from the images that they belong to."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from paddlecnn.data.images.decoding import BadImage, open_image

_WORDS = (
    r"(?:mask|seg|segmap|segmentation|gt|ground[ _-]?truth|label|anno|annot|annotation|trimap"
    r"|superpixel|掩码|掩膜)s?"
)
_IN_NAME = re.compile(rf"^{_WORDS}[ _.-]|[ _.-]{_WORDS}(?:[ _.-]?[0-9]{{1,2}})?$", re.IGNORECASE)
_IN_FOLDER = re.compile(rf"(?:.*[ _-])?{_WORDS}(?:[ _-].*|class|object)?", re.IGNORECASE)
_LOSSLESS = ("png", "gif", "bmp", "tif", "tiff")
_LOOKS = 6


def find_masks(root: Path, images: Sequence[str]) -> set[str]:
    """The masks among these relative paths.

    A name alone is enough for `1_mask.png` beside `1.png`, and for `masks/` beside `images/`.
    Elsewhere the pixels must agree, since `mask` is also a class of faces.
    """
    stems = defaultdict(list)
    for image in images:
        stems[image.rpartition(".")[0]].append(image)
    folders = {image.rpartition("/")[0].lower() for image in images}
    marked = {folder: _marked_folder(folder) for folder in folders}
    masks: set[str] = set()
    suspects: dict[str, list[str]] = defaultdict(list)
    for stem, files in stems.items():
        folder, slash, name = stem.rpartition("/")
        bare = _IN_NAME.sub("", name)
        if mark := marked.get(folder.lower()):
            above, word = mark
            if word == "masks" and f"{above}images" in folders:
                masks.update(files)
            else:
                suspects[word] += files
        elif bare != name and folder + slash + bare in stems:
            masks.update(files)
        elif bare != name:
            suspects["by name"] += files
        elif len(files) > 1:
            for file in files:
                if (suffix := file.rpartition(".")[2].lower()) in _LOSSLESS:
                    suspects[suffix].append(file)
    for files in suspects.values():
        doubted = masks.union(files)
        rest = [image for image in images if image not in doubted]
        if rest and _are_flat(root, files) and not _are_flat(root, rest, share=0.3):
            masks.update(files)
    return masks


def _marked_folder(folder: str) -> tuple[str, str] | None:
    """The first part of a path that is named like a folder of masks, after what is above it."""
    above = ""
    for part in folder.split("/"):
        if _IN_FOLDER.fullmatch(part):
            return above, part
        above += f"{part}/"
    return None


def _are_flat(root: Path, images: Sequence[str], share: float = 0.7) -> bool:
    """Whether this share of some of the images consists of a few flat colours."""
    verdicts = []
    for image in images[:: max(1, len(images) // _LOOKS)]:
        with suppress(BadImage):
            pixels = np.asarray(open_image(root / image))
            step = max(1, max(pixels.shape) // 64)
            pixels = pixels[::step, ::step].reshape(-1, 3)
            # JPEG leaves noise around black and white.
            pixels = np.where(pixels < 16, 0, np.where(pixels > 239, 255, pixels))
            counts = np.unique(pixels @ [65536, 256, 1], return_counts=True)[1]
            verdicts.append(np.sort(counts)[-8:].sum() >= 0.9 * len(pixels))
    return bool(verdicts) and sum(verdicts) >= share * len(verdicts)
