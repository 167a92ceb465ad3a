"""Files that give the classes' names: label.txt and the like, or a JSON or CSV map of ids."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from paddlecnn.plugin import PaddleCNNError, list_folder
from paddlecnn.readers.rows import read_rows
from paddlecnn.readers.text import line_error, quoted, read_lines, unquoted

# The first that is there serves, so what `data split` wrote wins over older names.
NAME_FILES = (
    "label.txt", "labels.txt", "label_list.txt", "labels_list.txt", "classes.txt", "synsets.txt",
    "class_names.txt", "classnames.txt", "names.txt", "categories.txt",
)  # fmt: skip
_MAP_FILE = re.compile(r".*(label|class|categor|name|map|readme).*\.(json|csv|tsv|xlsx)")
_MOST_MAP_BYTES = 4 << 20
_ID_AND_NAME = re.compile(r"([0-9]{1,18})(?:\s*[,;:]|\s)\s*(\S.*)")
_HEADER = re.compile(r"(class|label|name|category)(e?s|[ _]?names?)?:?|#\s.*", re.IGNORECASE)


def files_beside(folders: Sequence[Path], tables: Collection[Path]) -> list[Path]:
    files = (folder / name for folder in dict.fromkeys(folders) for name in list_folder(folder)[1])
    return [file for file in files if file not in tables]


def name_file(files: Sequence[Path]) -> Path | None:
    return next((file for name in NAME_FILES for file in files if file.name.lower() == name), None)


def name_map(
    files: Sequence[Path], ids: Collection[int], encoding: str | None
) -> tuple[Path, dict[int, str]] | None:
    """The first JSON file or small table that has a distinct name for each of these ids."""
    for file in files:
        if not _MAP_FILE.fullmatch(file.name.lower()):
            continue
        with suppress(PaddleCNNError, ValueError, RecursionError, OSError):
            if file.stat().st_size <= _MOST_MAP_BYTES:
                known = _read_map(file, encoding)
                if known.keys() >= set(ids) and len(set(known.values())) == len(known):
                    return file, known
    return None


def _read_map(file: Path, encoding: str | None) -> dict[int, str]:
    pairs: list[Any]
    if file.suffix.lower() == ".json":
        document = json.loads("\n".join(read_lines(file, encoding, [], long_lines=True)))
        if isinstance(document, dict):  # Hugging Face, and the tutorials of AI Studio.
            document = document.get("id2label") or document.get("class_detail") or document
        if isinstance(document, dict):
            pairs = list(document.items())
        elif isinstance(document, list):
            pairs = [_id_and_name(index, item) for index, item in enumerate(document)]
        else:
            pairs = []
    else:
        pairs = [cells for _, cells in read_rows(file, encoding, []) if len(cells) == 2]
    known: dict[int, str] = {}
    for pair in pairs:
        for number, name in (pair, pair[::-1]):
            if str(number).isdecimal() and isinstance(name, str) and not name.isdecimal():
                if int(number) in known or re.search(r"\.(jpe?g|png)$", name, re.IGNORECASE):
                    return {}  # It is a table of images.
                known[int(number)] = name
    return known


def _id_and_name(index: int, item: Any) -> tuple[Any, Any]:
    if not isinstance(item, dict):
        return index, item
    return item.get("id", item.get("class_label")), item.get("name", item.get("class_name"))


def read_name_file(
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


def check_unused(path: Path, classes: Sequence[str], used: set[str]) -> None:
    """A title above the names would give each class its neighbour's name.

    This is asked only where no image's path bears out the name that its id is given.
    """
    if classes[-1] not in used and used == set(classes[: len(used)]):
        raise PaddleCNNError(
            f"{path} has {len(classes):,} names, but the ids reach only {len(used) - 1}, which "
            f"would make id 0 {quoted(classes[0])}. Remove any title or unused name, or write "
            "each line as `id name`."
        )
