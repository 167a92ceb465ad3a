"""Every engine gives the plain lowering's answers, and the rule picks the one that it names."""

import gc

import numpy as np
import psutil
import pytest
from inference.networks import every_op, lively_weights, random_network, small, untrained

import paddlecnn
from paddlecnn.backend.forward import Forward
from paddlecnn.backend.inference import choice, engines, openvino
from paddlecnn.backend.inference.choice import Workload, obstacle, rank_engines
from paddlecnn.backend.inference.engines import fastest_forward
from paddlecnn.backend.runtime import settings
from paddlecnn.data.images.decoding import BadImage
from paddlecnn.errors import UsageError
from paddlecnn.graph.builder import build_graph
from paddlecnn.registry.models import load_model
from paddlecnn.tasks import softmax

SHAPE = (3, 12, 10)
IMAGES = np.random.default_rng(0).integers(256, size=(21, *SHAPE), dtype="u1")


@pytest.fixture(autouse=True)
def all_cores(monkeypatch):
    """Commands that other tests run in this process leave their settings behind."""
    monkeypatch.setattr(settings.current, "threads", choice.usable_cores())
    monkeypatch.setattr(settings.current, "verbose", False)


def needs(name):
    if reason := obstacle(name):
        pytest.skip(reason)


def forced(monkeypatch, name, graph, weights, work):
    """The runner that comes of trying this engine first, and what --verbose would say."""
    needs(name)
    notes = []
    with monkeypatch.context() as patch:
        patch.setattr(engines, "rank_engines", lambda *_: [name, "plain"])
        patch.setattr(engines, "announce", lambda name, *_: notes.append(name))
        return fastest_forward(graph, weights, work, notes.append), notes


def convnext_block(net, x, classes):
    x = net.layer_norm(net.conv(x, 8, 2, stride=2), affine=False)
    y = net.gelu(net.conv(net.layer_norm(net.conv(x, 8, 7, padding="same", groups=8)), 32, 1))
    x = x + net.layer_scale(net.conv(y, 8, 1))
    return net.linear(net.layer_scale(net.layer_norm(net.global_avg_pool(x))), classes)


@pytest.mark.parametrize("name", ["openvino", "onednn", "tuned"])
@pytest.mark.parametrize("describe", [every_op, convnext_block])
def test_each_engine_runs_every_op(monkeypatch, name, describe):
    graph = build_graph(describe, SHAPE, 3)
    weights = lively_weights(graph)
    run, notes = forced(monkeypatch, name, graph, weights, Workload(1000))
    assert notes == [name]
    wanted = Forward(graph, weights, lowering="plain")(IMAGES)
    np.testing.assert_allclose(run(IMAGES), wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["openvino", "onednn"])
@pytest.mark.parametrize("seed", [0, 58, 136])  # oneDNN gets the last two wrong.
def test_an_engine_that_is_wrong_is_not_used(monkeypatch, name, seed):
    graph = build_graph(random_network(seed), SHAPE, 3)
    weights, images = lively_weights(graph), IMAGES / np.float32(255)
    run, _ = forced(monkeypatch, name, graph, weights, Workload(1000, dtype=np.float32))
    wanted = Forward(graph, weights, lowering="plain")(images)
    np.testing.assert_allclose(run(images), wanted, atol=1e-4, rtol=1e-4)


def test_onednn_runs_after_the_tuned_lowering_in_one_thread(monkeypatch):
    graph = build_graph(small, SHAPE, 3).normalized((0.4, 0.5, 0.6), (0.3, 0.2, 0.1))
    weights = lively_weights(graph)
    onednn, _ = forced(monkeypatch, "onednn", graph, weights, Workload(50))
    tuned = Forward(graph, weights, batch_size=1)
    wanted = tuned(IMAGES[:1])
    np.testing.assert_allclose(onednn(IMAGES[:1]), wanted, atol=1e-4)


def test_an_inner_feature_map_can_be_the_output():
    graph = build_graph(small, SHAPE, 3)
    body = graph.up_to(graph.nodes[2].name)
    weights = {name: w for name, w in lively_weights(graph).items() if name in body.parameters}
    found = fastest_forward(body, weights, Workload(10**9), print)(IMAGES)
    np.testing.assert_allclose(found, Forward(body, weights, lowering="plain")(IMAGES), atol=1e-4)


