import json
import os
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import yaml
from inference.networks import every_op, random_network, save, untrained
from inference.shapes import draw_shapes
from PIL import Image

import paddlecnn
from paddlecnn.backend.inference.predictor import Predictor
from paddlecnn.backend.inference.samples import sample_images
from paddlecnn.backend.lowering import nn_layer
from paddlecnn.backend.objective import Adam, Objective
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.export import onnx_model
from paddlecnn.export.api import export
from paddlecnn.graph.weights import initial_weights
from paddlecnn.registry import finder
from paddlecnn.registry.models import load_model
from paddlecnn.store.pretrained import load_pretrained

BUILT_IN = [plugin.name for plugin in finder.installed("model") if plugin.built_in]
SMALL_SIDES = {"alexnet": 67, "catdognet": 8, "resnet50": 64}


def check_both_exports(folder, out):
    """Compare logarithms too, since a sure answer is 0 or 1 whatever went wrong."""
    model = paddlecnn.load(folder, "cpu")
    model.engine.single_use = True
    images = sample_images(model.preprocessing.input, 4)[2:].astype("f4") / 255
    wanted = model.probabilities(images)
    assert wanted.min() > 1e-20
    onnx_file, pdmodel = (export(model, to, out / to).files[0] for to in ("onnx", "pdmodel"))
    onnx.checker.check_model(onnx_file, full_check=True)
    session = onnxruntime.InferenceSession(onnx_file.read_bytes())
    for found in (session.run(None, {"images": images})[0], Predictor(pdmodel)(images)):
        print(f"Largest difference: {np.abs(found - wanted).max():.1e}")
        np.testing.assert_allclose(found, wanted, atol=1e-4)
        np.testing.assert_allclose(np.log(found), np.log(wanted), atol=1e-3)
    assert sys.prefix.encode() not in pdmodel.read_bytes()


@pytest.mark.parametrize("seed", [None, *range(4)])
def test_every_op_exports_both_ways(tmp_path, seed):
    describe = every_op if seed is None else random_network(seed)
    check_both_exports(untrained(tmp_path / "model", describe, (3, 12, 10)), tmp_path)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_exports_both_ways(tmp_path, reference, name):
    model = load_model(name)
    channels, side, _ = model.info.input
    side = side if os.environ.get("PADDLECNN_FULL_SIZE") else SMALL_SIDES.get(name, min(side, 32))
    if declared := model.info.pretrained:
        graph = model.build((channels, side, side), 1000)
        graph = graph.normalized(declared.mean, declared.deviation)
        weights = load_pretrained(None, reference(f"{declared.repository}/{declared.file}"), graph)
        weights = initial_weights(graph, 0, given=weights)  # ImageNet-22k's head does not fit.
    else:
        graph = model.build((channels, side, side), 4)
        weights = briefly_trained(graph)
    classes = list(map(str, range(*graph.shapes[graph.output])))
    check_both_exports(save(tmp_path / "model", graph, weights, classes), tmp_path)


def briefly_trained(graph):
    images = sample_images(graph.input, 4)
    weights = initial_weights(graph, 0, images)
    train_step = TrainStep(graph, weights, Objective(Adam(1e-5)), 4, lowering="plain")
    for step in range(2):
        train_step.step(images, np.arange(4), step)
    return train_step.weights()


def test_a_layer_model_runs_and_exports_only_for_paddle(run, photos, tmp_path):
    if not finder.named("model", "vision-lenet"):
        pytest.skip("needs plugins/paddlecnn-vision installed")
    model = load_model("vision-lenet")
    graph, weights = nn_layer.describe(model.build((1, 28, 28), 3), model.factory, seed=0)
    folder = save(tmp_path / "model", graph, weights, tuple("abc"), factory=model.factory)
    assert isinstance(paddlecnn.load(folder).engine.saved, Predictor)
    with pytest.raises(paddlecnn.PaddleCNNError, match="no embeddings"):
        paddlecnn.load(folder).embed(photos / "1.png")
    run("export", folder, "--to", "pdmodel", "--out", tmp_path / "out")
    onnx_export = run("export", folder, "--to", "onnx", "--out", tmp_path / "x.onnx", status=1)
    assert "paddle2onnx" in onnx_export.stderr
    assert "nn.Layer" in run("explain", folder, photos, "--out", tmp_path, status=1).stderr


