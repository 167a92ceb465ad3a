"""Makes a virtual environment in the checkout, with paddlecnn installed. Needs only Python."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def run(*command: object) -> None:
    """Run a command in the checkout, and end this script if it fails."""
    if status := subprocess.run([str(part) for part in command], cwd=ROOT).returncode:
        sys.exit(status)


def install(name: str, *requirements: str) -> Path:
    """Install into the environment of this name, and return the folder of its programs."""
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("paddlecnn needs Python 3.10 or later.")
    programs = ROOT / name / ("Scripts" if os.name == "nt" else "bin")
    if not any(programs.glob("pip*")):
        venv.create(ROOT / name, with_pip=True)
    print(f"Installing into {name}; the first time takes a few minutes.", flush=True)
    run(programs / "python", "-m", "pip", "install", "--quiet", *requirements)
    return programs
