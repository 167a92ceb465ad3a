"""Lets Paddle 2.6 find the CUDA libraries of the [gpu] and [nccl] extras. No Paddle here.

The wheel opens bare names such as `libcudnn.so`, while NVIDIA's packages hold `libcudnn.so.8`, in
folders that the loader does not search. LD_LIBRARY_PATH is read only when a process starts, which
is too early for a library. But the loader first looks among the names that it has loaded. So we
load an empty library of each bare name, which depends on the real one.
"""

import ctypes
import os
import struct
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata

DRIVER = "libcuda.so.1"
LIBRARIES = {
    "nvidia-cublas-cu11": ("libcublasLt.so.11", "libcublas.so.11"),
    "nvidia-cuda-nvrtc-cu11": ("libnvrtc.so.11.2",),
    "nvidia-cudnn-cu11": ("libcudnn.so.8",),
    "nvidia-nccl-cu11": ("libnccl.so.2",),
}


def prepare() -> None:
    """Call this before Paddle's import. A 3.x wheel brings its libraries, and finds them itself."""
    with suppress(metadata.PackageNotFoundError, OSError):
        version = metadata.version("paddlepaddle-gpu")
        # From Ampere on, a card would round float32 products to 10 bits, unlike the CPU.
        os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
        # When memory runs out, Paddle would wait ten seconds for another thread to free some.
        os.environ.setdefault("FLAGS_gpu_allocator_retry_time", "100")
        if sys.platform == "linux" and version.startswith("2."):
            _alias(DRIVER)  # With no driver this fails, and nothing more is loaded.
            expose()


@cache
def expose() -> None:
    """Give each installed library its bare name. Any other is left to the system's own copy."""
    for package, names in LIBRARIES.items():
        with suppress(metadata.PackageNotFoundError):
            for file in metadata.files(package) or ():
                if file.name in names:
                    _alias(str(file.locate()))


def has_nccl() -> bool:
    """Whether Paddle 2.6 will find NCCL, in an installed package or on the system."""
    try:
        ctypes.CDLL("libnccl.so")
    except OSError:
        return False
    return True


def _alias(library: str) -> None:
    assert sys.platform == "linux"
    ctypes.CDLL(library)
    bare = library.rpartition("/")[2].partition(".so")[0] + ".so"
    # Left open, since the loader would take the next file with this number for the same library.
    descriptor = os.memfd_create(bare)
    os.write(descriptor, _empty_library(bare, library))
    ctypes.CDLL(f"/proc/self/fd/{descriptor}")


def _empty_library(name: str, needs: str) -> bytes:
    """An x86-64 ELF shared object: a header, three segments, a dynamic section and its strings."""
    dynamic_at, symbols_at, strings_at = 232, 312, 336
    strings = b"\0".join([b"", name.encode(), os.fsencode(needs), b""])
    size = strings_at + len(strings)
    header = struct.pack(
        "<16sHHIQQQIHHH6x", b"\x7fELF\2\1\1", 3, 62, 1, 0, 64, 0, 0, 64, 56, 3
    )  # ET_DYN, EM_X86_64, and three program headers of 56 bytes after these 64.
    load, dynamic, stack = 1, 2, 0x6474E551
    segments = b"".join(
        struct.pack("<IIQQQQQQ", kind, 6, start, start, start, length, length, 4096)
        for kind, start, length in [(load, 0, size), (dynamic, dynamic_at, 80), (stack, 0, 0)]
    )
    soname, needed, string_table, symbol_table = 14, 1, 5, 6
    entries = {soname: 1, needed: len(name) + 2, string_table: strings_at, symbol_table: symbols_at}
    section = b"".join(struct.pack("<QQ", *entry) for entry in entries.items())
    return (header + segments + section).ljust(strings_at, b"\0") + strings
