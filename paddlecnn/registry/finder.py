"""Which plugins are installed, read from their distributions' metadata alone."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from typing import Any, Literal

from paddlecnn.errors import PaddleCNNError, did_you_mean
from paddlecnn.registry.blame import Author
from paddlecnn.registry.timm_names import timm_advice

Kind = Literal["model", "reader", "augmentation", "callback"]
GROUPS: dict[Kind, str] = {
    "model": "paddlecnn.models",
    "reader": "paddlecnn.datasets",
    "augmentation": "paddlecnn.augmentations",
    "callback": "paddlecnn.callbacks",
}
"""The entry-point group of each kind."""
KINDS = tuple(GROUPS)
LISTING_COMMANDS: dict[Kind, str] = {"model": "models", "reader": "datasets"}
"""`plugins list` shows the other kinds."""


@dataclass(frozen=True, order=True)
class Plugin:
    """An entry point, with the distribution that declares it."""

    kind: Kind
    name: str
    distribution: str
    version: str
    target: str
    summary: str

    @property
    def built_in(self) -> bool:
        return self.distribution == "paddlecnn"

    @property
    def qualified_name(self) -> str:
        return f"{self.name}@{self.distribution}"

    @property
    def release(self) -> str:
        return f"{self.distribution} {self.version}"

    @property
    def author(self) -> Author:
        package = self.target.partition(":")[0].partition(".")[0].strip()
        return Author(f"{self.kind} '{self.name}' of {self.release}", package)

    def load(self) -> Callable[..., Any]:
        """Import the plugin's function or class."""
        with self.author.blamed():
            function: Callable[..., Any] = metadata.EntryPoint(self.name, self.target, "").load()
            if not callable(function):
                raise TypeError(f"its entry point must name a function, and {self.target} is none")
        return function


def installed(kind: Kind) -> list[Plugin]:
    """The installed plugins of a kind, by name."""
    points = metadata.entry_points(group=GROUPS[kind])
    # Each reading of `metadata` parses the distribution's whole README.
    about = {dist: dist.metadata for dist in {point.dist for point in points} if dist}
    return sorted(
        Plugin(kind, point.name, fields["Name"], fields["Version"], point.value, summary)
        for point in points
        if point.dist and (fields := about[point.dist])
        for summary in fields.get_all("Summary", [""])
    )


def named(kind: Kind, name: str) -> list[Plugin]:
    """The plugins that answer to NAME, or to NAME@DISTRIBUTION."""
    return [plugin for plugin in installed(kind) if name in (plugin.name, plugin.qualified_name)]


def find(kind: Kind, name: str) -> Plugin:
    """The one plugin with this name."""
    matches = named(kind, name)
    if not matches:
        hint = did_you_mean(name, [plugin.name for plugin in installed(kind)])
        advice = timm_advice(name, bool(named(kind, "timm"))) if kind == "model" else ""
        listing = LISTING_COMMANDS.get(kind, "plugins list")
        raise PaddleCNNError(
            f"No {kind} is called '{name}'.{hint} "
            f"`paddlecnn {listing}` lists the installed ones.{advice}"
        )
    if len(matches) > 1:
        choices = " or ".join(plugin.qualified_name for plugin in matches)
        raise PaddleCNNError(
            f"{len(matches)} installed {kind}s are called '{name}'. Choose one as {choices}."
        )
    return matches[0]


def by_usable_name(kind: Kind) -> dict[str, Plugin]:
    """The installed plugins, each under the shortest name that finds it."""
    plugins = installed(kind)
    uses = Counter(plugin.name for plugin in plugins)
    return {p.name if uses[p.name] == 1 else p.qualified_name: p for p in plugins}
