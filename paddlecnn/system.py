"""What this machine and this install offer."""

import json
import math
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

import platformdirs
import psutil

MAX_PIXELS = 250_000_000

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
# A cgroup's memory limit and its use, and the prefix of its totals in memory.stat: v2, and then v1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
# The files that hold a cgroup's CPU time and the period in which it may use it: v2, and then v1.
_CPU_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def allow_large_images() -> None:
    """Let Pillow open a phone's 200 megapixels. This changes the process, so only ours call it."""
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow refuses at twice its limit.
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")  # Damaged EXIF tags.


def usable_cores() -> int:
    """The physical cores that this process may use, within its container's CPU quota.

    A second thread on a core gains nothing, and threads beyond the quota wait for each other.
    """
    process = psutil.Process()
    logical = psutil.cpu_count() or 1
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else logical
    return min(allowed, psutil.cpu_count(logical=False) or logical, *_cpu_quotas())


def free_memory() -> int:
    """The bytes that the machine has free, or fewer if a container or `ulimit -v` allows fewer."""
    limits = [psutil.virtual_memory().available, *_memory_allowances()]
    if sys.platform == "linux":
        process = psutil.Process()
        if (most := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
            limits.append(most - process.memory_info().vms)
    return max(0, int(min(limits)))


def _cpu_quotas() -> Iterator[int]:
    for folder in _cgroups("cpu"):
        for names in _CPU_FILES:
            with suppress(OSError, ValueError):  # With no limit, v2 says "max" and v1 says -1.
                quota, period = (
                    int(word) for name in names for word in (folder / name).read_text().split()
                )
                if quota > 0:
                    yield math.ceil(quota / period)


def _memory_allowances() -> Iterator[int]:
    for folder in _cgroups("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            try:
                free = int((folder / limit_file).read_text())
            except (OSError, ValueError):
                continue
            with suppress(OSError, ValueError, KeyError):  # Some sandboxes show only the limit.
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                # Cached files count as use, but the kernel drops them when memory is needed.
                cached = int(stat[f"{prefix}active_file"]) + int(stat[f"{prefix}inactive_file"])
                free -= int((folder / usage_file).read_text()) - cached
            yield free


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, whose limits apply too.

    A container often has its own cgroup mounted as the root, so some of them may not exist.
    """
    with suppress(OSError):
        for line in os.fsdecode(OWN_CGROUPS.read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # v2 names no controller.
                root = CGROUP_ROOT / controller if controllers else CGROUP_ROOT
                own = Path(path.lstrip("/"))
                yield from (root / group for group in (own, *own.parents))


@contextmanager
def staging_folder(parent: Path, private: bool = False) -> Iterator[Path]:
    """A new folder that is deleted afterwards, unless it has been renamed.

    What is moved out of it has the usual permissions. Out of one of `tempfile`'s folders, or a
    `private` one, it would stay readable by its owner alone on Windows.
    """
    folder = parent / f".paddlecnn-{secrets.token_hex(6)}"
    folder.mkdir(0o700 if private else 0o777)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def cache_folder() -> Path:
    """Where paddlecnn keeps what it can make again: `PADDLECNN_CACHE`, or the user's cache."""
    return Path(os.environ.get("PADDLECNN_CACHE") or platformdirs.user_cache_dir("paddlecnn"))


def quoted(text: object) -> str:
    """One argument, as this system's shell wants it typed."""
    return subprocess.list2cmdline([str(text)]) if os.name == "nt" else shlex.quote(str(text))


def install_command(extra: str, python: str = sys.executable) -> str:
    """The command that adds an extra, from the place where this copy of paddlecnn came from."""
    origin = json.loads(metadata.distribution("paddlecnn").read_text("direct_url.json") or "{}")
    url = origin.get("url")
    if url and "vcs_info" in origin:
        # pip 23 refuses a repository's address that has no host.
        url = f"{origin['vcs_info']['vcs']}+{url}".replace("file:///", "file://localhost/")
    source = f" @ {url}" if url else ""
    name = f"paddlecnn[{extra}]" if extra else "paddlecnn"
    return f'{quoted(python)} -m pip install "{name}{source}"'
