"""Grey images that are written as numbers inside a CSV file."""

import csv
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from paddlecnn.plugin import Dataset, PaddleCNNError, dataset_from_arrays, reader, reading
from paddlecnn_research.files import files_near, start_of

_PIXEL = re.compile(r"pixels|pixel_?[0-9]+")
_LABELS = ("emotion", "label", "class")
_USAGE = {"training": "train", "publictest": "validation", "privatetest": "test"}
_EMOTIONS = ("angry", "disgust", "fear", "happy", "sad", "surprise", "neutral")


def _header(file: Path) -> list[str]:
    line = start_of(file).partition("\n")[0]
    return [name.strip(' "\r').lower() for name in line.split(",")]


def _files(path: Path) -> list[Path]:
    """The CSV files that have both pixels and labels."""
    headers = {file: _header(file) for file in files_near(path, ".csv")}
    return [
        file
        for file, header in headers.items()
        if any(map(_PIXEL.fullmatch, header)) and set(header).intersection(_LABELS)
    ]


@reader(recognises=lambda path: bool(_files(path)))
def pixel_csv(path: Path) -> Dataset:
    """FER-2013, or another CSV file with a label and the pixels of a square image in each row."""
    if not (files := _files(path)):
        raise PaddleCNNError(f"{path} has no CSV file with a `label` and a `pixels` column.")
    whole = [file for file in files if "usage" in _header(file)]
    by_split = {"test" if "test" in file.stem.lower() else "train": file for file in files[::-1]}
    chosen = {"train": whole[0]} if whole else by_split
    images: dict[str, list[NDArray[np.uint8]]] = {}
    labels: dict[str, list[str]] = {}
    for default, file in chosen.items():
        for split, image, label in _rows(file, default):
            images.setdefault(split, []).append(image)
            labels.setdefault(split, []).append(label)
    pairs = {split: (images[split], labels[split]) for split in images}
    notes = [f"Skipping {file}." for file in files if file not in chosen.values()]
    return replace(dataset_from_arrays(pairs, layout="pixels in a CSV file"), notes=notes)


def _rows(file: Path, default: str) -> Iterator[tuple[str, NDArray[np.uint8], str]]:
    with reading(file), file.open(encoding="utf-8-sig", newline="") as text:
        rows = csv.reader(text)
        header = [name.strip().lower() for name in next(rows)]
        pixels = [column for column, name in enumerate(header) if _PIXEL.fullmatch(name)]
        kind = next(name for name in _LABELS if name in header)
        label_column = header.index(kind)
        usage = header.index("usage") if "usage" in header else None
        for row in filter(None, rows):
            if len(row) != len(header):
                raise ValueError(f"line {rows.line_num:,} has not as many cells as the header")
            values = np.array(" ".join([row[column] for column in pixels]).split(), np.float32)
            side = math.isqrt(len(values))
            if (
                not side
                or side * side != len(values)
                or not 0 <= values.min() <= values.max() <= 255
            ):
                raise ValueError(f"line {rows.line_num:,} is not a square of values from 0 to 255")
            split = default if usage is None else _USAGE.get(row[usage].strip().lower())
            if split is None:
                raise ValueError(f"line {rows.line_num:,} has an unknown Usage")
            label = row[label_column].strip()
            if kind == "emotion" and label in list("0123456"):
                label = _EMOTIONS[int(label)]
            yield split, values.astype(np.uint8).reshape(side, side), label
