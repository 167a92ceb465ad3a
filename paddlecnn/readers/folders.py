"""A folder for each class."""

from pathlib import Path

from paddlecnn.plugin import (
    Dataset,
    PaddleCNNError,
    is_image_name,
    list_folder,
    reader,
    walk_images,
)
from paddlecnn.readers.filenames import label_in
from paddlecnn.readers.layout import Row, split_folders, split_of

_NO_CLASS = (["images"], ["unknown"], ["unlabeled"], ["unlabelled"])


def has_class_folders(path: Path) -> bool:
    if not path.is_dir():
        return False
    splits = split_folders(path, [])
    first = splits.get("train") or next(iter(splits.values()))
    images = [name for name in list_folder(first)[1] if is_image_name(name)]
    # One folder among loose images is more likely thumbnails than a class.
    return len(_filled(first)) > bool(images) or bool(_taken_for_split(first, images))


@reader(recognises=has_class_folders, order=40)
def folders(path: Path, *, splits: bool = True) -> Dataset:
    """A folder for each class, at the top or under train/, val/ and test/.

    With splits=false, every folder is a class, even one called `train`.
    """
    notes: list[str] = []
    roots = split_folders(path, notes) if splits else {"train": path}
    rows = {split: _class_rows(folder, path, notes) for split, folder in roots.items()}
    split = next(name for name in ("train", "validation", "test") if name in roots)
    first = roots[split]
    beside = [] if first == path else _taken_for_split(first, list_folder(first)[1])
    if not rows[split] and (split != "test" or len(beside) == 1):
        raise PaddleCNNError(
            f"{first} is taken for the {split} split, but has no class folders. If it is a class "
            f"like '{beside[0]}', add `-D splits=false`."
            if beside
            else f"{first} has no class folders. Put each class's images in a folder of its own."
        )
    if split != "train" and len(beside) > 1:  # As in cat/, dog/ and test/.
        rows["train"] = _class_rows(first.parent, path, notes, beside)
    else:
        notes += [f"Passing over {name}/, which is not a split." for name in beside]
    return Dataset.from_names(rows, layout="class folders", notes=notes)


def _filled(folder: Path) -> list[str]:
    """The folders here that hold an image."""
    return [name for name in list_folder(folder)[0] if next(walk_images(folder / name), None)]


def _taken_for_split(folder: Path, files: list[str]) -> list[str]:
    """The classes beside a folder such as `train`, if that looks like one more of them."""
    if not split_of(folder.name) or len({label_in(name) for name in files} - {None}) > 1:
        return []
    return [name for name in _filled(folder.parent) if not split_of(name)]


def _class_rows(
    folder: Path, top: Path, notes: list[str], only: list[str] | None = None
) -> list[Row]:
    names, files = list_folder(folder)
    prefix = "".join(f"{part}/" for part in folder.relative_to(top).parts)
    if loose := sum(map(is_image_name, files)):
        notes.append(f"Skipping {loose:,} unlabelled images in {folder}, outside class folders.")
    if split_of(folder.name) == "test" and [name.lower() for name in names] in _NO_CLASS:
        notes.append(f"Skipping {folder / names[0]}, whose images are unlabelled.")
        return []
    rows: list[Row] = []
    for name in only or names:
        start, before = f"{folder / name}/", len(rows)
        rows += ((start + file, name, f"{prefix}{name}/{file}") for file in walk_images(start))
        if len(rows) == before:
            notes.append(f"Passing over {prefix}{name}/, which has no images.")
    if deep := next((row for row in rows if row[2].count("/") > prefix.count("/") + 1), None):
        notes.append(f"Deeper folders are not classes or splits: {deep[2]} counts as '{deep[1]}'.")
    return rows
