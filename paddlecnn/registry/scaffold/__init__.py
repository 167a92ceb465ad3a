"""Write a new plugin distribution from the templates beside this file."""

import re
from importlib import metadata
from pathlib import Path

import jinja2

from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.registry import finder

FILES = {
    "setup.cfg": "setup.cfg",
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "init.py": "{package}/__init__.py",
    "network.py": "{package}/network.py",
    "reader.py": "{package}/reader.py",
    "augmentation.py": "{package}/augmentation.py",
    "callback.py": "{package}/callback.py",
    "test.py": "tests/test_{package}.py",
}
"""Each template, and where it goes."""


def scaffold(name: str, folder: Path) -> list[Path]:
    """Write a distribution with a plugin of each kind, all called `name`. Returns its files."""
    _check_name(name)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise PaddleCNNError(f"{folder} already exists and is not empty. Choose another --out.")
    # The prefix keeps a name such as `json` or `class` from being a problem for Python.
    package = "paddlecnn_" + name.replace("-", "_").removeprefix("paddlecnn_")
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(loader=loader, keep_trailing_newline=True)
    written = []
    for template, destination in FILES.items():
        text = templates.get_template(f"{template}.jinja").render(name=name, package=package)
        path = folder / destination.format(package=package)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        written.append(path)
    return written


def _check_name(name: str) -> None:
    # One letter before a colon would read as a Windows drive in `--data NAME:PATH`.
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,62}[A-Za-z0-9]", name):
        raise UsageError(
            f"{name!r} cannot name a distribution. Use 2 to 64 letters, digits, - and _, with a "
            "letter first, as in my-nets."
        )
    plugins = [plugin for kind in finder.KINDS for plugin in finder.named(kind, name)]
    if taken := [plugin for plugin in plugins if plugin.distribution != name]:
        raise UsageError(f"There is already a {taken[0].author.title}. Choose another name.")
    if not plugins and any(True for _ in metadata.distributions(name=name)):
        raise UsageError(
            f"Installing a plugin called '{name}' would replace the installed package of that "
            "name. Choose another name."
        )
