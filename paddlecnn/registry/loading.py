"""Load a plugin's function from its installed name, from FILE.py:FUNCTION, or from Python."""

import re
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from paddlecnn.errors import PaddleCNNError, did_you_mean
from paddlecnn.registry import finder
from paddlecnn.registry.blame import Author
from paddlecnn.registry.options import checked, options_of

FILE_MODULE = "paddlecnn_user_file"
"""The module name under which a FILE.py runs."""


class Loaded(NamedTuple):
    kind: finder.Kind
    name: str
    function: Callable[..., Any]
    author: Author
    plugin: finder.Plugin | None

    def arguments(self, options: Mapping[str, object]) -> dict[str, Any]:
        """The given options, checked and in the types that the function takes."""
        with self.author.blamed():
            declared = options_of(self.function)
        return checked(declared, options, f"{self.kind} '{self.name}'")


def load_function(kind: finder.Kind, source: str | Callable[..., Any]) -> Loaded:
    if callable(source):
        return Loaded(kind, name_of(source), source, author_of(kind, source), None)
    if is_file(source):
        name = Path(source).name  # A model directory records this, and holds no absolute path.
        author = Author(f"{kind} '{name}'", FILE_MODULE)
        return Loaded(kind, name, _from_file(kind, source, author), author, None)
    plugin = finder.find(kind, source)
    return Loaded(kind, source, plugin.load(), plugin.author, plugin)


def name_of(code: object) -> str:
    """The name of a function or a class. Any other object goes by its class."""
    return getattr(code, "__name__", type(code).__name__)


def author_of(kind: finder.Kind, code: object) -> Author:
    package = str(getattr(code, "__module__", None)).partition(".")[0]
    return Author(f"{kind} '{name_of(code)}'", package)


def is_file(source: str) -> bool:
    return source.endswith(".py") or ".py:" in source


def split_options(text: str) -> tuple[str, dict[str, str]]:
    """The source and the options in `SOURCE:NAME=VALUE,NAME=VALUE`. A value may hold commas."""
    source, *rest = re.split(r":\s*(?=[\w-]+=)", text.strip(), maxsplit=1)
    pairs = re.split(r",\s*(?=[\w-]+=)", rest[0]) if rest else []
    return source, dict(pair.split("=", 1) for pair in pairs)


def recorded_name(argument: object) -> str:
    """How a run records an augmentation or a callback. It holds no code and no file's folder."""
    if not isinstance(argument, str):
        return f"{name_of(argument)}()"
    source, _ = split_options(argument)
    if not is_file(source):
        return argument
    return Path(source).name + argument.strip().removeprefix(source)


def is_installed_name(recorded: str) -> bool:
    """Whether a recorded name is enough to load it again. A checkpoint never makes a file run."""
    source, _ = split_options(recorded)
    return not (is_file(source) or source.endswith("()"))


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Let a file import its neighbours, as it could if it were run as a script."""
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def _from_file(kind: finder.Kind, source: str, author: Author) -> Callable[..., Any]:
    file, _, name = (f"{source}:" if source.endswith(".py") else source).rpartition(":")
    path = Path(file).expanduser()
    if not path.is_file():
        raise PaddleCNNError(
            f"There is no file {path}. Give the {kind} as NAME or FILE.py:FUNCTION."
        )
    with author.blamed(), _importing_from(path.absolute().parent):
        members = runpy.run_path(str(path), run_name=FILE_MODULE)
    function: Callable[..., Any] | None = members.get(name)
    if callable(function):
        # A model may import its neighbours late, since an import of Paddle must wait.
        return _importing_from(path.absolute().parent)(function) if kind == "model" else function
    own = [k for k, v in members.items() if getattr(v, "__module__", None) == FILE_MODULE]
    problem = f"has no function '{name}'.{did_you_mean(name, own)}" if name else "needs a function."
    raise PaddleCNNError(f"{path} {problem} Give FILE.py:FUNCTION; it defines {own or 'none'}.")
