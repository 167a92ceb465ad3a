"""Exports for PaddleX and PaddleClas, and theirs for us.

The tests that run those tools need PADDLEX_PYTHON or PADDLECLAS_PYTHON: see docs/paddlex.md.
"""

import json
import os
import shutil
import subprocess
import sys

import httpx
import numpy as np
import pytest
import yaml
from inference.networks import untrained
from PIL import Image

import paddlecnn
from paddlecnn.backend.runtime.startup import paddle
from paddlecnn.data.images.decoding import decode
from paddlecnn.errors import PaddleCNNError
from paddlecnn.export.api import export
from paddlecnn.inference.paddlex.resizing import ResizeAndCrop

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
STEPS = [
    {"ResizeImage": {"resize_short": 40}},
    {"CropImage": {"size": 32}},
    {"NormalizeImage": {"scale": 1 / 255, "mean": MEAN, "std": STD, "order": ""}},
    {"ToCHWImage": None},
]
RUN_PADDLEX = """
import json, sys, paddlex
model = paddlex.create_model("ResNet18", model_dir=".")
results = model.predict(sys.argv[1:])
print(json.dumps([dict(zip(r["label_names"], map(float, r["scores"]))) for r in results]))
"""
RUN_PADDLECLAS = """
import json, sys, zlib, cv2
from paddleclas.deploy.python import predict_cls
predictor = predict_cls.ClsPredictor(predict_cls.config.get_config(sys.argv[1], show=False))
results = predictor.predict([cv2.imread(path)[..., ::-1] for path in sys.argv[2:]])
print(json.dumps([dict(zip(r["label_names"], r["scores"])) for r in results]))
"""
CHECK_LISTS = """
import json, sys
from paddlex.modules.image_classification.dataset_checker.dataset_src import check
print(json.dumps(check(".", sys.argv[1], sample_num=0)))
"""


def run_tool(tool, script, folder, *arguments):
    python = os.environ.get(f"{tool}_PYTHON") or pytest.skip(f"needs {tool}_PYTHON")
    offline = os.environ | {"PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK": "True"}
    command = [python, "-c", script, *map(str, arguments)]
    result = subprocess.run(command, cwd=folder, env=offline, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def assert_agreement(answers, model, photos):
    differences = [
        abs(score - ours.probabilities[model.classes.index(label)])
        for theirs, ours in zip(answers, model.predict(photos), strict=True)
        for label, score in theirs.items()
    ]
    print(f"Largest difference: {max(differences):.1e}")
    assert max(differences) < 0.01


@pytest.fixture
def pets(reference):
    return sorted(reference("dogs-vs-cats").rglob("*.jpg"))[::50][:20]


@pytest.fixture(scope="module")
def network():
    paddle.seed(0)
    nn = paddle.nn
    layers = nn.Conv2D(3, 4, 3, 2), nn.BatchNorm2D(4), nn.Hardswish(), nn.Flatten()
    network = nn.Sequential(*layers, nn.Linear(900, 3), nn.Softmax())
    network.eval()
    return network


@pytest.fixture(scope="module")
def saved(network, tmp_path_factory):
    """As PaddleClas exports: `jit.save`, with an input named x that is already normalised."""
    from paddlecnn.backend.runtime.paths import scratch_folder

    spec = paddle.static.InputSpec([None, 3, 32, 32], "float32", "x")
    with scratch_folder() as folder:
        paddle.jit.save(network, str(folder / "inference"), [spec])
        return shutil.copytree(folder, tmp_path_factory.mktemp("paddlex") / "saved")


@pytest.fixture
def their_export(saved, tmp_path):
    def write(steps=STEPS, post=None):
        folder = shutil.copytree(saved, tmp_path / "导出", dirs_exist_ok=True)
        settings = {
            "Global": {"model_name": "ResNet18"},
            "PreProcess": {"transform_ops": steps},
            "PostProcess": post or {"Topk": {"topk": 3, "label_list": ["猫", "dog", 180]}},
        }
        (folder / "inference.yml").write_text(yaml.safe_dump(settings))
        return folder

    return write


def test_their_export_runs_with_its_own_steps_and_labels(their_export, network, run, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 51, 3), np.uint8)
    normalised = ((pixels[4:36, 9:41] / 255 - MEAN) / STD).transpose(2, 0, 1)[None]
    expected = network(paddle.to_tensor(normalised, "float32")).numpy()[0]
    other, _, label = np.array(["猫", "dog", "180"])[expected.argsort()]
    (photo := tmp_path / "photos" / "1.png").parent.mkdir()
    Image.fromarray(pixels).save(photo)

    folder = their_export()
    found = paddlecnn.load(folder).predict(photo)
    np.testing.assert_allclose(found.probabilities, expected, atol=1e-5)
    assert json.loads(run("infer", folder, photo, "--json").stdout)["label"] == label
    (tmp_path / "list.txt").write_text(f"photos/1.png {label}\nphotos/2.png {other}\n", "utf-8")
    Image.fromarray(pixels ^ 1).save(photo.with_stem("2"))
    scores = run("eval", folder, "--data", tmp_path / "list.txt", "--json")
    assert json.loads(scores.stdout)["accuracy"] == 0.5
    refusal = run("export", folder, "--to", "pdmodel", "--out", tmp_path / "out", status=1)
    assert "only `infer`, `eval` and `serve`" in refusal.stderr


