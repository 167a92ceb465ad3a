import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub.constants as hub
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save, save_file

from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.weights import initial_weights
from paddlecnn.plugin import Pretrained
from paddlecnn.registry.models import load_model
from paddlecnn.store import pretrained
from paddlecnn.store.pretrained import load_pretrained

DECLARED = Pretrained("nobody/convnet")


def convnet(channels=3, classes=10):
    return load_model("convnet").build((channels, 32, 32), classes)


WEIGHTS = initial_weights(convnet(), seed=0)


@pytest.fixture
def file(tmp_path):
    save_file(WEIGHTS | {"steps": np.array(7)}, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.fixture
def hub_at(monkeypatch, tmp_path):
    """Point the hub's client at a port on loopback, with empty caches and endless timeouts."""

    def point(port):
        address = f"http://127.0.0.1:{port}"
        route = "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(hub, "ENDPOINT", address)
        monkeypatch.setattr(hub, "HUGGINGFACE_CO_URL_TEMPLATE", address + route)
        monkeypatch.setattr(hub, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(hub, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hub, "HF_HUB_DISABLE_XET", False)
        monkeypatch.delenv("HF_HUB_DISABLE_XET", raising=False)
        monkeypatch.setattr(hub, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(hub, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(hub, "HF_HUB_ETAG_TIMEOUT", 1_000_000)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("PADDLECNN_DATA", str(tmp_path / "data"))

    return point


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "mobilenetv3-small", "efficientnet-b0"])
def test_logits_are_timms(name, reference):
    from paddlecnn.backend.forward import Forward

    model, folder = load_model(name), reference("timm-reference")
    declared = model.info.pretrained
    reference(f"{declared.repository}/{declared.file}")
    expected = json.loads((folder / "logits.json").read_text())[declared.repository]
    image = np.asarray(Image.open(folder / "input.png").convert("RGB")).transpose(2, 0, 1)
    graph = model.build(image.shape, 1000).normalized(declared.mean, declared.deviation)
    logits = Forward(graph, load_pretrained(declared, None, graph))(image[None].copy())
    assert graph.trainable_count == expected["parameters"]
    np.testing.assert_allclose(logits[0], expected["logits"], rtol=0, atol=1e-3)


def test_other_classes_leave_out_the_head_alone(file):
    assert load_pretrained(None, file, convnet()).keys() == WEIGHTS.keys()
    loaded = load_pretrained(None, file.parent, convnet(classes=3))
    assert WEIGHTS.keys() - loaded.keys() == {"head.weight", "head.bias"}


def test_a_grey_network_sees_what_the_colour_one_sees_in_a_grey_image(file):
    from paddlecnn.backend.forward import Forward

    grey = np.random.default_rng(0).integers(0, 256, (2, 1, 32, 32), np.uint8)
    adapted = Forward(convnet(1), load_pretrained(None, file, convnet(1)))(grey)
    np.testing.assert_allclose(adapted, Forward(convnet(), WEIGHTS)(grey.repeat(3, 1)), atol=1e-4)


def test_wrong_files_are_named_for_what_they_are(file):
    with pytest.raises(
        PaddleCNNError, match=r"another network.*'conv1.weight', should be 32x3x5x5"
    ):
        load_pretrained(None, file, load_model("cifarnet").build((3, 32, 32), 10))
    with pytest.raises(PaddleCNNError, match="declares no pretrained weights"):
        load_pretrained(None, None, convnet())
    with pytest.raises(PaddleCNNError, match="no weights file"):
        load_pretrained(DECLARED, file.with_name("other"), convnet())
    for content in (file.read_bytes()[:-1], b"", b"PK\x03\x04 a PyTorch archive"):
        file.write_bytes(content)
        with pytest.raises(PaddleCNNError, match=r"not a whole \.safetensors file"):
            load_pretrained(None, file, convnet())


def test_weights_download_once_and_from_the_mirror_alone(hub_at):
    content, requests = save(WEIGHTS), []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.command, self.path))
            self.send_response(200)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("X-Xet-Hash", "b" * 64)
            self.send_header("X-Xet-Refresh-Route", f"http://127.0.0.1:{server.server_port}/xet")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        hub_at(server.server_port)
        first = load_pretrained(DECLARED, None, convnet())
        server.shutdown()
    assert ("GET", "/nobody/convnet/resolve/main/model.safetensors") in requests
    assert ("GET", "/xet") not in requests and not hub.HF_HUB_DISABLE_XET
    for loaded in (first, load_pretrained(DECLARED, None, convnet())):
        np.testing.assert_array_equal(loaded["conv2.weight"], WEIGHTS["conv2.weight"])


@pytest.mark.parametrize("fault", ["refuses", "never answers"])
def test_an_unreachable_hub_names_a_place_that_then_works(fault, hub_at, tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "HUB_SECONDS", 0.2)
    place = tmp_path / "data/nobody/convnet/model.safetensors"
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if fault == "never answers":
            port.listen()
        hub_at(port.getsockname()[1])
        with pytest.raises(PaddleCNNError) as error:
            load_pretrained(DECLARED, None, convnet())
        assert "Check the mirror that HF_ENDPOINT names" in str(error.value)
        assert str(place) in str(error.value)
        place.parent.mkdir(parents=True)
        save_file(WEIGHTS, place)
        assert load_pretrained(DECLARED, None, convnet()).keys() == WEIGHTS.keys()


def test_a_plugin_carries_and_converts_its_own_weights(tmp_path):
    save_file(
        {f"old.{name}": -value for name, value in WEIGHTS.items()}, tmp_path / "own.safetensors"
    )

    def convert(stored, shapes):
        return {name: -stored[f"old.{name}"] for name in shapes}

    declared = Pretrained(tmp_path, "own.safetensors", convert=convert)
    np.testing.assert_equal(load_pretrained(declared, None, convnet()), WEIGHTS)
