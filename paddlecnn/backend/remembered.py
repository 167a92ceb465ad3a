"""Keeps the results of slow checks in the cache folder, so that each is made once."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from paddlecnn import __version__
from paddlecnn.system import cache_folder


def result_file(subject: str) -> Path:
    """`subject` names everything that the check's result depends on."""
    name = re.sub(r"[^\w.]+", "-", f"{subject} with {__version__}")
    return cache_folder() / "checks" / f"{name}.json"


def remembered_fault(file: Path, check: Callable[[], str | None]) -> str | None:
    """The fault that `check` found, now or earlier. If it raises an error, nothing is kept."""
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=str) or None
    fault = check()
    with suppress(OSError):  # With a read-only cache, each run checks again.
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(msgspec.json.encode(fault or ""))
    return fault