def test_the_companions_describe_the_export(run, model_dir, tmp_path):
    run("export", model_dir, "--to", "onnx", "--out", tmp_path / "pets.onnx")
    model, exported = paddlecnn.load(model_dir), onnx.load(tmp_path / "pets.onnx")
    assert (exported.ir_version, exported.opset_import[0].version) == (7, 13)
    assert all(file.name.startswith("pets.") for file in tmp_path.iterdir())

    labels = (tmp_path / "pets.labels.txt").read_text("utf-8").splitlines()
    assert labels == [f"{index} {name}" for index, name in enumerate(model.classes)]
    expected = json.loads((tmp_path / "pets.sample_expected.json").read_text("utf-8"))
    found = model.predict(tmp_path / "pets.sample.png")
    np.testing.assert_allclose(found.probabilities, expected["probabilities"], atol=1e-5)
    settings = yaml.safe_load((tmp_path / "pets.inference.yml").read_text("utf-8"))
    resize, normalize, _ = settings["PreProcess"]["transform_ops"]
    assert resize["ResizeImage"]["size"] == [16, 16]
    assert [normalize["NormalizeImage"][key] for key in ("mean", "std")] == [[0] * 3, [1] * 3]
    assert settings["PostProcess"]["Topk"]["label_list"] == model.classes


def test_nothing_is_overwritten_unasked(run, model_dir, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    arguments = ("export", model_dir, "--to", "pdmodel", "--out")
    assert "--overwrite" in run(*arguments, tmp_path, status=1).stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
    result = json.loads(run(*arguments, tmp_path, "--overwrite", "--json").stdout)
    assert set(map(Path, result["files"])) == set(tmp_path.iterdir())
    assert "part of the model" in run(*arguments, model_dir, "--overwrite", status=1).stderr
    assert "not a name for pdmodel" in run(*arguments, tmp_path / "x.onnx", status=2).stderr


def test_an_export_that_disagrees_is_not_kept(run, tmp_path, monkeypatch):
    folder = untrained(tmp_path / "model", every_op)
    monkeypatch.setitem(onnx_model._ARITHMETIC, "subtract", "Add")
    result = run("export", folder, "--to", "onnx", "--out", tmp_path / "out", status=1)
    assert "not kept" in result.stderr
    assert not list((tmp_path / "out").iterdir())


@pytest.fixture
def documented(tmp_path, monkeypatch, capsys):
    """Run a script of docs/deploy.md, and return the probabilities that it prints."""
    page = (Path(__file__).parents[2] / "docs" / "deploy.md").read_text("utf-8")

    def run(name, *arguments):
        script = tmp_path / name
        script.write_text(re.search(f"```python\n# {name}\n(.*?)```", page, re.DOTALL)[1], "utf-8")
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(script))
        return np.array(capsys.readouterr().out.split()[1:], float)

    return run


@pytest.fixture
def jpegs(tmp_path):
    """Wide photos that are stored on their side, as a phone does."""
    exif = Image.Exif()
    exif[0x0112] = 6
    for index, image in enumerate(draw_shapes(6, seed=5)[0]):
        photo = Image.fromarray(image).resize((180, 150)).rotate(90, expand=True)
        photo.save(tmp_path / f"照片 {index}.jpg", exif=exif, quality=90)
    return sorted(tmp_path.glob("*.jpg"))


def test_the_documented_clients_classify_a_jpeg(documented, trained, jpegs, tmp_path):
    pytest.importorskip("cv2")
    model = paddlecnn.load(trained)
    export(model, "onnx", tmp_path / "out")
    for jpeg, wanted in zip(jpegs, model.predict(jpegs), strict=True):
        found = documented("classify.py", tmp_path / "out", jpeg)
        np.testing.assert_allclose(found, wanted.probabilities, atol=0.01)
        found = documented("plain_paddle.py", trained, jpeg)
        np.testing.assert_allclose(found, wanted.probabilities, atol=1e-5)


@pytest.mark.parametrize("fit", ["stretch", "pad", "crop"])
@pytest.mark.parametrize(("channels", "resample"), [(1, "lanczos"), (3, "bicubic")])
def test_the_opencv_client_follows_the_resize_rule(documented, tmp_path, fit, channels, resample):
    pytest.importorskip("cv2")

    def by_position(net, x, classes):
        return net.linear(net.flatten(net.avg_pool(x, 4)), classes)

    model = paddlecnn.load(
        untrained(tmp_path / "model", by_position, (channels, 20, 24), fit=fit, resample=resample)
    )
    export(model, "onnx", out := tmp_path / "out")
    expected = json.loads((out / "sample_expected.json").read_text())["probabilities"]
    np.testing.assert_allclose(
        documented("classify.py", out, out / "sample.png"), expected, atol=1e-4
    )
    for index, size in enumerate([(300, 150), (120, 200)]):
        waves = Image.fromarray(sample_images((3, 40, 40))[index].transpose(1, 2, 0))
        waves.resize(size).save(photo := tmp_path / "photo.jpg")
        wanted = model.predict(photo).probabilities
        np.testing.assert_allclose(documented("classify.py", out, photo), wanted, atol=0.01)
