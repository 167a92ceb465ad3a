"""Results go to standard output and notes to standard error. Users' text stays text in both."""

import json
from collections.abc import Iterable, Sequence

import click

from paddlecnn.errors import printable


def say(text: object = "") -> None:
    click.echo(printable(text))


def note(text: object, style: str | None = None) -> None:
    click.secho(printable(text), err=True, fg=style)


def say_json(value: object) -> None:
    click.echo(json.dumps(value))


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: int = 0) -> None:
    """Print a table whose last `right` columns, the figures, are aligned to the right."""
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        figure = index >= len(header) - right
        table.add_column(title, justify="right" if figure else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console = Console(markup=False, emoji=False, highlight=False)
    # A file or pipe has no width to wrap at.
    console.width = console.width if console.is_terminal else 1000
    console.print(table)
