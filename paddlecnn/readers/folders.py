"""A folder for each class."""

from collections.abc import Mapping
from pathlib import Path

from paddlecnn.plugin import Dataset, FileTree, PaddleCNNError, counted, list_folder, reader
from paddlecnn.readers.filenames import label_in
from paddlecnn.readers.layout import Folder, Row, split_folders, split_in, split_of, top_folder
from paddlecnn.readers.plausibility import check_class_folders, has_splits_inside

_NO_CLASS = (["unknown"], ["unlabeled"], ["unlabelled"])
_LEAST_GROUPS = 10


def _has_class_folders(path: Path) -> bool:
    if not path.is_dir():
        return False
    top = top_folder(FileTree(path))
    splits = split_folders(top, [])
    first = splits.get("train") or next(iter(splits.values()))
    # One folder among loose images is more likely thumbnails than a class.
    return len(first.folders) > bool(first.loose) or bool(_classes_beside(top, first))


@reader(recognises=_has_class_folders, order=40)
def folders(
    path: Path,
    *,
    splits: bool = True,
    level: int | None = None,
    include: str | None = None,
    exclude: str | None = None,
) -> Dataset:
    """A folder for each class, at the top or under train/, val/ and test/.

    With splits=false, every folder is a class, even one called `train`. With level=1, the folders
    are the classes whatever they look like; with level=2, the folders inside them are.
    `include` and `exclude` choose images by glob patterns.
    """
    tree, notes = FileTree(path, include, exclude), list[str]()
    top = top_folder(tree)
    if top.prefix and not top.folders:  # It is no wrapper, but the only class.
        top = Folder(top.prefix.removesuffix(f"{top.name}/"), top.images)
    roots = split_folders(top, notes) if splits else {"train": top}
    split = next(name for name in ("train", "validation", "test") if name in roots)
    first = roots[split]
    beside = _classes_beside(top, first)
    if not first.folders and (split != "test" or len(beside) == 1):
        raise PaddleCNNError(
            f"{path / first.prefix} is taken for the {split} split, but has no class folders. If "
            f"it is a class like '{next(iter(beside))}', use {tree.command(path, splits='false')}."
            if beside
            else f"{path / first.prefix} has no class folders. Put each class's images in a "
            "folder of its own."
        )
    if split != "train" and len(beside) > 1:  # As in cat/, dog/ and test/.
        first = roots["train"] = Folder(top.prefix, [i for f in beside.values() for i in f.images])
    else:
        notes += [
            f"Skipping the {counted(len(folder.images), 'image')} in {folder.prefix}, "
            "which is not a split."
            for folder in beside.values()
        ]
    if above := len(tree.images) - len(top.images) + (0 if first is top else len(top.loose)):
        notes.append(f"Skipping {counted(above, 'unlabelled image')} above the class folders.")

    if level is None:
        check_class_folders(tree, first, first.folders)
    if (
        splits
        and first is top
        and (level or 1) == 1
        and has_splits_inside(top.folders)
        and not top.loose
    ):
        rows = _rows_by_inner_split(path, top.folders)
    else:
        rows = {name: _rows(path, root, name, level or 1, notes) for name, root in roots.items()}
        if (level or 1) > 1 and first is top and "train" in map(split_in, top.folders):
            rows = _rows_by_outer_split(rows["train"], top)
    return Dataset.from_names(rows, layout="class folders", notes=notes + tree.notes())


def _classes_beside(top: Folder, split: Folder) -> dict[str, Folder]:
    """The folders beside one such as `train`, if that looks like one more class."""
    if split is top or len(set(map(label_in, split.loose)) - {None}) > 1:
        return {}
    own = split.prefix[len(top.prefix) :].partition("/")[0]
    is_split = split_of if split_of(own) else split_in
    return {name: folder for name, folder in top.folders.items() if not is_split(name)}


def _rows(root: Path, folder: Folder, split: str, level: int, notes: list[str]) -> list[Row]:
    """The images of one split, whose classes are the folders `level` steps down."""
    if split == "test" and [name.lower() for name in folder.folders] in _NO_CLASS:
        notes.append(
            f"Skipping {counted(len(folder.images), 'unlabelled image')} in {root / folder.prefix}."
        )
        return []
    # In patient/class/1.png, the outer folders are groups.
    grouped = level > 1 and len(folder.folders) >= _LEAST_GROUPS
    rows: list[Row] = []
    deeper = None
    for image in folder.images:
        *parts, _ = image[len(folder.prefix) :].split("/")
        if len(parts) >= level > 0:
            rows.append((f"{root}/{image}", parts[level - 1], image, parts[0] if grouped else None))
            if deeper is None and len(parts) > level:
                deeper = f"Deeper folders are not classes: {image} counts as '{parts[level - 1]}'."
    if skipped := len(folder.images) - len(rows):
        notes.append(
            f"Skipping {counted(skipped, 'unlabelled image')} in {root / folder.prefix}, "
            "outside class folders."
        )
    if deeper:
        notes.append(deeper)
    if folder.folders:
        present = list_folder(root / folder.prefix)[0]
        if empty := [name for name in present if name not in folder.folders and not split_of(name)]:
            notes.append(
                f"Skipping {counted(len(empty), 'folder')} with no images to use, "
                f"such as {empty[0]}/."
            )
    return rows


def _rows_by_inner_split(root: Path, classes: Mapping[str, Folder]) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {}
    for name, folder in classes.items():
        for split, inner in split_folders(folder, []).items():
            rows.setdefault(split, []).extend((f"{root}/{i}", name, i, None) for i in inner.images)
    return rows


def _rows_by_outer_split(rows: list[Row], top: Folder) -> dict[str, list[Row]]:
    """The rows of train_part1/, train_part2/ and test_part1/, by the split in those names."""
    splits: dict[str, list[Row]] = {}
    for row in rows:
        outer = row[2][len(top.prefix) :].partition("/")[0]
        splits.setdefault(split_in(outer) or "train", []).append(row)
    return splits
