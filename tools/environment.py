"""Makes a virtual environment in the checkout, with paddlecnn installed. Needs only Python."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OLDEST_PYTHON, NEWEST_PYTHON = (3, 10), (3, 13)


def run(*command: object) -> None:
    """Run a command in the checkout, and end this script if it fails."""
    if status := subprocess.run([str(part) for part in command], cwd=ROOT).returncode:
        sys.exit(status)


def install(name: str, *requirements: str) -> Path:
    """Install into the environment of this name, and return the folder of its programs."""
    if not OLDEST_PYTHON <= sys.version_info[:2] <= NEWEST_PYTHON:
        oldest, newest, found = (
            "{}.{}".format(*version) for version in (OLDEST_PYTHON, NEWEST_PYTHON, sys.version_info)
        )
        sys.exit(
            f"This is Python {found}. paddlecnn needs Python {oldest} or later, and Paddle has no "
            f"wheel for a Python after {newest}. Install Python {newest}, and run this with it."
        )
    programs = ROOT / name / ("Scripts" if os.name == "nt" else "bin")
    if not any(programs.glob("pip*")):
        venv.create(ROOT / name, with_pip=True)
    print(f"Installing into {name}; the first time takes a few minutes.", flush=True)
    run(programs / "python", "-m", "pip", "install", "--quiet", *requirements)
    return programs