def test_their_export_is_served(their_export, photos):
    folder, photo = their_export(), photos / "2.jpg"
    command = [sys.executable, "-m", "paddlecnn", "serve", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            address = server.stdout.readline().split()[-1].decode()
            answer = httpx.post(f"{address}/predict", content=photo.read_bytes(), trust_env=False)
        finally:
            server.terminate()
    expected = paddlecnn.load(folder).predict(photo).probability
    assert answer.json()["probability"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("backend", ["cv2", "pil"])
def test_resizing_is_opencvs_or_pillows(backend, interpolation):
    cv2, random = pytest.importorskip("cv2"), np.random.default_rng(0)
    flags = {
        "bilinear": cv2.INTER_LINEAR,
        "bicubic": cv2.INTER_CUBIC,
        "lanczos": cv2.INTER_LANCZOS4,
    }
    allowed = 1 if backend == "cv2" and interpolation != "bilinear" else 0
    for height, width in random.integers(5, 200, (10, 2)).tolist():
        pixels = random.integers(0, 256, (height, width, 3), np.uint8)
        size = [round(side * (40 / min(height, width))) for side in (width, height)]
        if backend == "cv2":
            whole = cv2.resize(pixels, size, interpolation=flags[interpolation])
        else:
            whole = np.asarray(
                Image.fromarray(pixels).resize(size, Image.Resampling[interpolation.upper()])
            )
        left, top = (size[0] - 30) // 2, (size[1] - 33) // 2
        steps = ResizeAndCrop(
            (3, 33, 30), resize_to=40, backend=backend, interpolation=interpolation
        )
        found = decode(pixels, steps).transpose(1, 2, 0).astype(int)
        assert np.abs(found - whole[top : top + 33, left : left + 30]).max() <= allowed


@pytest.mark.parametrize(
    ("steps", "post", "message"),
    [
        ([{"Padv2": {}}, *STEPS], None, "preprocessing step Padv2"),
        ([{"DecodeImage": {"to_rgb": False}}, *STEPS], None, "to_rgb"),
        (STEPS[::-1], None, "in this order"),
        ([STEPS[0], *STEPS[2:]], None, "then a CropImage"),
        ([{"ResizeImage": {"size": 16}}, *STEPS[1:]], None, "larger than"),
        ([{"ResizeImage": {"size": 40, "keep_ratio": True}}, *STEPS[1:]], None, "keep_ratio"),
        ([{"ResizeImage": {"size": 40, "interpolation": "random"}}, *STEPS[1:]], None, "random"),
        ([{"ResizeImage": {"size": 9999}}, *STEPS[2:]], None, "the limit is"),
        ([{"ResizeImage": {"size": 64}}, *STEPS[2:]], None, "does not run on 3x64x64"),
        ([*STEPS[:2], {"NormalizeImage": {"scale": "exit(1)"}}, STEPS[3]], None, "not a number"),
        (STEPS, {"MultiLabelThreshOutput": {}}, "MultiLabelThreshOutput"),
        (STEPS, {"Topk": {"label_list": ["a", "b"]}}, "names 2 classes, and the model has 3"),
        (STEPS, {"Topk": {"class_id_map_file": "../labels.txt"}}, "Copy the file there"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(their_export, steps, post, message):
    with pytest.raises(PaddleCNNError, match=message):
        paddlecnn.load(their_export(steps, post))


def test_class_names_may_be_in_a_file_or_missing_or_repeated(their_export):
    folder = their_export(post={"Topk": {"class_id_map_file": "../utils/labels.txt"}})
    (folder / "labels.txt").write_text("1 crane\n0 tiger shark\n2 crane\n")
    assert paddlecnn.load(folder).classes == ["tiger shark", "crane (1)", "crane (2)"]
    assert paddlecnn.load(their_export(post={"Topk": {"topk": 1}})).classes == ["0", "1", "2"]


def test_their_program_has_the_same_list_of_ops_as_any_other(their_export, monkeypatch):
    from paddlecnn.backend.inference import allowed_ops

    monkeypatch.setattr(allowed_ops, "ALLOWED_OPS", allowed_ops.ALLOWED_OPS - {"conv2d"})
    with pytest.raises(PaddleCNNError, match=r"does not run \(conv2d\)"):
        paddlecnn.load(their_export())


@pytest.mark.parametrize("length", [0, 10, 500, -4])
def test_a_parameter_file_that_is_cut_short_is_refused(their_export, length):
    file = their_export() / "inference.pdiparams"
    file.write_bytes(file.read_bytes()[:length])
    with pytest.raises(PaddleCNNError, match="damaged"):
        paddlecnn.load(file.parent)


def by_position(net, x, classes):
    return net.linear(net.flatten(net.avg_pool(x, 4)), classes)


@pytest.mark.parametrize("mirror_views", [False, True])
def test_our_export_describes_itself_and_holds_both_views(tmp_path, photos, mirror_views):
    folder = untrained(tmp_path / "model", by_position, (3, 20, 24), resample="lanczos")
    model = paddlecnn.load(folder, mirror_views=mirror_views)
    export(model, "paddlex", tmp_path / "out")
    for config in ("inference.yml", "inference_cls.yaml"):
        found = paddlecnn.load(tmp_path / "out").predict(photos / "1.png").probabilities
        np.testing.assert_allclose(found, model.predict(photos / "1.png").probabilities, atol=1e-5)
        (tmp_path / "out" / config).unlink()


@pytest.mark.parametrize(
    ("shape", "fit", "message"),
    [((1, 8, 8), "stretch", "grey"), ((3, 8, 8), "pad", "pad"), ((3, 8, 12), "crop", "square")],
)
def test_a_model_that_their_steps_cannot_express_is_refused(run, tmp_path, shape, fit, message):
    arguments = "export", untrained(tmp_path / "model", by_position, shape, fit=fit), "--to"
    assert message in run(*arguments, "paddlex", "--out", tmp_path / "out", status=1).stderr
    assert not (tmp_path / "out").exists()
    run(*arguments, "pdmodel", "--out", tmp_path / "out")
    assert yaml.safe_load((tmp_path / "out" / "inference.yml").read_text()) is None


def test_paddlex_agrees_on_their_export(their_export, pets):
    folder = their_export()
    assert_agreement(run_tool("PADDLEX", RUN_PADDLEX, folder, *pets), paddlecnn.load(folder), pets)


@pytest.mark.parametrize(("fit", "resample"), [("stretch", "lanczos"), ("crop", "bicubic")])
def test_paddlex_agrees_on_our_export(tmp_path, pets, fit, resample):
    """docs/paddlex.md says where the two differ: in a much smaller input, or a crop's rounding."""
    if fit == "crop":
        for photo in pets:
            Image.open(photo).resize((480, 320)).save(tmp_path / photo.name)
        pets = [tmp_path / photo.name for photo in pets]
    folder = untrained(tmp_path / "m", by_position, (3, 160, 160), fit=fit, resample=resample)
    export(model := paddlecnn.load(folder), "paddlex", tmp_path / "out")
    assert_agreement(run_tool("PADDLEX", RUN_PADDLEX, tmp_path / "out", *pets), model, pets)


@pytest.mark.parametrize(
    ("target", "config"), [("pdmodel", "inference.yml"), ("paddlex", "inference_cls.yaml")]
)
def test_paddleclas_agrees_on_our_export(model_dir, tmp_path, pets, monkeypatch, target, config):
    export(model := paddlecnn.load(model_dir), target, tmp_path)
    monkeypatch.setenv("FLAGS_enable_pir_api", "0")
    assert_agreement(run_tool("PADDLECLAS", RUN_PADDLECLAS, tmp_path, config, *pets), model, pets)


def test_paddlex_accepts_our_lists(run, pets, tmp_path):
    for index, photo in enumerate(pets):
        (folder := tmp_path / "photos" / "猫狗"[index % 2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, folder)
    run("data", "split", tmp_path / "photos", "--test", "0.2")
    found = run_tool("PADDLEX", CHECK_LISTS, tmp_path / "photos", tmp_path / "checked")
    assert (found["num_classes"], found["train_samples"], found["val_samples"]) == (2, 16, 4)
