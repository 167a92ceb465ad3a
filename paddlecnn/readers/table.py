"""A CSV file with a column of images and a column of labels."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from paddlecnn.plugin import Dataset, PaddleCNNError, is_image_name, reader
from paddlecnn.readers.folders import has_class_folders
from paddlecnn.readers.labels import Entry, labelled
from paddlecnn.readers.layout import levels, split_files, split_of, split_of_file
from paddlecnn.readers.paths import Locator
from paddlecnn.readers.text import line_error, quoted, read_lines

Line = tuple[int, list[str]]

_SUFFIXES = (".csv", ".tsv")
_LOOKED_AT = 50  # Rows that decide the delimiter and the columns.
# Headers, without case or punctuation, from the surest down.
_PATH_HEADERS = (
    "path", "filepath", "imagepath", "filename", "file", "image", "imagename", "imageid", "img",
    "id",
)  # fmt: skip
_LABEL_HEADERS = (
    "label", "labels", "classname", "class", "category", "target", "classid", "breed", "species",
    "标签", "类别",
)  # fmt: skip
_SPLIT_HEADERS = ("split", "set", "subset", "dataset")


@dataclass(frozen=True)
class _Columns:
    path: int
    label: int | None
    split: int | None
    width: int
    label_header: str


def _tables(path: Path) -> list[Path]:
    for folder, _, names in levels(path.parent if path.is_file() else path):
        tables = (name for name in names if name.lower().endswith(_SUFFIXES))
        if found := [folder / name for name in tables if "submission" not in name.lower()]:
            return found
    return []


def _files(path: Path, notes: list[str]) -> dict[str, Path]:
    tables = _tables(path)
    files = split_files(path, tables, notes)
    others = [file for file in tables if not split_of_file(file.name)]
    named = [file for file in others if "label" in file.name.lower()]
    others = named or [file for file in others if not _is_predictions(file)]
    return files if "train" in files or len(others) != 1 else {"train": others[0]} | files


def _is_predictions(file: Path) -> bool:
    """Whether `infer --csv` or `eval --csv` wrote it. Its labels are a model's guesses."""
    with file.open("rb") as content:
        return re.search(rb"path,(truth,)?label,probability", content.readline(100)) is not None


def _has_table(path: Path) -> bool:
    if path.is_file():
        return path.suffix.lower() in _SUFFIXES
    file = _files(path, []).get("train")
    if file is None or not has_class_folders(path):
        return file is not None
    # Class folders often sit beside a table of something else, such as a model's predictions.
    if not re.search("train|label|annotation", file.name.lower()):
        return False
    try:
        head = list(islice(_lines(file, None, []), _LOOKED_AT))
    except PaddleCNNError:
        return True  # The reader will say what is wrong with it.
    return _path_column(head, Locator(file.parent, None), "train") is not None


