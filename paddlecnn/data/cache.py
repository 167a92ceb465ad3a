"""Decoded images on disk, so that a set is decoded once and then only memory-mapped.

An entry is `SET-STATE.pixels`, with a row for each sample, and `SET-STATE.npy`, with the facts
about each row. The second appears last, by a rename, so an entry is whole or absent.
"""

import errno
import hashlib
import math
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from filelock import FileLock
from msgspec.structs import replace
from numpy.typing import NDArray

from paddlecnn.data.arrays import ArraySamples
from paddlecnn.data.dataset import Sample, Source
from paddlecnn.data.hashing import Hashes, content_hash, row_hashes, text_hash
from paddlecnn.data.images.decoding import BadImage, Preprocessing, examine
from paddlecnn.data.parallel import ordered_map
from paddlecnn.errors import PaddleCNNError
from paddlecnn.system import cache_folder

FACTS = np.dtype([("stamp", "<u8"), ("hash", "<u8"), ("peak", "<u2"), ("readable", "?")])
Facts = NDArray[np.void]
Row = tuple[NDArray[np.uint8] | None, int, int]
"""An image's pixels (None if it is unreadable), content hash and 16-bit peak."""

_SPARE_DISK = 500_000_000
_GRACE_SECONDS = 3600  # Another run may be about to map an entry that this one has outdated.


@dataclass(frozen=True)
class CachedPixels:
    """An entry's pixels. A worker process is sent the path, and maps the file for itself."""

    path: Path
    shape: tuple[int, ...]

    @cached_property
    def _map(self) -> NDArray[np.uint8]:
        try:
            return np.asarray(np.memmap(self.path, np.uint8, "r", shape=self.shape))
        except FileNotFoundError:
            raise PaddleCNNError("The cache was cleared as this run began. Run it again.") from None

    def __getitem__(self, rows: Any) -> NDArray[np.uint8]:
        pixels: NDArray[np.uint8] = self._map[rows]
        return pixels

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedPixels, (self.path, self.shape)


def decode_row(source: Source, preprocessing: Preprocessing) -> Row:
    result = examine(source, preprocessing)
    if isinstance(result, BadImage):
        return None, 0, 0
    return result.pixels, content_hash(source), result.peak


def cached(
    samples: Sequence[Sample], preprocessing: Preprocessing, key: str, notify: Callable[[str], None]
) -> tuple[CachedPixels, Facts]:
    """Find or make the entry for these samples. Raises OSError if the disk will not take it."""
    stamps = _stamps(samples)
    # One set keeps its name as files come and go, so that a new entry can build on the last.
    identity = (key, _place(samples) or _digest(stamps), replace(preprocessing, depth=None))
    name = _digest(ascii((identity, version("paddlecnn"), PIL.__version__)).encode())
    folder = cache_folder() / "images"
    folder.mkdir(parents=True, exist_ok=True)
    entry = folder / f"{name}-{_digest(stamps.tobytes() + bytes([preprocessing.depth or 0]))}"
    with FileLock(folder / f"{name}.lock"):
        found = _open(entry, preprocessing)
        if found is None or _any_mended(samples, found[1], preprocessing):
            found = _build(entry, samples, stamps, preprocessing, notify)
            for old in folder.glob(f"{name}-*"):
                with suppress(OSError):  # Windows keeps a file that another run has mapped.
                    if old.stat().st_mtime < time.time() - _GRACE_SECONDS:
                        old.unlink()
        os.utime(found[0].path)
        os.utime(entry.with_suffix(".npy"))
    return found


def clear() -> int:
    """Delete the decoded images and unpacked archives, and return the bytes freed."""
    freed = 0
    for kind in ("images", "unpacked", "features", "pictures"):  # The last is version 0.1's.
        for file in list((cache_folder() / kind).rglob("*")):
            if file.is_file() and file.suffix != ".lock":
                freed += file.stat().st_size
                file.unlink()
    shutil.rmtree(cache_folder() / "unpacked", ignore_errors=True)
    return freed


