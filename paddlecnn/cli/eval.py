"""`paddlecnn eval`: score a model on held-out images."""

from pathlib import Path

import click
import msgspec

from paddlecnn.cli import eval_multi_label, options
from paddlecnn.cli.console import note, say, say_json, say_table
from paddlecnn.cli.eval_thresholds import print_thresholds, recall_option, threshold_figures
from paddlecnn.cli.predicting import FLIPPED_VIEWS, claim, overwrite, with_model
from paddlecnn.data.heldout import HeldOut
from paddlecnn.data.image_set import ImageSet
from paddlecnn.data.images.decoding import open_image
from paddlecnn.inference.classifier import Classifier
from paddlecnn.inference.evaluation import evaluate, images_to_score
from paddlecnn.multi_label import MultiLabelEvaluation
from paddlecnn.plurals import counted
from paddlecnn.reports.tables import csv_file
from paddlecnn.reports.wording import class_share_text, share_text, worst_classes_text
from paddlecnn.results import Accuracy, Evaluation

MOST_CLASSES = 20
MOST_CONFUSIONS = 5
MOST_MISTAKES = 48
STARTS = {
    "pretrained": "pretrained weights",
    "init": "the weights of another model",
    "scratch": "random weights",
}


@click.command()
@with_model
@click.option("--data", metavar="NAME_OR_PATH", help="Labelled images.  [default: as trained]")
@options.data_options
@click.option("--top", type=click.IntRange(min=1), default=5, show_default=True, metavar="K",
              help="The k of top-k accuracy.")  # fmt: skip
