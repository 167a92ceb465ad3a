"""The updates inside the program, against the same rules written in NumPy."""

import numpy as np
import pytest

from paddlecnn.backend.forward import Forward
from paddlecnn.backend.objective import SGD, Adam, Muon, Objective
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.backend.verify import one_step
from paddlecnn.graph.builder import build_graph
from paddlecnn.graph.weights import initial_weights


def describe(net, images, classes):
    x = net.tanh(net.conv(net.tanh(net.conv(images, 24, 3)), 20, 3, padding=1))
    return net.linear(net.tanh(net.linear(net.global_avg_pool(x), 30)), classes)


GRAPH = build_graph(describe, (3, 10, 10), 3)
SCHEDULE = [0.5, 1.0, 0.25]
BATCH_SIZES = [6, 6, 4]  # The last is short.


def adam(rule, weight, gradient, state, rate, count):
    first, second = rule.betas
    state["m"] = first * state.get("m", 0) + (1 - first) * gradient
    state["v"] = second * state.get("v", 0) + (1 - second) * gradient**2
    step = state["m"] / (1 - first**count) / (np.sqrt(state["v"] / (1 - second**count)) + 1e-8)
    return weight * (1 - rate * rule.decay) - rate * step


def nesterov(rule, gradient, state):
    state["m"] = rule.momentum * state.get("m", 0) + gradient
    return gradient + rule.momentum * state["m"]


def sgd(rule, weight, gradient, state, rate, count):
    return weight - rate * nesterov(rule, gradient + rule.decay * weight, state)


def muon(rule, weight, gradient, state, rate, count):
    direction = nesterov(rule, gradient, state).reshape(len(weight), -1)
    left, values, right = np.linalg.svd(direction / np.linalg.norm(direction), full_matrices=False)
    for _ in range(3):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    step = (left * values @ right).reshape(weight.shape) / np.sqrt(len(values))
    return rule.norm * (weight / np.linalg.norm(weight) - rate * step)


@pytest.mark.parametrize("lowering", ["tuned", "plain"])
@pytest.mark.parametrize(
    "rule", [Adam(0.01, (0.8, 0.9), 0.5), SGD(0.1, 0.9, 0.05), Muon(0.1, 0.6, 5.0)]
)
def test_three_steps(rule, lowering):
    start = initial_weights(GRAPH, 0)
    objective = Objective(SGD(0.1), {name: rule for name in start if name.endswith("weight")})
    train_step = TrainStep(GRAPH, start, objective, 6, lowering=lowering)
    expected, states = dict(start), {name: {} for name in start}
    random = np.random.default_rng(0)
    for step, (factor, size) in enumerate(zip(SCHEDULE, BATCH_SIZES, strict=True)):
        images, labels = random.integers(0, 256, (size, 3, 10, 10), np.uint8), np.arange(size) % 3
        train_step.step(images, labels, step, factor)
        gradients = one_step(GRAPH, expected, images, labels, "plain")
        for name in start:
            gradient = gradients[name]
            own = objective.rule_for(name)
            update = {Adam: adam, SGD: sgd, Muon: muon}[type(own)]
            new = update(own, expected[name], gradient, states[name], own.rate * factor, step + 1)
            expected[name] = new.astype(np.float32)
    for name, found in train_step.weights().items():
        moved = np.linalg.norm(expected[name] - start[name])
        assert np.linalg.norm(found - expected[name]) < 2e-3 * moved, name


def test_the_loss_is_cross_entropy_and_smoothing_changes_only_its_gradient():
    weights, labels = initial_weights(GRAPH, 0), np.array([0, 0, 1, 0])
    images = np.random.default_rng(0).integers(0, 256, (4, 3, 10, 10), np.uint8)
    powers = np.exp(Forward(GRAPH, weights)(images))
    probabilities = powers / powers.sum(axis=1, keepdims=True)

    train_step = TrainStep(GRAPH, weights, Objective(SGD(1.0), label_smoothing=0.3), 4)
    train_step.step(images, labels, 0)
    totals = train_step.take_totals()
    assert totals.loss == pytest.approx(-np.log(probabilities[range(4), labels]).sum(), rel=1e-4)
    assert totals.correct == (probabilities.argmax(axis=1) == labels).sum()
    targets = np.eye(3)[labels] * 0.7 + 0.1
    expected = (targets - probabilities).mean(axis=0)
    np.testing.assert_allclose(train_step.weights()["linear2.bias"], expected, atol=1e-5)
