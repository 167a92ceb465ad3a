"""The folder that a run writes: one run's at a time, and never one that holds other work."""

import itertools
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from paddlecnn.errors import PaddleCNNError
from paddlecnn.store.foreign import resume_command
from paddlecnn.store.model_dir import PARAMETERS, PROGRAMS, RECORD
from paddlecnn.training import checkpoint

RUNS = Path("runs")
_LITTER = {".DS_Store", "Thumbs.db", "lost+found"}


def new_folder(model: str) -> Path:
    """A folder under runs/ that no other run has."""
    name = "".join(c if c.isalnum() else "-" for c in Path(model).name)
    with _writing_to(RUNS):
        RUNS.mkdir(exist_ok=True)
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    for suffix in itertools.chain([""], (f"-{number}" for number in itertools.count(2))):
        with _writing_to(RUNS), suppress(FileExistsError):
            (folder := RUNS / (stem + suffix)).mkdir()
            break
    return folder


@contextmanager
def claimed(out: Path, resume: bool, ours: bool = False) -> Iterator[None]:
    """Hold the folder's lock. Afterwards the checkpoint stays only if there is work to resume."""
    _check(out, resume)
    ours = ours or not out.exists()
    working = out / checkpoint.FOLDER
    with _writing_to(out):
        working.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(working / "lock", timeout=0)
        lock.acquire()
    try:
        _check(out, resume, locked=True)
        # A run that was killed while it finished may have been under the other Paddle.
        stale = [out / name for name in (*PROGRAMS, PARAMETERS)]
        for leftover in [*stale, *out.glob(".*.partial"), *working.glob(".*.partial")]:
            leftover.unlink(missing_ok=True)
        yield
    finally:
        lock.release()
        if (out / RECORD).exists():
            shutil.rmtree(working, ignore_errors=True)
        elif not (out / checkpoint.FILE).exists() and _contents(out) == {checkpoint.FOLDER}:
            shutil.rmtree(out if ours else working, ignore_errors=True)
            if out.parent == RUNS:
                with suppress(OSError):  # It goes only if it is empty.
                    RUNS.rmdir()


@contextmanager
def _writing_to(out: Path) -> Iterator[None]:
    try:
        yield
    except filelock.Timeout:
        raise PaddleCNNError(f"Another run is writing to {out}. Choose another --out.") from None
    except OSError as error:
        raise PaddleCNNError(
            f"Cannot write to {out}: {error.strerror}. Choose another --out."
        ) from None


def _contents(out: Path) -> set[str]:
    return {path.name for path in out.iterdir()} - _LITTER if out.is_dir() else set()


def _check(out: Path, resume: bool, locked: bool = False) -> None:
    """Without the lock, a checkpoint may be a live run's, which taking the lock will report."""
    saved = (out / checkpoint.FILE).exists()
    if (out / RECORD).exists():
        if resume:
            raise PaddleCNNError(f"{out} is a finished model. To train it further, use --init.")
        raise PaddleCNNError(f"{out} already holds a model. Choose another --out, or remove it.")
    if resume and not saved:
        raise PaddleCNNError(f"No checkpoint exists yet in {out}. Start the run without --resume.")
    if saved and locked and not resume:
        raise PaddleCNNError(
            f"{out} holds an unfinished run. Choose another --out, or continue it:\n"
            f"  {resume_command(out)}"
        )
    working = _contents(out / checkpoint.FOLDER)
    begun = "lock" in working and all(n == "lock" or n.endswith(".partial") for n in working)
    occupied = out.is_file() or working or _contents(out) - {checkpoint.FOLDER}
    if occupied and not saved and not begun:
        raise PaddleCNNError(f"{out} exists, and is not an empty folder. Choose another --out.")
