"""Class names for the labels in a list or table, from a label file if there is one."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from paddlecnn.plugin import Dataset, PaddleCNNError, list_folder
from paddlecnn.readers.layout import check_labels
from paddlecnn.readers.text import line_error, quoted, read_lines, unquoted

_LABEL_FILES = ("label.txt", "labels.txt", "label_list.txt", "labels_list.txt", "classes.txt")
_ID = re.compile(r"([0-9]{1,18})(?:\.0+)?")  # pandas writes whole numbers as 1.0.
_ID_AND_NAME = re.compile(r"([0-9]{1,18})(?:\s*[,;:]|\s)\s*(\S.*)")
_HEADER = re.compile(r"(class|label|name|category)(e?s|[ _]?names?)?:?|#\s.*", re.IGNORECASE)


class Entry(NamedTuple):
    """A line of a list or table, with its picture found."""

    source: str
    label: str
    id: str
    file: Path
    line: int


def labelled(
    entries: Mapping[str, Sequence[Entry]],
    folder: Path,
    encoding: str | None,
    layout: str,
    notes: list[str],
) -> Dataset:
    """The data set of these lines. Class ids keep their order."""
    firsts = {entry.label: entry for split in entries.values() for entry in reversed(split)}
    if not firsts:
        raise PaddleCNNError(f"The {layout} in {folder}: no line has a picture and a label.")
    ids = {label: int(match[1]) for label in firsts if (match := _ID.fullmatch(label))}
    names = {label: label.split(".")[0] if label in ids else label for label in firsts}
    classes = None
    files = [name for name in list_folder(folder)[1] if name.lower() in _LABEL_FILES]
    if files:
        path = folder / files[0]
        known, numbered = read_label_file(path, encoding, notes)
        if not numbered and ids and min(ids.values()) == 1 and max(ids.values()) == len(known):
            known = {number + 1: name for number, name in known.items()}
            notes.append(f"The ids run from 1, so 1 is {quoted(known[1])}, the first name.")
        classes = [known[number] for number in sorted(known)]
        by_name = set(classes)
        by_id = len(ids) == len(firsts) and set(ids.values()) <= known.keys()
        for label, entry in firsts.items():
            if by_id or (label not in by_name and ids.get(label) in known):
                names[label] = known[ids[label]]
            elif label not in by_name:
                raise line_error(entry.file, entry.line, f"{path} has no class {quoted(label)}")
        if (
            by_id
            and not numbered
            and not any(names[e.label] in e.id.split("/") for e in firsts.values())
        ):
            _check_unused(path, classes, set(names.values()))
    rows = {
        split: [(entry.source, names[entry.label], entry.id) for entry in lines]
        for split, lines in entries.items()
    }
    check_labels(rows, folder, "Each picture needs one label, which others share.")
    return Dataset.from_names(rows, classes=classes, layout=layout, notes=notes)


def read_label_file(
    path: Path, encoding: str | None, notes: list[str]
) -> tuple[dict[int, str], bool]:
    """Names by id, and whether the file gave the ids (`id name`) or only an order."""
    lines = enumerate((line.strip() for line in read_lines(path, encoding, notes)), 1)
    filled = [(number, line) for number, line in lines if line]
    pairs = [(number, _ID_AND_NAME.fullmatch(line)) for number, line in filled]
    matches = [(number, match) for number, match in pairs if match]
    ids = sorted(int(match[1]) for _, match in matches)
    # In labels.txt, `10 yuan` and `20 yuan` are names: ids count up from 0 or 1.
    counting = ids in (list(range(len(ids))), list(range(1, len(ids) + 1)))
    if len(ids) > 1 and (counting or path.name.lower() == "label.txt"):
        for number, match in pairs:
            if not match and number > matches[0][0]:
                raise line_error(path, number, "it is not `id name`, as the lines above it are")
        rows = [(number, int(match[1]), unquoted(match[2])) for number, match in matches]
    else:
        body = filled[1:] if filled and _HEADER.fullmatch(filled[0][1]) else filled
        rows = [(number, index, unquoted(line)) for index, (number, line) in enumerate(body)]
        matches = []
    known: dict[int, str] = {}
    seen: set[str] = set()
    for number, index, name in rows:
        if index in known or name in seen:
            raise line_error(path, number, f"the id {index} or the name {quoted(name)} is repeated")
        known[index] = name
        seen.add(name)
    return known, bool(matches)


def _check_unused(path: Path, classes: Sequence[str], used: set[str]) -> None:
    """A title above the names would give each class its neighbour's name.

    This is asked only where no picture's path bears out the name that its id is given.
    """
    if classes[-1] not in used and used == set(classes[: len(used)]):
        raise PaddleCNNError(
            f"{path} has {len(classes):,} names, but the ids reach only {len(used) - 1}, which "
            f"would make id 0 {quoted(classes[0])}. Remove any title or unused name, or write "
            "each line as `id name`."
        )
