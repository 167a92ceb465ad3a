"""Class names for the labels in a list or table, from a label file if there is one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from paddlecnn.plugin import Dataset, PaddleCNNError, list_folder
from paddlecnn.readers.layout import check_labels
from paddlecnn.readers.text import line_error, quoted, read_lines, unquoted

# The first that is there serves, so what `data split` wrote wins over older names.
_LABEL_FILES = ("label.txt", "labels.txt", "label_list.txt", "labels_list.txt", "classes.txt")
_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?([eE][+-]?\d{1,2})?")
_NO_VALUE = re.compile(r"nan|n/?a|null|none|-?inf|#.*[!?]|#n/a", re.IGNORECASE)
_CONTROL = re.compile("[\x00-\x1f]")
_ID_AND_NAME = re.compile(r"([0-9]{1,18})(?:\s*[,;:]|\s)\s*(\S.*)")
_HEADER = re.compile(r"(class|label|name|category)(e?s|[ _]?names?)?:?|#\s.*", re.IGNORECASE)


class Entry(NamedTuple):
    """A line of a list or table, with its image found."""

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
        raise PaddleCNNError(f"Found {layout} in {folder}, but no line with an image and a label.")
    ids = _ids(firsts)
    names = {label: str(ids.get(label, label)) for label in firsts}
    if (
        len({len(label) for label in ids}) == 1
        and all(map(str.isdigit, ids))
        and "".join(ids).isascii()
    ):
        names = {label: label for label in firsts}  # 007 stays as its folder would be called.
    classes = None
    present = {name.lower(): folder / name for name in list_folder(folder)[1]}
    if path := next((present[name] for name in _LABEL_FILES if name in present), None):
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
    notes += _doubts(firsts, names, Counter(row[1] for split in rows.values() for row in split))
    check_labels(rows, folder, "Each image needs one label, which others share.")
    return Dataset.from_names(rows, classes=classes, layout=layout, notes=notes)


def _ids(firsts: Mapping[str, Entry]) -> dict[str, int]:
    """The labels that are numbers, however written: pandas has 1.0, and NumPy 1.000e+00."""
    numbers = {label: float(label) for label in firsts if _NUMBER.fullmatch(label)}
    blanks = set(filter(_NO_VALUE.fullmatch, firsts))
    numeric = numbers and len(numbers) + len(blanks) == len(firsts)
    for label, entry in firsts.items():
        if _CONTROL.search(label):
            raise line_error(entry.file, entry.line, f"the label {label[:80]!r} has a control code")
        if numeric and (label in blanks or not numbers[label].is_integer()):
            problem = f"{quoted(label)} is not a class id, which is a whole number"
            raise line_error(entry.file, entry.line, problem)
    return {label: int(number) for label, number in numbers.items() if number.is_integer()}


def _doubts(
    firsts: Mapping[str, Entry], names: Mapping[str, str], counts: Counter[str]
) -> list[str]:
    """Notes on labels that look like slips. They may be meant: `a` and `A` can be two classes."""
    doubts = []
    spellings: dict[str, str] = {}
    for label, entry in sorted(firsts.items(), key=lambda item: -counts[names[item[0]]]):
        name, place = names[label], f"{entry.file.name}, line {entry.line:,}"
        plain = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)).lower()
        if len(plain) > 1 and (usual := spellings.setdefault(plain, name)) != name:
            doubts.append(f"{place}: {quoted(name)} is a class apart from {quoted(usual)}.")
        elif counts[name] == 1:
            doubts.append(f"{place}: no other image is labelled {quoted(name)}.")
    return doubts[:10]


def read_label_file(
    path: Path, encoding: str | None, notes: list[str]
) -> tuple[dict[int, str], bool]:
    """Names by id, and whether the file gave the ids (`id name`) or only an order."""
    lines = enumerate((line.strip() for line in read_lines(path, encoding, notes)), 1)
    filled = [(number, line) for number, line in lines if line]
    if not filled:
        raise PaddleCNNError(f"{path} is empty. Write a class name on each line, or remove it.")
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

    This is asked only where no image's path bears out the name that its id is given.
    """
    if classes[-1] not in used and used == set(classes[: len(used)]):
        raise PaddleCNNError(
            f"{path} has {len(classes):,} names, but the ids reach only {len(used) - 1}, which "
            f"would make id 0 {quoted(classes[0])}. Remove any title or unused name, or write "
            "each line as `id name`."
        )
