"""What `paddlecnn eval` prints and writes for a multi-label model."""

from pathlib import Path

import msgspec

from paddlecnn.cli.console import say, say_table
from paddlecnn.data.memory import Mask
from paddlecnn.multi_label import MultiLabelEvaluation
from paddlecnn.plurals import counted
from paddlecnn.reports.tables import csv_file
from paddlecnn.reports.wording import class_share_text

MOST_CLASSES = 20


def figures(evaluation: MultiLabelEvaluation) -> dict[str, object]:
    """For `--json`. `accuracy` is the share of images with exactly the right labels."""
    classes = zip(
        evaluation.per_class, evaluation.average_precisions, evaluation.thresholds, strict=True
    )
    return {
        "mean_average_precision": evaluation.mean_average_precision,
        "accuracy": evaluation.accuracy,
        "count": evaluation.count,
        "interval": evaluation.interval,
        "micro_precision": evaluation.micro.precision,
        "micro_recall": evaluation.micro.recall,
        "micro_f1": evaluation.micro.f1,
        "macro_f1": evaluation.macro_f1,
        "hamming_loss": evaluation.hamming_loss,
        "calibration_error": evaluation.calibration_error,
        "classes": [
            msgspec.structs.asdict(score) | {"average_precision": area, "threshold": threshold}
            for score, area, threshold in classes
        ],
    }


def print_figures(evaluation: MultiLabelEvaluation, is_clean: Mask, flipped: bool) -> None:
    micro, views = evaluation.micro, ", with flipped views" if flipped else ""
    chance = f"guessing gives {evaluation.chance_average_precision:.2f}"
    lines = {"Mean average precision": f"{evaluation.mean_average_precision:.3f} ({chance}){views}"}
    if is_clean.any() and not is_clean.all():
        clean = evaluation.subset(is_clean)
        lines["Without look-alikes"] = (
            f"{clean.mean_average_precision:.3f} on {counted(clean.count, 'image')}"
        )
    lines |= {
        "Precision": f"{class_share_text(micro.precision)} of the labels that it gives are right",
        "Recall": f"{class_share_text(micro.recall)} of the {micro.count:,} true labels are found",
        "F1": f"{micro.f1:.3f} over all labels, {evaluation.macro_f1:.3f} as a mean of the classes",
        "Every label right": str(evaluation.estimate),
    }
    for name, figure in lines.items():
        say(f"{name:<24}{figure}")
    say()
    ranked = evaluation.weakest_first
    if len(ranked) > MOST_CLASSES:
        say(f"The {MOST_CLASSES} weakest of {len(ranked):,} classes (--json has all):")
    rows = (
        (
            score.label,
            f"{score.count:,}",
            f"{area:.3f}",
            f"{threshold:.2f}",
            *map(class_share_text, (score.precision, score.recall, score.f1)),
        )
        for score, area, threshold in ranked[:MOST_CLASSES]
    )
    header = ("Class", "Images", "Avg. precision", "Threshold", "Precision", "Recall", "F1")
    say_table(header, rows, right=6)


def write_predictions(path: Path, ids: list[str], evaluation: MultiLabelEvaluation) -> None:
    columns = (f"probability_{name}" for name in evaluation.classes)
    with csv_file(path, ("path", "truth", "labels", "correct", *columns)) as write_row:
        for row, name in enumerate(ids):
            marks = evaluation.labels[row], evaluation.predicted[row]
            texts = ("|".join(evaluation.names(mark)) for mark in marks)
            probabilities = evaluation.probabilities[row].tolist()
            write_row((name, *texts, int(evaluation.correct[row]), *probabilities))
