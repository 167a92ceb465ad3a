"""Finding the image that a line of a list or table means."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from paddlecnn.plugin import PaddleCNNError, is_image_name, walk_images
from paddlecnn.readers.layout import split_of
from paddlecnn.readers.text import line_error, quoted

_FROM_ELSEWHERE = re.compile(r"/|~/|\.\./|[A-Za-z]:/|\w+://")


class Locator:
    """Resolves paths against a folder: as written if that works, else by a unique ending.

    An ending finds `cat/1.jpg` under an image root such as `val/`, the id `1` without its
    extension, and `C:\\pets\\cat\\1.jpg` from another machine.
    """

    def __init__(self, folder: Path, root: str | None) -> None:
        self.folder = folder / Path(os.path.expanduser(root or ""))  # noqa: PTH111
        if not self.folder.is_dir():
            raise PaddleCNNError(f"The image root {self.folder} is not a folder.")

    def find(self, text: str, split: str, file: Path, number: int) -> str:
        matches = self.matches(text, split)
        if len(matches) == 1:
            return matches[0]
        problem = (
            f"{quoted(text)} could be {matches[0]} or {matches[1]}"
            if matches
            else f"there is no image {quoted(text)} in {self.folder}"
        )
        remedy = "Correct the line, or give the images' folder with `-D root=FOLDER`"
        raise line_error(file, number, f"{problem}. {remedy}")

    def matches(self, text: str, split: str) -> list[str]:
        text = text.replace("\\", "/")
        # Looking up //host/share would make Windows contact that host.
        path = os.path.join(self.folder, text)  # noqa: PTH118  (a Path for each line is slow)
        if not text.startswith("//") and os.path.isfile(path):  # noqa: PTH113
            return [path]
        extension = text[text.rfind(".") :].lower() if is_image_name(text) else ""
        parts = [part for part in _key(text).split("/") if part not in ("", ".")]
        elsewhere = _FROM_ELSEWHERE.match(text) is not None
        for count in range(min(len(parts), 32), 0, -1):
            # A relative path must match whole, or a missing cat/1.jpg would find dog/1.jpg.
            found = [
                name
                for name in self._endings.get("/".join(parts[-count:]), ())
                if name.lower().endswith(extension)
                and (count in (len(parts), name.count("/") + 1) or (elsewhere and count > 1))
            ]
            if found := self._in_split(found, split, count):
                return [f"{self.folder}/{name}" for name in found]
        return []

    def _in_split(self, names: list[str], split: str, count: int) -> list[str]:
        """If this split has a folder, its images are not to be found in another split's."""
        if split not in self._splits:
            return names
        splits = {name: {*map(split_of, name.split("/")[:-count])} - {None} for name in names}
        own = [name for name in names if split in splits[name]]
        return own or [name for name in names if not splits[name]]

    @cached_property
    def _names(self) -> list[str]:
        return list(walk_images(self.folder))

    @cached_property
    def _splits(self) -> set[str | None]:
        folders = {name.rpartition("/")[0] for name in self._names}
        return {split_of(part) for folder in folders for part in folder.split("/")[:2]}

    @cached_property
    def _endings(self) -> dict[str, list[str]]:
        endings = defaultdict(list)
        for name in self._names:
            parts = _key(name).split("/")
            for start in range(len(parts)):
                endings["/".join(parts[start:])].append(name)
        return endings


def _key(path: str) -> str:
    """A path without its extension, letter case or way of writing accents."""
    stem = path.rpartition(".")[0] if is_image_name(path) else path
    # Where the locale is not UTF-8, Python hands over the bytes of a name undecoded.
    stem = stem.encode(errors="surrogateescape").decode(errors="surrogateescape")
    return unicodedata.normalize("NFC", stem).lower()
