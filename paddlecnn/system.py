"""What this machine and this install offer."""

import json
import os
import shlex
import subprocess
import sys
import warnings
from importlib import metadata
from pathlib import Path

import platformdirs
import psutil

MAX_PIXELS = 250_000_000


def allow_large_images() -> None:
    """Let Pillow open a phone's 200 megapixels. This changes the process, so only ours call it."""
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow refuses at twice its limit.
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")  # Damaged EXIF tags.


def usable_cores() -> int:
    """The physical cores that this process may run on: a second thread on a core gains nothing."""
    process = psutil.Process()
    logical = psutil.cpu_count() or 1
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else logical
    return min(allowed, psutil.cpu_count(logical=False) or logical)


def cache_folder() -> Path:
    """Where paddlecnn keeps what it can make again: `PADDLECNN_CACHE`, or the user's cache."""
    return Path(os.environ.get("PADDLECNN_CACHE") or platformdirs.user_cache_dir("paddlecnn"))


def quoted(text: object) -> str:
    """One argument, as this system's shell wants it typed."""
    return subprocess.list2cmdline([str(text)]) if os.name == "nt" else shlex.quote(str(text))


def install_command(extra: str) -> str:
    """The command that adds an extra, from the place where this copy of paddlecnn came from."""
    origin = json.loads(metadata.distribution("paddlecnn").read_text("direct_url.json") or "{}")
    url = origin.get("url")
    if url and "vcs_info" in origin:
        # pip 23 refuses a repository's address that has no host.
        url = f"{origin['vcs_info']['vcs']}+{url}".replace("file:///", "file://localhost/")
    source = f" @ {url}" if url else ""
    return f'{quoted(sys.executable)} -m pip install "paddlecnn[{extra}]{source}"'
