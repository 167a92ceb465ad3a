"""Finding the image that a line of a list or table means."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from paddlecnn.plugin import FileTree, PaddleCNNError, counted, is_image_name
from paddlecnn.readers.entries import Entry
from paddlecnn.readers.layout import split_in
from paddlecnn.readers.text import line_error, quoted

_FROM_ELSEWHERE = re.compile(r"/|~/|\.\./|[A-Za-z]:/|\w+://")
_LABEL_FOLDERS = ("meta", "metadata", "annotations", "labels", "lists", "splits")


def image_tree(
    path: Path, root: str | None = None, include: str | None = None, exclude: str | None = None
) -> FileTree:
    """The files among which to look for the images of a label file, or of a folder that has one."""
    folder = path if path.is_dir() else path.parent
    if root is not None:
        folder /= os.path.expanduser(root)  # noqa: PTH111
        if not folder.is_dir():
            raise PaddleCNNError(f"The image root {folder} is not a folder.")
    elif path.is_file() and folder.name.lower() in _LABEL_FOLDERS:
        folder = folder.parent
    return FileTree(folder, include, exclude)


class Locator:
    """Resolves paths against a folder: as written if that works, else by a unique ending.

    An ending finds `cat/1.jpg` under an image root such as `val/`, the id `1` without its
    extension, and `C:\\pets\\cat\\1.jpg` from another machine.
    """

    def __init__(self, tree: FileTree, skip_missing: bool = False) -> None:
        self.tree, self.skip_missing = tree, skip_missing
        self._start = f"{tree.root}/"
        self.missing = self.deselected = 0

    def find(self, text: str, split: str, file: Path, number: int) -> str | None:
        """The image that a line means, or None if the user's options leave the line out."""
        matches = self.matches(text, split, file)
        names = [self._relative(match) for match in matches] or [text.replace("\\", "/")]
        if not any(map(self.tree.selection.keeps, names)):
            self.deselected += 1
            return None
        # Archives often hold the same images twice.
        if matches and all(filecmp.cmp(matches[0], other, False) for other in matches[1:]):
            return matches[0]
        if matches:
            raise line_error(
                file,
                number,
                f"{quoted(text)} could be {matches[0]} or {matches[1]}. Correct the line, or "
                f"choose the images with `-D include=PATTERN`",
            )
        if self.skip_missing:
            self.missing += 1
            return None
        name = text.replace("\\", "/").rpartition("/")[2]
        nearby = [os.path.dirname(image) for image in self._endings.get(_key(name), ())]  # noqa: PTH120
        root = (self.tree.root / nearby[0]).absolute() if len(nearby) == 1 else "FOLDER"
        raise line_error(
            file,
            number,
            f"there is no image {quoted(text)} in {self.tree.root}. Correct the line, give the "
            f"images' folder with `-D root={root}`, or skip such lines with `-D skip_missing=true`",
        )

    def matches(self, text: str, split: str, file: Path) -> list[str]:
        """The images that a path or id in this file could mean."""
        text, beside = text.replace("\\", "/"), _prefix(file)
        inside = beside.startswith(self._start) and beside != self._start
        # Looking up //host/share would make Windows contact that host.
        for folder in () if text.startswith("//") else (beside, self._start)[not inside :]:
            path = os.path.join(folder, text)  # noqa: PTH118  (a Path for each line is slow)
            if os.path.isfile(path):  # noqa: PTH113
                return [path]
        found = [self._start + name for name in self._by_ending(text, split)]
        return [path for path in found if path.startswith(beside)] or found

    def notes(self, entries: Sequence[Entry], files: Sequence[Path], whole: bool) -> list[str]:
        """Count the lines that were skipped and, if `whole`, the files that no line names."""
        notes = []
        if self.missing:
            lines = counted(self.missing, "line whose image is", "lines whose images are")
            notes.append(f"Skipping {lines} missing.")
        if not whole:
            if self.deselected:
                notes.append(
                    f"Skipping {counted(self.deselected, 'line')} "
                    f"because of `{self.tree.selection}`."
                )
            return notes
        named = {self._relative(entry.source) for entry in entries}
        if rest := [image for image in self.tree.images if image not in named]:
            images = counted(len(rest), "image that has", "images that have")
            notes.append(f"Skipping {images} no label, such as {rest[0]}.")
        return notes + self.tree.notes(named | {self._relative(str(file)) for file in files})

    def _relative(self, path: str) -> str:
        return (
            path.replace(os.sep, "/")
            .removeprefix(self._start.replace(os.sep, "/"))
            .removeprefix("./")
        )

    def _by_ending(self, text: str, split: str) -> list[str]:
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
                return [name for name in found if name in self._wanted] or found
        return []

    def _in_split(self, names: list[str], split: str, count: int) -> list[str]:
        """If this split has a folder, its images are not to be found in another split's."""
        if split not in self._splits:
            return names
        splits = {name: {*map(split_in, name.split("/")[:-count])} - {None} for name in names}
        own = [name for name in names if split in splits[name]]
        return own or [name for name in names if not splits[name]]

    @cached_property
    def _wanted(self) -> set[str]:
        return set(self.tree.images)

    @cached_property
    def _splits(self) -> set[str | None]:
        folders = {name.rpartition("/")[0] for name in self.tree.all_images}
        return {split_in(part) for folder in folders for part in folder.split("/")[:3]}

    @cached_property
    def _endings(self) -> dict[str, list[str]]:
        endings = defaultdict(list)
        for name in self.tree.all_images:
            parts = _key(name).split("/")
            for start in range(len(parts)):
                endings["/".join(parts[start:])].append(name)
        return endings


@lru_cache(maxsize=64)
def _prefix(file: Path) -> str:
    return f"{file.parent}/"  # Making a Path for each line is slow.


def _key(path: str) -> str:
    """A path without its extension, letter case or way of writing accents."""
    stem = path.rpartition(".")[0] if is_image_name(path) else path
    # Where the locale is not UTF-8, Python hands over the bytes of a name undecoded.
    stem = stem.encode(errors="surrogateescape").decode(errors="surrogateescape")
    return unicodedata.normalize("NFC", stem).lower()
