"""The loss and its gradient, against their formulas in NumPy."""

import numpy as np
import pytest

from paddlecnn.backend.objective import SGD, Objective
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.graph.builder import build_graph


@pytest.mark.parametrize("lowering", ["tuned", "plain"])
@pytest.mark.parametrize("soft", [False, True])
def test_cross_entropy_with_labels_or_soft_targets(lowering, soft):
    graph = build_graph(lambda net, x, n: net.linear(net.flatten(x), n, name="fc"), (3, 1, 1), 50)
    random = np.random.default_rng(0)
    weights = {
        "fc.weight": random.normal(0, 90, (50, 3)).astype("f4"),
        "fc.bias": np.zeros(50, "f4"),
    }
    images, labels = random.random((6, 3, 1, 1), np.float32), random.integers(50, size=6)
    targets = random.dirichlet(np.ones(50), 6) if soft else np.eye(50)[labels]
    train_step = TrainStep(graph, weights, Objective(SGD(1.0)), 6, lowering=lowering)
    train_step.step(images, targets if soft else labels, 0)

    logits = images.reshape(6, 3).astype(float) @ weights["fc.weight"].T
    logs = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
    assert train_step.take_totals().loss == pytest.approx(-(logs * targets).sum(), rel=1e-5)
    expected = (targets - np.exp(logs)).mean(0)
    np.testing.assert_allclose(train_step.weights()["fc.bias"], expected, atol=1e-5)


@pytest.mark.parametrize("lowering", ["tuned", "plain"])
def test_binary_cross_entropy(lowering):
    graph = build_graph(lambda net, x, n: net.linear(net.flatten(x), n, name="fc"), (3, 1, 1), 5)
    random = np.random.default_rng(0)
    weight = (random.normal(size=(5, 3)) * [[1], [1], [5], [30], [300]]).astype("f4")
    images = random.random((6, 3, 1, 1), np.float32)
    logits = images.reshape(6, 3).astype(float) @ weight.T
    targets = logits > 0
    targets[:2, 3:] ^= True
    objective = Objective(SGD(1.0), label_smoothing=0.1, task="multi-label")
    weights = {"fc.weight": weight, "fc.bias": np.zeros(5, "f4")}
    train_step = TrainStep(graph, weights, objective, 6, lowering=lowering)
    train_step.step(images, targets, 0)

    loss, correct, _ = train_step.take_totals()
    assert loss == pytest.approx((np.logaddexp(0, logits) - logits * targets).sum(), rel=1e-4)
    assert correct == 4
    expected = (0.9 * targets + 0.05 - np.exp(-np.logaddexp(0, -logits))).mean(0)
    np.testing.assert_allclose(train_step.weights()["fc.bias"], expected, atol=1e-5)
