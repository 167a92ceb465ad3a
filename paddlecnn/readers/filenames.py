"""Images whose names begin with their class."""

import re
from collections import Counter
from pathlib import Path

from paddlecnn.plugin import Dataset, FileTree, PaddleCNNError, Recognition, counted, listed, reader
from paddlecnn.readers.layout import Row, split_folders, top_folder
from paddlecnn.readers.plausibility import are_parts, are_splits, are_vague, check_labels

_NUMBERED = r"^(.*?[^ ._(-])(?:[ ._-]+|(?<=\D))\(?[0-9]+\)?$"
_ROBOFLOW_ENDING = re.compile(r"_[A-Za-z]{3,4}\.rf\.[0-9a-f]{32}$")
_CAMERA = re.compile(
    r"(_?(img|mg|dsc[a-z]?|dcim|pxl|mvimg|gopr|dji|cimg|pict|imag|imgp|sam|vid|win|wp|pano)"
    r"(_e)?|screen ?shot|whatsapp image|photo on|mmexport|微信图片|fb_img|untitled|unnamed)"
    r"([ _-]*[0-9].*)?",
    re.IGNORECASE,
)
_REMEDY = (
    "Put each class's images in a folder of its own, name them like cat.12.jpg, or add a "
    "labels.csv with the columns `path` and `label`."
)


def label_in(image: str, pattern: str = _NUMBERED) -> str | None:
    """`cat` for cat.12.jpg, cat_12.jpg, cat12.jpg or cat (12).jpg."""
    name = image.rpartition("/")[2]
    match = re.search(pattern, _ROBOFLOW_ENDING.sub("", name.rpartition(".")[0] or name))
    return (match[1] or None) if match else None


def _has_images(path: Path) -> Recognition:
    """Where the names show no classes, a plugin may know better before we refuse."""
    images = FileTree(path).all_images if path.is_dir() else []
    return bool(images) and (len(set(map(label_in, images)) - {None}) > 1 or "maybe")


@reader(recognises=_has_images, order=50)
def filenames(
    path: Path,
    *,
    pattern: str | None = None,
    include: str | None = None,
    exclude: str | None = None,
) -> Dataset:
    """Images named for their class, such as cat.12.jpg or dog_7.jpg.

    `pattern` is a regular expression whose first group finds the class in a name without its
    extension. `include` and `exclude` choose images by glob patterns.
    """
    _check_pattern(pattern)
    tree, notes = FileTree(path, include, exclude), list[str]()
    rows: dict[str, list[Row]] = {}
    for split, folder in split_folders(top_folder(tree), notes).items():
        labels = ((image, label_in(image, pattern or _NUMBERED)) for image in folder.loose)
        rows[split] = [(f"{path}/{image}", label, image, None) for image, label in labels if label]
    check_labels(rows, path, _REMEDY)
    if pattern is None:
        rows = _without_camera_names(rows, tree)
    if skipped := len(tree.images) - sum(map(len, rows.values())):
        notes.append(f"Skipping {counted(skipped, 'unlabelled image')} in {path}.")
    dataset = Dataset.from_names(rows, layout="labels in file names", notes=notes + tree.notes())
    if len(dataset.classes) < 2:
        found = f"only one class, '{dataset.classes[0]}'" if dataset.classes else "no class"
        raise PaddleCNNError(
            f"{path} has no class folders, and its file names show {found}; at least two classes "
            f"are needed. {_REMEDY} To classify unlabelled images, use `paddlecnn infer`."
        )
    return dataset


def _check_pattern(pattern: str | None) -> None:
    try:
        if pattern is not None and not re.compile(pattern).groups:
            raise re.error("it has no group")
    except re.error as error:
        raise PaddleCNNError(
            f"The pattern '{pattern}' cannot be used: {error}. Put brackets around the class, "
            "as in `-D 'pattern=^([a-z]+)_'`."
        ) from None


def _without_camera_names(rows: dict[str, list[Row]], tree: FileTree) -> dict[str, list[Row]]:
    """The rows without a stray IMG_1.jpg. If such names are all there is, they are refused."""
    counts = Counter(row[1] for split in rows.values() for row in split)
    names = [name for name in counts if not _CAMERA.fullmatch(name) and not name.isdigit()]
    if all(map(str.isdigit, counts)) and max(map(len, counts), default=0) < 6:
        names = list(counts)  # 7_12.jpg is a seven, but 20240101_1200.jpg is a date.
    few = len(names) < 2 or sum(counts[name] for name in names) * 2 < counts.total()
    if len(counts) > 1 and (few or are_splits(names) or are_parts(names) or are_vague(names)):
        insisting = tree.command(f"filenames:{tree.root}", pattern=r"^(.+?)[ ._(-]*[0-9]+\)?$")
        raise PaddleCNNError(
            f"The file names in {tree.root} begin with {listed(list(counts))}. Cameras and "
            f"programs give such names, so these are not classes. {_REMEDY}\n"
            f"If they really are the classes, use {insisting}."
        )
    kept = set(names or counts)
    return {split: [row for row in part if row[1] in kept] for split, part in rows.items()}
