"""`paddlecnn export`: write a model for another runtime."""

from pathlib import Path
from typing import get_args

import click

from paddlecnn.backend.runtime import settings
from paddlecnn.cli import options
from paddlecnn.cli.console import note, say, say_json
from paddlecnn.cli.predicting import overwrite
from paddlecnn.export.api import Target, export
from paddlecnn.inference.classifier import load


@click.command()
@click.argument("model_dir", type=click.Path(path_type=Path))
@click.option("--to", "target", type=click.Choice(get_args(Target)), required=True,
              help="ONNX, the format of Paddle 2.x, or a folder for PaddleX.")  # fmt: skip
@click.option("--out", type=Path, required=True, metavar="PATH",
              help="A folder, or a file such as pets.onnx.")  # fmt: skip
@options.as_json
@overwrite
@options.verbose
def command(
    model_dir: Path, target: Target, out: Path, as_json: bool, overwrite: bool, verbose: bool
) -> None:
    """Write the model with its class names, its resize rule and a sample to check against.

    The export is run, and kept only if it agrees with paddlecnn.
    """
    settings.configure(verbose=verbose)
    model = load(model_dir, "cpu", notify=note)
    settings.require_paddle()
    result = export(model, target, out, overwrite)
    if as_json:
        say_json({"files": list(map(str, result.files)), "difference": result.difference})
        return
    note(f"Ran the export: its probabilities are within {result.difference:.1e} of paddlecnn's.")
    for file in result.files:
        say(file)
