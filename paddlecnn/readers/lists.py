"""List files, as PaddleClas, PaddleX and `paddlecnn data split` write them."""

import re
from pathlib import Path

from paddlecnn.plugin import Dataset, PaddleCNNError, is_image_name, reader
from paddlecnn.readers.labels import Entry, labelled
from paddlecnn.readers.layout import levels, split_files, split_of_file
from paddlecnn.readers.paths import Locator
from paddlecnn.readers.text import line_error, quoted, read_lines, unquoted

_EXTENSION_AND_GAP = re.compile(r'\.\w{3,4}(?="?[\s,;])')
_MULTI_LABEL = re.compile(r"[0-9]+([\s,]+[0-9]+)+")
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
def lists(path: Path, *, root: str | None = None, encoding: str | None = None) -> Dataset:
    """Lines of `path label` in train_list.txt or train.txt, with names in label.txt.

    `root` is the folder that the paths start from, if they are not found beside the lists.
    `encoding` overrides the guess at the files' encoding.
    """
    notes: list[str] = []
    found = _lists(path)
    training = {file.name: file for file in found if split_of_file(file.name) == "train"}
    if path.is_dir() and len(training) > 1 and "train_list.txt" in training:
        # `data split` wrote it beside older lists, and the two sets must not be mixed.
        path = training.pop("train_list.txt")
        notes.append(f"Passing over {', '.join(training)}: the train split is {path.name}.")
    files = split_files(path, found, notes)
    if not files:
        raise PaddleCNNError(f"{path} has no train_list.txt, train.txt or NAME_train.txt.")
    folder = next(iter(files.values())).parent
    locator = Locator(folder, root)
    entries = {
        split: _entries(file, split_of_file(file.name) or split, locator, encoding, notes)
        for split, file in files.items()
    }
    return labelled(entries, folder, encoding, "list files", notes)


def split_line(line: str) -> tuple[str, str]:
    """A line's path and label, either of which may hold spaces. The label is empty if absent."""
    if "\t" in line:
        path, _, label = line.partition("\t")
    elif is_image_name(unquoted(line)):
        path, label = line, ""
    else:
        ends = (match.end() for match in _EXTENSION_AND_GAP.finditer(line))
        end = next((end for end in ends if is_image_name(line[max(0, end - 5) : end])), None)
        if end is None:
            path, label = [*line.rsplit(maxsplit=1), ""][:2]
        else:
            end += line[end] == '"'
            path, label = line[:end], line[end:].strip().lstrip(",;")
    return unquoted(path), unquoted(label)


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
            known = locator.matches(path, split)
            if not known and line.startswith("#"):
                continue
            if not known and not entries and len(titles) < _MOST_TITLE_LINES:
                titles.append((number, line))
                continue
        if not label:
            unlabelled.append((number, line))
        elif "\t" in label or _MULTI_LABEL.fullmatch(label):
            raise line_error(file, number, f"{quoted(label)} is several labels, where one belongs")
        else:
            entries.append(
                Entry(locator.find(path, split, file, number), label, path, file, number)
            )
    if not entries and split != "train" and (unlabelled or titles):
        notes.append(f"Skipping {file.name}, which has no labelled images.")
        return []
    for number, line in unlabelled or ([] if entries else titles):
        problem = f"{quoted(line)} is not the path of an image, a tab or space, and a label"
        raise line_error(file, number, problem)
    notes += [f"Skipping line {n} of {file.name} as a title: {quoted(line)}." for n, line in titles]
    return entries
