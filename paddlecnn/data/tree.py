"""The files of a data set's folder: the images that count, and an account of everything else."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from fnmatch import translate
from functools import cached_property
from pathlib import Path

from paddlecnn.data.dataset import Dataset, Sample
from paddlecnn.data.files import is_image_file, walk_files
from paddlecnn.errors import PaddleCNNError
from paddlecnn.plurals import counted
from paddlecnn.system import quoted


class Selection:
    """The `include` and `exclude` options: glob patterns, with commas between several.

    A pattern matches a file's name, a folder's name, or any longer part of its path.
    """

    def __init__(self, include: str | None = None, exclude: str | None = None) -> None:
        self.include, self.exclude = include, exclude
        self._include, self._exclude = _compiled(include), _compiled(exclude)

    def keeps(self, path: str) -> bool:
        """Whether a relative path, with forward slashes, is selected."""
        if self._exclude and self._exclude.match(path):
            return False
        return not self._include or self._include.match(path) is not None

    def __str__(self) -> str:
        options = {"include": self.include, "exclude": self.exclude}
        return " ".join(f"-D {name}={value}" for name, value in options.items() if value)


def _compiled(globs: str | None) -> re.Pattern[str] | None:
    patterns = []
    for glob in filter(None, map(str.strip, (globs or "").replace("\\", "/").split(","))):
        starts = [""] if glob.startswith("./") else ["", "*/"]
        glob = glob.removeprefix("./").removeprefix("**/").rstrip("/")
        patterns += [translate(start + glob + end) for start in starts for end in ("", "/*")]
    return re.compile("|".join(patterns), re.IGNORECASE) if patterns else None


def selected(dataset: Dataset, selection: Selection) -> Dataset:
    """The samples whose ids are selected, for a reader that does not select for itself."""
    kept = {
        split: [sample for sample in samples if selection.keeps(sample.id)]
        for split, samples in dataset.splits.items()
    }
    dropped = sum(map(len, dataset.splits.values())) - sum(map(len, kept.values()))
    every = [sample for samples in kept.values() for sample in samples]
    used = sorted({label for sample in every for label in (sample.label, *(sample.tags or ()))})
    labels = {old: new for new, old in enumerate(used)}

    def renumbered(sample: Sample) -> Sample:
        tags = sample.tags and tuple(labels[tag] for tag in sample.tags)
        return replace(sample, label=labels[sample.label], tags=tags)

    return replace(
        dataset,
        classes=[dataset.classes[label] for label in used],
        splits={split: list(map(renumbered, part)) for split, part in kept.items() if part},
        notes=[*dataset.notes, f"Skipping {counted(dropped, 'image')} because of `{selection}`."],
    )


class FileTree:
    """The files under a folder, as relative paths with forward slashes, in natural order.

    The folder is listed once, when that is first needed.

    Args:
        root: The data set's folder.
        include: Glob patterns, with commas between them. Only images that match one are used.
        exclude: Glob patterns of files to leave out.

    Example:
        >>> tree = FileTree(Path("photos"), exclude="*_small.jpg")
        >>> rows = [(tree.root / name, name.split("/")[0], name) for name in tree.images]
        >>> Dataset.from_names({"train": rows}, notes=tree.notes())
    """

    def __init__(self, root: Path, include: str | None = None, exclude: str | None = None) -> None:
        self.root = root
        self.selection = Selection(include, exclude)

    @cached_property
    def _files(self) -> dict[str, bool]:
        return {name: is_image_file(f"{self.root}/{name}") for name in walk_files(self.root)}

    @cached_property
    def all_images(self) -> list[str]:
        return [name for name, is_image in self._files.items() if is_image]

    @cached_property
    def others(self) -> list[str]:
        """The files that are not images, unless they are excluded."""
        keeps = Selection(exclude=self.selection.exclude).keeps
        return [name for name, is_image in self._files.items() if not is_image and keeps(name)]

    @cached_property
    def _selected(self) -> list[str]:
        selected = list(filter(self.selection.keeps, self.all_images))
        if self.all_images and not selected:
            raise PaddleCNNError(
                f"`{self.selection}` leaves no image in {self.root}. A pattern is matched "
                f"against paths such as {self.all_images[0]}."
            )
        return selected

    @cached_property
    def masks(self) -> set[str]:
        from paddlecnn.data.masks import find_masks  # Pillow stays out of the plugin API's import.

        return set() if self.selection.include == "*" else find_masks(self.root, self._selected)

    @cached_property
    def images(self) -> list[str]:
        """The selected images, without segmentation masks."""
        return [name for name in self._selected if name not in self.masks]

    def notes(self, used: Collection[str] = ()) -> list[str]:
        """Sentences that count the files which are neither among `images` nor `used`."""
        notes = []
        if dropped := len(self.all_images) - len(self._selected):
            notes.append(f"Skipping {counted(dropped, 'image')} because of `{self.selection}`.")
        if masks := self.masks.difference(used):
            notes.append(
                f"Skipping {counted(len(masks), 'segmentation mask')}, such as {min(masks)}. "
                f"To keep such files, add `-D {quoted('include=*')}`."
            )
        suffixes = (Path(name).suffix.lower() for name in self.others if name not in used)
        if kinds := Counter(suffix or "with no extension" for suffix in suffixes):
            counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(12))
            files = counted(kinds.total(), "file that is not an image", "files that are not images")
            notes.append(f"Skipping {files}: {counts}.")
        return notes

    def command(self, data: object, **options: object) -> str:
        """A `train` command for an error's advice, which keeps the user's own selection."""
        if "exclude" in options and self.selection.exclude:
            options["exclude"] = f"{self.selection.exclude},{options['exclude']}"
        given = {"include": self.selection.include, "exclude": self.selection.exclude} | options
        settings = [f" -D {quoted(f'{name}={value}')}" for name, value in given.items() if value]
        return f"`paddlecnn train --data {quoted(data)}{''.join(settings)}`"
