"""Decoded images on disk, so that a set is decoded once and then only memory-mapped.

An entry is `SET-STATE-BUILD.pixels`, with a row for each sample, and an `.npy` file with the facts
about each row, whose name adds a checksum of both. The second appears last, by a rename, so an
entry is whole or absent. Each build has new names, since Windows cannot replace a mapped file.
"""

import errno
import hashlib
import math
import os
import shutil
import time
import uuid
import zlib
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
from paddlecnn.data.images.decoding import THUMBNAIL_SIDE, BadImage, Preprocessing, examine
from paddlecnn.data.images.scale import Extent
from paddlecnn.data.leases import Lease, leased_names
from paddlecnn.data.parallel import ordered_map
from paddlecnn.errors import PaddleCNNError
from paddlecnn.system import cache_folder

FACTS = np.dtype([
    ("stamp", "<u8"), ("readable", "?"), ("hash", "<u8"),
    ("peak", "<u2"), ("low", "<f4"), ("high", "<f4"),
    ("thumbnail", "u1", (THUMBNAIL_SIDE, THUMBNAIL_SIDE)),
])  # fmt: skip
Facts = NDArray[np.void]
Row = tuple[NDArray[np.uint8] | None, tuple[Any, ...]]
"""An image's pixels (None if it is unreadable), and its FACTS after the stamp."""

# "pictures" is the name that version 0.1 had for "images".
_CLEARED = ("images", "unpacked", "features", "pictures")
_SPARE_DISK = 500_000_000
_GRACE_SECONDS = 3600  # Another run may be about to map an entry that this one has outdated.


@dataclass(frozen=True)
class CachedPixels:
    """An entry's pixels. A worker process is sent the path, and maps the file for itself."""

    path: Path
    shape: tuple[int, ...]
    lease: Lease | None = None

    @cached_property
    def _map(self) -> NDArray[np.uint8]:
        try:
            return np.asarray(np.memmap(self.path, np.uint8, "r", shape=self.shape))
        except FileNotFoundError:
            raise PaddleCNNError("The cache was deleted as this run began. Run it again.") from None

    def __getitem__(self, rows: Any) -> NDArray[np.uint8]:
        pixels: NDArray[np.uint8] = self._map[rows]
        return pixels

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedPixels, (self.path, self.shape)


def decode_row(source: Source, preprocessing: Preprocessing) -> Row:
    result = examine(source, preprocessing, thumbnail=True)
    if isinstance(result, BadImage):
        return None, (False, 0, *Extent(), 0)
    return result.pixels, (True, content_hash(source), *result.extent, result.thumbnail)


def cached(
    samples: Sequence[Sample], preprocessing: Preprocessing, key: str, notify: Callable[[str], None]
) -> tuple[CachedPixels, Facts]:
    """Find or make the entry for these samples. Raises OSError if the disk will not take it."""
    stamps = _stamps(samples)
    # One set keeps its name as files come and go, so that a new entry can build on the last.
    unscaled = replace(preprocessing, depth=None, window=None)
    versions = (version("paddlecnn"), PIL.__version__, FACTS)
    name = _digest(ascii((key, _place(samples) or _digest(stamps), unscaled, versions)).encode())
    state = f"{name}-{_digest(stamps.tobytes() + ascii(preprocessing).encode())}"
    folder = cache_folder() / "images"
    folder.mkdir(parents=True, exist_ok=True)
    lease = Lease(name)
    with FileLock(folder / f"{name}.lock"):
        found = _newest(folder, state, preprocessing, notify)
        if found is None or _any_now_readable(samples, found[1], preprocessing):
            earlier = found or _newest(folder, name, preprocessing, notify)
            path = folder / f"{state}-{uuid.uuid4().hex[:8]}.pixels"
            found = _build(path, samples, stamps, preprocessing, earlier, notify)
            del earlier  # Unmaps it, so that Windows can delete it.
            for old in folder.glob(f"{name}-*"):
                with suppress(OSError):  # Windows keeps a file that another run has mapped.
                    if old.stat().st_mtime < time.time() - _GRACE_SECONDS:
                        old.unlink()
        pixels, facts = found
        for file in folder.glob(f"{pixels.path.stem}*"):
            os.utime(file)
    return CachedPixels(pixels.path, pixels.shape, lease), facts


