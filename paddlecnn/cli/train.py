"""`paddlecnn train`."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from paddlecnn.cli import options
from paddlecnn.cli.console import say, say_json


@click.command("train")
@options.training_options
@click.option(
    "--out", type=click.Path(path_type=Path), help="The model directory.  [default: under runs/]"
)
@click.option("--resume", is_flag=True, help="Continue the unfinished run in --out.")
@options.as_json
@click.pass_context
def command(context: click.Context, /, as_json: bool, **values: Any) -> None:
    """Train a model, and write a model directory.

    The run first prints what it chose; each choice has an option here.
    """
    from paddlecnn.backend.distributed.store import launched
    from paddlecnn.cli.progress import progress_display
    from paddlecnn.training.api import train

    given: dict[str, Any] = {
        name: True if (name, value) == ("pretrained", "") else value
        for name, value in values.items()
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT
    }
    with progress_display() as listener:
        result = train(listener=listener, **given)
    if (rank := launched()) and rank.index:
        return
    test, mirrored = result.evaluation, result.mirror_views
    if as_json:
        say_json(
            {
                "model_dir": str(result.model_dir),
                "test_accuracy": result.test_accuracy,
                "train_seconds": result.train_seconds,
                "test_count": test.count,
                "balanced_accuracy": test.balanced_accuracy,
                "calibration_error": test.calibration_error,
                "validation_accuracy": result.validation_accuracy,
                "mirror_views": mirrored,
                "single_view_accuracy": result.single_view_accuracy,
            }
        )
        return
    views = f" with mirrored views ({result.single_view_accuracy:.2%} with one)" if mirrored else ""
    say(f"Test accuracy: {test.accuracy:.2%}{views}, on {test.count:,} images.")
    worst = test.worst_class
    say(
        f"Majority baseline: {test.majority_baseline:.1%}. "
        f"Worst recall: {worst.recall:.1%}, for '{worst.label}'."
    )
    say(f"Saved to {result.model_dir}; the report is {result.model_dir / 'report.html'}.")
