"""From the lines of a list or table to a data set, with class names from a file beside it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from paddlecnn.plugin import Dataset, PaddleCNNError, listed
from paddlecnn.readers.entries import Entry
from paddlecnn.readers.layout import Row
from paddlecnn.readers.multilabel import Tags, tags_of
from paddlecnn.readers.names import check_unused, files_beside, name_file, name_map, read_name_file
from paddlecnn.readers.paths import Locator
from paddlecnn.readers.plausibility import check_against_folders, check_labels
from paddlecnn.readers.text import line_error, quoted

_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?([eE][+-]?\d{1,2})?")
_NO_VALUE = re.compile(r"nan|n/?a|null|none|-?inf|#.*[!?]|#n/a", re.IGNORECASE)
_CONTROL = re.compile("[\x00-\x1f]")


def labelled(
    entries: Mapping[str, Sequence[Entry]],
    path: Path,
    files: Sequence[Path],
    locator: Locator,
    encoding: str | None,
    multi_label: bool | None,
    layout: str,
    notes: list[str],
) -> Dataset:
    """The data set of these lines, which are from `files`. `path` is what the user gave."""
    lines = [entry for split in entries.values() for entry in split]
    tags = _several_labels(lines, multi_label, path, locator, notes)
    firsts = {
        label: entry
        for entry in reversed(lines)
        for label in (tags[entry.source] if tags else [entry.label])
    }
    if not firsts:
        raise PaddleCNNError(f"{files[0]} has no line with an image and a label.")
    # A table that was downloaded from elsewhere has nothing to do with the files beside it.
    home = files[0].parent.absolute()
    is_away = all(
        Path(e.id).is_absolute() and not Path(e.source).absolute().is_relative_to(home)
        for e in firsts.values()
    )
    has_ids = all(map(_NUMBER.fullmatch, firsts))
    folders = [files[0].parent, *([path] if path.is_dir() else [])]
    beside = [] if is_away and not has_ids else files_beside(folders, files)
    names, classes, name_source = _class_names(firsts, beside, encoding, notes)
    # In multi-label data, an image has one of these rows for each of its labels.
    rows: dict[str, list[Row]] = {
        split: [
            (entry.source, names[label], entry.id, entry.group)
            for entry in (_one_for_each_image(part) if tags else part)
            for label in (tags[entry.source] if tags else [entry.label])
        ]
        for split, part in entries.items()
    }
    check_labels(rows, files[0], "Each image needs a label that others share.")
    fix = f"Correct the order of the names in {name_source}." if name_source else "Correct them."
    check_against_folders(rows, files[0], fix)
    counts = Counter(row[1] for split in rows.values() for row in split)
    notes += _doubts(firsts, names, counts)
    notes += locator.notes(lines, [*files, *filter(None, [name_source])], whole=path.is_dir())
    if classes and locator.deselected:
        classes = [name for name in classes if counts[name]]
    if not tags:
        return Dataset.from_names(rows, classes=classes, layout=layout, notes=notes)
    tagged = {
        split: [
            (entry.source, [names[label] for label in tags[entry.source]], entry.id, entry.group)
            for entry in _one_for_each_image(part)
        ]
        for split, part in entries.items()
    }
    return Dataset.from_tags(tagged, classes=classes, layout=layout, notes=notes)


def _one_for_each_image(entries: Sequence[Entry]) -> Iterable[Entry]:
    return {entry.source: entry for entry in entries}.values()


def _several_labels(
    lines: Sequence[Entry], wanted: bool | None, path: Path, locator: Locator, notes: list[str]
) -> Tags | None:
    """Each image's labels if the data is multi-label. `wanted` is what the user said of that."""
    if wanted is False:
        if entry := next((entry for entry in lines if entry.tags is not None), None):
            problem = (
                f"{quoted(entry.id)} has the labels {listed(entry.tags or ()) or '(none)'}. Leave "
                "out --no-multi-label or, to train on one column, add `-D label_column=COLUMN`"
            )
            raise line_error(entry.file, entry.line, problem)
        return None
    tags = tags_of(lines, forced=bool(wanted))
    if wanted or not tags:
        return tags
    if entry := next((entry for entry in lines if len(tags[entry.source]) > 1), None):
        advice = "" if entry.tags else " If that is one class, add -D multi_label=false."
        found = f"{quoted(entry.id)} has the labels {listed(tags[entry.source])}"
        notes.append(f"{entry.file.name}, line {entry.line:,}: {found}.{advice}")
    elif entry := next((entry for entry in lines if not tags[entry.source]), None):
        # Such an image may show none of the classes, or may not be labelled yet.
        problem = (
            f"{quoted(entry.id)} has no label, and no image has several. Add a label or, if the "
            f"image shows none of the classes, use {locator.tree.command(path, multi_label='true')}"
        )
        raise line_error(entry.file, entry.line, problem)
    return tags


def _class_names(
    firsts: Mapping[str, Entry], beside: Sequence[Path], encoding: str | None, notes: list[str]
) -> tuple[dict[str, str], list[str] | None, Path | None]:
    """Each label's name; and the classes in the order of their ids, with the file that gave it."""
    ids = _ids(firsts)
    names = {label: str(ids.get(label, label)) for label in firsts}
    if len(set(map(len, ids))) == 1 and re.fullmatch("[0-9]+", "".join(ids)):
        names = {label: label for label in firsts}  # 007 stays as its folder would be called.
    all_ids = len(ids) == len(firsts)
    if path := name_file(beside):
        known, numbered = read_name_file(path, encoding, notes)
    elif all_ids and (found := name_map(beside, set(ids.values()), encoding)):
        (path, known), numbered = found, True
        notes.append(f"The class names are from {path.name}.")
    else:
        return names, None, None
    if not numbered and ids and min(ids.values()) == 1 and max(ids.values()) == len(known):
        known = {number + 1: name for number, name in known.items()}
        notes.append(f"The ids run from 1, so 1 is {quoted(known[1])}, the first name.")
    classes = [known[number] for number in sorted(known)]
    by_name = set(classes)
    by_id = all_ids and set(ids.values()) <= known.keys()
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
        check_unused(path, classes, set(names.values()))
    return names, classes, path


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
