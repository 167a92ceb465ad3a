"""`paddlecnn export`: write a model for another runtime."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import get_args

import click

from paddlecnn.backend.runtime import settings
from paddlecnn.cli import options
from paddlecnn.cli.console import note, say, say_json
from paddlecnn.cli.predicting import overwrite
from paddlecnn.errors import UsageError
from paddlecnn.export.api import Target, export
from paddlecnn.export.int8 import int8_data
from paddlecnn.inference.classifier import load


@click.command()
@click.argument("model_dir", type=click.Path(path_type=Path))
@click.option("--to", "target", type=click.Choice(get_args(Target)), required=True,
              help="ONNX, the format of Paddle 2.x, or a folder for PaddleX.")  # fmt: skip
@click.option("--out", type=Path, required=True, metavar="PATH",
              help="A folder, or a file such as pets.onnx.")  # fmt: skip
@click.option("--int8", is_flag=True, help="Quantise an ONNX export to 8 bits: smaller and faster.")
@click.option("--data", metavar="NAME_OR_PATH",
              help="Labelled images for --int8.  [default: as trained]")  # fmt: skip
@options.data_options
@options.as_json
@overwrite
@options.verbose
def command(
    model_dir: Path,
    target: Target,
    out: Path,
    int8: bool,
    data: str | None,
    data_options: dict[str, str],
    as_json: bool,
    overwrite: bool,
    verbose: bool,
) -> None:
    """Write the model with its class names, its resize rule and a sample to check against.

    The export is run, and kept only if it agrees with paddlecnn. An --int8 export is kept only
    if it loses at most one point of accuracy on the held-out images.
    """
    if not int8 and (data or data_options):
        raise UsageError("--data and --data-option need --int8.")
    settings.configure(verbose=verbose)
    model = load(model_dir, "cpu", notify=note)
    settings.require_paddle()
    read_data = partial(int8_data, model, data, data_options, note) if int8 else None
    result = export(model, target, out, overwrite, read_data)
    if as_json:
        figures = asdict(result.int8) if result.int8 else {}
        say_json(
            {"files": list(map(str, result.files)), "difference": result.difference, **figures}
        )
        return
    if result.int8:
        for line in str(result.int8).splitlines():
            note(line)
    else:
        gap = f"{result.difference:.1e}"
        note(f"Ran the export: its probabilities are within {gap} of paddlecnn's.")
    for file in result.files:
        say(file)
