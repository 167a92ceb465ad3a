"""Recognises data whose images have several labels each. This is the only place that decides it."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from paddlecnn.readers.entries import Entry

Tags = dict[str, tuple[str, ...]]
"""Each image's labels, by its path."""

_NUMBERS = re.compile(r"[0-9]+(\.0*)?([\s,;|]+[0-9]+(\.0*)?)+")
_LIST = re.compile(r"\[.*\]")
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^,\s][^,]*)""")
_SEPARATORS = "|;,\uff1b\uff0c\u3001"  # The last three are the Chinese semicolon and commas.
_LEAST_IMAGES = 10


def tags_of(entries: Sequence[Entry], forced: bool = False) -> Tags | None:
    """Each image's labels if the data is multi-label, else None.

    The signs are a row with several 1s or none, tags in one cell, PaddleClas's `1,0,1`, and
    a row for each label of an image. With `forced`, the user has said that it is multi-label.
    """
    labels = {entry.label for entry in entries if entry.tags is None}
    cells = _split_cells(labels)
    if forced and not cells and len({entry.source for entry in entries}) == len(entries):
        separator = next((s for s in _SEPARATORS if any(s in label for label in labels)), " ")
        cells = {label: _parts(label, separator) for label in labels}
    rows: dict[str, dict[str, None]] = defaultdict(dict)
    for entry in entries:
        tags = cells.get(entry.label, (entry.label,)) if entry.tags is None else entry.tags
        rows[entry.source] |= dict.fromkeys(tags)
    if (
        forced
        or cells
        or _are_repeated(rows.values())
        or any(entry.tags is not None for entry in entries)
    ):
        return {source: tuple(tags) for source, tags in rows.items()}
    return None


def has_several_labels(rows: Sequence[tuple[str, tuple[str, ...]]]) -> bool:
    """Whether a table has these signs, from each row's image and its cell or marked columns."""
    images: dict[str, set[str]] = defaultdict(set)
    for image, labels in rows:
        images[image].update(labels)
    if any(len(labels) > 1 for _, labels in rows) or _are_repeated(images.values()):
        return True
    return bool(_split_cells({label for labels in images.values() for label in labels}))


def _are_repeated(images: Collection[Collection[str]]) -> bool:
    """A few images with two rows are slips, which `data check` reports."""
    repeated = sum(len(labels) > 1 for labels in images)
    return len(images) >= _LEAST_IMAGES and repeated * 10 > len(images)


def _split_cells(labels: Collection[str]) -> dict[str, tuple[str, ...]]:
    """The tags in each label, or nothing if the labels are whole names such as `great dane`."""
    bare = [label.strip("[] ") for label in labels]
    if any(map(_NUMBERS.fullmatch, bare)) and not any(re.search(r"[^\W\d]", t) for t in bare):
        numbers = {label: re.findall(r"(?<![.0-9])[0-9]+", label) for label in labels}
        widths = set(map(len, numbers.values()))
        if len(widths) == 1 and all({*row} <= {"0", "1"} for row in numbers.values()):
            return {
                label: tuple(str(index) for index, flag in enumerate(row) if flag == "1")
                for label, row in numbers.items()
            }
        return {label: tuple(row) for label, row in numbers.items()}
    lists = set(filter(_LIST.fullmatch, labels))
    if lists and (lists == set(labels) or any(label[1] in "'\"" for label in lists)):
        return {label: _items(label) for label in lists}
    for separator in f"{_SEPARATORS} ":
        parts = {label: _parts(label, separator) for label in labels}
        if _are_tags(parts.values(), sure=separator in "|;"):
            return parts
    return {}


def _items(label: str) -> tuple[str, ...]:
    """The names in a list as Python or JSON writes it."""
    return tuple(filter(None, ("".join(item).strip() for item in _ITEM.findall(label[1:-1]))))


def _parts(label: str, separator: str) -> tuple[str, ...]:
    return tuple(filter(None, (part.strip(" '\"") for part in label.split(separator))))


def _are_tags(labels: Iterable[tuple[str, ...]], sure: bool) -> bool:
    """Whether the parts recur in other labels as tags do. Words of names keep their place."""
    distinct = set(labels)
    combined = [parts for parts in distinct if len(parts) > 1]
    places: dict[str, list[int]] = defaultdict(list)
    for parts in distinct:
        for place, part in enumerate(parts):
            places[part].append(place)
    if not combined:
        return False
    if sure:
        return any(len(found) > 1 for found in places.values())
    made_of_labels = [parts for parts in combined if all((part,) in distinct for part in parts)]
    moving = [part for part, found in places.items() if len(set(found)) > 1]
    recombined = len(combined) > 2 and len(distinct) >= len(places) / 2
    return len(made_of_labels) * 2 >= len(combined) or (
        recombined and len(moving) * 3 >= len(places)
    )
