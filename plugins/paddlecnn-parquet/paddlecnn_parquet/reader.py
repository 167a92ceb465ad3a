"""Read the Parquet files that the `datasets` library writes and the Hugging Face hub serves.

An image is a struct of `bytes` and `path`. The schema's `huggingface` metadata says which column
is an `Image` and which a `ClassLabel`, and holds the class names.
"""

import json
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.parquet as pq

from paddlecnn.plugin import Dataset, PaddleCNNError, counted, reader
from paddlecnn_parquet.example import write_example
from paddlecnn_parquet.files import by_split, parquet_files

Row = tuple[bytes | Path, str, str]
"""An image, its class and its id."""


@reader(recognises=lambda path: any(parquet_files(path)), example=write_example)
def parquet(
    path: Path,
    *,
    image: Annotated[str | None, "the column of images, if there are several"] = None,
    label: Annotated[str | None, "the column of classes, if there are several"] = None,
) -> Dataset:
    """A Hugging Face image data set: a Parquet file, or a folder of them named by split."""
    files, unnamed = by_split(path)
    notes = [f"Skipping {file.name}, whose name holds no split." for file in unnamed]
    classes: dict[str, None] = {}
    splits: dict[str, list[Row]] = {}
    for split in sorted(files, key=lambda name: name != "train"):
        for file in files[split]:
            title = file.relative_to(path).as_posix() if path.is_dir() else file.name
            try:
                names, rows, total = _read(file, title, image, label)
            except (pa.ArrowException, OSError) as error:
                raise PaddleCNNError(
                    f"{file} is not a whole Parquet file ({error}). If it is only a few lines "
                    "long, it is a Git LFS pointer: run `git lfs pull`."
                ) from None
            classes |= dict.fromkeys(names)
            splits.setdefault(split, []).extend(rows)
            if len(rows) < total:
                notes.append(f"Skipping {counted(total - len(rows), 'unlabelled row')} of {title}.")
    return Dataset.from_names(
        splits, classes=list(classes) or None, layout="Parquet files", notes=notes
    )


def _read(
    file: Path, title: str, image: str | None, label: str | None
) -> tuple[list[str], list[Row], int]:
    """A file's class names, its labelled rows, and how many rows it has."""
    with pq.ParquetFile(file) as source:
        schema = source.schema_arrow
        about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = about.get("info", {}).get("features", {})
        image = _column(file, schema.names, features, "image", "Image", image)
        label = _column(file, schema.names, features, "label", "ClassLabel", label)
        names = features[label]["names"] if _is_a(features.get(label), "ClassLabel") else []
        rows: list[Row] = []
        batches = source.iter_batches(256, columns=[image, label])
        for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
            value, place = row[label], f"{title}[{number}]"
            if value is None or value == -1:  # The hub's test splits hide their labels so.
                continue
            if names and value not in range(len(names)):
                raise PaddleCNNError(f"{place} has label {value}, of only {len(names)} classes.")
            name = names[value] if names else str(value)
            rows.append((_image(row[image], file), name, place))
        return names, rows, source.metadata.num_rows


def _is_a(feature: object, kind: str) -> bool:
    return isinstance(feature, dict) and feature.get("_type") == kind


def _column(
    file: Path, columns: list[str], features: Any, option: str, kind: str, chosen: str | None
) -> str:
    """The column that the user chose, else the only one of its kind, else the usual name."""
    marked = [name for name in columns if _is_a(features.get(name), kind)]
    name = chosen or (marked[0] if len(marked) == 1 else option)
    if name not in columns:
        raise PaddleCNNError(
            f"{file} has no column '{name}'. Its columns are {', '.join(columns)}: "
            f"choose one with -D {option}=COLUMN."
        )
    return name


def _image(cell: Any, file: Path) -> bytes | Path:
    """The cell's bytes, or the file that it names. An empty one is reported as unreadable."""
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, str):
        return file.parent / cell
    return cell if isinstance(cell, bytes) else b""
