"""Options that several commands share."""

from collections.abc import Callable
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, cast, get_args, get_origin

import click
from click.shell_completion import CompletionItem

from paddlecnn.training.config import OPTION_TYPES, Help, flag, parse_shape

if TYPE_CHECKING:
    from paddlecnn.registry.finder import Kind

Command = Callable[..., Any]


def _parse_shape(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> tuple[int, int, int] | None:
    return None if text is None else parse_shape(text)


def _parse_pairs(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


def _plugin_names(kind: "Kind", start: str) -> list[str]:
    from paddlecnn.registry.finder import by_usable_name

    return [name for name in by_usable_name(kind) if name.startswith(start)]


def _completing(kind: "Kind") -> Callable[[click.Context, click.Parameter, str], list[str]]:
    return lambda context, parameter, start: _plugin_names(kind, start)


complete_model = _completing("model")


def complete_data(
    context: click.Context, parameter: click.Parameter, start: str
) -> list[CompletionItem]:
    names = [CompletionItem(name) for name in _plugin_names("reader", start)]
    return names or [CompletionItem(start, type="file")]


_PAIRS = {"multiple": True, "callback": _parse_pairs}
_PARTICULARS: dict[str, dict[str, Any]] = {
    "model": {"shell_complete": complete_model},
    "data": {"shell_complete": complete_data},
    "model_options": {"short": ["-M"], **_PAIRS},
    "data_options": {"short": ["-D"], **_PAIRS},
    "augmentations": {"multiple": True, "shell_complete": _completing("augmentation")},
    "callbacks": {"multiple": True, "shell_complete": _completing("callback")},
    "input": {"callback": _parse_shape},
    "time": {"type": str},
    "pretrained": {"is_flag": False, "flag_value": ""},
    "place": {"default": "auto"},
    "threads": {"type": click.IntRange(min=1)},
}
"""What an option's declared type does not tell click."""


def from_config(name: str) -> Callable[[Command], Command]:
    """The click option for a field of `TrainOptions`."""
    spelling, about = flag(name), cast(Help, get_args(OPTION_TYPES[name])[-1])
    default = f"  [default: {about.default}]" if about.default else ""
    settings: dict[str, Any] = {"help": about.text + default, "metavar": about.metavar}
    kind = get_args(OPTION_TYPES[name])[0]
    if kind == bool | None:
        spelling += f"/--no-{spelling[2:]}"
    while get_origin(kind) in (Annotated, Union, UnionType):
        kind = get_args(kind)[0]
    if get_origin(kind) is Literal:
        settings["type"] = click.Choice(get_args(kind))
    elif kind is bool:
        settings["is_flag"] = True
    elif kind in (int, float):
        settings["type"] = kind
    settings |= _PARTICULARS.get(name, {})
    return click.option(*settings.pop("short", []), spelling, name, **settings)


def training_options(command: Command) -> Command:
    for name in reversed(OPTION_TYPES):
        command = from_config(name)(command)
    return command


input_shape = from_config("input")
model_options = from_config("model_options")
data_options = from_config("data_options")
fit = from_config("fit")
place = from_config("place")
threads = from_config("threads")
verbose = from_config("verbose")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
