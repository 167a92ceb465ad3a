"""The check before a GPU run, with the CPU standing in for the card."""

from types import SimpleNamespace

import numpy as np
import pytest
from gpu.halves import Crashing, Emulated
from inference.networks import every_op, lively_weights
from training.tiny import splits, train_here

from paddlecnn.backend import verify
from paddlecnn.backend.lowering import choice, plain
from paddlecnn.backend.objective import Objective
from paddlecnn.backend.runtime.startup import paddle
from paddlecnn.backend.verify import Trial
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph import ops
from paddlecnn.graph.builder import build_graph
from paddlecnn.graph.weights import initial_weights
from paddlecnn.training import preflight
from paddlecnn.training.job import WorkerContext
from paddlecnn.training.preflight import sound_lowering


@pytest.fixture
def roomy_card(monkeypatch):
    monkeypatch.setattr(preflight, "release_memory", lambda: None)
    monkeypatch.setattr(preflight.Rehearsal, "fits", lambda self, batch_size: True)


def make_trial(kind=Trial):
    graph = build_graph(every_op, (3, 9, 11), 5)
    images = np.random.default_rng(1).integers(0, 256, (8, *graph.input), np.uint8)
    return kind(graph, lively_weights(graph), Objective(), images)


class WrongGradient(Emulated):
    """The same values forward, and twice the gradient through each pool."""

    def _apply(self, node, inputs, own):
        y = super()._apply(node, inputs, own)
        if not isinstance(node.op, ops.Pool):
            return y
        (constant := paddle.assign(y)).stop_gradient = True
        return 2 * y - constant


class WrongValues(Emulated):
    def _apply(self, node, inputs, own):
        if node.op == ops.Activation("gelu"):
            return plain.F.tanh(inputs[0])
        return super()._apply(node, inputs, own)


def centred(net, x, classes):
    """The second batch norm's means are zero but for rounding."""
    x = net.batch_norm(net.conv(net.batch_norm(x), 4, 1, bias=False))
    return net.linear(net.flatten(x), classes)


def test_half_precision_passes(monkeypatch):
    monkeypatch.setattr(choice, "MixedLowering", Emulated)
    usual = make_trial()
    assert usual.fault("cpu", "mixed") is None
    graph = build_graph(centred, usual.graph.input, 5)
    delicate = Trial(graph, initial_weights(graph, 0), Objective(), usual.images)
    assert delicate.fault("cpu", "mixed") is None


@pytest.mark.parametrize("broken", [WrongGradient, WrongValues])
def test_a_wrong_kernel_is_caught(broken, monkeypatch):
    monkeypatch.setattr(choice, "MixedLowering", broken)
    assert "disagrees with the CPU" in make_trial().fault("cpu", "mixed")


def test_a_crash_is_told_and_the_plain_program_is_tried():
    notes = []
    assert make_trial(Crashing).first_sound("cpu", "mixed", notes.append) == "plain"
    assert len(notes) == 1 and notes[0].startswith("The mixed-precision program on cpu failed.")


@pytest.mark.parametrize(
    ("options", "tensor_cores", "faulty", "tried"),
    [
        ({}, True, [], ["mixed"]),
        ({}, False, [], ["tuned"]),
        ({"precision": "float32"}, True, ["tuned"], ["tuned", "plain"]),
        ({"precision": "float16"}, False, ["mixed"], ["mixed", "plain"]),
        ({"lowering": "plain"}, True, ["plain"], ["plain"]),
        ({}, True, ["mixed", "plain"], ["mixed", "plain"]),
    ],
)
def test_only_a_program_that_passed_trains(
    options, tensor_cores, faulty, tried, monkeypatch, tmp_path, roomy_card
):
    asked = []

    class Trained(Exception):
        pass

    def judge(function, place, lowering):
        asked.append(lowering)
        return "disagrees." if lowering in faulty else None

    def on_a_card(job, context, *more):
        context = WorkerContext(**vars(context) | {"place": "gpu:0"})
        raise Trained(sound_lowering(job, context, *more))

    monkeypatch.setattr(verify, "call", judge)
    monkeypatch.setattr(preflight, "has_tensor_cores", lambda place: tensor_cores)
    monkeypatch.setattr(preflight, "sound_lowering", on_a_card)
    ending = (PaddleCNNError, "nothing was trained") if "plain" in faulty else (Trained, tried[-1])
    with pytest.raises(ending[0], match=ending[1]):
        train_here(tmp_path, splits(), **options)
    assert asked == tried


def test_a_rank_checks_the_plain_program_that_another_falls_back_to(
    monkeypatch, tmp_path, roomy_card
):
    asked, answers = [], iter([False, True])  # No rank lacks tensor cores, and one has a fault.

    def beside_a_faulty_card(job, context, *more):
        group = SimpleNamespace(any=lambda condition: next(answers), size=2)
        context = WorkerContext(**vars(context) | {"place": "gpu:0", "group": group})
        return sound_lowering(job, context, *more)

    monkeypatch.setattr(verify, "call", lambda function, place, lowering: asked.append(lowering))
    monkeypatch.setattr(preflight, "has_tensor_cores", lambda place: True)
    monkeypatch.setattr(preflight, "sound_lowering", beside_a_faulty_card)
    train_here(tmp_path, splits(), epochs=1)
    assert asked == ["mixed", "plain"]
