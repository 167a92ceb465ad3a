"""Refuses "classes" that are plainly something else, such as splits, batches or cameras."""

import filecmp
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from paddlecnn.plugin import FileTree, PaddleCNNError, listed
from paddlecnn.readers.layout import Folder, Row, split_in, split_of, without_split, words

# One folder with such a name is never a class.
_NEVER_A_CLASS = re.compile(
    r"images|imgs|jpegimages|annotations?|thumbs|thumbnails?|datasets?|unlabell?ed|unsorted"
    r"|augmented|resized|all[ _-]?(images|data)|backup|dcim|new folder.*|新建文件夹.*"
)
# Such names may be classes (`raw` and `cooked`), but not when there is no other.
_VAGUE = {
    *[
        "image",
        "images",
        "img",
        "imgs",
        "photo",
        "photos",
        "picture",
        "pictures",
        "pic",
        "pics",
        "file",
        "files",
        "data",
        "raw",
    ],
    *[
        "original",
        "originals",
        "processed",
        "preprocessed",
        "clean",
        "cleaned",
        "cropped",
        "copy",
        "sample",
        "samples",
    ],
    *[
        "input",
        "output",
        "source",
        "extra",
        "jpg",
        "jpeg",
        "png",
        "tif",
        "tiff",
        "frame",
        "frames",
        "scan",
        "scans",
        "download",
    ],
}
_PARTS = (
    "part|parts|batch|fold|chunk|shard|set|subset|split|vol|volume|disk|disc|archive|folder|images"
    "|data|day|session|patient|subject|case|participant|video|cam|camera|run|upload|export"
)
_NUMBERED_PART = re.compile(rf"(?:.*[ _-])?(?:{_PARTS})(?:[ _-]?[0-9]+|[ _-][a-z])(?:[ _-].*)?")
_CAMERA_FOLDER = re.compile(
    r"[1-9][0-9]{2}(?=.{0,5}[A-Z]{3})[A-Z_][A-Z0-9_]{4}|20[0-9]{2}([_.-]?)[01][0-9]\1[0-3][0-9].*"
)
_COPY = re.compile(r"(.+?)(?:[ _-]+(?:copy|副本)(?: ?\(?[0-9]+\)?)?| \([0-9]+\))", re.IGNORECASE)


def check_class_folders(tree: FileTree, parent: Folder, classes: Mapping[str, Folder]) -> None:
    """Refuse folders that are not likely to be classes, and give the likely right command."""
    if len(classes) < 2:
        return
    if problem := _copy(tree, classes) or _not_classes(tree, classes) or _nested(tree, classes):
        raise PaddleCNNError(
            f"The folders in {tree.root / parent.prefix} do not look like classes: {problem}\n"
            f"If they really are the classes, use {tree.command(tree.root, level=1)}."
        )


def _branching(folder: Folder) -> Folder:
    """The first folder, going down, that holds more than one other folder."""
    while len(folder.folders) == 1 and not folder.loose:
        (folder,) = folder.folders.values()
    return folder


def _copy(tree: FileTree, classes: Mapping[str, Folder]) -> str | None:
    for name, folder in classes.items():
        if (match := _COPY.fullmatch(name)) and match[1] in classes:
            return f"'{name}' is a copy of '{match[1]}'. {_leave_out(tree, [folder])}"
        if len(classes.keys() & _branching(folder).folders.keys() - {name}) > 1:
            return f"'{name}' holds another copy of the set. {_leave_out(tree, [folder])}"
    return None


def _not_classes(tree: FileTree, classes: Mapping[str, Folder]) -> str | None:
    names = list(classes)
    if are_splits(names):
        return f"{listed(names)} are splits. {_inner_classes(tree, classes)}"
    parts = [n for n in names if _NUMBERED_PART.fullmatch(n.lower()) or _CAMERA_FOLDER.fullmatch(n)]
    # In `healthy_patient_1` and `sick_patient_2`, as in `batch_1`, the number is no class.
    if len(parts) > len(names) / 2 or are_vague(names):
        return f"{listed(names)} are parts of one set. {_inner_classes(tree, classes)}"
    odd = [name for name in names if _NEVER_A_CLASS.fullmatch(name.lower())]
    if len(names) > 2 and "all" in names:  # Beside one other, it is more likely the leukaemia.
        odd.append("all")
    if odd:
        if len(names) - len(odd) > 1:
            return f"{listed(odd)} is no class. {_leave_out(tree, [classes[n] for n in odd])}"
        return f"{listed(odd)} is no class. {_inner_classes(tree, classes)}"
    return None


