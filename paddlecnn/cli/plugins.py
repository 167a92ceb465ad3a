"""`paddlecnn plugins`: list, describe, create or check plugins."""

from collections import Counter
from pathlib import Path
from textwrap import indent

import click

from paddlecnn.cli import options
from paddlecnn.cli.console import say, say_json, say_table
from paddlecnn.errors import PaddleCNNError, did_you_mean
from paddlecnn.registry import finder
from paddlecnn.system import quoted


@click.group()
def command() -> None:
    """List, create or check plugin packages."""


@command.command("list")
@options.as_json
def list_(as_json: bool) -> None:
    """Show each plugin's distribution and version, and why a broken one does not load."""
    from paddlecnn.registry.isolation import import_problems

    names = {p: name for kind in finder.KINDS for name, p in finder.by_usable_name(kind).items()}
    problems = import_problems([plugin for plugin in names if not plugin.built_in])
    rows = [
        {
            "kind": plugin.kind,
            "name": name,
            "distribution": plugin.distribution,
            "version": plugin.version,
            "status": "broken" if plugin in problems else "ok",
        }
        for plugin, name in names.items()
    ]
    if as_json:
        say_json([row | {"problem": problems.get(p)} for row, p in zip(rows, names, strict=True)])
        return
    say_table([key.capitalize() for key in rows[0]], [list(row.values()) for row in rows])
    for plugin, problem in problems.items():
        say(f"\n{plugin.kind} {names[plugin]}: {problem}")


@command.command()
@click.argument("name")
@options.as_json
def show(name: str, as_json: bool) -> None:
    """Describe each plugin called NAME, of any kind, with its options."""
    from paddlecnn.cli.catalogue import describe_plugin

    plugins = [plugin for kind in finder.KINDS for plugin in finder.named(kind, name)]
    if not plugins:
        hint = did_you_mean(name, [p.name for kind in finder.KINDS for p in finder.installed(kind)])
        raise PaddleCNNError(
            f"No plugin is called '{name}'.{hint} `paddlecnn plugins list` lists them all."
        )
    for number, plugin in enumerate(plugins):
        if number and not as_json:
            say()
        describe_plugin(plugin, {"kind": plugin.kind}, as_json)


@command.command()
@click.argument("name")
@click.option("--out", type=click.Path(path_type=Path), help="A new folder.  [default: ./NAME]")
def new(name: str, out: Path | None) -> None:
    """Write a distribution called NAME, with a plugin of each kind, a README and tests."""
    from paddlecnn.registry.scaffold import scaffold

    folder = out or Path(name)
    for path in scaffold(name, folder):
        say(path)
    say("\nNext:")
    say(f"  pip install -e {quoted(folder.absolute())}")
    say(f"  paddlecnn plugins check {name}")
    say(f"  paddlecnn train --model {name}")


@command.command()
@click.argument("distribution", metavar="DIST")
@click.option("--data", multiple=True, metavar="NAME[:PATH]", help="Data for one of its readers.")
@options.input_shape
@options.as_json
def check(
    distribution: str, data: tuple[str, ...], input: tuple[int, int, int] | None, as_json: bool
) -> None:
    """Check that an installed distribution's plugins keep their promises."""
    from paddlecnn.testing.suite import cases, run_isolated

    paths = {name: path or name for name, _, path in (spec.partition(":") for spec in data)}
    chosen = cases(distribution, input=input, data=paths)
    records = []
    for case, outcome in zip(chosen, run_isolated(chosen), strict=True):
        about = {"kind": case.kind, "name": case.subject.name, "check": case.check.__name__}
        records.append(about | vars(outcome))
        if not as_json:
            say(f"{outcome.status:8}{case}\n{indent(outcome.reason, ' ' * 10)}".rstrip())
    counts = Counter(record["status"] for record in records)
    if as_json:
        totals = {status: counts[status] for status in ("passed", "failed", "skipped")}
        say_json({"distribution": distribution, **totals, "checks": records})
    else:
        say("\n" + ", ".join(f"{count} {status}" for status, count in counts.items()))
    if counts["failed"]:
        click.get_current_context().exit(1)
