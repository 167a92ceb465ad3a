"""64-bit names for content: equal for byte-identical images, wherever they lie."""

import hashlib
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from paddlecnn.data.dataset import Source

Hashes = NDArray[np.uint64]


def content_hash(source: Source) -> int:
    digest = hashlib.sha256()
    if isinstance(source, str | os.PathLike):
        with Path(source).open("rb", buffering=0) as file:
            while block := file.read(1 << 18):
                digest.update(block)
    else:
        digest.update(source if isinstance(source, bytes) else np.asarray(source).tobytes())
    return int.from_bytes(digest.digest()[:8], "little")


def text_hash(text: str) -> int:
    return content_hash(text.encode(errors="backslashreplace"))


def row_hashes(images: NDArray[np.generic]) -> Hashes:
    """A hash of each image in an array, several times quicker than a digest of each.

    It is a sum of 32-bit words times fixed random keys, so two images collide about once in
    2**32 at worst (multilinear hashing; Lemire and Kaser, 2014).
    """
    size = images[0].nbytes
    word = np.dtype("<u4" if size % 4 == 0 else "u1")
    keys = np.frombuffer(hashlib.shake_128(b"rows").digest(8 * size // word.itemsize), "<u8")
    step = max(1, (1 << 18) // size)  # A block and its widened copy stay in the CPU's cache.
    blocks = (np.ascontiguousarray(images[i : i + step]) for i in range(0, len(images), step))
    words = (block.reshape(len(block), -1).view(word).astype(np.uint64) for block in blocks)
    return scrambled(np.concatenate([block @ keys for block in words]), 0)


def scrambled(values: Hashes, seed: int) -> Hashes:
    """A seeded, one-to-one shuffle of 64-bit values (the last step of SplitMix64)."""
    mixed: Hashes = values + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % (1 << 64))
    mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return mixed ^ mixed >> np.uint64(31)
