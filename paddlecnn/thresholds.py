"""What happens when a model's answer is accepted only above some probability."""

from decimal import ROUND_FLOOR, Context

import msgspec
import numpy as np

from paddlecnn.results import Accuracy, Evaluation

THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
DEFAULT_RECALL = 0.95


class Coverage(msgspec.Struct, frozen=True):
    """The images whose best class has at least this probability."""

    threshold: float
    coverage: float
    accuracy: Accuracy


class RecallThreshold(msgspec.Struct, frozen=True):
    """The result of naming one class whenever its probability is at least the threshold."""

    label: str
    threshold: float
    recall: float
    precision: float
    false_positive_rate: float

    @property
    def threshold_text(self) -> str:
        """Rounded down, so that a user who copies it still reaches the recall."""
        return f"{Context(6, ROUND_FLOOR).create_decimal_from_float(self.threshold):g}"


class TwoClasses(msgspec.Struct, frozen=True):
    roc_auc: float
    wanted_recall: float
    recall_thresholds: list[RecallThreshold]


def coverage_table(evaluation: Evaluation) -> list[Coverage]:
    """A row for each of the thresholds that some image reaches."""
    rows = []
    for threshold in THRESHOLDS:
        if (kept := evaluation.confidence >= threshold).any():
            rows.append(Coverage(threshold, float(kept.mean()), evaluation.subset(kept).estimate))
    return rows


def two_class_figures(evaluation: Evaluation, recall: float = DEFAULT_RECALL) -> TwoClasses | None:
    """None, unless the model has two classes and both have images."""
    if len(evaluation.classes) != 2 or not all(score.count for score in evaluation.per_class):
        return None
    thresholds = [_recall_threshold(evaluation, label, recall) for label in (0, 1)]
    return TwoClasses(_roc_area(evaluation), recall, thresholds)


def _roc_area(evaluation: Evaluation) -> float:
    """How often an image of the second class outscores one of the first. A tie counts half."""
    scores = evaluation.probabilities[:, 1]
    first, second = np.sort(scores[evaluation.labels == 0]), scores[evaluation.labels == 1]
    beaten = np.searchsorted(first, second, "left") + np.searchsorted(first, second, "right")
    return float(beaten.mean() / (2 * len(first)))


def _recall_threshold(evaluation: Evaluation, label: int, recall: float) -> RecallThreshold:
    """The highest threshold at which the class has this recall."""
    scores, members = evaluation.probabilities[:, label], evaluation.labels == label
    best_first = np.sort(scores[members])[::-1]
    recalls = np.arange(1, len(best_first) + 1) / len(best_first)
    threshold = best_first[np.searchsorted(recalls, recall)]
    named = scores >= threshold
    return RecallThreshold(
        evaluation.classes[label],
        float(threshold),
        recall=float(named[members].mean()),
        precision=float(members[named].mean()),
        false_positive_rate=float(named[~members].mean()),
    )
