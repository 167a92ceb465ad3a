"""Process-wide settings that Paddle must find when it starts. The user's own environment wins."""

import ctypes
import os
import platform
import sys
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from paddlecnn.errors import PaddleCNNError
from paddlecnn.system import install_command, usable_cores

# glibc's mallopt parameters. By default it hands each large tensor back to the system when it is
# freed, and the next step then pays for a page fault on every 4 KB.
_MALLOC = {
    "MALLOC_TRIM_THRESHOLD_": (-1, 2**31 - 1),
    "MALLOC_MMAP_MAX_": (-4, 0),
    "MALLOC_ARENA_MAX": (-8, 1),
}


@dataclass
class Settings:
    threads: int
    verbose: bool = False
    own_process: bool = False
    """Whether this is a command or a worker, and not a user's program."""


current = Settings(usable_cores())


def configure(threads: int | None = None, verbose: bool = False) -> None:
    """For a command or a worker: the threads of the programs to come, and whether Paddle logs."""
    current.threads = threads or usable_cores()
    current.verbose = verbose
    current.own_process = True


def require_paddle() -> None:
    if find_spec("paddle") is None:
        raise PaddleCNNError(
            "PaddlePaddle is not installed. Install it with this command, "
            f"or with [gpu] in place of [cpu] for an NVIDIA card:\n  {install_command('cpu')}"
        )


def apply() -> None:
    if not current.verbose:
        os.environ.setdefault("GLOG_minloglevel", "2")
    if kernels := mkl_kernels():
        os.environ.setdefault("MKL_DEBUG_CPU_TYPE", {"AVX2": "5", "AVX-512": "7"}[kernels])


def keep_freed_memory() -> None:
    """For programs that allocate each result. A user's own program keeps its malloc."""
    if current.own_process and platform.libc_ver()[0] == "glibc":
        for variable, (parameter, value) in _MALLOC.items():
            if variable not in os.environ:
                ctypes.CDLL(None).mallopt(parameter, value)


def mkl_kernels() -> str | None:
    """The kernels that Paddle's MKL must be told to use: on AMD it would choose its slowest."""
    vendor = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else platform.processor()
    return vector_instructions() if "AuthenticAMD" in vendor else None


def vector_instructions() -> str | None:
    features = import_module("numpy._core._multiarray_umath").__cpu_features__
    return "AVX-512" if features["AVX512_SKX"] else "AVX2" if features["AVX2"] else None
