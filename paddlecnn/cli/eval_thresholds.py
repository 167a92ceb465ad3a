"""The part of `paddlecnn eval` that helps a user to choose a threshold."""

import click
import msgspec

from paddlecnn.cli.console import say, say_table
from paddlecnn.reports.wording import share_text
from paddlecnn.results import Evaluation
from paddlecnn.thresholds import DEFAULT_RECALL, coverage_table, two_class_figures

recall_option = click.option(
    "--recall", type=click.FloatRange(0, 1, min_open=True), default=DEFAULT_RECALL,
    show_default=True, help="With two classes, the recall to find a threshold for.",
)  # fmt: skip


def threshold_figures(evaluation: Evaluation, recall: float) -> dict[str, object]:
    """For `--json`. The figures for two classes are null for any other model."""
    two_classes = two_class_figures(evaluation, recall)
    coverage = [
        {
            "threshold": row.threshold,
            "count": row.accuracy.count,
            "coverage": row.coverage,
            "accuracy": row.accuracy.value,
            "interval": (row.accuracy.low, row.accuracy.high),
        }
        for row in coverage_table(evaluation)
    ]
    return {
        "coverage": coverage,
        "roc_auc": two_classes and two_classes.roc_auc,
        "recall_thresholds": two_classes and msgspec.to_builtins(two_classes.recall_thresholds),
    }


def print_thresholds(evaluation: Evaluation, recall: float) -> None:
    say("\nIf only answers with at least this probability are accepted:")
    rows = [
        (
            f"{row.threshold:g}",
            f"{row.accuracy.count:,}",
            share_text(row.coverage, evaluation),
            row.accuracy.percent,
            row.accuracy.bounds,
        )
        for row in coverage_table(evaluation)
    ]
    say_table(("Threshold", "Images", "Coverage", "Accuracy", "95% interval"), rows, right=5)
    if not (two_classes := two_class_figures(evaluation, recall)):
        return
    say(f"\nROC area: {two_classes.roc_auc:.3f}")
    say(f"For a recall of {100 * recall:g}% on these images, name a class from this probability:")
    thresholds = []
    for row in two_classes.recall_thresholds:
        shares = (row.recall, row.precision, row.false_positive_rate)
        texts = (share_text(share, evaluation) for share in shares)
        thresholds.append((row.label, row.threshold_text, *texts))
    say_table(("Class", "Threshold", "Recall", "Precision", "False positives"), thresholds, right=4)
