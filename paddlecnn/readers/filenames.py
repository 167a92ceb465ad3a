"""Images whose names begin with their class."""

import re
from pathlib import Path

from paddlecnn.plugin import (
    Dataset,
    PaddleCNNError,
    is_image_name,
    list_folder,
    reader,
    walk_images,
)
from paddlecnn.readers.layout import Row, check_labels, split_folders

_NUMBER_AT_END = re.compile(r"(?:[ ._-]+|(?<=\D))\(?[0-9]+\)?$")
_REMEDY = "Put each class's images in a folder of its own, or name them like cat.12.jpg."


def label_in(name: str) -> str | None:
    """`cat` for cat.12.jpg, cat_12.jpg, cat12.jpg or cat (12).jpg."""
    stem = name.rpartition(".")[0]
    number = _NUMBER_AT_END.search(stem)
    return (stem[: number.start()] or None) if number else None


def _has_images(path: Path) -> bool:
    folders = split_folders(path, []).values() if path.is_dir() else ()
    return any(is_image_name(name) for folder in folders for name in list_folder(folder)[1])


@reader(recognises=_has_images, order=50)
def filenames(path: Path) -> Dataset:
    """Images named for their class, such as cat.12.jpg or dog_7.jpg."""
    notes: list[str] = []
    rows: dict[str, list[Row]] = {}
    for split, folder in split_folders(path, notes).items():
        names = [name for name in list_folder(folder)[1] if is_image_name(name)]
        start = f"{folder}/"
        prefix = "".join(f"{part}/" for part in folder.relative_to(path).parts)
        rows[split] = [
            (start + name, label, prefix + name) for name in names if (label := label_in(name))
        ]
        if skipped := len(names or list(walk_images(folder))) - len(rows[split]):
            notes.append(f"Skipping {skipped:,} unlabelled images in {folder}.")
    check_labels(rows, path, _REMEDY)
    dataset = Dataset.from_names(rows, layout="labels in file names", notes=notes)
    if len(dataset.classes) < 2:
        found = f"only one class, '{dataset.classes[0]}'" if dataset.classes else "no class"
        raise PaddleCNNError(
            f"{path} has no class folders, and its file names show {found}; at least two classes "
            f"are needed. {_REMEDY} To classify unlabelled images, use `paddlecnn infer`."
        )
    return dataset
