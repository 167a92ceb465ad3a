"""The GPU's program, run on the CPU."""

import numpy as np
import pytest
from gpu.halves import Emulated, InFloat32
from inference.networks import every_op, lively_weights, random_network
from training.tiny import assert_same_weights, labelled_images, tiny, train_here

from paddlecnn.backend.lowering import choice
from paddlecnn.backend.objective import SGD, Adam, Muon, Objective
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.backend.verify import one_step, relative_errors
from paddlecnn.graph.builder import build_graph
from paddlecnn.training import preflight


@pytest.fixture
def emulated(monkeypatch):
    monkeypatch.setattr(choice, "MixedLowering", Emulated)


@pytest.mark.parametrize("network", [every_op, *map(random_network, range(4))])
def test_the_nhwc_program_matches_the_plain_one(network, monkeypatch):
    monkeypatch.setattr(choice, "MixedLowering", InFloat32)
    graph = build_graph(network, (3, 9, 11), 5).normalized((0.4, 0.5, 0.6), (0.3, 0.2, 0.25))
    images = np.random.default_rng(0).integers(0, 256, (6, *graph.input), np.uint8)
    step = graph, lively_weights(graph), images, np.arange(6) % 5
    errors = relative_errors(graph, one_step(*step, "mixed"), one_step(*step, "plain"))
    assert max(errors.values()) < 1e-4, errors


def test_an_overflow_skips_the_step_and_halves_the_scale(emulated):
    graph, (images, labels) = build_graph(tiny, (1, 8, 8), 3), labelled_images(8)
    weights = lively_weights(graph)
    first, inner = (name for name, value in weights.items() if value.ndim == 4)
    rules = {first: SGD(0.1, 0.9), inner: Muon(0.1, 0.6, float(np.linalg.norm(weights[inner])))}
    objective = Objective(Adam(0.01, decay=0.1), rules)
    train_step = TrainStep(graph, weights, objective, 8, lowering="mixed", loss_scale=2.0**22)
    train_step.step(images[:, None], labels, 0)
    assert train_step.loss_scale == 2.0**21
    trained = [name for name, p in graph.parameters.items() if p.trainable]
    state = train_step.state()
    np.testing.assert_allclose(state[inner], weights[inner], rtol=1e-6)  # Muon rescales it.
    assert_same_weights(*({n: w[n] for n in trained if n != inner} for w in (state, weights)))
    assert not any(value.any() for name, value in state.items() if "@" in name)

    for step in range(1, 10):
        train_step.step(images[:, None], labels, step)
    scale, state = train_step.loss_scale, train_step.state()
    assert all(np.isfinite(value).all() for value in state.values())
    assert all(np.abs(state[name] - weights[name]).max() > 1e-3 for name in trained)
    train_step.step(images[:, None], labels, 10)
    assert scale < train_step.loss_scale < 1.01 * scale


def test_lenet_learns_mnist_as_well_in_half_precision(tmp_path, reference, emulated, monkeypatch):
    reference("mnist")
    options = {"network": "lenet-mnist", "data": "mnist", "limit": 3000, "epochs": 2}
    full = train_here(tmp_path / "full", **options)
    monkeypatch.setattr(preflight, "sound_lowering", lambda *_: "mixed")
    half = train_here(tmp_path / "half", **options)
    print(f"{half.test.accuracy:.1%} in float16, and {full.test.accuracy:.1%} in float32")
    assert half.test.accuracy > max(0.94, full.test.accuracy - 0.015)
    assert not np.array_equal(half.weights["head.weight"], full.weights["head.weight"])
