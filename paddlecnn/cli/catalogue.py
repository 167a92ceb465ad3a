"""Lists the installed plugins, and describes one, for `models`, `datasets` and `plugins`."""

from collections.abc import Mapping
from textwrap import fill
from typing import Any

from paddlecnn.cli.console import say, say_json, say_table
from paddlecnn.registry import finder
from paddlecnn.registry.options import REQUIRED, Option, description, options_of, plain

OPTION_FORMS: dict[finder.Kind, str] = {
    "model": "-M NAME=VALUE",
    "reader": "-D NAME=VALUE",
    "augmentation": "--augmentation {name}:NAME=VALUE",
    "callback": "--callback {name}:NAME=VALUE",
}


def list_plugins(kind: finder.Kind, as_json: bool) -> None:
    """A third party's plugin is not imported, so its distribution's summary describes it."""
    rows = [
        {
            "name": name,
            "distribution": plugin.distribution,
            "description": description(plugin.load()) if plugin.built_in else plugin.summary,
        }
        for name, plugin in finder.by_usable_name(kind).items()
    ]
    if as_json:
        say_json(rows)
    else:
        say_table(("Name", "From", "Description"), [list(row.values()) for row in rows])


def describe_plugin(plugin: finder.Plugin, facts: Mapping[str, object], as_json: bool) -> None:
    """Print a plugin's description, the facts that its kind has, and its options."""
    function = plugin.load()
    with plugin.author.blamed():
        options = [_as_record(option) for option in options_of(function).values()]
    if as_json:
        origin = {"distribution": plugin.distribution, "version": plugin.version}
        about = {"name": plugin.name, "description": description(function), **origin}
        say_json({**about, **facts, "options": options})
        return
    say(f"{plugin.name}, from {plugin.release}\n{description(function)}\n")
    for title, value in facts.items():
        if value is not None:
            say(f"{title.replace('_', ' ').capitalize()}: {_as_text(value)}")
    if not options:
        say("Options: none")
        return
    say(f"Options, each given as {OPTION_FORMS[plugin.kind].format(name=plugin.name)}:")
    for option in options:
        default = "required" if option["required"] else _as_text(option["default"]) or "empty"
        say(f"\n  {option['name']} [{default}]  {option['help']}".rstrip())
        say(fill(option["takes"], 100, initial_indent=" " * 6, subsequent_indent=" " * 6))


def _as_record(option: Option) -> dict[str, Any]:
    required = option.default is REQUIRED
    return {
        "name": option.name,
        "takes": option.takes,
        "required": required,
        "default": None if required else plain(option.default),
        "help": option.help,
    }


def _as_text(value: object) -> str:
    """A value as the command line spells it."""
    if isinstance(value, list):
        return ",".join(map(_as_text, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