def _nested(tree: FileTree, classes: Mapping[str, Folder]) -> str | None:
    """Sub-folders with names of their own may be the classes. Numbered ones are patients."""
    if has_splits_inside(classes):
        return None
    inner = {
        name: [sub for sub in folder.folders if not _NUMBERED_PART.fullmatch(sub.lower())]
        for name, folder in zip(classes, map(_branching, classes.values()), strict=True)
        if len(folder.folders) > 1 and len(folder.loose) * 2 < len(folder.images)
        if not _holds_copies(tree, folder)
    }
    counts = Counter(sub for subs in inner.values() for sub in subs)
    shared = [sub for sub, count in counts.items() if count > 1]
    if len(shared) > 1 and len(shared) * 2 >= len(counts):
        return f"they hold the same folders, {listed(shared)}. {_inner_classes(tree, classes)}"
    holders = [name for name, subs in inner.items() if _are_names(subs)]
    total = sum(len(folder.images) for folder in classes.values())
    if sum(len(classes[name].images) for name in holders) * 2 > total:
        first = holders[0]
        return (
            f"'{first}' holds only folders, {listed(inner[first])}. {_inner_classes(tree, classes)}"
        )
    return None


def has_splits_inside(classes: Mapping[str, Folder]) -> bool:
    """Whether it is cat/train/1.jpg, cat/test/2.jpg, dog/train/3.jpg and so on."""
    return all(
        not folder.loose
        and "train" in map(split_of, folder.folders)
        and all(split_of(name) and inner.loose for name, inner in folder.folders.items())
        for folder in classes.values()
    )


def _holds_copies(tree: FileTree, folder: Folder) -> bool:
    """Whether its sub-folders start with the same image, which no two classes would."""
    first, *others = (tree.root / inner.images[0] for inner in folder.folders.values())
    with suppress(OSError):
        return all(filecmp.cmp(first, other, shallow=False) for other in others)
    return False


def _are_names(folders: Sequence[str]) -> bool:
    """Whether they differ in words, as `cat` and `dog` do, and not only in a number or code."""
    plain = (name for name in folders if not re.search(r"[0-9][A-Za-z]{1,4}[0-9]", name))
    spellings = {" ".join(words(name)) for name in plain} - {""}
    return len(spellings) > max(1, len(folders) / 2)


def _leave_out(tree: FileTree, folders: Sequence[Folder]) -> str:
    paths = (re.sub(r"([\[*?])", r"[\1]", folder.prefix[:-1]) for folder in folders)
    pattern = ",".join(f"./{path.replace(',', '?')}" for path in paths)
    return f"To leave it out, use {tree.command(tree.root, exclude=pattern)}."


def _inner_classes(tree: FileTree, classes: Mapping[str, Folder]) -> str:
    """The advice for folders that are not the classes."""
    holders = [folder for folder in map(_branching, classes.values()) if len(folder.folders) > 1]
    if not holders:
        return (
            "Put each class's images in a folder of its own, or add a labels.csv with the "
            "columns `path` and `label`."
        )
    largest = max(holders, key=lambda folder: len(folder.images))
    alone = tree.command(tree.root / largest.prefix)
    depths = {holder.prefix.count("/") for holder in holders}
    if len(holders) < len(classes) or len(depths) > 1 or any(map(split_of, largest.folders)):
        return f"If the classes are inside '{largest.name}', use {alone}."
    level = 2 + depths.pop() - next(iter(classes.values())).prefix.count("/")
    return (
        f"If the inner folders are the classes, use {tree.command(tree.root, level=level)}, "
        f"or {alone} for that folder alone."
    )


def are_splits(names: Collection[str]) -> bool:
    """Whether most names are splits of one thing, as `cat_train` and `cat_test` are."""
    things = Counter(
        thing for thing, _ in {(without_split(n), split_in(n)) for n in names if split_in(n)}
    )
    paired = [name for name in names if split_in(name) and things[without_split(name)] > 1]
    return len(paired) * 2 > len(names)


def are_vague(names: Collection[str]) -> bool:
    return all(words(name) and _VAGUE.issuperset(words(name)) for name in names)


def are_parts(names: Collection[str]) -> bool:
    return sum(bool(_NUMBERED_PART.fullmatch(name.lower())) for name in names) * 2 > len(names)


def check_labels(rows: Mapping[str, Sequence[Row]], place: Path, remedy: str) -> None:
    """Refuse labels that hardly ever repeat, such as dates or file names."""
    train = rows.get("train", ())
    names = {row[1] for row in train}
    if len(names) > 10 and len(names) > 0.9 * len(train):
        raise PaddleCNNError(
            f"{place}: {len(train):,} images have {len(names):,} different labels, such as "
            f"'{train[0][1]}', so these are not classes. {remedy}"
        )


def check_against_folders(rows: Mapping[str, Sequence[Row]], place: Path, remedy: str) -> None:
    """Refuse labels that give every image in one class's folder the name of another class."""
    labels: dict[str, Counter[str]] = {}
    for split in rows.values():
        for source, label, *_ in split:
            folder = source.replace("\\", "/").rpartition("/")[0].rpartition("/")[2]
            labels.setdefault(folder.lower(), Counter())[label] += 1
    classes = {label.lower() for counts in labels.values() for label in counts}
    wrong = [
        f"every image in {folder}/ would be named '{label}'"
        for folder, counts in labels.items()
        for label, count in counts.items()
        if folder in classes and len(counts) == 1 and count > 1 and label.lower() != folder
        if not folder.isdigit()  # Ids often count from 0 where folders count from 1.
    ]
    if wrong:
        raise PaddleCNNError(
            f"The labels in {place} contradict the images' folders: {', and '.join(wrong[:2])}. "
            f"{remedy}"
        )
