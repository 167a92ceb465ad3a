"""`export --to onnx --int8`, run by onnxruntime itself."""

import json

import numpy as np
import pytest
from inference.networks import lively_weights
from PIL import Image

import paddlecnn
from paddlecnn.backend.forward import Forward
from paddlecnn.backend.inference.samples import sample_images
from paddlecnn.export import api, int8
from paddlecnn.graph.builder import build_graph
from paddlecnn.tasks import softmax

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")


def test_the_report_is_true_of_the_file(run, trained, shapes, tmp_path):
    done = run("export", trained, "--to", "onnx", "--int8", "--out", tmp_path, "--json")
    report, file = json.loads(done.stdout), tmp_path / "model.onnx"
    model = onnx.load(file)
    onnx.checker.check_model(model, full_check=True)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 13)]
    assert "classes" in {entry.key for entry in model.metadata_props}
    assert any(tensor.data_type == onnx.TensorProto.INT8 for tensor in model.graph.initializer)
    assert report["int8"]["bytes"] == file.stat().st_size

    session, classes = onnxruntime.InferenceSession(file), paddlecnn.load(trained).classes

    def classify(path):
        pixels = np.asarray(Image.open(path), "f4").transpose(2, 0, 1) / 255
        return session.run(None, {"images": pixels[None]})[0][0]

    tests = list(shapes.glob("test/*/*.png"))
    right = [classes[classify(path).argmax()] == path.parent.name for path in tests]
    assert (report["count"], report["int8"]["accuracy"]) == (len(tests), np.mean(right))
    expected = json.loads((tmp_path / "sample_expected.json").read_text("utf-8"))
    np.testing.assert_allclose(
        classify(tmp_path / "sample.png"), expected["probabilities"], atol=1e-4
    )


def test_an_export_that_loses_accuracy_is_not_kept(trained, tmp_path):
    model = paddlecnn.load(trained, "cpu")
    data = int8.int8_data(model, None, {}, print)
    held_out = {image.tobytes() for image in data.held_out.take(slice(None))}
    assert held_out.isdisjoint(image.tobytes() for image in data.calibration)
    # Ranges that are measured on one flat colour clip all that tells the shapes apart.
    flat = np.broadcast_to(data.calibration.mean((0, 2, 3), keepdims=True), data.calibration.shape)
    spoiled = int8.Int8Data(flat[:1].astype("u1"), data.held_out)
    with pytest.raises(paddlecnn.PaddleCNNError, match=r"lost .* points .* not kept"):
        api.export(model, "onnx", tmp_path, int8=lambda: spoiled)
    assert not list(tmp_path.iterdir())


def test_the_products_after_a_layer_norm_are_quantised():
    from paddlecnn.export.onnx_model import to_onnx

    def block(net, x, classes):
        x = net.conv(x, 64, 4, stride=4)
        x = x + net.conv(net.gelu(net.conv(net.layer_norm(x), 512, 1)), 64, 1)
        return net.linear(net.global_avg_pool(x), classes)

    graph = build_graph(block, (3, 16, 16), 3)
    weights, images = lively_weights(graph), sample_images(graph.input, 8)
    export = to_onnx(graph, weights, {}, for_int8=True).SerializeToString()
    quantised = int8.quantize(export, graph, images)
    assert len(quantised) < len(export) / 3
    wanted = softmax(Forward(graph, weights, lowering="plain")(images))
    for content, tolerance in (export, 1e-5), (quantised, 0.05):
        session = onnxruntime.InferenceSession(content)
        found = session.run(None, {"images": images / np.float32(255)})[0]
        np.testing.assert_allclose(found, wanted, atol=tolerance)


def test_int8_and_data_go_with_onnx_only(run, model_dir, tmp_path):
    export = ["export", model_dir, "--out", tmp_path]
    assert "needs --to onnx" in run(*export, "--to", "pdmodel", "--int8", status=2).stderr
    assert "need --int8" in run(*export, "--to", "onnx", "--data", "x", status=2).stderr
    assert "--data" in run(*export, "--to", "onnx", "--int8", status=1).stderr
