"""These need timm, in this environment or in that of PADDLECNN_TIMM_PYTHON."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from paddlecnn_timm.network import convert_weights
from paddlecnn_timm.traces import PYTHON_VARIABLE, timm_python, trace_file
from PIL import Image

import paddlecnn
from paddlecnn.backend.forward import Forward
from paddlecnn.plugin import Pretrained
from paddlecnn.registry.models import load_model
from paddlecnn.store.pretrained import load_pretrained

needs_timm = pytest.mark.skipif(
    not (os.environ.get(PYTHON_VARIABLE) or find_spec("timm")), reason="needs timm and PyTorch"
)
# One small network of each family, and of each way of converting.
NETWORKS = [
    "convmixer_1024_20_ks9_p14", "convnext_atto", "cs3darknet_s", "darknet17", "densenet121",
    "dla46_c", "dpn48b", "efficientnet_lite0", "fasternet_t0", "ghostnet_050", "lcnetv2_small",
    "inception_next_atto", "inception_v3", "legacy_xception", "mobilenetv4_conv_small_035",
    "mobileone_s0", "regnety_002", "repghostnet_050", "res2net50_48w_2s", "resnet10t", "rexnet_100",
    "starnet_s050", "tf_mobilenetv3_small_075",
]  # fmt: skip
SIDE = 96


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PADDLECNN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def pytorch(tmp_path_factory):
    """A folder with each network's weights and logits. Their traces go into the cache."""
    folder = tmp_path_factory.mktemp("pytorch")
    coarse = np.random.default_rng(0).integers(0, 256, (4, 5, 5, 3), np.uint8)
    images = np.stack([Image.fromarray(each).resize((SIDE, SIDE)) for each in coarse])
    np.save(folder / "images.npy", np.ascontiguousarray(images.transpose(0, 3, 1, 2)))
    script = Path(__file__).with_name("reference.py")
    subprocess.run([timm_python(), script, folder, *NETWORKS], check=True)
    for name in NETWORKS:
        trace_file(name).parent.mkdir(exist_ok=True)
        shutil.copy(folder / f"{name}.json", trace_file(name))
    yield folder
    shutil.rmtree(folder)


def logits_of(name, file, images):
    model = load_model("timm", {"name": name})
    graph = model.build(images.shape[1:], 10)
    declared = Pretrained("", convert=convert_weights)
    return Forward(graph, load_pretrained(declared, file, graph))(images)


@needs_timm
@pytest.mark.parametrize("name", NETWORKS)
def test_the_logits_are_timms(name, pytorch):
    expected, images = np.load(pytorch / f"{name}.npy"), np.load(pytorch / "images.npy")
    assert expected.std(axis=0).max() > 0.1, "the images must matter"
    found = logits_of(name, pytorch / f"{name}.safetensors", images)
    np.testing.assert_allclose(found, expected, atol=1e-3, rtol=0)


@needs_timm
def test_a_grey_image_counts_as_three_equal_channels_in_every_branch(pytorch):
    grey, file = np.load(pytorch / "images.npy")[:, :1].copy(), pytorch / "mobileone_s0.safetensors"
    expected = logits_of("mobileone_s0", file, grey.repeat(3, axis=1))
    np.testing.assert_allclose(logits_of("mobileone_s0", file, grey), expected, atol=1e-3)


@needs_timm
def test_a_traced_network_fine_tunes_and_predicts_without_pytorch(pytorch, tmp_path, monkeypatch):
    monkeypatch.setenv(PYTHON_VARIABLE, str(tmp_path / "gone"))
    name, labels = "tf_mobilenetv3_small_075", np.arange(60) % 2
    images = np.random.default_rng(0).integers(0, 128, (60, 32, 32, 3), np.uint8)
    images[labels == 1, :, :, 0] += 127
    result = paddlecnn.train(
        "timm", (images, labels), model_options={"name": name}, input="3x64x64", epochs=1,
        pretrained=pytorch / f"{name}.safetensors", fine_tune="all", out=tmp_path / "model",
        listener=None,
    )  # fmt: skip
    assert result.history.steps and result.test_accuracy == 1
    assert result.model.predict(images[1]).label == "1"
    assert name in json.dumps(json.loads((result.model_dir / "model.json").read_text()))
    assert "torch" not in sys.modules


@needs_timm
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("resnetv2_50d_gn", r"'stem\.norm1' \(GroupNormAct\) needs the function group_norm"),
        ("regnety_16", "no such network. Did you mean 'regnety_"),
    ],
)
def test_other_networks_are_refused(name, words):
    with pytest.raises(paddlecnn.PaddleCNNError, match=words):
        load_model("timm", {"name": name}).build((3, 224, 224), 2)


@needs_timm
def test_the_weights_mean_and_std_are_those_of_the_tag():
    weights = load_model("timm", {"name": "resnet50d.ra4_e3600_r224_in1k"}).info.pretrained
    assert weights.repository == "timm/resnet50d.ra4_e3600_r224_in1k"
    assert (weights.mean, weights.deviation) == ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))


@pytest.mark.parametrize(
    ("name", "words"), [("resnet34", "pip install 'timm"), ("../x", "not one of timm's names")]
)
def test_without_timm_the_error_says_what_to_do(name, words, tmp_path, monkeypatch):
    monkeypatch.setenv(PYTHON_VARIABLE, str(tmp_path / "gone"))
    with pytest.raises(paddlecnn.PaddleCNNError, match=words):
        load_model("timm", {"name": name}).build((3, 224, 224), 2)