@pytest.mark.parametrize(
    ("model", "work", "with_openvino", "without"),
    [
        ("mobilenetv3-small", Workload(1), "plain", "plain"),
        ("mobilenetv3-small", Workload(50), "onednn", "onednn"),
        ("mobilenetv3-small", Workload(2400), "openvino", "onednn"),
        ("mobilenetv3-small", Workload(1, single_use=False), "openvino", "onednn"),
        ("mobilenetv3-small", Workload(2400, "gpu:0"), "plain", "plain"),
        ("vgg13", Workload(2400), "tuned", "tuned"),
        ("vgg13", Workload(1, single_use=False), "openvino", "tuned"),
    ],
)
def test_the_rule(monkeypatch, model, work, with_openvino, without):
    loaded = load_model(model)
    graph = loaded.build(loaded.info.input, 10)
    monkeypatch.setattr(choice, "HAS_ONEDNN", True)
    for available, first in (True, with_openvino), (False, without):
        monkeypatch.setattr(choice, "HAS_OPENVINO", available)
        assert rank_engines(graph, work)[0] == first
    monkeypatch.setattr(choice, "HAS_ONEDNN", False)
    assert set(rank_engines(graph, work)) <= {"tuned", "plain"}


def test_openvino_keeps_models_apart_and_leaves_nothing_behind(tmp_path, monkeypatch):
    needs("openvino")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    graph = build_graph(lambda net, x, n: net.linear(net.flatten(x), n), (3, 64, 64), 1000)
    random = np.random.default_rng(0)
    images = random.integers(256, size=(1, 3, 64, 64), dtype="u1")
    shapes = {name: parameter.shape for name, parameter in graph.parameters.items()}
    weights = [{n: random.random(shape, "f4") for n, shape in shapes.items()} for _ in range(2)]
    runners = [openvino.OpenVino(graph, own, batch_size=1) for own in weights]
    for index, own in enumerate(weights):
        weight, bias = (own[p.name] for p in graph.parameters_of(graph.head))
        wanted = images.reshape(1, -1) / np.float32(255) @ weight.T + bias
        np.testing.assert_allclose(runners[index](images), wanted, rtol=1e-4)
    assert not list(tmp_path.iterdir())

    before = psutil.Process().memory_info().rss
    for _ in range(3):
        openvino.OpenVino(graph, weights[0], batch_size=1)
        gc.collect()
    assert psutil.Process().memory_info().rss - before < 2 * weight.nbytes


def test_bfloat16_is_close_to_float32_or_says_why_it_is_not_used(model_dir):
    images, notes = np.resize(IMAGES, (9, 3, 16, 16)), []
    wanted = paddlecnn.load(model_dir, "cpu").probabilities(images)
    model = paddlecnn.load(model_dir, "cpu", precision="bfloat16", notify=notes.append)
    gap = np.abs(model.probabilities(images) - wanted).max()
    if reason := obstacle("openvino-bfloat16"):
        assert gap < 1e-5 and len(notes) == 1 and reason in notes[0]
    else:
        assert 1e-5 < gap < 0.02 and not notes
    with pytest.raises(UsageError, match="float32 or bfloat16"):
        paddlecnn.load(model_dir, precision="float16")


def test_verbose_names_the_engine(run, model_dir, photos):
    before = {file: file.stat().st_mtime_ns for file in model_dir.rglob("*")}
    infer = ["infer", model_dir, photos / "1.png", "--place", "cpu", "--verbose"]
    assert "Engine: plain" in run(*infer).stderr
    said = "Using float32" if obstacle("openvino-bfloat16") else "Engine: openvino-bfloat16"
    assert said in run(*infer, "--precision", "bfloat16").stderr
    assert before == {file: file.stat().st_mtime_ns for file in model_dir.rglob("*")}


@pytest.mark.parametrize("single_use", [False, True])
def test_the_head_turns_embeddings_into_the_probabilities(tmp_path, photos, single_use):
    model = paddlecnn.load(untrained(tmp_path / "model"))
    model.engine.single_use = single_use
    paths, graph = sorted(photos.rglob("*.*g")), model.record.graph
    vectors = model.embed(paths)
    weight, bias = (model.engine.weights()[p.name] for p in graph.parameters_of(graph.head))
    wanted = [prediction.probabilities for prediction in model.predict(paths)]
    logits = (vectors @ weight.T + bias) / model.record.temperature
    np.testing.assert_allclose(softmax(logits), wanted, atol=1e-5)
    np.testing.assert_allclose(model.embed(paths[1]), vectors[1], atol=1e-5)
    assert model.embed([]).shape == (0, 16)
    with pytest.raises(BadImage, match=r"notes\.txt"):
        model.embed([paths[0], photos / "notes.txt"])
