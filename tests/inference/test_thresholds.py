import json
import shutil

import numpy as np
import pytest
from inference.networks import untrained
from sklearn import metrics

from paddlecnn.results import Evaluation
from paddlecnn.thresholds import coverage_table, two_class_figures


def two_class_evaluation(seed):
    """Odd seeds round the probabilities, so that many tie."""
    random = np.random.default_rng(seed)
    labels = np.r_[0, 1, random.integers(2, size=random.integers(200))]
    second = 1 / (1 + np.exp(random.normal(1 - 2 * labels, 2)))
    second = second.round(1) if seed % 2 else second
    return Evaluation(("a", "b"), labels, np.stack([1 - second, second], axis=1).astype("f4"))


@pytest.mark.parametrize("seed", range(12))
def test_the_figures_are_those_of_scikit_learn(seed):
    evaluation, recall = two_class_evaluation(seed), (0.5, 0.95, 1.0)[seed % 3]
    labels, probabilities = evaluation.labels, evaluation.probabilities
    found = two_class_figures(evaluation, recall)
    assert found.roc_auc == pytest.approx(metrics.roc_auc_score(labels, probabilities[:, 1]))
    for label, row in enumerate(found.recall_thresholds):
        members, scores = labels == label, probabilities[:, label]
        false, true, thresholds = metrics.roc_curve(members, scores, drop_intermediate=False)
        first = np.argmax(true >= recall)
        assert row.threshold == thresholds[first]
        assert (row.recall, row.false_positive_rate) == pytest.approx((true[first], false[first]))
        named = scores >= row.threshold
        assert row.precision == pytest.approx(metrics.precision_score(members, named))
        assert row.threshold * 0.9999 <= float(row.threshold_text) <= row.threshold
    for row in coverage_table(evaluation):
        kept = probabilities.max(axis=1) >= row.threshold
        assert (row.accuracy.count, row.coverage) == (kept.sum(), kept.mean())
        right = metrics.accuracy_score(labels[kept], probabilities[kept].argmax(axis=1))
        assert row.accuracy.value == pytest.approx(right)


def test_there_is_no_roc_area_without_images_of_exactly_two_classes():
    assert not two_class_figures(Evaluation(("a", "b"), np.array([0, 0]), np.eye(2, dtype="f4")))
    assert not two_class_figures(Evaluation(tuple("abc"), np.arange(3), np.eye(3, dtype="f4")))


def test_eval_gives_thresholds_as_text_json_and_a_page(run, shapes, tmp_path):
    model = untrained(tmp_path / "model", classes=("disc", "frame"))
    (data := tmp_path / "data").mkdir()
    for name in ("disc", "frame"):
        shutil.copytree(shapes / "test" / name, data / name)
    command = ("eval", model, "--data", data, "--recall", 0.8)
    figures = json.loads(run(*command, "--json", "--report", tmp_path / "page.html").stdout)
    assert figures["coverage"][0]["accuracy"] == figures["accuracy"]
    assert [row["recall"] for row in figures["recall_thresholds"]] == [0.8, 0.8]
    for text in (run(*command).stdout, (tmp_path / "page.html").read_text("utf-8")):
        assert f"{figures['roc_auc']:.3f}" in text and "recall of 80%" in text
        assert "Coverage" in text
