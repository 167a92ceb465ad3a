"""Finds the files in a data set that hold its labels. They outrank folder and file names."""

import re
from collections import Counter
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from paddlecnn.plugin import Dataset, FileTree, PaddleCNNError, is_image_name
from paddlecnn.readers.columns import Table, cell, find_table
from paddlecnn.readers.filenames import filenames
from paddlecnn.readers.folders import folders
from paddlecnn.readers.layout import split_in, top_folder
from paddlecnn.readers.names import NAME_FILES
from paddlecnn.readers.paths import Locator
from paddlecnn.readers.rows import LOOKED_AT, SUFFIXES, read_rows

_BINARY = (".mat", ".pkl", ".npy", ".parquet")
_SUFFIXES = (*SUFFIXES, ".xml", *_BINARY)
_ABOUT_LABELS = re.compile("train|label|anno|truth|标签|标注", re.IGNORECASE)
_LABEL_KEY = re.compile(r'"(labels?|categories|category_id)"\s*:')
_NOT_LABELS = re.compile(r"readme|licen[cs]e|submi(ssion|t)|predict|^~\$|[._]log\b", re.IGNORECASE)
# What `infer --csv`, `eval --csv` and `data audit --csv` write. Its labels are a model's guesses.
_PREDICTIONS = re.compile(rb"path,(truth,)?label,(probability|suggested)")
_MOST_FILES = 100
_LEAST_LINES = 12


def split_of_table(file: Path, root: Path) -> str | None:
    """The split that a table's name, or else one of its folders, stands for."""
    above = file.parent.relative_to(root).parts if file.is_relative_to(root) else ()
    return next(filter(None, map(split_in, [file.stem, *reversed(above)])), None)


