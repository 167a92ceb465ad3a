"""NumPy archives, with the array names that Keras and MedMNIST use."""

import io
import math
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

from numpy.lib import format as npy
from numpy.typing import NDArray

from paddlecnn.plugin import (
    Dataset,
    PaddleCNNError,
    check_zip,
    dataset_from_arrays,
    is_image_name,
    reader,
    reading,
)
from paddlecnn.readers.layout import levels, split_of

MAX_NPZ_BYTES = 16 << 30
_MAX_HEADER_BYTES = 10_000

_KINDS = {"x": "images", "images": "images", "y": "labels", "labels": "labels"}


def _file(path: Path) -> Path | None:
    """The file itself, or the one such file in a folder that has no other folders."""
    for folder, folders, files in levels(path):
        found = [name for name in files if name.lower().endswith(".npz")]
        if len(found) == 1 and not folders and not any(map(is_image_name, files)):
            return folder / found[0]
    return path if path.is_file() and path.suffix.lower() == ".npz" else None


@reader(recognises=lambda path: _file(path) is not None, order=12)
def npz(path: Path) -> Dataset:
    """An .npz file with x_train, y_train, x_test and y_test, and perhaps `classes`."""
    path = _file(path) or path
    with reading(path), zipfile.ZipFile(path) as archive:
        check_zip(archive, MAX_NPZ_BYTES)
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        roles = {role: name for name in names if (role := _role(name))}
        splits = {split for split, kind in roles if kind == "images"}
        labelled = sorted(split for split in splits if (split, "labels") in roles)
        if not labelled or "train" in splits.difference(labelled):
            raise PaddleCNNError(
                f"{path} has the arrays {', '.join(names[:12]) or '(none)'}, but needs x_train and "
                "y_train: np.savez(path, x_train=images, y_train=labels)."
            )
        pairs = {
            split: (
                _array(archive, roles[split, "images"]),
                _array(archive, roles[split, "labels"]),
            )
            for split in labelled
        }
        classes = (
            _array(archive, "classes").astype(str).ravel().tolist() if "classes" in names else None
        )
    notes = [f"Skipping the unlabelled {split} images." for split in splits.difference(labelled)]
    return replace(dataset_from_arrays(pairs, classes=classes, layout="NumPy arrays"), notes=notes)


def _role(name: str) -> tuple[str, str] | None:
    """The split and kind of x_train, train_images, Y_val or a bare x."""
    first, second = [*re.split("[_-]", name.lower(), maxsplit=1), "train"][:2]
    for kind, word in ((first, second), (second, first)):
        if kind in _KINDS and (split := split_of(word)):
            return split, _KINDS[kind]
    return None


def _array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    """One array, whose header is checked first, since NumPy allocates whatever that claims."""
    member = archive.getinfo(f"{name}.npy")
    with archive.open(member) as file:
        start = io.BytesIO(file.read(_MAX_HEADER_BYTES))
        old = npy.read_magic(start) == (1, 0)
        try:
            shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(
                start
            )
        except (TokenError, SyntaxError, TypeError) as error:
            raise ValueError(f"the header of {name} is damaged") from error
        if dtype.kind not in "biufSU" or not dtype.itemsize:
            raise ValueError(f"{name} holds {dtype}, and only numbers and strings are read")
        if start.tell() + math.prod(shape) * dtype.itemsize != member.file_size:
            raise ValueError(f"{name} does not hold the {shape} values that its header claims")
        file.seek(0)
        array: NDArray[Any] = npy.read_array(file, allow_pickle=False)
    return array