@reader(recognises=_has_table, order=30)
def table(
    path: Path,
    *,
    path_column: str | None = None,
    label_column: str | None = None,
    root: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    """A CSV file of images and labels, with or without a header, or train.csv and val.csv.

    A column is given by its header, or by its number from 1. `root` is the folder that the paths
    start from, if they are not found beside the file. `encoding` overrides the guess.
    """
    notes: list[str] = []
    files = _files(path, notes)
    if not files:
        raise PaddleCNNError(f"{path} has no train.csv or lone CSV file. Give the file itself.")
    folder = next(iter(files.values())).parent
    locator = Locator(folder, root)
    entries: dict[str, list[Entry]] = {}
    trained_on = ""
    for split, file in sorted(files.items(), key=lambda item: item[0] != "train"):
        lines = _lines(file, encoding, notes)
        head = list(islice(lines, _LOOKED_AT))
        place = split_of_file(file.name) or ""
        wanted = label_column or (trained_on if place == "test" else "")
        columns, start = _columns(file, head, locator, place, path_column, wanted, notes)
        trained_on = trained_on or columns.label_header
        for role, entry in _entries(file, chain(head[start:], lines), columns, locator, notes):
            entries.setdefault(role or split, []).append(entry)
    return labelled(
        entries, folder, encoding, "CSV files" if len(files) > 1 else "a CSV file", notes
    )


def _lines(file: Path, encoding: str | None, notes: list[str]) -> Iterator[Line]:
    """The rows that are not empty, each with the number of its line."""
    lines = read_lines(file, encoding, notes)
    sample = list(islice(filter(str.strip, lines), _LOOKED_AT))

    def fit(delimiter: str) -> tuple[int, int]:
        """How many rows it parts an image's name from, and how many it gives one width."""
        rows = [next(csv.reader([line], delimiter=delimiter)) for line in sample]
        rows = [[cell.strip(' "') for cell in row] for row in rows if len(row) > 1]
        even = max(Counter(map(len, rows)).values(), default=0)
        return sum(any(map(is_image_name, row)) for row in rows), even

    number = 1
    try:
        # csv.Sniffer is misled by a title. On a tie, a comma is the likeliest to be part of a name.
        delimiter = max("\t;,|", key=fit)
        rows = csv.reader(
            (line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True
        )
        for row in rows:
            if any(cells := [cell.rstrip("\0").strip() for cell in row]):
                yield number, cells
            number = rows.line_num + 1
    except csv.Error as error:
        raise line_error(file, number, f"{error}; look for an unclosed quote") from error


def _cell(cells: Sequence[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""


def _named(header: Sequence[str], names: Sequence[str]) -> list[int]:
    keys = [re.sub(r"[\W_]", "", cell).lower() for cell in header]
    return [keys.index(name) for name in names if name in keys]


def _path_column(head: Sequence[Line], locator: Locator, split: str) -> int | None:
    """The column that names the most images. A row number can name one too, so headers count."""
    found: Counter[int] = Counter()
    for column, cell in {pair for _, cells in head for pair in enumerate(cells[:100])}:
        found[column] += 2 * is_image_name(cell) + bool(cell and locator.matches(cell, split))
    headed = [column for _, cells in head for column in _named(cells, _PATH_HEADERS)]
    likely = [column for column in headed + sorted(found) if found[column]]
    return max(likely, key=found.__getitem__, default=None)


def _columns(
    file: Path,
    head: Sequence[Line],
    locator: Locator,
    split: str,
    path_column: str | None,
    label_column: str,
    notes: list[str],
) -> tuple[_Columns, int]:
    """Which column is which, and how many rows of titles and header come before the images."""
    if not head:
        raise PaddleCNNError(f"{file} is empty. It needs a row for each image.")
    path = _chosen(head, path_column) if path_column else _path_column(head, locator, split)
    if path_column and path is None:
        raise _no_column(file, path_column)
    cells = [_cell(row, path) for _, row in head]
    images = (i for i, c in enumerate(cells) if is_image_name(c) or locator.matches(c, split))
    start = next(images, None)
    if path is None or start is None:
        raise PaddleCNNError(
            f"{file}: no row near the top names an image in {locator.folder}. "
            "If the images lie elsewhere, give their folder with `-D root=FOLDER`."
        )
    # Rows below a header are data, even if their images are missing.
    headers = (i for i in reversed(range(start)) if path in _named(head[i][1], _PATH_HEADERS))
    start = next(headers, start - 1) + 1
    body = [row for _, row in head[start:]]
    filled = sorted({column for row in body for column, cell in enumerate(row) if cell})
    header = head[start - 1][1] if start and sum(map(bool, head[start - 1][1])) > 1 else []
    known = _named(header, _PATH_HEADERS + _LABEL_HEADERS)
    for number, row in head[: start - bool(known)]:
        notes.append(
            f"Skipping line {number} of {file.name} as a heading: {quoted(' '.join(row))}."
        )

    splits = (c for c in _named(header, _SPLIT_HEADERS) if split_of(_cell(body[0], c)))
    split_column = next(splits, None)
    others = [
        c for c in filled if c not in (path, split_column) and (_cell(header, c) or not header)
    ]
    usual = [c for c in _named(header, _LABEL_HEADERS) if c != path][:1]
    if label_column and (column := _chosen(head, label_column)) is not None:
        others = [column]
    elif label_column and split != "test":
        raise _no_column(file, label_column)
    else:  # A competition's test table has the training table's columns, less the label.
        others = usual or ([] if label_column and header else others)
    if len(others) > 1 and split != "test":
        choices = ", ".join(quoted(_cell(header, c)) if header else str(c + 1) for c in others[:12])
        raise PaddleCNNError(
            f"{file}: the label could be in any of the columns {choices}. "
            "Choose with `-D label_column=COLUMN`."
        )
    width = max(len(header or body[0]), path + 1)
    label = others[0] if len(others) == 1 else None
    return _Columns(path, label, split_column, width, _cell(header, label)), start


def _chosen(head: Sequence[Line], wanted: str) -> int | None:
    if re.fullmatch("[1-9][0-9]{0,3}", wanted):
        return int(wanted) - 1
    for _, cells in head:
        if wanted.lower() in (keys := [cell.lower() for cell in cells]):
            return keys.index(wanted.lower())
    return None


def _no_column(file: Path, wanted: str) -> PaddleCNNError:
    return PaddleCNNError(
        f"{file} has no column {quoted(wanted)}. Give a header or a number from 1."
    )


def _entries(
    file: Path, lines: Iterator[Line], columns: _Columns, locator: Locator, notes: list[str]
) -> Iterator[tuple[str | None, Entry]]:
    """Each row's entry, with the split that the row itself names."""
    own_split, skipped = split_of_file(file.name), 0
    for number, cells in lines:
        path, label = _cell(cells, columns.path), _cell(cells, columns.label)
        split = split_of(_cell(cells, columns.split))
        if any(cells[columns.width :]):
            raise line_error(file, number, "it has more cells than the first row; check its quotes")
        if columns.split is not None and not split:
            problem = f"{quoted(_cell(cells, columns.split))} is not train, val or test"
            raise line_error(file, number, problem)
        if label:
            source = locator.find(path, split or own_split or "", file, number)
            yield split, Entry(source, label, path, file, number)
        elif (split or own_split) == "test":
            skipped += 1
        else:
            raise line_error(file, number, f"{quoted(path)} has no label. Add one, or drop the row")
    if skipped:
        notes.append(f"Skipping {skipped:,} unlabelled test images in {file.name}.")