class LabelFiles:
    """Sorts a folder's files into `tables` of labels, `unusable` label files, and the rest."""

    def __init__(
        self, tree: FileTree, locator: Locator, encoding: str | None, path_column: str | None
    ) -> None:
        self.tree, self.locator = tree, locator
        self.tables: list[Table] = []
        self.unusable: dict[Path, str] = {}
        """Why each cannot be used."""
        self.notes: dict[Path, list[str]] = {}
        self.ignored: list[Table] = []
        """Tables that name images but do not label them, beside good class folders."""
        for file in self._candidates():
            try:
                if file.suffix.lower() not in SUFFIXES:
                    raise PaddleCNNError(f"paddlecnn does not read {file.suffix} files.")
                lines = read_rows(file, encoding, self.notes.setdefault(file, []))
                split = split_of_table(file, tree.root) or ""
                self._sort(find_table(file, lines, locator, split, path_column))
            except PaddleCNNError as error:
                if self._seems_to_hold_labels(file):
                    self.unusable[file] = str(error)

    @cached_property
    def by_folders(self) -> Dataset | None:
        """The data set that the class folders give, if they are plausible."""
        selection = self.tree.selection
        with suppress(PaddleCNNError):
            found = folders(self.tree.root, include=selection.include, exclude=selection.exclude)
            return found if len(found.classes) > 1 else None
        return None

    @cached_property
    def _stems(self) -> set[str]:
        return {_stem(image) for image in self.tree.all_images}

    def _candidates(self) -> list[Path]:
        names = [name for name in self.tree.others if name.lower().endswith(_SUFFIXES)]
        names = [name for name in names if not _NOT_LABELS.search(name.rpartition("/")[2])]
        sidecars = dict.fromkeys(name for name in names if _stem(name) in self._stems)
        if len(sidecars) > 1 and len(sidecars) * 4 > len(self.tree.images) and not self.by_folders:
            first = self.tree.root / next(iter(sidecars))
            self.unusable[first] = "It is one of many files that each describe a single image."
        names = sorted((n for n in names if n not in sidecars), key=lambda name: name.count("/"))
        files = [self.tree.root / name for name in names[:_MOST_FILES]]
        return [file for file in files if not _PREDICTIONS.search(_ends(file, 100))]

    def _sort(self, table: Table) -> None:
        file, count = table.file, len(table.rows)
        split = split_of_table(file, self.tree.root)
        promising = _ABOUT_LABELS.search(file.name) is not None
        head = [cell(cells, table.path) for _, cells in table.rows[:LOOKED_AT]]
        if not any(map(is_image_name, head)):
            # Class ids and epochs can pass for the names of 1.jpg and 2.jpg.
            found = sum(bool(self.locator.matches(text, split or "", file)) for text in head)
            is_short = count * 2 < len(self.tree.images) and not split_in(file.stem)
            is_other = file.name.lower() in NAME_FILES or (
                head[0].isdigit()
                and self.by_folders
                and not (table.has_path_header or promising or split)
            )
            if found * 2 < len(head) or is_short or is_other:
                raise PaddleCNNError("Too few of its rows name an image.")
        if not self.by_folders:
            self.tables.append(table)
            return
        distinct = len(table.values.get(table.labels[0], ())) if table.labels else 0
        is_varied = table.one_hot or (table.has_labels and 1 < distinct < max(3, count))
        if promising or (is_varied and (split or count * 2 >= self._images_beside(file))):
            self.tables.append(table)
        else:
            self.ignored.append(table)

    def _images_beside(self, file: Path) -> int:
        """How many images a table in this place would have to list."""
        folder = "".join(f"{part}/" for part in file.parent.relative_to(self.tree.root).parts)
        images = self.tree.images
        return sum(image.startswith(folder) for image in images) or len(images)

    def _has_a_line_for_each_image(self, file: Path) -> bool:
        count = len(self.tree.images)
        with suppress(OSError), file.open("rb") as content:
            return count >= _LEAST_LINES and sum(1 for _ in content) - count in (0, 1)
        return False

    def _seems_to_hold_labels(self, file: Path) -> bool:
        """Whether a file that could not be read as a table is a label file all the same."""
        suffix, promising = file.suffix.lower(), _ABOUT_LABELS.search(file.name) is not None
        if suffix in (".json", ".jsonl", ".xml", ".txt", ".csv", ".tsv"):
            text = _ends(file).decode(errors="replace")
            names = re.findall(r"[^\"'<>/\\,;\s]+", text)
            mentioned = {_stem(name) for name in names if is_image_name(name)} & self._stems
            if len(mentioned) > 1 and (promising or _LABEL_KEY.search(text) or not self.by_folders):
                return True
            if promising and suffix != ".json" and self._has_a_line_for_each_image(file):
                return True
        if suffix in (".json", ".xml", ".txt") or self.by_folders:
            return False
        return (promising and bool(self.tree.all_images)) or (
            suffix in SUFFIXES and not self.tree.all_images
        )


def _stem(path: str) -> str:
    return path.rpartition("/")[2].rpartition(".")[0]


def _ends(file: Path, size: int = 1 << 16) -> bytes:
    """The start and the end of a file."""
    with suppress(OSError), file.open("rb") as content:
        start = content.read(size)
        content.seek(max(size, file.stat().st_size - size))
        return start + b"\n" + content.read()
    return b""


def without_labels(tree: FileTree) -> str:
    """A line of advice on training without a label file, if folders or file names allow it."""
    if not tree.root.is_dir():
        return ""
    places = [tree.root]
    with suppress(PaddleCNNError):
        top = top_folder(tree)
        sizes = Counter({folder.prefix: len(folder.images) for folder in top.folders.values()})
        places += [tree.root / prefix for prefix, _ in sizes.most_common(1)]
    selection = tree.selection
    for place in places:
        for read, source in ((folders, "class folders"), (filenames, "file names")):
            with suppress(PaddleCNNError):
                found = read(place, include=selection.include, exclude=selection.exclude)
                if len(found.classes) > 1:
                    command = tree.command(f"{read.__name__}:{place}")
                    return f"\nTo take the classes from the {source} instead, use {command}."
    return ""
