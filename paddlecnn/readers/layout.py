"""What the layouts share: wrapping folders, the names of splits, and checks on labels."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from paddlecnn.plugin import PaddleCNNError, is_image_name, list_folder

Row = tuple[str, str, str]
"""An image's path, class name and id."""

_SPLIT_WORDS = {
    "train": "train", "training": "train", "trainval": "train",
    "val": "validation", "valid": "validation", "validation": "validation",
    "test": "test", "testing": "test", "test1": "test",
}  # fmt: skip
_WORD = "|".join(_SPLIT_WORDS)
_SPLIT_FOLDER = re.compile(rf"(?:seg_)?({_WORD})(?:[ _-]?(?:data|set|images))?")
_SPLIT_FILE = re.compile(rf"(?:.*[ _.-])?({_WORD})(?:[ _-]?(?:list|labels?|data|set))?")


def split_of(name: str) -> str | None:
    """The split that a folder's name stands for, such as `Valid` or `train_data`."""
    match = _SPLIT_FOLDER.fullmatch(name.lower())
    return _SPLIT_WORDS[match[1]] if match else None


def split_of_file(name: str) -> str | None:
    """The split that a file's name stands for, such as `val_list.txt` or `pets_train.csv`."""
    match = _SPLIT_FILE.fullmatch(Path(name).stem.lower())
    return _SPLIT_WORDS[match[1]] if match else None


def levels(path: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """A folder with its folders and files, and then each folder that it merely wraps."""
    for _ in range(8):  # A link could wrap itself for ever.
        if not path.is_dir():
            return
        folders, files = list_folder(path)
        yield path, folders, files
        if len(folders) != 1 or split_of(folders[0]) or any(map(is_image_name, files)):
            return
        path /= folders[0]


def by_split(found: Iterable[tuple[str | None, Path]], notes: list[str]) -> dict[str, Path]:
    """One path for each split. `trainval` serves only where there is no `train`."""
    chosen: dict[str, Path] = {}
    for split, path in sorted(found, key=lambda pair: "trainval" in pair[1].name.lower()):
        if split in chosen:
            notes.append(f"Passing over {path.name}: the {split} split is {chosen[split].name}.")
        elif split:
            chosen[split] = path
    return chosen


def split_folders(path: Path, notes: list[str]) -> dict[str, Path]:
    """Each split's folder. A folder with none is all "train"."""
    if not path.is_dir():
        raise PaddleCNNError(f"{path} is not a folder.")
    *_, (root, folders, _) = levels(path)
    found = by_split(((split_of(name), root / name) for name in folders), notes)
    for split, folder in found.items():
        if list_folder(folder)[0] == [folder.name]:  # Unzipping often makes train/train/.
            found[split] = folder / folder.name
    return found or {"train": root}


def split_files(path: Path, files: Iterable[Path], notes: list[str]) -> dict[str, Path]:
    """Each split's file. A training list brings its companions; any other file stands alone."""
    if path.is_dir():
        return by_split(((split_of_file(file.name), file) for file in files), notes)
    if split_of_file(path.name) != "train":
        return {"train": path}
    pattern = re.sub("trainval|training|train", f"(?:{_WORD})", re.escape(path.name.lower()))
    companions = (file for file in files if re.fullmatch(pattern, file.name.lower()))
    others = ((split_of_file(file.name), file) for file in companions)
    return {"train": path} | by_split((pair for pair in others if pair[0] != "train"), notes)


def check_labels(rows: Mapping[str, Sequence[Row]], place: Path, remedy: str) -> None:
    """Refuse labels that are plainly something else, such as dates or file names."""
    train = rows.get("train", ())
    names = {name for _, name, _ in train}
    if len(names) > 10 and len(names) > 0.9 * len(train):
        raise PaddleCNNError(
            f"{place}: {len(train):,} images have {len(names):,} different labels, such as "
            f"'{train[0][1]}', so these are not classes. {remedy}"
        )
