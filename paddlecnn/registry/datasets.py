"""Open a data set from a reader's name, from a path, or from NAME:PATH."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from paddlecnn.data.dataset import Dataset, Origin, ReaderInfo, reader_info
from paddlecnn.errors import PaddleCNNError, UsageError, did_you_mean
from paddlecnn.registry import finder
from paddlecnn.registry.blame import PluginError
from paddlecnn.registry.finder import Plugin
from paddlecnn.registry.options import checked, options_of


@dataclass(frozen=True)
class LoadedReader:
    """A reader with its path and options checked, and nothing read yet."""

    name: str
    plugin: Plugin
    function: Callable[..., Any]
    path: Path | None
    options: dict[str, Any]

    @property
    def info(self) -> ReaderInfo:
        return reader_info(self.function)

    @property
    def spec(self) -> str:
        """What finds this data again, from any working folder."""
        return f"{self.name}:{self.path.absolute()}" if self.path else self.name

    def read(self) -> Dataset:
        with self.plugin.author.blamed():
            dataset = self.function(*filter(None, [self.path]), **self.options)
        if not isinstance(dataset, Dataset):
            raise PluginError(
                f"The {self.plugin.author.title} must return a Dataset, "
                f"but it returned {type(dataset).__name__}."
            )
        # A new release may read differently, whether or not its author raised `version`.
        version = f"{self.info.version} of {self.plugin.release}"
        return replace(dataset, origin=Origin(self.name, version, self.options))


def open_dataset(spec: str | Path, options: Mapping[str, object] | None = None) -> Dataset:
    return find_reader(spec, options).read()


def find_reader(spec: str | Path, options: Mapping[str, object] | None = None) -> LoadedReader:
    """The reader for some data, after the checks that need no reading or download."""
    name, plugin, path = _resolve(spec)
    function = plugin.load()
    with plugin.author.blamed():
        declared = options_of(function)
    if path is None and needs_path(function):
        raise UsageError(f"The reader '{name}' needs a path: give --data {name}:PATH.")
    if path is not None and not takes_path(function):
        raise UsageError(f"The set '{name}' takes no path. Give --data {name}, or the path alone.")
    given = checked(declared, options or {}, f"reader '{name}'")
    return LoadedReader(name, plugin, function, path, given)


def takes_path(function: Callable[..., object]) -> bool:
    return bool(_positional(function))


def needs_path(function: Callable[..., object]) -> bool:
    return any(parameter.default is parameter.empty for parameter in _positional(function))


def _positional(function: Callable[..., object]) -> list[inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _resolve(spec: str | Path) -> tuple[str, Plugin, Path | None]:
    if not str(spec).strip():
        raise UsageError("--data is empty. Give a folder of images, or a name such as cifar10.")
    path = _as_path(spec)
    name, _, rest = str(spec).partition(":")
    if isinstance(spec, str) and finder.named("reader", name):
        plugin = finder.find("reader", name)
        if rest:
            if not (path := _as_path(rest)).exists():
                raise PaddleCNNError(f"There is no file or folder {path} for the reader '{name}'.")
            return name, plugin, path
        # A set's name beats a folder of that name, which `./NAME` reaches.
        if not (path.exists() and needs_path(plugin.load())):
            return name, plugin, None
    store = os.environ.get("PADDLECNN_DATA")
    kept = [_as_path(store) / path] if store and path.name == spec else []
    for candidate in (path, *kept):
        if candidate.exists():
            return *_recognise(candidate), candidate
    hint = did_you_mean(name, finder.by_usable_name("reader"))
    raise PaddleCNNError(
        f"Found no data called '{spec}': no such file or folder, here or in PADDLECNN_DATA, and no "
        f"such reader.{hint} Give --data a folder of images, or a name from `paddlecnn datasets`."
    )


def _as_path(text: str | Path) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111  # Path.expanduser raises for `~name`.


def _recognise(path: Path) -> tuple[str, Plugin]:
    """The first built-in reader that knows the path; failing that, the first of the others."""
    names = {plugin: name for name, plugin in finder.by_usable_name("reader").items()}
    built_in = [plugin for plugin in names if plugin.built_in]
    for plugin in sorted(built_in, key=lambda plugin: reader_info(plugin.load()).order):
        if _rank(path, plugin) is not None:
            return names[plugin], plugin

    from paddlecnn.registry.isolation import IMPORT_SECONDS, each_isolated

    # The user has asked for none of these, so none may end or hang the user's process.
    others = [plugin for plugin in names if not plugin.built_in]
    ranks = each_isolated(partial(_rank, path), others, IMPORT_SECONDS)
    answers = dict(zip(others, ranks, strict=True))
    if willing := [(rank, plugin) for plugin, rank in answers.items() if isinstance(rank, int)]:
        _, plugin = min(willing)
        return names[plugin], plugin
    broken = [f"\nThe reader '{names[p]}' could not be asked. {a}" for p, a in answers.items() if a]
    raise PaddleCNNError(
        f"No reader recognises {path}. The simplest layout is a folder for each class, as in "
        "photos/cat/1.jpg and photos/dog/1.jpg. `paddlecnn datasets` lists the others, and "
        f"--data NAME:PATH makes one of them try.{''.join(broken)}"
    )


def _rank(path: Path, plugin: Plugin) -> int | None:
    """The reader's place in the order if it recognises the path, else None."""
    info = reader_info(plugin.load())
    with plugin.author.blamed():
        return info.order if info.recognises and info.recognises(path) else None
