"""What a model keeps of its training images, so as to know them when it meets them again."""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from paddlecnn.data.duplicates import COPY, LIKELY, RULES, similar_pairs
from paddlecnn.data.hashing import Hashes
from paddlecnn.data.signatures import SIGNATURE, Signatures

Mask = NDArray[np.bool_]

MOST_HASHES = 1024
MOST_SIGNATURES = 20_000
STRAY_SHARE = 0.02
"""New data often has a few copies of old images, and is new all the same."""


class Recognized(NamedTuple):
    copies: Mask
    """The images that are remembered ones, perhaps resized or saved again."""
    related: Mask
    """The copies, and the look-alikes too."""
    share: float
    """An estimate of the share of copies, which allows for the images that were not remembered."""


class Memory(msgspec.Struct, frozen=True):
    """A set of images. Past the limits above, it holds a random sample of them."""

    count: Annotated[int, msgspec.Meta(ge=0, le=1 << 48)] = 0
    hashes: bytes = b""
    """The lowest content hashes. Models of format version 1 have nothing else."""
    signatures: bytes = b""

    def __post_init__(self) -> None:
        if len(self.hashes) % 8 or len(self.signatures) % SIGNATURE.itemsize:
            raise ValueError(f"a hash is 8 bytes, and a signature is {SIGNATURE.itemsize}")

    @classmethod
    def of(cls, hashes: Hashes, signatures: Signatures, forgotten: int = 0) -> "Memory":
        _, distinct = np.unique(signatures["digest"], return_index=True)
        kept = signatures[distinct[:MOST_SIGNATURES]].tobytes()
        return cls(len(distinct) + forgotten, packed(np.unique(hashes)[:MOST_HASHES]), kept)

    @property
    def known(self) -> Signatures:
        return np.frombuffer(self.signatures, SIGNATURE)

    @property
    def is_whole(self) -> bool:
        """Whether every image is remembered, if only by the hash of its file."""
        return self.count <= len(self.known) or 0 < len(unpacked(self.hashes)) < MOST_HASHES

    def merged(self, other: "Memory") -> "Memory":
        forgotten = max(0, *(part.count - len(part.known) for part in (self, other)))
        signatures = np.concatenate([self.known, other.known])
        return Memory.of(unpacked(self.hashes + other.hashes), signatures, forgotten)

    def recognize(self, hashes: Hashes, signatures: Signatures) -> Recognized:
        lowest = unpacked(self.hashes)
        same_file = np.isin(hashes, lowest)
        # Every hash up to the last was kept, so the images in that range are a fair sample.
        checked = (hashes <= lowest[-1]).sum() if len(lowest) >= MOST_HASHES else len(hashes)
        copies, related = _matches(signatures, self.known)
        coverage = min(1, len(self.known) / max(self.count, 1))
        share = max(same_file.sum() / max(checked, 1), copies.mean() / coverage if coverage else 0)
        return Recognized(copies | same_file, related | same_file, min(1.0, float(share)))


def packed(values: Hashes | NDArray[np.int64]) -> bytes:
    return values.astype("<u8").tobytes()


def unpacked(hashes: bytes) -> Hashes:
    return np.frombuffer(hashes, "<u8")


def _matches(signatures: Signatures, known: Signatures) -> tuple[Mask, Mask]:
    """Which images are copies of known ones, and which are copies or look-alikes."""
    equal = np.isin(signatures["digest"], known["digest"])
    if equal.all() or not len(known):
        return equal, equal
    both = np.concatenate([known, signatures[~equal]])
    first, second, distance, passed = similar_pairs(both)
    old, new = np.minimum(first, second), np.maximum(first, second)
    alike = (old < len(known)) & (new >= len(known)) & np.delete(passed, LIKELY, axis=1).any(axis=1)
    copies, related = (
        equal | np.isin(signatures["digest"], both["digest"][new[pairs]])
        for pairs in (alike & (distance < RULES[COPY].farthest), alike)
    )
    return copies, related
