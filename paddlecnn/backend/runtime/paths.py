"""Paths that Paddle's C++ code can open.

On Windows, Paddle gives a UTF-8 path to calls that expect the system's code page. So it cannot read
from a path that is not ASCII, and it writes to a garbled path without an error. Python has no such
trouble, so it carries the files between the user's folder and a temporary one.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from paddlecnn.errors import PaddleCNNError
from paddlecnn.system import staging_folder


def paddle_can_open(path: Path) -> bool:
    text = str(path.absolute())
    # Elsewhere, the only obstacle is a name that is not valid UTF-8, and so is not printable.
    return text.isascii() if sys.platform == "win32" else text.isprintable()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private temporary folder that Paddle can use, whatever the user's name is."""
    parents = [Path(tempfile.gettempdir())]
    if sys.platform == "win32":  # Every user may make a folder in these two.
        parents += [Path(os.environ["SYSTEMROOT"], "Temp"), Path(os.environ["PROGRAMDATA"])]
    else:
        parents += [Path("/tmp")]
    with ExitStack() as stack:
        for parent in filter(paddle_can_open, parents):
            try:
                folder = stack.enter_context(staging_folder(parent, private=True))
            except OSError:
                continue
            yield folder
            return
    raise PaddleCNNError(
        f"Paddle cannot use the temporary folder {parents[0]}. Set the TMPDIR environment variable "
        "to a folder that you can write to, and whose path has only English letters and digits."
    )


@contextmanager
def openable(program: Path) -> Iterator[Path]:
    """The program file itself if Paddle can open it, or else a copy beside its parameters."""
    if paddle_can_open(program):
        yield program
        return
    with scratch_folder() as folder:
        copy = folder / f"inference{program.suffix}"
        for suffix in (program.suffix, ".pdiparams"):
            shutil.copyfile(program.with_suffix(suffix), copy.with_suffix(suffix))
        yield copy
