"""Gets a network's trace: from the cache, or else by running the tracer once."""

import os
import re
import subprocess
import sys
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from paddlecnn.plugin import PaddleCNNError, cache_folder

TRACER = Path(__file__).with_name("tracer.py")
PYTHON_VARIABLE = "PADDLECNN_TIMM_PYTHON"


class Call(msgspec.Struct):
    name: str
    """The name of its result."""
    function: str
    args: list[Any]
    kwargs: dict[str, Any]
    layer: str
    """The module that makes the call, for messages."""


class Trace(msgspec.Struct):
    problem: str | None = None
    """Why there is no trace."""
    calls: list[Call] = []
    classes: int = 0
    """The width that marks the classifier."""
    repository: str | None = None
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    licence: str | None = None


def load_trace(name: str) -> Trace:
    file = trace_file(name)
    try:
        return msgspec.json.decode(file.read_bytes(), type=Trace)
    except (FileNotFoundError, msgspec.DecodeError):
        return _run_tracer(name, file)


def trace_file(name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
        raise PaddleCNNError(f"{name!r} is not one of timm's names, such as regnety_016.")
    # Another version of the tracer may write another format.
    return cache_folder() / "timm" / f"{name}-{zlib.crc32(TRACER.read_bytes()):08x}.json"


def timm_python() -> str:
    """The Python that has timm and PyTorch."""
    return os.environ.get(PYTHON_VARIABLE) or sys.executable


def _run_tracer(name: str, file: Path) -> Trace:
    file.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=file.parent) as folder:
        written = Path(folder, file.name)
        command = [timm_python(), str(TRACER), name, str(written)]
        try:
            process = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise _needs_timm(name, str(error)) from None
        if process.returncode:
            last_line = process.stderr.strip().rpartition("\n")[2]
            raise _needs_timm(name, last_line or f"exit status {process.returncode}")
        trace = msgspec.json.decode(written.read_bytes(), type=Trace)
        if trace.problem:
            raise PaddleCNNError(f"Cannot use '{name}', because {trace.problem}")
        written.replace(file)
    return trace


def _needs_timm(name: str, cause: str) -> PaddleCNNError:
    return PaddleCNNError(
        f"The first use of '{name}' needs timm 1.1 or later and PyTorch, and {timm_python()} could "
        f"not trace it ({cause}). Run `pip install 'timm>=1.1'`, or set {PYTHON_VARIABLE} to the "
        "python program of an environment where timm works."
    )
