import numpy as np
import pytest
from sklearn import calibration, metrics

from paddlecnn.results import Evaluation, Prediction


def random_evaluation(seed):
    """Skewed, so that some classes have no images and some are never predicted."""
    random = np.random.default_rng(seed)
    classes, count = int(random.integers(3, 30)), int(random.integers(5, 300))
    labels = random.choice(classes, count, p=random.dirichlet([0.4] * classes))
    scores = np.exp(2 * random.normal(size=(count, classes)) + 3 * np.eye(classes)[labels])
    probabilities = (scores / scores.sum(axis=1, keepdims=True)).astype("f4")
    return Evaluation(tuple(map(str, range(classes))), labels, probabilities)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(12))
def test_figures_are_scikit_learns(seed):
    ours = random_evaluation(seed)
    truth, predicted = ours.labels, ours.probabilities.argmax(axis=1)
    every = np.arange(len(ours.classes))

    assert ours.accuracy == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert ours.balanced_accuracy == pytest.approx(
        metrics.balanced_accuracy_score(truth, predicted)
    )
    for k in (1, 2, 5):
        top = metrics.top_k_accuracy_score(truth, ours.probabilities, k=k, labels=every)
        assert ours.top_accuracy(k) == pytest.approx(top)
    table = metrics.precision_recall_fscore_support(truth, predicted, labels=every, zero_division=0)
    scores = [(s.precision, s.recall, s.f1, s.count) for s in ours.per_class]
    np.testing.assert_allclose(scores, np.transpose(table))
    assert ours.worst_class.recall == pytest.approx(table[1][table[3] > 0].min())
    assert ours.majority_baseline == pytest.approx(table[3].max() / len(truth))

    matrix = metrics.confusion_matrix(truth, predicted, labels=every)
    np.fill_diagonal(matrix, 0)
    assert [c.count for c in ours.confusions] == sorted(matrix[matrix > 0], reverse=True)
    assert all(matrix[int(c.truth), int(c.predicted)] == c.count for c in ours.confusions)

    curve = calibration.calibration_curve(truth == predicted, ours.confidence, n_bins=15)
    bins = [(b.accuracy, b.confidence) for b in ours.calibration]
    np.testing.assert_allclose(bins, np.transpose(curve), rtol=1e-5)


def test_calibration_error_weighs_bins_by_their_images():
    probabilities = np.array([[0.9, 0.1]] * 3 + [[0.45, 0.55]], "f4")
    evaluation = Evaluation(("a", "b"), np.array([0, 0, 1, 0]), probabilities)
    assert evaluation.calibration_error == pytest.approx((3 * (0.9 - 2 / 3) + 0.55) / 4)
    assert evaluation.mistakes == [2, 3]


def test_ties_go_to_the_first_class_everywhere():
    evaluation = Evaluation(("a", "b"), np.array([0, 1, 1]), np.full((3, 2), 0.5, "f4"))
    assert evaluation.accuracy == evaluation.top_accuracy(1) == pytest.approx(1 / 3)
    prediction = Prediction(("a", "b"), evaluation.probabilities[0])
    assert [prediction.label, *(guess.label for guess in prediction.top(5))] == ["a", "a", "b"]
