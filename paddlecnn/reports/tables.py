"""CSV files in which users' text stays text."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

WriteRow = Callable[[Iterable[object]], object]


def row_writer(file: TextIO, header: Sequence[str]) -> WriteRow:
    """Write the header, and return a function that writes a row."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_cell, header))
    return lambda row: writer.writerow(map(_cell, row))


def csv_line(row: Iterable[object]) -> str:
    """One row as text, with its line break."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(map(_cell, row))
    return text.getvalue()


@contextmanager
def csv_file(path: Path, header: Sequence[str], encoding: str = "utf-8-sig") -> Iterator[WriteRow]:
    """A CSV file. Without the byte-order mark, Excel garbles names that are not ASCII."""
    with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        yield row_writer(file, header)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, str):
        # A spreadsheet would run `=1+1`, and take a bare carriage return for the end of the row.
        text = f"'{value}" if value.startswith(_FORMULA_STARTS) else value
        return text.replace("\r", "\\r")
    return value
