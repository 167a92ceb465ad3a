"""The GPU's packed parameters and optimiser, on the CPU, against one update for each parameter."""

import numpy as np
import pytest
from gpu.halves import InFloat32
from inference.networks import every_op, lively_weights

from paddlecnn.backend.lowering import choice
from paddlecnn.backend.objective import SGD, Adam, Muon, Objective
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.graph.builder import build_graph


def many_matrices(net, x, classes):
    """Wide, tall and square matrices. Three have 16 as their short side, and one fills its rows."""
    for width, kernel in [(16, 3), (16, 3), (32, 1), (32, 1), (7, 3)]:
        x = net.tanh(net.batch_norm(net.conv(x, width, kernel, padding="same", bias=False)))
    return net.linear(net.tanh(net.linear(net.global_avg_pool(x), 30)), classes)


def mixed_rules(weights):
    matrices = [name for name, value in weights.items() if value.ndim in (2, 4)]
    rules = {
        name: Muon(
            0.05 + index / 100, (0.6, 0.8)[index % 2], 1.1 * float(np.linalg.norm(weights[name]))
        )
        for index, name in enumerate(matrices[:-1])
    }
    return Objective(SGD(0.02, 0.9), rules | {matrices[-1]: Adam(0.01, (0.8, 0.9), 0.5)})


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    monkeypatch.setattr(choice, "MixedLowering", InFloat32)


@pytest.mark.parametrize("network", [many_matrices, every_op])
def test_packs_take_the_same_steps_and_give_back_the_same_state(network):
    graph = build_graph(network, (3, 9, 11), 5)
    weights = lively_weights(graph)
    objective = mixed_rules(weights)
    images = np.random.default_rng(0).integers(0, 256, (3, 6, *graph.input), np.uint8)

    def train(lowering, state, steps):
        train_step = TrainStep(graph, state, objective, 6, lowering=lowering)
        for step in steps:
            train_step.step(images[step], np.arange(6) % 5, step, (0.5, 1.0, 0.25)[step])
        return train_step.state()

    expected = train("plain", weights, [0, 1, 2])
    found = train("mixed", train("mixed", weights, [0]), [1, 2])  # It resumes on the way.
    assert list(found) == list(expected)
    for name, value in expected.items():
        moved = np.linalg.norm(value - weights.get(name, 0))
        assert np.linalg.norm(found[name] - value) <= 1e-3 * moved + 1e-5, name
