"""What a model remembers of its data. It goes into model.json, so it holds no path or image."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from paddlecnn.data.dataset import Dataset
from paddlecnn.data.hashing import Hashes

TRAINED_SAMPLE = 1024


class DataRecord(msgspec.Struct, frozen=True):
    reader: str = "python"
    options: dict[str, Any] = {}
    fingerprint: str = ""
    """A digest of the classes, and of each split's images and labels in order."""
    counts: dict[str, int] = {}
    held_out: bytes = b""
    """The test images' content hashes, 8 bytes each, if they are not the data's own split."""
    trained: bytes = b""
    """The lowest 1,024 content hashes of the other images: enough to know them again."""

    def __post_init__(self) -> None:
        if len(self.held_out) % 8 or len(self.trained) % 8:
            raise ValueError("content hashes are 8 bytes each")


def unpacked(hashes: bytes) -> Hashes:
    return np.frombuffer(hashes, "<u8")


def make_record(
    dataset: Dataset,
    splits: Mapping[str, tuple[Hashes, np.ndarray[Any, Any]]],
    own_test_split: bool,
) -> DataRecord:
    """The record of a run on these hashes and labels."""
    digest = hashlib.sha256(ascii(list(dataset.classes)).encode())
    for name, (hashes, labels) in splits.items():
        digest.update(name.encode() + _packed(hashes) + _packed(labels))
    used: Sequence[Hashes] = [hashes for name, (hashes, _) in splits.items() if name != "test"]
    return DataRecord(
        reader=dataset.origin.reader,
        options={
            name: str(value) if isinstance(value, Path) else value
            for name, value in dataset.origin.options.items()
            if not (isinstance(value, str | Path) and Path(value).is_absolute())
        },
        fingerprint=digest.hexdigest()[:32],
        counts={name: len(labels) for name, (_, labels) in splits.items()},
        held_out=b"" if own_test_split else _packed(splits["test"][0]),
        trained=_packed(np.sort(np.concatenate(used))[:TRAINED_SAMPLE]),
    )


def _packed(values: np.ndarray[Any, Any]) -> bytes:
    return values.astype("<u8").tobytes()
