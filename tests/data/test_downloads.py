"""Downloads, from a server on this machine only."""

import hashlib
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from data.makers import cifar10_files, tar_bytes, write

from paddlecnn.errors import PaddleCNNError
from paddlecnn.readers import cifar
from paddlecnn.registry.datasets import open_dataset

NAME = "cifar-10-python.tar.gz"
ARCHIVE = tar_bytes(cifar10_files(), "cifar-10-batches-py/")


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A mirror with a tiny CIFAR-10, for a user who has no data yet."""
    state = SimpleNamespace(status=200, body=ARCHIVE, length=len(ARCHIVE), asked=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(self.path)
            self.send_response(state.status)
            if state.length:
                self.send_header("Content-Length", str(state.length))
            self.end_headers()
            self.wfile.write(state.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        files = {NAME: f"md5:{hashlib.md5(ARCHIVE).hexdigest()}"}
        tiny = replace(cifar.CIFAR10, host=f"{address}/origin", files=files, largest=1 << 20)
        monkeypatch.setattr(cifar, "CIFAR10", tiny)
        monkeypatch.setenv("PADDLECNN_MIRROR", f"{address}/mirror/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for variable in ("PADDLECNN_DATA", "PADDLECNN_CACHE", "HOME", "USERPROFILE"):
            monkeypatch.setenv(variable, str(tmp_path))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield state
        server.shutdown()


def test_a_set_is_downloaded_once(site):
    for _ in range(2):
        assert open_dataset("cifar10").classes == ["ship", "cat"]
    assert site.asked == [f"/mirror/cifar/{NAME}"]


def test_without_a_mirror_the_sets_own_host_serves(site, monkeypatch):
    monkeypatch.delenv("PADDLECNN_MIRROR")
    open_dataset("cifar10")
    assert site.asked == [f"/origin/cifar/{NAME}"]


@pytest.mark.parametrize("folder", [".", "cifar", ".cache/paddle/dataset/cifar"])
def test_a_copy_on_this_machine_is_used(site, tmp_path, folder):
    write(tmp_path / folder / NAME, ARCHIVE)
    assert open_dataset("cifar10").classes == ["ship", "cat"]
    assert not site.asked


@pytest.mark.parametrize("folder", ["downloads/cifar", ".cache/paddle/dataset/cifar"])
def test_half_a_file_in_a_cache_is_not_trusted(site, tmp_path, folder):
    write(tmp_path / folder / NAME, ARCHIVE[:500])
    assert open_dataset("cifar10").classes == ["ship", "cat"]
    assert len(site.asked) == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"status": 404}, "answered 404"),
        ({"body": ARCHIVE[:500]}, "connection failed|wrong checksum"),
        ({"body": b"<html>Please log in</html>", "length": None}, "wrong checksum"),
        ({"body": bytes(17 << 16), "length": None}, "larger than"),
    ],
)
def test_a_broken_download_leaves_nothing(site, tmp_path, fault, cause):
    vars(site).update(fault)
    with pytest.raises(PaddleCNNError, match=cause):
        open_dataset("cifar10")
    assert not list(tmp_path.glob("downloads/cifar/*"))


def test_offline_the_error_says_which_file_to_put_where(site, tmp_path, monkeypatch):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PADDLECNN_MIRROR", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(PaddleCNNError) as caught:
            open_dataset("cifar10")
    assert NAME in str(caught.value) and f"in {tmp_path / 'cifar'}" in str(caught.value)