def clear() -> int:
    """Delete what can be made again, unless a run is using it, and return the bytes freed."""
    freed = 0
    with leased_names() as in_use:
        for entry in [entry for kind in _CLEARED for entry in (cache_folder() / kind).glob("*")]:
            if entry.name.startswith(in_use) or entry.suffix == ".lock":
                continue
            for file in filter(Path.is_file, [entry, *entry.rglob("*")]):
                with suppress(OSError):  # Windows keeps a file that is mapped.
                    size = file.stat().st_size
                    file.unlink()
                    freed += size
            shutil.rmtree(entry, ignore_errors=True)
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


def _newest(
    folder: Path, start: str, preprocessing: Preprocessing, notify: Callable[[str], None]
) -> tuple[CachedPixels, Facts] | None:
    """The newest entry whose name starts so, if its checksum is right."""
    files = folder.glob(f"{start}-*.npy")
    if (file := max(files, key=lambda path: path.stat().st_mtime_ns, default=None)) is None:
        return None
    stem, _, recorded = file.stem.rpartition("-")
    path = folder / f"{stem}.pixels"
    with suppress(FileNotFoundError):
        if recorded == _checksum(path, file):
            facts = np.load(file)
            return CachedPixels(path, (len(facts), *preprocessing.input)), facts
    notify("The cached images were damaged, so they are decoded again.")
    file.unlink()
    return None


def _checksum(*paths: Path) -> str:
    checksum = 0
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while block := file.read(1 << 18):
                checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"


def _any_now_readable(
    samples: Sequence[Sample], facts: Facts, preprocessing: Preprocessing
) -> bool:
    """A file may become readable without changing, as when the HEIC extra is installed."""
    unreadable = (samples[row].source for row in np.flatnonzero(~facts["readable"]).tolist())
    return any(not isinstance(examine(source, preprocessing), BadImage) for source in unreadable)


def _rows(
    samples: Sequence[Sample],
    stamps: Hashes,
    preprocessing: Preprocessing,
    earlier: tuple[CachedPixels, Facts] | None,
) -> tuple[Iterator[Row], int]:
    """Each sample's row, copied from an earlier entry if it is there; and how many are not."""
    known: dict[int, int] = {}
    if earlier:
        # Only 8-bit images are copied, since the set's scale may have changed.
        facts = earlier[1]
        usable = np.flatnonzero(facts["readable"] & (facts["peak"] == 0) & np.isnan(facts["high"]))
        known = dict(zip(facts["stamp"][usable].tolist(), usable.tolist(), strict=True))

    def row(index: int) -> Row:
        if earlier and (old := known.get(int(stamps[index]))) is not None:
            return earlier[0][old], earlier[1][old].item()[1:]
        return decode_row(samples[index].source, preprocessing)

    new = sum(int(stamp) not in known for stamp in stamps)
    return ordered_map(row, range(len(samples))), new


def _build(
    path: Path,
    samples: Sequence[Sample],
    stamps: Hashes,
    preprocessing: Preprocessing,
    earlier: tuple[CachedPixels, Facts] | None,
    notify: Callable[[str], None],
) -> tuple[CachedPixels, Facts]:
    pixels = CachedPixels(path, (len(samples), *preprocessing.input))
    if (size := math.prod(pixels.shape)) + _SPARE_DISK > shutil.disk_usage(path.parent).free:
        raise OSError(errno.ENOSPC, f"no room for {size / 1e6:,.0f} MB")
    rows, new = _rows(samples, stamps, preprocessing, earlier)
    if new >= 1000:
        notify(f"Decoding {new:,} images. Later runs will find them in the cache.")
    facts, blank = np.empty(len(samples), FACTS), bytes(math.prod(preprocessing.input))
    partial = path.with_suffix(".partial")
    try:
        # Plain writes: a disk that fills up under a writable memory map kills the process.
        with path.open("wb") as file:
            for index, (image, about) in enumerate(rows):
                file.write(blank if image is None else image.data)
                facts[index] = (stamps[index], *about)
            file.flush()
            os.fsync(file.fileno())
        with partial.open("wb") as file:
            np.save(file, facts)
        partial.rename(path.with_name(f"{path.stem}-{_checksum(path, partial)}.npy"))
    except BaseException:
        for unfinished in (path, partial):
            unfinished.unlink(missing_ok=True)
        raise
    return pixels, facts
