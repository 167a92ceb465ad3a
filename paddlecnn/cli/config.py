"""The `--config` and `--print-config` options of `paddlecnn train`."""

from pathlib import Path
from typing import Any

import click

from paddlecnn.cli.options import Command


def config_options(command: Command) -> Command:
    file = click.option(
        "--config",
        type=click.Path(path_type=Path),
        metavar="FILE.toml",
        help="Read options from a file. Those on the command line win.",
    )
    printing = click.option(
        "--print-config", is_flag=True, help="Print the options as a TOML file, and do not train."
    )
    return file(printing(command))


def print_config(given: dict[str, Any]) -> None:
    """With --resume, these are the options that the unfinished run began with."""
    from paddlecnn.training.checkpoint import read_checkpoint
    from paddlecnn.training.config import parse_options
    from paddlecnn.training.config_file import format_config, with_config

    arguments = with_config(given.pop("config", None), given)
    out, resume = arguments.pop("out", None), arguments.pop("resume", False)
    saved = read_checkpoint(Path(out).expanduser()).options if out and resume else None
    text = format_config(parse_options(arguments, saved), None if resume else out)
    click.echo(text.encode(), nl=False)  # TOML is UTF-8, whatever the terminal's encoding is.
