"""Open a data set from a reader's name, from a path, or from NAME:PATH."""

import inspect
import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from paddlecnn.data.archives import is_archive, unpacked
from paddlecnn.data.dataset import (
    Dataset,
    Origin,
    ReaderInfo,
    Recognition,
    reader_info,
    with_multi_label,
)
from paddlecnn.data.files import list_folder
from paddlecnn.data.tree import FileTree, Selection, selected
from paddlecnn.errors import PaddleCNNError, UsageError, did_you_mean
from paddlecnn.registry import finder
from paddlecnn.registry.blame import PluginError
from paddlecnn.registry.finder import Plugin
from paddlecnn.registry.options import checked, options_of
from paddlecnn.system import quoted

_COMMON_OPTIONS = ("group", "include", "exclude")
"""Options that every reader takes. The core applies those that a reader does not declare."""


@dataclass(frozen=True)
class LoadedReader:
    """A reader with its path and options checked, and nothing read yet."""

    name: str
    plugin: Plugin
    function: Callable[..., Any]
    path: Path | None
    options: dict[str, Any]
    archive: Path | None = None
    """The zip or tar file that `path` was unpacked from."""

    @property
    def info(self) -> ReaderInfo:
        return reader_info(self.function)

    @property
    def spec(self) -> str:
        """What finds this data again, from any working folder."""
        return self._as_given(f"{self.name}:{self.path.absolute()}") if self.path else self.name

    def read(self) -> Dataset:
        declared = options_of(self.function)
        own = {name: value for name, value in self.options.items() if name in declared}
        try:
            with self.plugin.author.blamed():
                dataset = self.function(*filter(None, [self.path]), **own)
        except PaddleCNNError as error:
            error.args = (self._as_given(str(error)),) if self.archive else error.args
            raise
        if not isinstance(dataset, Dataset):
            raise PluginError(
                f"The {self.plugin.author.title} must return a Dataset, "
                f"but it returned {type(dataset).__name__}."
            )
        globs = [None if name in own else self.options.get(name) for name in ("include", "exclude")]
        if any(globs):
            dataset = selected(dataset, Selection(*globs))
        if "multi_label" not in own:
            dataset = with_multi_label(dataset, self.options.get("multi_label"))
        # A new release may read differently, whether or not its author raised `version`.
        version = f"{self.info.version} of {self.plugin.release}"
        notes = [self._as_given(note) for note in dataset.notes]
        return replace(dataset, notes=notes, origin=Origin(self.name, version, self.options))

    def with_multi_label(self, wanted: bool | None) -> "LoadedReader":
        return (
            self
            if wanted is None
            else replace(self, options=self.options | {"multi_label": wanted})
        )

    def read_for(self, classes: Collection[str], multi_label: bool) -> Dataset:
        """The data as a model sees it. Its classes settle whether `sea lion` is one of them."""
        try:
            dataset = self.read()
        except PaddleCNNError:
            if not multi_label:
                raise
            return self.with_multi_label(True).read()
        if dataset.multi_label == multi_label:
            return dataset
        if not multi_label:
            with suppress(PaddleCNNError):
                whole = self.with_multi_label(False).read()
                if set(whole.classes) <= set(classes):
                    return whole
            raise PaddleCNNError(
                "This data is multi-label, and the model names one class for each image. Give it "
                "data with one label for each image, or train a new model on this data."
            )
        tagged = self.with_multi_label(True).read()
        return tagged if set(tagged.classes) <= set(classes) else with_multi_label(dataset, True)

    def _as_given(self, text: str) -> str:
        """The text with the archive's path in place of the folder that it was unpacked into."""
        if self.archive is None or self.path is None:
            return text
        folder = next(p for p in (self.path, *self.path.parents) if p.parent.name == "unpacked")
        archive = str(self.archive.absolute())
        text = re.sub(
            rf"(?<=--data )[\w:-]*{re.escape(str(folder))}[^\s`]*",
            lambda match: quoted(match[0].replace(str(folder), archive)),
            text,
        )
        return text.replace(str(folder.absolute()), archive).replace(str(folder), archive)


def open_dataset(spec: str | Path, options: Mapping[str, object] | None = None) -> Dataset:
    return find_reader(spec, options).read()


def find_reader(spec: str | Path, options: Mapping[str, object] | None = None) -> LoadedReader:
    """The reader for some data, after the checks that need no reading or download."""
    name, plugin, path, archive = _resolve(spec)
    function = plugin.load()
    with plugin.author.blamed():
        declared = options_of(function)
    if path is None and needs_path(function):
        raise UsageError(f"The reader '{name}' needs a path: give --data {name}:PATH.")
    if path is not None and not takes_path(function):
        raise UsageError(f"The set '{name}' takes no path. Give --data {name}, or the path alone.")
    given = dict(options or {})
    undeclared = [key for key in _COMMON_OPTIONS if key in given and key not in declared]
    common = {key: str(value) for key in undeclared if (value := given.pop(key)) is not None}
    # The core applies this one too, and it is true or false.
    own = checked(
        {**options_of(_multi_label_option), **declared} if "multi_label" in given else declared,
        given,
        f"reader '{name}'",
    )
    if given.get("group") == "none":  # To an option that may be None, `none` means "not given".
        own["group"] = "none"
    return LoadedReader(name, plugin, function, path, own | common, archive)