def _digest(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _place(samples: Sequence[Sample]) -> str | None:
    """The folder that the files share, if they are files."""
    ends = [samples[0].source, samples[-1].source]
    above = [set(Path(end).resolve().parents) for end in ends if isinstance(end, str | Path)]
    return max(map(str, set.intersection(*above)), key=len, default=None) if above else None


def _stamps(samples: Sequence[Sample]) -> Hashes:
    """A number for each sample that changes when it does, found without reading a file."""
    if isinstance(samples, ArraySamples):
        return row_hashes(samples.images) ^ np.uint64(text_hash(str(samples.images.shape[1:])))
    return np.fromiter((_stamp(sample.source) for sample in samples), np.uint64, len(samples))


def _stamp(source: Source) -> int:
    if isinstance(source, bytes):
        return content_hash(source)
    if not isinstance(source, str | os.PathLike):
        return content_hash(source) ^ text_hash(str(np.asarray(source).shape))
    path = os.path.abspath(source)  # noqa: PTH100  (making a Path costs more than both calls)
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return 0
    # ctime shows a rewrite that kept the size and put the modification time back.
    return text_hash(f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")


def _open(entry: Path, preprocessing: Preprocessing) -> tuple[CachedPixels, Facts] | None:
    try:
        facts = np.load(entry.with_suffix(".npy"))
        pixels = CachedPixels(entry.with_suffix(".pixels"), (len(facts), *preprocessing.input))
        whole = facts.dtype == FACTS and pixels.path.stat().st_size == math.prod(pixels.shape)
    except (OSError, ValueError, EOFError):
        return None
    return (pixels, facts) if whole else None


def _any_mended(samples: Sequence[Sample], facts: Facts, preprocessing: Preprocessing) -> bool:
    """A file may become readable without changing, as when the HEIC extra is installed."""
    unreadable = (samples[row].source for row in np.flatnonzero(~facts["readable"]).tolist())
    return any(not isinstance(examine(source, preprocessing), BadImage) for source in unreadable)


def _rows(
    entry: Path, samples: Sequence[Sample], stamps: Hashes, preprocessing: Preprocessing
) -> tuple[Iterator[Row], int]:
    """Each sample's row, copied from the set's last entry if it is there; and how many are not."""
    siblings = entry.parent.glob(entry.name.split("-")[0] + "-*.npy")
    last = max(siblings, key=lambda path: path.stat().st_mtime, default=None)
    earlier = _open(last, preprocessing) if last else None
    known: dict[int, int] = {}
    if earlier:
        # 16-bit images are decoded again, since the set's depth may have changed.
        usable = np.flatnonzero(earlier[1]["readable"] & (earlier[1]["peak"] == 0))
        known = dict(zip(earlier[1]["stamp"][usable].tolist(), usable.tolist(), strict=True))

    def row(index: int) -> Row:
        if earlier and (old := known.get(int(stamps[index]))) is not None:
            return earlier[0][old], earlier[1]["hash"][old], 0
        return decode_row(samples[index].source, preprocessing)

    new = sum(int(stamp) not in known for stamp in stamps)
    return ordered_map(row, range(len(samples))), new


def _build(
    entry: Path,
    samples: Sequence[Sample],
    stamps: Hashes,
    preprocessing: Preprocessing,
    notify: Callable[[str], None],
) -> tuple[CachedPixels, Facts]:
    pixels = CachedPixels(entry.with_suffix(".pixels"), (len(samples), *preprocessing.input))
    if (size := math.prod(pixels.shape)) + _SPARE_DISK > shutil.disk_usage(entry.parent).free:
        raise OSError(errno.ENOSPC, f"no room for {size / 1e6:,.0f} MB")
    rows, new = _rows(entry, samples, stamps, preprocessing)
    if new >= 1000:
        notify(f"Decoding {new:,} images. Later runs will find them in the cache.")
    facts, blank = np.empty(len(samples), FACTS), bytes(math.prod(preprocessing.input))
    partial = entry.with_suffix(".partial")
    try:
        # Plain writes: a disk that fills up under a writable memory map kills the process.
        with partial.open("wb") as file:
            for index, (image, content, peak) in enumerate(rows):
                file.write(blank if image is None else image.data)
                facts[index] = stamps[index], content, peak, image is not None
            file.flush()
            os.fsync(file.fileno())
        partial.replace(pixels.path)
        with partial.open("wb") as file:
            np.save(file, facts)
        partial.replace(entry.with_suffix(".npy"))
    finally:
        partial.unlink(missing_ok=True)
    return pixels, facts
