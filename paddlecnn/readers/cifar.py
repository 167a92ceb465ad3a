"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), in the Python and the binary version."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeGuard

import numpy as np
from numpy.typing import NDArray

from paddlecnn.plugin import (
    Dataset,
    PaddleCNNError,
    Published,
    dataset_from_arrays,
    reader,
    reading,
    unpacked,
)
from paddlecnn.readers import pickles
from paddlecnn.readers.layout import levels
from paddlecnn.readers.text import read_lines

Labels = Literal["fine", "coarse"]

_HOST = "https://dataset.bj.bcebos.com"
CIFAR10 = Published(
    "cifar", _HOST, "cifar", {"cifar-10-python.tar.gz": "md5:c58f30108f718f92721af3b95e74349a"}
)
CIFAR100 = Published(
    "cifar", _HOST, "cifar", {"cifar-100-python.tar.gz": "md5:eb9058c3a382ffc7106e4002c42a8d85"}
)

_PIXELS = 3 * 32 * 32
MAX_FILE_BYTES = 512 << 20


def cifar10() -> Dataset:
    """CIFAR-10: 60,000 colour photos of 32x32 in 10 classes (a 163 MB download)."""
    return cifar(_locate(CIFAR10, "cifar-10", "cifar-10-batches-bin", "cifar-10-batches-py"))


def cifar100(*, labels: Labels = "fine") -> Dataset:
    """CIFAR-100: 60,000 colour photos of 32x32 in 100 classes, or 20 coarse ones (161 MB)."""
    found = _locate(CIFAR100, "cifar-100", "cifar-100-binary", "cifar-100-python")
    return cifar(found, labels=labels)


def _locate(published: Published, stem: str, *folders: str) -> Path:
    names = [*folders, f"{stem}-binary.tar.gz", f"{stem}-python.tar.gz"]
    local = published.local(*names, *(f"{published.name}/{name}" for name in names))
    return local or published.fetch() / names[-1]


def _folder(path: Path) -> Path | None:
    for folder, _, files in levels(path):
        if any(re.fullmatch(r"data_batch_[1-5](\.bin)?", name) for name in files) or any(
            signs <= set(files)
            for signs in ({"train", "meta"}, {"train.bin", "fine_label_names.txt"})
        ):
            return folder
    return None


@reader(recognises=lambda path: _folder(path) is not None, order=10)
def cifar(path: Path, *, labels: Labels = "fine") -> Dataset:
    """CIFAR-10 or CIFAR-100 files, Python or binary version, in a folder or an archive."""
    folder = _folder(path if path.is_dir() else unpacked(path))
    if folder is None:
        raise PaddleCNNError(f"{path} has no CIFAR files, such as data_batch_1 or train and meta.")
    ten = any(folder.glob("data_batch_*"))
    binary = any(folder.glob("data_batch_?.bin" if ten else "train.bin"))
    suffix = ".bin" if binary else ""
    files = {
        "train": [f"data_batch_{number}" for number in range(1, 6)] if ten else ["train"],
        "test": ["test_batch" if ten else "test"],
    }
    prefix = "" if ten else f"{labels}_"
    splits, notes = {}, []
    for split, names in files.items():
        paths = [folder / (name + suffix) for name in names]
        notes += [f"{path} has no {file.name}." for file in paths if not file.is_file()]
        if paths := [file for file in paths if file.is_file()]:
            rows, numbers = _records(paths, prefix) if binary else _batches(paths, prefix)
            splits[split] = rows.reshape(-1, 3, 32, 32), numbers
    layout = "CIFAR-10" if ten else "CIFAR-100"
    classes = _class_names(folder, prefix, binary)
    dataset = dataset_from_arrays(splits, classes=classes, mirror=True, layout=layout)
    return replace(dataset, notes=notes)


def _content(path: Path) -> bytes:
    _size(path)
    return path.read_bytes()


def _size(path: Path) -> int:
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise ValueError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    return size


def _records(paths: list[Path], prefix: str) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """The binary version: a label (a coarse and a fine one in CIFAR-100), then the pixels."""
    start = 2 if prefix else 1
    counts = []
    for path in paths:
        with reading(path):
            count, rest = divmod(_size(path), start + _PIXELS)
            if rest or not count:
                raise ValueError(f"its size is no multiple of a record's {start + _PIXELS:,} bytes")
        counts.append(count)
    with reading(paths[0].parent):
        pixels, labels = np.empty((sum(counts), _PIXELS), np.uint8), []
    # The pixels get an array of their own, which can be sent to a worker without another copy.
    for path, part in zip(paths, np.split(pixels, np.cumsum(counts)[:-1]), strict=True):
        records = np.fromfile(path, np.uint8).reshape(len(part), -1)
        part[...] = records[:, start:]
        labels += records[:, 1 if prefix == "fine_" else 0].tolist()
    return pixels, np.array(labels)


def _batches(paths: list[Path], prefix: str) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """The Python version: pickled dicts of rows and labels."""
    rows, labels = [], []
    for path in paths:
        with reading(path):
            batch = pickles.load_dict(_content(path), "data", f"{prefix}labels")
            data, numbers = batch.get("data"), batch.get(f"{prefix}labels")
            if not isinstance(data, np.ndarray) or (data.dtype, data.shape[1:]) != (
                "u1",
                (_PIXELS,),
            ):
                raise ValueError(f"its 'data' is not rows of {_PIXELS:,} bytes")
            if not _flat(numbers) or len(numbers) != len(data):
                raise ValueError(f"its '{prefix}labels' is not a number for each row")
            rows.append(data)
            labels.append(np.array(numbers, np.int64))
    return np.concatenate(rows), np.concatenate(labels)


def _flat(numbers: Any) -> TypeGuard[list[Any] | NDArray[Any]]:
    if isinstance(numbers, list):
        return all(isinstance(number, int) or getattr(number, "ndim", 1) == 0 for number in numbers)
    return isinstance(numbers, np.ndarray) and numbers.ndim == 1


def _class_names(folder: Path, prefix: str, binary: bool) -> list[str]:
    if binary:
        path = folder / (f"{prefix}label_names.txt" if prefix else "batches.meta.txt")
        return [line.strip() for line in read_lines(path, None, []) if line.strip()]
    path = folder / ("meta" if prefix else "batches.meta")
    with reading(path):
        key = f"{prefix}label_names"
        names = pickles.load_dict(_content(path), key).get(key)
        if not isinstance(names, list):
            raise ValueError(f"it has no list '{key}'")
        return [pickles.text(name) for name in names]
