"""The `paddlecnn` command. A subcommand's module is imported only when it runs."""

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import Any

import click

from paddlecnn import __version__
from paddlecnn.errors import PaddleCNNError, UsageError, did_you_mean

COMMANDS = {
    "train": "Train a model, and write a model directory.",
    "infer": "Classify images with a trained model.",
    "eval": "Score a trained model on held-out images.",
    "explain": "Draw where a model looks in an image.",
    "export": "Write a model as ONNX, or for Paddle 2.x or PaddleX.",
    "serve": "Answer predictions over HTTP, with a page to try them.",
    "runs": "Compare model directories in a table.",
    "summary": "Show a network's layers, shapes and parameters.",
    "models": "List the installed networks, or describe one.",
    "datasets": "List the installed readers, or describe one.",
    "data": "Check, audit, show or split a data set, or clear the cache.",
    "plugins": "List, create or check plugin packages.",
    "doctor": "Test the install, and say how to fix it.",
}


class LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command:
        if name not in COMMANDS:
            ctx.fail(f"No such command {name!r}.{did_you_mean(name, COMMANDS)}")
        command: click.Command = import_module(f"paddlecnn.cli.{name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when a reader such as `head` has had enough.
        except (PaddleCNNError, OSError) as error:
            from paddlecnn.cli.console import note

            note(f"Error: {error}", style="red")
            ctx.exit(2 if isinstance(error, UsageError) else 1)


@click.group(cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Train CNN image classifiers with PaddlePaddle, and run the saved models.

    \b
    paddlecnn train --model speednet --data ./photos --out model_dir
    paddlecnn infer model_dir image.jpg
    """
    from paddlecnn.system import allow_large_images

    allow_large_images()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows pipe cannot hold every class name.
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # Collecting Paddle's objects on the way out takes 0.2 s.
