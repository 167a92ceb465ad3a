"""The server's limits, over real sockets on loopback."""

import contextlib
import io
import json
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse

import httpx
import numpy as np
import pytest
from PIL import Image

import paddlecnn
from paddlecnn.serving import server as server_module
from paddlecnn.serving.admission import Admission, Limits
from paddlecnn.serving.protocol import Server


def png(side):
    file = io.BytesIO()
    Image.new("1", (side, side)).save(file, "png")
    return file.getvalue()


SMALL, MEDIUM, LARGE = png(16), png(2000), png(5000)


class Running:
    """A server on a thread of this process, so that a test can choose its limits."""

    def __init__(self, model, port, stack):
        self.model, self.port, self._stack = model, port, stack
        self.log = []

    def send(self, data):
        connection = self._stack.enter_context(socket.create_connection(("127.0.0.1", self.port)))
        connection.settimeout(60)
        connection.sendall(data)
        return connection

    def upload(self, body, length=None, query=""):
        """Send a request. With a `length` that is more than the body's, it stalls."""
        head = f"POST /predict{query} HTTP/1.1\r\nHost: x\r\nContent-Length: {length or len(body)}"
        connection = self.send(f"{head}\r\n\r\n".encode() + body)
        # When this is answered, the server has seen the request above.
        assert answer(self.send(b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n")).status == 200
        return connection


def answer(connection):
    response = HTTPResponse(connection)
    response.begin()
    response.json = json.loads(response.read())
    return response


@pytest.fixture(scope="module")
def model(model_dir):
    return paddlecnn.load(model_dir)


@pytest.fixture
def start(model, monkeypatch):
    monkeypatch.setattr("paddlecnn.serving.admission._STALLED_SECONDS", 0.1)

    def start(upload_bytes=100_000, **limits):
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        running = Running(model, listener.getsockname()[1], stack)
        admission = Admission(Limits(upload_bytes, **limits))
        app = server_module.create_app(model, admission, running.log.append)
        running.server = Server(app, admission)
        stopped = stack.enter_context(ThreadPoolExecutor(1)).submit(running.server.run, [listener])
        stack.callback(stopped.result, 60)
        stack.callback(setattr, running.server, "should_exit", True)
        return running

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def slow_decoding(start, model, monkeypatch):
    """Medium and large images are decoded only once this event is set."""
    release, pixels = threading.Event(), np.zeros(model.preprocessing.input, "u1")

    def decode(content, preprocessing=None):
        assert content == SMALL or release.wait(60)
        return pixels

    monkeypatch.setattr(server_module, "decode", decode)
    monkeypatch.setattr(model, "decode_to_explain", lambda c: (decode(c), Image.new("RGB", (9, 9))))
    yield release
    release.set()


def test_a_stalled_upload_gets_408_and_stalled_headers_are_dropped(start):
    server = start(silent_seconds=0.5)
    headers = server.send(b"POST /predict HTTP/1.1\r\nHo")
    response = answer(server.upload(b"x", length=10))
    assert response.status == 408 and "paused" in response.json["detail"]
    assert headers.recv(1) == b""


def test_an_upload_has_a_deadline_even_if_it_is_never_silent_for_long(start):
    response = answer(start(upload_seconds=0.1).upload(b"x", length=10))
    assert response.status == 408 and "took over" in response.json["detail"]


def test_when_bytes_run_out_a_stalled_upload_makes_room(start):
    server = start(upload_bytes=1000, total_bytes=2000)
    stalled = [server.upload(bytes(size), length=1000) for size in (999, 990)]
    time.sleep(0.2)
    assert answer(server.upload(SMALL)).status == 200
    response = answer(stalled[0])
    assert (response.status, response.getheader("Retry-After")) == (503, "1")
    stalled[1].sendall(bytes(10))
    assert answer(stalled[1]).status == 400  # It was kept, and is no image.


def test_when_places_run_out_a_stalled_upload_makes_room(start):
    server = start(requests=1)
    stalled = server.upload(b"x", length=10)
    time.sleep(0.2)
    assert answer(server.upload(SMALL)).status == 200
    assert answer(stalled).status == 503


def test_a_full_queue_gets_503_and_then_recovers(start, slow_decoding):
    server = start(requests=2)
    waiting = [server.upload(LARGE) for _ in range(2)]
    assert answer(server.upload(SMALL)).status == 503
    slow_decoding.set()
    assert [answer(connection).status for connection in waiting] == [200, 200]
    assert answer(server.upload(SMALL)).status == 200


def test_an_image_waits_only_so_long_for_a_decoder(start, slow_decoding):
    server = start(queue_seconds=0.3)
    both = [server.upload(LARGE) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        answers = [pool.submit(answer, connection) for connection in both]
        for future in answers:
            future.add_done_callback(lambda _: slow_decoding.set())
    assert sorted(future.result().status for future in answers) == [200, 503]


@pytest.mark.parametrize("query", ["", "?heatmap=true"])
def test_larger_images_do_not_hold_up_a_small_one(start, slow_decoding, query):
    server = start()
    held = [server.upload(image, query=query) for image in [MEDIUM, LARGE] * 5]
    assert answer(server.upload(SMALL)).status == 200
    slow_decoding.set()
    assert {answer(connection).status for connection in held} == {200}


def test_stopping_answers_what_it_can_and_refuses_the_rest(start, slow_decoding):
    server = start(shutdown_seconds=30)
    stalled, working = server.upload(b"x", length=10), server.upload(LARGE)
    server.server.should_exit = True
    assert "stopping" in answer(stalled).json["detail"]
    slow_decoding.set()
    assert answer(working).status == 200


def test_stopping_does_not_wait_for_slow_work(start, slow_decoding):
    server = start(shutdown_seconds=0.1)
    working = server.upload(LARGE)
    server.server.should_exit = True
    assert answer(working).status == 503


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to handle")
def test_sigterm_ends_the_command_despite_a_stalled_upload(model_dir):
    command = [sys.executable, "-m", "paddlecnn", "serve", model_dir, "--port", "0"]
    with contextlib.ExitStack() as stack:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        stack.enter_context(process)
        stack.callback(process.kill)
        server = Running(None, int(process.stdout.readline().rpartition(b":")[2]), stack)
        stalled = server.upload(b"x", length=10)
        process.send_signal(signal.SIGTERM)
        assert answer(stalled).status == 503
        assert b"Traceback" not in process.communicate(timeout=60)[1]


def test_a_visitor_is_shown_no_local_path(start, model, monkeypatch):
    server = start()
    nan = np.full((1, 3), np.nan, "f4")
    monkeypatch.setattr(model.engine, "runner", lambda *job: lambda images: (nan, None))
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with httpx.Client(base_url=f"http://127.0.0.1:{server.port}", trust_env=False) as client:
        failed = client.post("/predict", content=SMALL, timeout=60)
        heic = client.post("/predict", content=b"\0\0\0\x18ftypheic" + bytes(50), timeout=60)
        shown = [failed, heic, *map(client.get, ["/", "/docs", "/health", "/openapi.json"])]
    assert (failed.status_code, heic.status_code) == (500, 400) and "HEIC" in heic.text
    for path in (str(model.folder.parent), sys.executable):
        assert any(path in line for line in server.log)
        assert not any(path in response.text for response in shown)
