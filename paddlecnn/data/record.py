"""What a model remembers of its data. It goes into model.json, so it holds no path or image."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from paddlecnn.data.dataset import Dataset
from paddlecnn.data.hashing import Hashes
from paddlecnn.data.image_set import ImageSet
from paddlecnn.data.memory import Mask, Memory, packed, unpacked
from paddlecnn.data.signatures import Signatures

TESTED = np.dtype([("hash", "<u8"), ("group", "<u4"), ("clean", "?")])
MOST_TESTED = 100_000


class DataRecord(msgspec.Struct, frozen=True):
    """The fields after `trained` are empty in format version 1."""

    reader: str = "python"
    options: dict[str, Any] = {}
    fingerprint: str = ""
    """A digest of the classes, and of each split's images and labels in order."""
    counts: dict[str, int] = {}
    held_out: bytes = b""
    """The test images' content hashes, 8 bytes each, if they are not the data's own split."""
    trained: bytes = b""
    """The lowest 1,024 content hashes of the other images. `memory` has taken its place."""
    memory: Memory | None = None
    """The training and validation images."""
    parent_memory: Memory | None = None
    """Those of the `--init` model, and of the models that it came from."""
    held_out_memory: Memory | None = None
    """The test images, if the run set them aside."""
    validation: bytes = b""
    """The validation images' content hashes, if the run set them aside."""
    tested: bytes = b""
    """A TESTED row for each test image, in the order of their hashes."""
    caveats: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if any(len(hashes) % 8 for hashes in (self.held_out, self.trained, self.validation)):
            raise ValueError("content hashes are 8 bytes each")
        if len(self.tested) % TESTED.itemsize:
            raise ValueError(f"the rows of 'tested' are {TESTED.itemsize} bytes each")

    @property
    def seen(self) -> Memory:
        """Every image that has shaped the model's weights."""
        count = self.counts.get("train", 0) + self.counts.get("validation", 0)
        own = self.memory or Memory(count, self.trained)
        return own.merged(self.parent_memory) if self.parent_memory else own

    @property
    def test_hashes(self) -> Hashes:
        return np.concatenate([unpacked(self.held_out), np.frombuffer(self.tested, TESTED)["hash"]])

    def as_tested(self, hashes: Hashes) -> NDArray[np.void] | None:
        """The TESTED row of each image, if these are exactly the run's test images."""
        rows, order = np.frombuffer(self.tested, TESTED), np.argsort(hashes, kind="stable")
        return rows[np.argsort(order)] if np.array_equal(rows["hash"], hashes[order]) else None


def make_record(
    dataset: Dataset,
    splits: Mapping[str, ImageSet],
    signatures: Mapping[str, Signatures],
    *,
    set_aside: Sequence[str],
    limited: bool,
    clean: Mask,
    parent: Memory | None,
    caveats: Sequence[str],
) -> DataRecord:
    """The record of a run on these splits, of which it made those named in `set_aside`."""
    digest = hashlib.sha256(ascii(list(dataset.classes)).encode())
    for name, images in splits.items():
        labels = packed(images.labels) if images.tags is None else images.tags.tobytes()
        digest.update(name.encode() + packed(images.hashes) + labels)
    test, used = splits["test"], [name for name in splits if name != "test"]
    tested = np.empty(len(test), TESTED)
    tested["hash"], tested["group"], tested["clean"] = test.hashes, test.groups, clean
    return DataRecord(
        reader=dataset.origin.reader,
        options={
            name: str(value) if isinstance(value, Path) else value
            for name, value in dataset.origin.options.items()
            if name == "group" or not (isinstance(value, str | Path) and Path(value).is_absolute())
        },
        fingerprint=digest.hexdigest()[:32],
        counts={name: len(images) for name, images in splits.items()},
        held_out=packed(test.hashes) if limited or "test" in set_aside else b"",
        memory=Memory.of(
            np.concatenate([splits[name].hashes for name in used]),
            np.concatenate([signatures[name] for name in used]),
        ),
        parent_memory=parent,
        held_out_memory=Memory.of(test.hashes, signatures["test"]) if "test" in set_aside else None,
        validation=packed(splits["validation"].hashes) if "validation" in set_aside else b"",
        tested=tested[np.argsort(test.hashes)].tobytes() if len(test) <= MOST_TESTED else b"",
        caveats=tuple(caveats),
    )
