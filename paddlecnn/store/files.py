"""Files that are written whole or not at all, and read with limits."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from paddlecnn.errors import PaddleCNNError

MAX_HEADER_BYTES = 16 << 20
_BLOCK_BYTES = 1 << 20


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def checksum(path: Path) -> str:
    """The file's SHA-256, in hexadecimal."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()


def write_tensors(
    path: Path, tensors: Mapping[str, NDArray[Any]], metadata: Mapping[str, str] | None = None
) -> None:
    # safetensors writes an array's memory as it lies, whatever its strides.
    packed = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    with atomic_write(path) as file:
        file.write(save(packed, dict(metadata) if metadata else None))


def read_tensors(
    path: Path, only: Sequence[str] | None = None
) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """The tensors and the metadata of a safetensors file."""
    with _opened(path) as file:
        names = [name for name in file.keys() if only is None or name in only]  # noqa: SIM118
        return {name: file.get_tensor(name) for name in names}, file.metadata() or {}


def describe_tensors(path: Path) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Each tensor's type, such as `F32`, and its shape, from the header alone."""
    with _opened(path) as file:
        names = file.keys()
        views = {name: file.get_slice(name) for name in names}
        return {name: (view.get_dtype(), tuple(view.get_shape())) for name, view in views.items()}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The library checks that the sizes which the header claims add up to the file's own."""
    if not path.is_file():
        raise PaddleCNNError(f"{path} is missing, or is not a file.")
    with path.open("rb") as file:
        claimed = int.from_bytes(file.read(8), "little")
    problem = f"{path} is damaged, or is not a safetensors file that NumPy can read"
    if claimed > MAX_HEADER_BYTES:
        raise PaddleCNNError(
            f"{problem}: it claims a header of {claimed:,} bytes, and the limit is "
            f"{MAX_HEADER_BYTES:,}. Get a fresh copy."
        )
    try:
        with safe_open(path, "numpy") as tensors:
            yield tensors
    except (SafetensorError, TypeError, ValueError, AttributeError) as error:
        raise PaddleCNNError(f"{problem}: {error}. Get a fresh copy.") from None
