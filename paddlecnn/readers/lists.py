"""List files, as PaddleClas, PaddleX and `paddlecnn data split` write them."""

import filecmp
from pathlib import Path

from paddlecnn.plugin import Dataset, FileTree, PaddleCNNError, is_image_name, reader
from paddlecnn.readers.entries import Entry
from paddlecnn.readers.label_files import without_labels
from paddlecnn.readers.labels import labelled
from paddlecnn.readers.layout import levels, split_files, split_of_file
from paddlecnn.readers.paths import Locator, image_tree
from paddlecnn.readers.text import line_error, quoted, read_lines, split_line

_MOST_TITLE_LINES = 10


def _lists(path: Path) -> list[Path]:
    """The text files that are named for a split, in the folder or beside the file."""
    for folder, _, names in levels(path.parent if path.is_file() else path):
        if found := [n for n in names if n.lower().endswith(".txt") and split_of_file(n)]:
            return [folder / name for name in found]
    return []


def _has_lists(path: Path) -> bool:
    if path.is_file():
        return path.suffix.lower() == ".txt"
    return any(split_of_file(file.name) == "train" for file in _lists(path))


@reader(recognises=_has_lists, order=20)
def lists(
    path: Path,
    *,
    root: str | None = None,
    encoding: str | None = None,
    include: str | None = None,
    exclude: str | None = None,
    skip_missing: bool = False,
    multi_label: bool | None = None,
) -> Dataset:
    """Lines of `path label` in train_list.txt or train.txt, with names in label.txt.

    `root` is the folder that the paths start from, if they are not found beside the lists.
    `encoding` overrides the guess at the files' encoding. `include` and `exclude` choose images
    by glob patterns. `skip_missing` skips the lines whose images are not there. Several
    labels for an image, as in `1,0,1`, are recognised; with multi_label=false, `scab rust` is one
    class.
    """
    notes: list[str] = []
    given, found = path, _lists(path)
    training = {file.name: file for file in found if split_of_file(file.name) == "train"}
    if path.is_dir() and len(training) > 1 and "train_list.txt" in training:
        # `data split` wrote it beside older lists, and the two sets must not be mixed.
        path = training.pop("train_list.txt")
        # Its own train.txt, for PaddleX, is only a copy.
        if older := [name for name, file in training.items() if not filecmp.cmp(file, path, False)]:
            notes.append(f"Skipping {', '.join(older)}, because the train split is {path.name}.")
    files = split_files(path, found, notes)
    if not files:
        raise PaddleCNNError(f"{path} has no train_list.txt, train.txt or NAME_train.txt.")
    locator = Locator(image_tree(next(iter(files.values())), root, include, exclude), skip_missing)
    try:
        entries = {
            split: _entries(file, split_of_file(file.name) or split, locator, encoding, notes)
            for split, file in files.items()
        }
        used = list(files.values())
        return labelled(entries, given, used, locator, encoding, multi_label, "list files", notes)
    except PaddleCNNError as error:
        advice = without_labels(FileTree(given, include, exclude))
        raise PaddleCNNError(f"{error}{advice}") from error


def _entries(
    file: Path, split: str, locator: Locator, encoding: str | None, notes: list[str]
) -> list[Entry]:
    entries: list[Entry] = []
    titles: list[tuple[int, str]] = []
    unlabelled: list[tuple[int, str]] = []
    for number, line in enumerate(read_lines(file, encoding, notes), 1):
        if not (line := line.strip()):
            continue
        path, label = split_line(line)
        if not is_image_name(path) or line.startswith("#"):
            known = locator.matches(path, split, file)
            if not known and line.startswith("#"):
                continue
            if not known and not entries and len(titles) < _MOST_TITLE_LINES:
                titles.append((number, line))
                continue
        if not label:
            unlabelled.append((number, line))
        elif source := locator.find(path, split, file, number):
            is_vector = set(label) <= set("01\t")
            tags = tuple(label.split("\t")) if "\t" in label and not is_vector else None
            entries.append(Entry(source, label, path, file, number, tags=tags))
    if not entries and split != "train" and (unlabelled or titles):
        notes.append(f"Skipping {file.name}, which has no labelled images.")
        return []
    for number, line in unlabelled or ([] if entries else titles):
        problem = f"{quoted(line)} is not the path of an image, a tab or space, and a label"
        raise line_error(file, number, problem)
    notes += [f"Skipping line {n} of {file.name} as a title: {quoted(line)}." for n, line in titles]
    return entries
