"""The escape hatch, for a model that is a `paddle.nn.Layer`."""

import json
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest

import paddlecnn
from paddlecnn.backend.forward import Forward
from paddlecnn.backend.lowering.nn_layer import describe
from paddlecnn.backend.objective import Objective
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.graph import Graph
from paddlecnn.plugin import model
from paddlecnn.registry.models import factory_for, load_model
from paddlecnn.store.pretrained import load_pretrained
from paddlecnn.testing import model_cases

SAMPLES = Path(__file__).parent / "samples"
LABELS = np.arange(64) % 2
IMAGES = np.random.default_rng(0).integers(0, 100, (64, 1, 8, 8), np.uint8)
IMAGES[LABELS == 1] += 150


@pytest.fixture
def layered(install):
    return install("my-layers", (SAMPLES / "layered.py").read_text(), ["layered"])


def start(name="layered", seed=0):
    loaded = load_model(name)
    return *describe(loaded.build((1, 8, 8), 2), loaded.factory, seed), loaded.factory


def test_it_passes_the_checks(layered):
    for case in model_cases("layered", options={"width": 6}):
        case.run()


def test_training_moves_what_it_should_and_repeats_itself(layered):
    def trained():
        graph, weights, factory = start()
        train_step = TrainStep(graph, weights, Objective(), len(LABELS), factory=factory)
        for step in range(3):
            train_step.step(IMAGES, LABELS, step)
        return weights, train_step.weights()

    before, after = trained()
    still = {name for name in before if np.array_equal(before[name], after[name])}
    assert still == {"layer.centre", "layer.gains", "layer.stem.bias"}
    assert "layer.norm._mean" in after
    assert "layer.again.weight" not in after
    np.testing.assert_equal(trained()[1], after)
    assert not np.array_equal(start(seed=1)[1]["layer.stem.weight"], before["layer.stem.weight"])


def test_it_runs_without_its_plugin_and_names_it_when_it_cannot(layered, site, tmp_path, run):
    folder = tmp_path / "model"
    paddlecnn.train("layered", (IMAGES, LABELS), out=folder, epochs=20, model_options={"width": 3})
    (op,) = (
        n["op"]
        for n in json.loads((folder / "model.json").read_text())["graph"]["nodes"]
        if n["name"] == "layer"
    )
    assert (op["plugin"], op["options"]) == ("layered@my-layers", {"width": 3})
    assert "layer.stem.weight" in run("summary", folder).stdout
    shutil.rmtree(site)
    assert list(paddlecnn.load(folder).probabilities(IMAGES).argmax(axis=1)) == list(LABELS)
    (folder / "inference.pdiparams").unlink()
    with pytest.raises(PaddleCNNError, match="'my-layers', which is not installed"):
        paddlecnn.load(folder).probabilities(IMAGES)


@pytest.mark.parametrize("plugin", ["trap.py:run", "trap:run", "trap", "convnet"])
def test_a_saved_graph_can_name_only_an_installed_layer(plugin, layered, site, monkeypatch):
    (site / "trap.py").write_text("open(__file__ + '.ran', 'w')")
    monkeypatch.chdir(site)
    saved = msgspec.json.encode(load_model("layered").build((1, 8, 8), 2))
    saved = saved.replace(b"layered@my-layers", plugin.encode()).replace(b'"width":4', b"")
    with pytest.raises(PaddleCNNError, match=r"not installed|does not make an nn\.Layer"):
        factory_for(msgspec.json.decode(saved, type=Graph))
    assert not (site / "trap.py.ran").exists()


def test_a_changed_plugin_is_noticed(layered):
    graph, weights, _ = start()
    wider = load_model("layered", {"width": 5}).factory
    with pytest.raises(PaddleCNNError, match="other parameters than the one that was trained"):
        Forward(graph, weights, factory=wider)(IMAGES)


def test_a_layer_that_could_not_be_saved_fails_before_it_trains(install):
    install("faulty", (SAMPLES / "faulty.py").read_text(), ["counts_the_batch"])
    with pytest.raises(PaddleCNNError, match=r"(?s)of faulty 1\.2 failed at .*x\.shape\[0\] is -1"):
        start("counts_the_batch")


def test_a_layer_must_be_installed():
    with pytest.raises(PaddleCNNError, match="only as an installed plugin"):
        load_model(model(layer=True)(lambda input, num_classes: None))


def test_a_layer_that_fails_at_another_size_names_its_own(layered, run):
    message = run("summary", "layered", "--input", "1x9x9", status=1).stderr
    assert f"{layered}, line" in message
    assert "made for --input 1x8x8" in message


def test_pretrained_weights_are_refused_and_not_ignored(layered, tmp_path):
    with pytest.raises(PaddleCNNError, match="--pretrained is for the builder's models"):
        load_pretrained(None, tmp_path, load_model("layered").build((1, 8, 8), 2))
