"""`paddlecnn train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from paddlecnn.cli import options
from paddlecnn.cli.config import config_options, print_config
from paddlecnn.cli.console import note, say, say_json
from paddlecnn.plurals import counted

if TYPE_CHECKING:
    from paddlecnn.multi_label import MultiLabelEvaluation
    from paddlecnn.training.api import TrainResult
    from paddlecnn.training.events import Event


@click.command("train")
@options.training_options
@click.option(
    "--out", type=click.Path(path_type=Path), help="The model directory.  [default: under runs/]"
)
@click.option("--resume", is_flag=True, help="Continue the unfinished run in --out.")
@config_options
@options.as_json
@click.pass_context
def command(context: click.Context, /, as_json: bool, **values: Any) -> None:
    """Train a model, and write a model directory.

    Only --data is needed. The run chooses the network and its settings, and prints its choices.
    Each of them has an option here.
    """
    from paddlecnn.backend.distributed.store import launched
    from paddlecnn.cli.progress import progress_display
    from paddlecnn.data.caveats import Caveat
    from paddlecnn.training.api import train

    given: dict[str, Any] = {
        name: True if (name, value) == ("pretrained", "") else value
        for name, value in values.items()
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT
    }
    if given.pop("print_config", False):
        print_config(given)
        return
    with progress_display() as show:

        def listener(event: "Event") -> None:
            # The summary gives the caveats, next to the figures that they are about.
            if as_json or not isinstance(event, Caveat):
                show(event)

        result = train(listener=listener, **given)
    if (rank := launched()) and rank.index:
        return
    if as_json:
        say_json(_as_json(result))
    else:
        note("")
        _say_result(result)


def _as_json(result: "TrainResult") -> dict[str, object]:
    test, clean, validated = result.evaluation, result.without_look_alikes, result.cross_validation
    by_task: dict[str, object] = {
        "mean_average_precision": result.mean_average_precision,
        "cv_mean_average_precision": result.cv_score,
    }
    if result.mean_average_precision is None:
        by_task = {"balanced_accuracy": test.balanced_accuracy}
    return {
        "model_dir": str(result.model_dir),
        "test_accuracy": result.test_accuracy,
        "train_seconds": result.train_seconds,
        "test_count": test.count,
        "test_interval": test.interval,
        "cv_accuracy": result.cv_accuracy,
        "cv_interval": (validated.low, validated.high) if validated else None,
        "accuracy_without_look_alikes": clean.value if clean else None,
        **by_task,
        "calibration_error": test.calibration_error,
        "validation_accuracy": result.validation_accuracy,
        "mirror_views": result.mirror_views,
        "single_view_accuracy": result.single_view_accuracy,
        "caveats": result.caveats,
    }


def _say_result(result: "TrainResult") -> None:
    from paddlecnn.multi_label import MultiLabelEvaluation

    if isinstance(result.evaluation, MultiLabelEvaluation):
        _say_multi_label_figures(result.evaluation, result.cv_score)
    else:
        _say_figures(result)
    for caveat in result.caveats:
        say(caveat)
    say(f"Saved to {result.model_dir}. The report is {result.model_dir / 'report.html'}.")


def _say_multi_label_figures(test: "MultiLabelEvaluation", cross_validated: float | None) -> None:
    say(
        f"Test mean average precision: {test.mean_average_precision:.3f}, on {test.count:,} "
        f"images. Guessing gives {test.chance_average_precision:.2f}."
    )
    if cross_validated is not None:
        say(f"Cross-validated mean average precision: {cross_validated:.3f}.")
    say(f"Precision is {test.micro.precision:.0%}, and recall is {test.micro.recall:.0%}.")
    say(f"Images with every label right: {test.estimate}.")
    for worst, area, _ in test.weakest_first[:1]:
        images = counted(worst.count, "test image")
        say(f"The lowest average precision is {area:.2f}, for '{worst.label}', on {images}.")


def _say_figures(result: "TrainResult") -> None:
    test, validated = result.evaluation, result.cross_validation
    say(f"Test accuracy: {test.estimate}.")
    if result.mirror_views:
        single = f"{result.single_view_accuracy:.{test.estimate.decimals}%}"
        say(f"That is with flipped views. With one view, it is {single}.")
    if result.without_look_alikes:
        say(f"Without the look-alikes of training images: {result.without_look_alikes}.")
    if validated:
        say(f"Cross-validated accuracy: {validated}.")
        if validated.groups > 2 * test.estimate.groups:
            say("That is the better estimate, because it rests on more images.")
    worst = test.worst_class
    say(
        f"Always naming the largest class would score {test.majority_baseline:.0%}. "
        f"The lowest recall is {worst.recall:.0%}, for '{worst.label}', on "
        f"{counted(worst.count, 'test image')}."
    )
