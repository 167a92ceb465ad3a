"""Finding images in folders, in an order that does not depend on the file system."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif",
    ".heic", ".heif", ".ppm", ".pgm", ".pbm", ".pnm", ".psd",
)  # fmt: skip
_SYSTEM_FOLDERS = {
    "__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found",
}  # fmt: skip
# Files with these endings are not opened to see whether they are images.
_OTHER_SUFFIXES = (
    ".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".html", ".py",
    ".npy", ".mat", ".dcm", ".db", ".ini", ".bak", ".tmp", ".part", ".crdownload", ".thm", "~",
    ".dng", ".cr2", ".nef", ".arw", ".pef", ".svs", ".ndpi",  # Raw and slide files start as TIFF.
)  # fmt: skip
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|BM....\0\0\0\0|RIFF....WEBP|II\*\0|MM\0\*|8BPS"
    rb"|P[4-6]\s+[0-9#]|....ftyp(avi[fs]|hei[cx]|mif1)",
    re.DOTALL,
)
_DIGITS = re.compile("[0-9]+")


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorted as people count: 1, 2, 10."""
    return sorted(names, key=lambda name: (_DIGITS.sub(lambda run: run[0].zfill(20), name), name))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_image_file(path: str) -> bool:
    """Whether a file is an image: by its extension or, if that is unknown, by its first bytes."""
    if is_image_name(path):
        return True
    if path.lower().endswith(_OTHER_SUFFIXES):
        return False
    try:
        with Path(path).open("rb", buffering=0) as file:
            return _SIGNATURE.match(file.read(12)) is not None
    except OSError:
        return False


def list_folder(folder: str | Path) -> tuple[list[str], list[str]]:
    """The names of a folder's folders and of its files, without hidden and system ones."""
    folders, files = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            if entry.is_dir():
                folders.append(entry.name)
            elif entry.is_file() or entry.is_symlink():  # A broken link is reported when read.
                files.append(entry.name)
    return natural_order(folders), natural_order(files)


def walk_images(folder: str | Path) -> Iterator[str]:
    """The images at any depth under a folder, as relative paths with forward slashes."""
    return (name for name in walk_files(folder) if is_image_file(f"{folder}/{name}"))


def walk_files(folder: str | Path) -> Iterator[str]:
    pending: list[tuple[str, frozenset[Path]]] = [("", frozenset())]
    while pending:
        prefix, above = pending.pop()
        here = Path(folder, prefix).resolve()
        if here not in above:  # Links are followed, but not round in a circle.
            folders, files = list_folder(here)
            if "curves.png" in files and "metrics.csv" in files:
                # `train --data .` writes a model directory among the classes.
                files = [name for name in files if is_image_name(name) and name != "curves.png"]
            yield from (prefix + name for name in files)
            pending += [(f"{prefix}{name}/", above | {here}) for name in reversed(folders)]


def find_images(folder: str | Path) -> list[Path]:
    """The images at any depth under a folder, in natural order."""
    return [Path(folder, name) for name in walk_images(folder)]
