import numpy as np
import pytest

from paddlecnn.results import Accuracy, Evaluation


def of(right, count, groups=None):
    return Accuracy.of(np.arange(count) < right, groups)


@pytest.mark.parametrize(
    ("right", "count", "words"),
    [
        (3, 5, "60% (95% interval 17% to 93%, on 5 images)"),
        (0, 1, "0% (95% interval 0% to 95%, on 1 image)"),
        (20, 20, "100% (95% interval 79% to 100%, on 20 images)"),
        (199, 200, "99.5% (95% interval 96% to 100%, on 200 images)"),
        (9412, 10000, "94.1% (95% interval 93.6% to 94.6%, on 10,000 images)"),
    ],
)
def test_an_accuracy_has_no_more_digits_than_it_has_earned(right, count, words):
    assert str(of(right, count)) == words


def test_a_group_of_equal_answers_counts_as_one_image():
    grouped, single = of(60, 100, np.arange(100) // 10), of(6, 10)
    assert (grouped.low, grouped.high) == pytest.approx((single.low, single.high))
    assert grouped.basis == "100 images in 10 groups"


@pytest.mark.parametrize("count", [4, 12, 60])
@pytest.mark.parametrize("truth", [0.5, 0.9])
@pytest.mark.parametrize("likeness", [0.001, 0.3, 0.95])
def test_the_interval_holds_the_truth(count, truth, likeness):
    random, held = np.random.default_rng(0), []
    for _ in range(300):
        groups = np.repeat(np.arange(count), random.integers(1, 12, count))
        spread = 1 / likeness - 1
        chances = random.beta(truth * spread, (1 - truth) * spread, count)
        found = Accuracy.of(random.random(len(groups)) < chances[groups], groups)
        held.append(found.low <= truth <= found.high)
    assert np.mean(held) >= 0.93


def test_many_groups_of_unlike_answers_cost_little():
    correct = np.random.default_rng(0).random(3000) < 0.8
    grouped, single = Accuracy.of(correct, np.arange(3000) // 5), Accuracy.of(correct)
    assert single.high - single.low <= grouped.high - grouped.low < 1.2 * (single.high - single.low)


def test_a_small_class_widens_the_balanced_interval():
    labels = (np.arange(1000) < 10).astype(np.int64)
    rows = np.eye(2, dtype=np.float32)[np.where(np.arange(1000) % 5, labels, 1 - labels)]
    evaluation = Evaluation(("a", "b"), labels, rows)
    balanced = evaluation.balanced_estimate
    assert balanced.value == pytest.approx(evaluation.balanced_accuracy)
    assert balanced.high - balanced.low > 4 * np.ptp(evaluation.interval)