def _multi_label_option(*, multi_label: bool | None = None) -> None:
    """Declares the option for a reader that does not."""


def takes_path(function: Callable[..., object]) -> bool:
    return bool(_positional(function))


def needs_path(function: Callable[..., object]) -> bool:
    return any(parameter.default is parameter.empty for parameter in _positional(function))


def _positional(function: Callable[..., object]) -> list[inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _resolve(spec: str | Path) -> tuple[str, Plugin, Path | None, Path | None]:
    """The reader's name and plugin, the path to read, and the archive that it was unpacked from."""
    if not str(spec).strip():
        raise UsageError("--data is empty. Give a folder of images, or a name such as cifar10.")
    path = _as_path(spec)
    name, _, rest = str(spec).partition(":")
    if isinstance(spec, str) and finder.named("reader", name):
        plugin = finder.find("reader", name)
        if rest:
            path, archive = _through_archive(_as_path(rest))
            if not path.exists():
                raise PaddleCNNError(f"There is no file or folder {rest} for the reader '{name}'.")
            declines = reader_info(plugin.load()).recognises and _rank(path, plugin) is None
            if declines and (inner := _archive_at(path)):
                return name, plugin, unpacked(inner), inner
            return name, plugin, path, archive
        # A set's name beats a folder of that name, which `./NAME` reaches.
        if not (path.exists() and needs_path(plugin.load())):
            return name, plugin, None, None
    store = os.environ.get("PADDLECNN_DATA")
    kept = [_as_path(store) / path] if store and path.name == spec else []
    for candidate, archive in map(_through_archive, (path, *kept)):
        if candidate.exists():
            return _recognised(candidate, archive)
    hint = did_you_mean(name, finder.by_usable_name("reader"))
    raise PaddleCNNError(
        f"Found no data called '{spec}': no such file or folder, here or in PADDLECNN_DATA, and no "
        f"such reader.{hint} Give --data a folder of images, or a name from `paddlecnn datasets`."
    )


def _as_path(text: str | Path) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111  # Path.expanduser raises for `~name`.


def _through_archive(path: Path) -> tuple[Path, Path | None]:
    """For a path such as photos.zip/train, where that is in the cache, and the archive."""
    if archive := next(filter(is_archive, path.parents), None):
        return unpacked(archive) / path.relative_to(archive), archive
    return path, None


def _archive_at(path: Path) -> Path | None:
    """The archive that a path is, or the only one in a folder."""
    files = [path / name for name in list_folder(path)[1]] if path.is_dir() else [path]
    archives = list(filter(is_archive, files))
    return archives[0] if len(archives) == 1 else None


def _recognised(path: Path, archive: Path | None) -> tuple[str, Plugin, Path, Path | None]:
    """The first built-in reader that knows the path; failing that, the first of the others."""
    names = {plugin: name for name, plugin in finder.by_usable_name("reader").items()}
    built_in = [plugin for plugin in names if plugin.built_in]
    unsure = None
    for plugin in sorted(built_in, key=lambda plugin: reader_info(plugin.load()).order):
        answer = _answer(path, plugin)
        if answer == "maybe":
            unsure = plugin
            break
        if answer:
            return names[plugin], plugin, path, archive

    from paddlecnn.registry.isolation import IMPORT_SECONDS, each_isolated

    # The user has asked for none of these, so none may end or hang the user's process.
    others = [plugin for plugin in names if not plugin.built_in]
    ranks = each_isolated(partial(_rank, path), others, IMPORT_SECONDS)
    answers = dict(zip(others, ranks, strict=True))
    if willing := [(rank, plugin) for plugin, rank in answers.items() if isinstance(rank, int)]:
        _, plugin = min(willing)
        return names[plugin], plugin, path, archive
    if unsure:
        return names[unsure], unsure, path, archive
    if archive is None and (inner := _archive_at(path)):
        return _recognised(unpacked(inner), inner)
    broken = [f"\nThe reader '{names[p]}' could not be asked. {a}" for p, a in answers.items() if a]
    contents = FileTree(path).notes() if path.is_dir() else []
    raise PaddleCNNError(
        f"No reader recognises {archive or path}. The simplest layout is a folder for each class, "
        "as in photos/cat/1.jpg and photos/dog/1.jpg. `paddlecnn datasets` lists the others, and "
        "--data NAME:PATH makes one of them try."
        + "".join(f"\n{n}" for n in contents)
        + "".join(broken)
    )


def _answer(path: Path, plugin: Plugin) -> Recognition:
    recognises = reader_info(plugin.load()).recognises
    with plugin.author.blamed():
        return recognises(path) if recognises else False


def _rank(path: Path, plugin: Plugin) -> int | None:
    """The reader's place in the order if it recognises the path, else None."""
    return reader_info(plugin.load()).order if _answer(path, plugin) else None
