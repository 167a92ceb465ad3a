"""What the layouts share: folders that only wrap another, and the names of splits."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from paddlecnn.plugin import FileTree, PaddleCNNError, is_image_name, list_folder

Row = tuple[str, str, str, str | None]
"""An image's path, class name, id and group."""

# Where two folders or files stand for one split, the earlier word wins.
_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "训练集", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "验证集", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "test1", "测试集", "holdout"], "test"),
    **dict.fromkeys(["eval", "evaluation"], "validation"),
}
_WORD = "|".join(_SPLIT_WORDS)
_SPLIT_FOLDER = re.compile(rf"(?:seg_)?({_WORD})(?:[ _-]?(?:data|set|dataset|images|imgs))?")
_SPLIT_FILE = re.compile(rf"(?:.*[ _.-])?({_WORD})(?:[ _-]?(?:list|labels?|data|set))?")
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_A-Za-z]+")
IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages", "data")


def words(name: str) -> list[str]:
    """The words of `train_labels`, `TrainLabels` or `train labels 2`, in lower case."""
    return [word.lower() for word in _WORDS.findall(name)]


def split_of(name: str) -> str | None:
    """The split that a folder's name stands for, such as `Valid` or `train_data`."""
    match = _SPLIT_FOLDER.fullmatch(name.lower())
    return _SPLIT_WORDS[match[1]] if match else None


def split_of_file(name: str) -> str | None:
    """The split that a file's name stands for, such as `val_list.txt` or `pets_train.csv`."""
    match = _SPLIT_FILE.fullmatch(Path(name).stem.lower())
    return _SPLIT_WORDS[match[1]] if match else None


@lru_cache(maxsize=1024)
def split_in(name: str) -> str | None:
    """The one split that a name mentions anywhere, as `ISIC_Training_Input` does."""
    found = {_SPLIT_WORDS[word] for word in words(name) if word in _SPLIT_WORDS}
    return split_of(name) or (found.pop() if len(found) == 1 else None)


def without_split(name: str) -> str:
    return " ".join(word for word in words(name) if word not in _SPLIT_WORDS)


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


def preference(name: str) -> int:
    """Lower for the more usual name of a split: `train` serves before `trainval`."""
    order = list(_SPLIT_WORDS)
    return max((order.index(word) for word in words(name) if word in order), default=0)


def by_split(found: Iterable[tuple[str | None, Path]], notes: list[str]) -> dict[str, Path]:
    """One path for each split."""
    chosen: dict[str, Path] = {}
    for split, path in sorted(found, key=lambda pair: preference(pair[1].name)):
        if split in chosen:
            notes.append(
                f"Skipping {path.name}, because the {split} split is {chosen[split].name}."
            )
        elif split:
            chosen[split] = path
    return chosen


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


@dataclass(frozen=True)
class Folder:
    """A folder of a FileTree that has images somewhere under it."""

    prefix: str
    """Its path from the tree's root, ending in a slash unless it is the root."""
    images: Sequence[str]
    """The paths, from the tree's root, of the images at any depth under it."""

    @property
    def name(self) -> str:
        return self.prefix.rstrip("/").rpartition("/")[2]

    @cached_property
    def loose(self) -> list[str]:
        """The images that lie directly in it."""
        return [image for image in self.images if image.find("/", len(self.prefix)) < 0]

    @cached_property
    def folders(self) -> dict[str, "Folder"]:
        inside, start = defaultdict(list), len(self.prefix)
        for image in self.images:
            if (end := image.find("/", start)) >= 0:
                inside[image[start:end]].append(image)
        return {name: Folder(f"{self.prefix}{name}/", images) for name, images in inside.items()}


def top_folder(tree: FileTree) -> Folder:
    """The tree's root, or the folder that it merely wraps, perhaps beside a cover image."""
    if not tree.root.is_dir():
        raise PaddleCNNError(f"{tree.root} is not a folder.")
    top = Folder("", tree.images)
    while len(top.folders) == 1 and len(top.loose) * 10 < len(top.images):
        (inner,) = top.folders.values()
        if split_of(inner.name):
            break
        top = inner
    return top


def split_folders(top: Folder, notes: list[str]) -> dict[str, Folder]:
    """Each split's folder. A folder with none is all "train"."""
    splits = {name: split_of(name) for name in top.folders}
    if "train" not in splits.values() and _are_named_splits(top):
        splits = {name: split_in(name) for name in top.folders}
    chosen = by_split(((split, Path(name)) for name, split in splits.items()), notes)
    found = {split: _unwrapped(top.folders[path.name], split) for split, path in chosen.items()}
    return found or {"train": top}


def _are_named_splits(top: Folder) -> bool:
    """`signs_train` and `signs_test` are splits; `freight_train` and `test_tube` are classes."""
    named = [name for name in top.folders if split_in(name)]
    splits = set(map(split_in, named))
    if "train" not in splits or not 1 < len(splits) == len(named):
        return False
    alike = len(set(map(without_split, named))) == 1
    return alike or not any(top.folders[name].loose for name in named)


def _unwrapped(folder: Folder, split: str) -> Folder:
    """Unzipping often makes train/train/, and some sets have train/images/."""
    while len(folder.folders) == 1 and not folder.loose:
        (inner,) = folder.folders.values()
        repeated = inner.name == folder.name or split_of(inner.name) == split
        if not repeated and inner.name.lower() not in IMAGE_FOLDERS:
            break
        folder = inner
    return folder
