"""`paddlecnn train`."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from paddlecnn.cli import options
from paddlecnn.cli.console import say, say_json

option = click.option


def _one_of(*names: str) -> "click.Choice[str]":
    return click.Choice(names)


# fmt: off
@click.command("train")
@option("--model", metavar="NAME", shell_complete=options.complete_model,
        help="A name from `paddlecnn models`, or FILE.py:FUNCTION.")
@option("--data", metavar="DATA", shell_complete=options.complete_data,
        help="A folder or file of images, a name from `paddlecnn datasets`, or NAME:PATH.  "
        "[default: the model's own]")
@option("--out", type=click.Path(path_type=Path),
        help="The model directory.  [default: under runs/]")
@option("--resume", is_flag=True, help="Continue the unfinished run in --out.")
@options.model_options
@options.data_options
@options.input_shape
@options.fit
@option("--limit", type=int, metavar="N", help="Train on N images; the other splits shrink too.")
@option("--validation", type=float, metavar="SHARE",
        help="The share to set aside for choices; 0 for none.  [default: a tenth, at most 1,000]")
@option("--recipe", type=_one_of("auto", "tutorial"),
        help="Settings fitted to the job, or those of the network's tutorial.  [default: auto]")
@option("--epochs", type=int, help="Passes over the training images.")
@option("--time", metavar="5m", help="Fit the whole run into this time.")
@option("--patience", type=int, metavar="N", help="Stop after N epochs with no better validation.")
@option("--batch-size", type=int, help="Images in each step.")
@option("--optimizer", type=_one_of("muon", "adamw", "sgd"), help="muon leaves some to AdamW.")
@option("--lr", type=float, help="The peak learning rate; the other layers' rates keep in step.")
@option("--label-smoothing", type=float, metavar="SHARE", help="Spread this over all classes.")
@option("--augment", type=_one_of("none", "light", "strong"), help="How far to vary the images.")
@option("--mirror/--no-mirror", help="Whether a mirrored image keeps its label.  "
        "[default: only if the reader says so]")
@option("--balance/--no-balance", help="Draw each class equally often.  [default: if skewed]")
@option("--mirror-views", is_flag=True, help="Test and predict with each mirror image as well.")
@option("--seed", type=int, help="Sets every random draw.  [default: 0]")
@option("--pretrained", is_flag=False, flag_value="", metavar="[FILE]",
        help="Start from ImageNet weights, or from a .safetensors file.")
@option("--init", metavar="MODEL_DIR", help="Start from a model of your own.")
@option("--fine-tune", type=_one_of("auto", "head", "all"),
        help="Which of those weights train.  [default: the head, then all if it scores poorly]")
@options.place
@option("--precision", type=_one_of("auto", "float32", "float16"),
        help="Of a GPU's training steps.  [default: float16 on a card with tensor cores]")
@option("--processes", type=int, metavar="N",
        help="Divide each batch among N GPUs, or CPU processes.")
@options.threads
@option("--lowering", type=_one_of("tuned", "plain"), help="plain uses Paddle's stock layers.")
@options.as_json
@options.verbose
@click.pass_context
def command(context: click.Context, /, as_json: bool, **values: Any) -> None:
    # fmt: on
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
    views = f" with mirrored views ({result.single_view_accuracy:.2%} with one)" * mirrored
    say(f"Test accuracy: {test.accuracy:.2%}{views}, on {test.count:,} images.")
    worst = test.worst_class
    say(
        f"Majority baseline: {test.majority_baseline:.1%}. "
        f"Worst recall: {worst.recall:.1%}, for '{worst.label}'."
    )
    say(f"Saved to {result.model_dir}; the report is {result.model_dir / 'report.html'}.")