@recall_option
@click.option("--csv", type=Path, metavar="FILE", help="Write every prediction.")
@click.option("--report", type=Path, metavar="FILE", help="Write a page with the worst mistakes.")
@options.as_json
@overwrite
def command(
    model: Classifier,
    data: str | None,
    data_options: dict[str, str],
    top: int,
    recall: float,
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
    held = images_to_score(model, data, data_options, note)
    images, evaluation = held.images, evaluate(model, held.images)
    clean = evaluation.subset(held.is_clean).estimate if held.is_clean.any() else None
    if as_json:
        extra = {
            "clean_accuracy": clean and clean.value,
            "clean_count": int(held.is_clean.sum()),
            "clean_interval": clean and [clean.low, clean.high],
            "caveats": held.caveats,
            "unreadable": len(images.unreadable),
            "mirror_views": model.mirror_views,
        }
        say_json(_figures(evaluation, top, recall) | extra)
    elif isinstance(evaluation, MultiLabelEvaluation):
        eval_multi_label.print_figures(evaluation, held.is_clean, model.mirror_views)
    else:
        _print_figures(evaluation, clean, top, model.mirror_views)
        _print_classes(evaluation)
        print_thresholds(evaluation, recall)
    for caveat in held.caveats:
        note(caveat)
    if csv:
        _write_predictions(csv, images, evaluation)
        note(f"Wrote {csv}")
    if report:
        _write_report(report, model, held, evaluation, recall)
        note(f"Wrote {report}")


def _figures(evaluation: Evaluation, top: int, recall: float) -> dict[str, object]:
    if isinstance(evaluation, MultiLabelEvaluation):
        return eval_multi_label.figures(evaluation)
    return {
        "accuracy": evaluation.accuracy,
        "count": evaluation.count,
        "interval": evaluation.interval,
        "top_k": top,
        "top_k_accuracy": evaluation.top_accuracy(top),
        "balanced_accuracy": evaluation.balanced_accuracy,
        "majority_baseline": evaluation.majority_baseline,
        "worst_class": evaluation.worst_class.label,
        "worst_recall": evaluation.worst_class.recall,
        "calibration_error": evaluation.calibration_error,
        "classes": msgspec.to_builtins(evaluation.per_class),
        "confusions": msgspec.to_builtins(evaluation.confusions),
        **threshold_figures(evaluation, recall),
    }


def _print_figures(evaluation: Evaluation, clean: Accuracy | None, top: int, flipped: bool) -> None:
    worst, views = evaluation.worst_class, ", with flipped views" if flipped else ""
    figures = {"Accuracy": f"{evaluation.estimate}{views}"}
    if clean and clean.count < evaluation.count:
        figures["Without look-alikes"] = str(clean)
    if 1 < top < len(evaluation.classes):
        figures[f"Top-{top} accuracy"] = str(evaluation.top_estimate(top))
    lowest = class_share_text(worst.recall)
    figures |= {
        "Balanced accuracy": str(evaluation.balanced_estimate),
        "Majority baseline": share_text(evaluation.majority_baseline, evaluation),
        "Worst recall": (
            f"{lowest} of {counted(worst.count, 'image')} ({worst_classes_text(evaluation)})"
        ),
        "Calibration error": share_text(evaluation.calibration_error, evaluation),
    }
    for name, figure in figures.items():
        say(f"{name:<21}{figure}")
    say()


def _print_classes(evaluation: Evaluation) -> None:
    scores = [score for score in evaluation.per_class if score.count]
    if len(scores) > MOST_CLASSES:
        say(f"The {MOST_CLASSES} of {len(scores):,} classes of lowest recall (--json has all):")
        scores = sorted(scores, key=lambda score: score.recall)[:MOST_CLASSES]
    rows = (
        (s.label, f"{s.count:,}", *map(class_share_text, (s.precision, s.recall, s.f1)))
        for s in scores
    )
    say_table(("Class", "Images", "Precision", "Recall", "F1"), rows, right=4)
    if confusions := evaluation.confusions[:MOST_CONFUSIONS]:
        say("\nCommonest confusions:")
        pairs = ((c.truth, c.predicted, f"{c.count:,}") for c in confusions)
        say_table(("Labelled", "Predicted", "Images"), pairs, right=1)


def _write_predictions(path: Path, images: ImageSet, evaluation: Evaluation) -> None:
    if isinstance(evaluation, MultiLabelEvaluation):
        eval_multi_label.write_predictions(path, images.ids, evaluation)
        return
    names = evaluation.classes
    with csv_file(path, ("path", "truth", "label", "probability", "correct")) as write_row:
        for row, name in enumerate(images.ids):
            truth, label = names[evaluation.labels[row]], names[evaluation.predicted[row]]
            write_row((name, truth, label, float(evaluation.confidence[row]), int(truth == label)))


def _write_report(
    path: Path, model: Classifier, held: HeldOut, evaluation: Evaluation, recall: float
) -> None:
    from paddlecnn.reports.page import Mistake, write_report

    images = held.images
    names, ids = evaluation.classes, images.ids
    mistakes = [
        Mistake(
            name=ids[row],
            truth=", ".join(evaluation.names(evaluation.labels[row])) or "nothing",
            predicted=", ".join(evaluation.names(evaluation.predicted[row])) or "nothing",
            probability=float(evaluation.confidence[row]),
            image=open_image(images.source(row), model.preprocessing, longest=256),
        )
        for row in evaluation.mistakes[:MOST_MISTAKES]
    ]
    facts = {"Model": model.folder.resolve().name}
    if start := STARTS.get(str(model.record.provenance.get("start"))):
        facts["Start"] = start
    facts |= {"Data": held.data_name, "Scored": held.part, "Classes": f"{len(names):,}"}
    if images.unreadable:
        facts["Unreadable, and not scored"] = f"{len(images.unreadable):,}"
    if model.mirror_views:
        facts["Flipped views"] = FLIPPED_VIEWS
    if held.is_clean.any() and not held.is_clean.all():
        facts["Accuracy without look-alikes"] = str(evaluation.subset(held.is_clean).estimate)
    write_report(
        path,
        "Evaluation report",
        evaluation,
        facts,
        caveats=held.caveats,
        mistakes=mistakes,
        recall=recall,
    )
