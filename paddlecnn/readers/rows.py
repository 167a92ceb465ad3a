"""The rows of a CSV, JSON Lines, JSON or Excel file, as cells of text."""

import csv
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from paddlecnn.plugin import PaddleCNNError, check_zip, is_image_name, reading
from paddlecnn.readers.text import MAX_TEXT_BYTES, line_error, read_lines, split_line

Line = tuple[int, list[str]]
"""The number of a line, and its cells."""

LOOKED_AT = 50
"""The number of rows that decide the separator and the column of images."""
_JSON = (".jsonl", ".ndjson", ".json")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", *_WORKBOOKS, *_JSON, ".txt")
"""Where a table is there in several formats, the earliest is read."""
_NEXT_VALUE = re.compile(r"[^\s,]")
_MOST_CELLS = 50_000_000
_ESCAPED_FORMULA = re.compile("^'(?=[=+@-])")  # Our own CSV files keep Excel from running a name.


def read_rows(file: Path, encoding: str | None, notes: list[str]) -> Iterator[Line]:
    """The rows that are not empty. The keys of JSON records become a header."""
    suffix = file.suffix.lower()
    if suffix in _WORKBOOKS:
        rows = _workbook_rows(file, notes)
    elif suffix in _JSON:
        rows = _json_rows(file, read_lines(file, encoding, notes, long_lines=suffix == ".json"))
    else:
        rows = _text_rows(file, read_lines(file, encoding, notes))
    return ((number, cells) for number, cells in rows if any(cells))


def _text_rows(file: Path, lines: list[str]) -> Iterator[Line]:
    lines = ["" if line.startswith("```") else line for line in lines]  # Pasted from Markdown.
    sample = list(islice(filter(str.strip, lines), LOOKED_AT))

    def cells_of(separator: str) -> list[list[str]]:
        rows = (
            csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True)
            for line in sample
        )
        return [[cell.strip(' "') for cell in next(row)] for row in rows]

    def fit(separator: str) -> tuple[int, int]:
        """How many rows it parts an image's name from, and how many it gives one width."""
        rows = [row for row in cells_of(separator) if len(row) > 1]
        even = max(Counter(map(len, rows)).values(), default=0)
        return sum(any(map(is_image_name, row)) for row in rows), even

    number = 1
    try:
        # csv.Sniffer is misled by a title. On a tie, the later ones are likelier part of a name.
        separator = max("\t;,| ", key=fit)
        if separator == " " and len({len(row) for row in cells_of(" ")[-10:]}) > 1:
            # Paths or labels have spaces in them, as they may in a list file.
            yield from ((n, list(split_line(line.strip()))) for n, line in enumerate(lines, 1))
            return
        rows = csv.reader(
            (line + "\n" for line in lines), delimiter=separator, skipinitialspace=True
        )
        for row in rows:
            yield number, [_ESCAPED_FORMULA.sub("", cell.rstrip("\0").strip()) for cell in row]
            number = rows.line_num + 1
    except csv.Error as error:
        raise line_error(file, number, f"{error}; look for an unclosed quote") from error


def _workbook_rows(file: Path, notes: list[str]) -> Iterator[Line]:
    """The rows of the sheet that has the most."""
    from python_calamine import CalamineError, CalamineWorkbook

    with reading(file):
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                check_zip(archive, MAX_TEXT_BYTES)
        try:
            with file.open("rb") as content:
                book = CalamineWorkbook.from_filelike(content)
                sheets = (
                    book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names
                )
                sheet = max(sheets, key=lambda sheet: sheet.height)
        except CalamineError as error:
            raise ValueError(error) from error
    if len(book.sheet_names) > 1:
        notes.append(f"Reading only the longest sheet of {file.name}, '{sheet.name}'.")
    for number, row in enumerate(sheet.to_python(), (sheet.start or (0, 0))[0] + 1):
        yield number, list(map(_text, row))


def _json_rows(file: Path, lines: list[str]) -> Iterator[Line]:
    records = [(number, dict(_fields(record))) for number, record in _records(file, lines)]
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    if len(keys) * len(records) > _MOST_CELLS:
        raise PaddleCNNError(f"{file} is over the limit of {_MOST_CELLS:,} cells.")
    yield 0, keys
    for number, record in records:
        yield number, [_text(record.get(key)) for key in keys]


def _records(file: Path, lines: list[str]) -> Iterable[tuple[int, dict[str, Any]]]:
    """The objects of a JSON Lines file, or of one JSON document."""
    lines = ["" if line.lstrip().startswith(("#", "//", "```")) else line for line in lines]
    text, decoder = "\n".join(lines), json.JSONDecoder()
    values, position, number = [], 0, 1
    try:
        while start := _NEXT_VALUE.search(text, position):
            value, end = decoder.raw_decode(text, start.start())
            number += text.count("\n", position, start.start())
            values.append((number, value))
            number, position = number + text.count("\n", start.start(), end), end
    except (ValueError, RecursionError) as error:
        problem = f"it is not valid JSON ({getattr(error, 'msg', error)})"
        raise line_error(file, getattr(error, "lineno", number), problem) from None
    if len(values) == 1:
        values = list(enumerate(_document_records(values[0][1]), 1))
    for number, value in values:
        if not isinstance(value, dict):
            raise line_error(file, number, 'it is not like {"image": "1.jpg", "label": "cat"}')
    return values


def _document_records(document: Any) -> list[Any]:
    """A list of records, an object that holds one such list, or an object of labels by image."""
    if not isinstance(document, dict):
        records = document if isinstance(document, list) else [document]
        is_pairs = all(isinstance(record, list) and len(record) == 2 for record in records)
        return [{"path": path, "label": label} for path, label in records] if is_pairs else records
    if any(map(is_image_name, document)):
        return [
            {"path": key} | (value if isinstance(value, dict) else {"label": value})
            for key, value in document.items()
        ]
    lists = [
        v for v in document.values() if isinstance(v, list) and v and isinstance(v[0], dict | list)
    ]
    return _document_records(lists[0]) if len(lists) == 1 else [document]


def _fields(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """A record's fields, with those of an object inside it, as in {"image": {"path": ...}}."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", item) for inner, item in value.items())
        else:
            yield key, value


def _text(value: Any) -> str:
    if isinstance(value, list):
        items = [_text(item) for item in value if not isinstance(item, list)]
        if all(map(str.isdigit, items)):
            return ",".join(items)
        items = list(dict.fromkeys(items))
        return items[0] if len(items) == 1 else str(items)
    if isinstance(value, dict):  # A box or tag, as annotation tools write it.
        value = value.get("label", value.get("name"))
    if isinstance(value, float) and value.is_integer():  # Excel has no whole numbers.
        value = int(value)
    return "" if value is None else str(value).strip()
