"""Marks the parts of the cache that a run is using, so that clearing the cache leaves them."""

import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from paddlecnn.system import cache_folder


class Lease:
    """While this object lives, cache entries whose names start with `name` are not cleared.

    It is a locked file, so it also ends when its process is killed.
    """

    def __init__(self, name: str) -> None:
        with _turn() as folder:
            lock = FileLock(folder / f"{name}.{uuid.uuid4().hex}.lock", thread_local=False)
            lock.acquire()
        weakref.finalize(self, _end, lock)


@contextmanager
def leased_names() -> Iterator[tuple[str, ...]]:
    """The names that are in use. No lease can begin until the block ends."""
    with _turn() as folder:
        yield tuple(file.name.split(".")[0] for file in folder.glob("*.*.lock") if _is_held(file))


@contextmanager
def _turn() -> Iterator[Path]:
    folder = cache_folder() / "leases"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "turn.lock"):
        yield folder


def _is_held(file: Path) -> bool:
    lock = FileLock(file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return True
    _end(lock)
    return False


def _end(lock: BaseFileLock) -> None:
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()
