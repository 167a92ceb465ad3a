"""`paddlecnn eval`: score a model on held-out images."""

from pathlib import Path

import click
import msgspec

from paddlecnn.cli import options
from paddlecnn.cli.console import note, say, say_json, say_table
from paddlecnn.cli.predicting import MIRRORED, claim, overwrite, with_model
from paddlecnn.data.image_set import ImageSet
from paddlecnn.data.images.decoding import open_image
from paddlecnn.inference.classifier import Classifier
from paddlecnn.inference.evaluation import evaluate, images_to_score
from paddlecnn.reports.tables import csv_file
from paddlecnn.results import Evaluation

MOST_CLASSES = 20
MOST_CONFUSIONS = 5
MOST_MISTAKES = 48


@click.command()
@with_model
@click.option("--data", metavar="NAME_OR_PATH", help="Labelled images.  [default: as trained]")
@options.data_options
@click.option("--top", type=click.IntRange(min=1), default=5, show_default=True, metavar="K",
              help="The k of top-k accuracy.")  # fmt: skip
@click.option("--csv", type=Path, metavar="FILE", help="Write every prediction.")
@click.option("--report", type=Path, metavar="FILE", help="Write a page with the worst mistakes.")
@options.as_json
@overwrite
def command(
    model: Classifier,
    data: str | None,
    data_options: dict[str, str],
    top: int,
    csv: Path | None,
    report: Path | None,
    as_json: bool,
    overwrite: bool,
) -> None:
    """Score a model on the held-out split of its data, or of --data.

    Data with no splits is scored whole, unless the model was trained on it.
    """
    for path in (csv, report):
        claim(path, overwrite)
    images = images_to_score(model, data, data_options, note)
    evaluation = evaluate(model, images)
    if as_json:
        extra = {"unreadable": len(images.unreadable), "mirror_views": model.mirror_views}
        say_json(_figures(evaluation, top) | extra)
    else:
        _print(evaluation, top, model.mirror_views)
    if csv:
        _write_predictions(csv, images, evaluation)
        note(f"Wrote {csv}")
    if report:
        _write_report(report, model, images, evaluation)
        note(f"Wrote {report}")


def _figures(evaluation: Evaluation, top: int) -> dict[str, object]:
    return {
        "accuracy": evaluation.accuracy,
        "count": evaluation.count,
        "top_k": top,
        "top_k_accuracy": evaluation.top_accuracy(top),
        "balanced_accuracy": evaluation.balanced_accuracy,
        "majority_baseline": evaluation.majority_baseline,
        "worst_class": evaluation.worst_class.label,
        "worst_recall": evaluation.worst_class.recall,
        "calibration_error": evaluation.calibration_error,
        "classes": msgspec.to_builtins(evaluation.per_class),
        "confusions": msgspec.to_builtins(evaluation.confusions),
    }


def _print(evaluation: Evaluation, top: int, mirrored: bool) -> None:
    worst, views = evaluation.worst_class, ", with mirrored views" if mirrored else ""
    figures = [("Accuracy", evaluation.accuracy, f" on {evaluation.count:,} images{views}")]
    if 1 < top < len(evaluation.classes):
        figures.append((f"Top-{top} accuracy", evaluation.top_accuracy(top), ""))
    figures += [
        ("Balanced accuracy", evaluation.balanced_accuracy, ""),
        ("Majority baseline", evaluation.majority_baseline, ""),
        ("Worst recall", worst.recall, f" ({worst.label})"),
        ("Calibration error", evaluation.calibration_error, ""),
    ]
    for name, value, remark in figures:
        say(f"{name:<18}{value:>8.2%}{remark}")
    say()
    scores = [score for score in evaluation.per_class if score.count]
    if len(scores) > MOST_CLASSES:
        say(f"The {MOST_CLASSES} of {len(scores):,} classes of lowest recall (--json has all):")
        scores = sorted(scores, key=lambda score: score.recall)[:MOST_CLASSES]
    rows = (
        (s.label, f"{s.count:,}", *(f"{share:.1%}" for share in (s.precision, s.recall, s.f1)))
        for s in scores
    )
    say_table(("Class", "Images", "Precision", "Recall", "F1"), rows, right=4)
    if confusions := evaluation.confusions[:MOST_CONFUSIONS]:
        say("\nCommonest confusions:")
        pairs = ((c.truth, c.predicted, f"{c.count:,}") for c in confusions)
        say_table(("Labelled", "Predicted", "Images"), pairs, right=1)


def _write_predictions(path: Path, images: ImageSet, evaluation: Evaluation) -> None:
    names = evaluation.classes
    with csv_file(path, ("path", "truth", "label", "probability", "correct")) as write_row:
        for row, name in enumerate(images.ids):
            truth, label = names[evaluation.labels[row]], names[evaluation.predicted[row]]
            write_row((name, truth, label, float(evaluation.confidence[row]), int(truth == label)))


def _write_report(path: Path, model: Classifier, images: ImageSet, evaluation: Evaluation) -> None:
    from paddlecnn.reports.page import Mistake, write_report

    names, ids = evaluation.classes, images.ids
    mistakes = [
        Mistake(
            name=ids[row],
            truth=names[evaluation.labels[row]],
            predicted=names[evaluation.predicted[row]],
            probability=float(evaluation.confidence[row]),
            image=open_image(images.source(row), model.preprocessing, longest=256),
        )
        for row in evaluation.mistakes[:MOST_MISTAKES]
    ]
    facts = {"Model": model.folder.resolve().name, "Classes": f"{len(names):,}"}
    if images.unreadable:
        facts["Unreadable, and not scored"] = f"{len(images.unreadable):,}"
    if model.mirror_views:
        facts["Mirrored views"] = MIRRORED
    write_report(path, "Evaluation report", evaluation, facts, mistakes=mistakes)
