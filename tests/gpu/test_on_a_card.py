"""`pytest -m gpu`, for anyone who has a card."""

import json

import numpy as np
import pytest
from inference.networks import every_op, lively_weights
from training.tiny import MODEL, splits, train_here, write_npz

import paddlecnn
from paddlecnn.backend.objective import Objective
from paddlecnn.backend.runtime.devices import gpu_obstacle
from paddlecnn.backend.runtime.startup import paddle
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.backend.verify import Trial
from paddlecnn.graph.builder import build_graph
from paddlecnn.registry.models import load_model
from paddlecnn.training.events import Stopped

OBSTACLE = gpu_obstacle(0)
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(bool(OBSTACLE), reason=f"no GPU: {OBSTACLE}")]


@pytest.mark.parametrize("lowering", ["mixed", "tuned", "plain"])
@pytest.mark.parametrize("name", ["every op", "vgg13", "speednet", "resnet18", "mobilenetv3-small"])
def test_a_step_agrees_with_the_cpu(name, lowering):
    shape = 3, 32, 32
    built_in = name != "every op"
    graph = load_model(name).build(shape, 10) if built_in else build_graph(every_op, shape, 10)
    images = np.random.default_rng(0).integers(0, 256, (8, *shape), np.uint8)
    assert Trial(graph, lively_weights(graph), Objective(), images).fault("gpu:0", lowering) is None


def test_an_overflow_moves_no_weight():
    graph = build_graph(every_op, (3, 9, 11), 5)
    weights = lively_weights(graph)
    how = {"place": "gpu:0", "lowering": "mixed", "loss_scale": 2.0**24}
    train_step = TrainStep(graph, weights, Objective(), 4, **how)
    train_step.step(np.random.default_rng(0).integers(0, 256, (4, 3, 9, 11), np.uint8), range(4), 0)
    after = train_step.weights()
    assert train_step.loss_scale == 2.0**23
    assert all(np.array_equal(after[n], weights[n]) for n in weights if "running" not in n)


@pytest.mark.parametrize("precision", ["float16", "float32"])
def test_a_model_trained_there_predicts_alike_on_both_places(precision, tmp_path):
    notes, data = [], splits()
    options = {"place": "gpu", "precision": precision, "epochs": 20}
    result = paddlecnn.train(MODEL, data, out=tmp_path, listener=notes.append, **options)
    assert result.test_accuracy > 0.9 and "The plain float32 program will train." not in notes
    for place in ("cpu", "gpu"):
        found = paddlecnn.load(tmp_path, place=place).probabilities(data["test"][0][:, None])
        np.testing.assert_allclose(found, result.evaluation.probabilities, atol=1e-4)


def test_a_checkpoint_from_the_cpu_resumes_there(tmp_path):
    with pytest.raises(Stopped):
        train_here(tmp_path, splits(), stop_after=7, epochs=20)
    result = paddlecnn.train(data=splits(), out=tmp_path, resume=True, place="gpu", listener=None)
    assert result.test_accuracy > 0.9


def test_two_cards(cli, tmp_path):
    if paddle.device.cuda.device_count() < 2:
        pytest.skip("needs two cards")
    data = write_npz(tmp_path / "tiny.npz")
    options = "--place=gpu", "--processes=2", "--epochs=20", "--json"
    result = cli("train", "--model", MODEL, "--data", data, "--out", tmp_path / "out", *options)
    assert json.loads(result.stdout)["test_accuracy"] > 0.9


def test_the_doctor_is_content(cli):
    assert "gpu:0, float32" in cli("doctor").stdout
