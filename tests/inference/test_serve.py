import asyncio
import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest

import paddlecnn
from paddlecnn.serving.batcher import Batcher


@pytest.fixture
def client(server):
    with httpx.Client(base_url=server, trust_env=False, timeout=120) as client:
        yield client


def test_a_body_or_a_form_gives_what_infer_gives(client, model_dir, photos):
    content = (photos / "2.jpg").read_bytes()
    wanted = paddlecnn.load(model_dir).predict(content)
    for upload in (
        {"content": content},
        {"files": {"file": content}},
        {"files": {"image": content}},
    ):
        answer = client.post("/predict?top=2", **upload).json()
        assert answer["label"] == wanted.label and len(answer["top"]) == 2
        assert answer["probability"] == pytest.approx(wanted.probability, abs=1e-5)


def test_health_and_openapi(client, server, model_dir):
    assert server.startswith("http://127.0.0.1:")
    assert client.get("/health").json()["classes"] == paddlecnn.load(model_dir).classes
    operation = client.get("/openapi.json").json()["paths"]["/predict"]["post"]
    assert "multipart/form-data" in operation["requestBody"]["content"]


@pytest.mark.parametrize(
    ("upload", "status", "reason"),
    [
        ({"content": b""}, 400, "empty"),
        ({"content": b"GIF89a but no more"}, 400, "Cannot read"),
        ({"content": b"text", "params": {"heatmap": True}}, 400, "none of JPEG"),
        ({"files": {"file": (None, b"text")}}, 400, "no file"),
        ({"files": {"a": b"1", "b": b"2"}}, 400, "Too many files"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
        ({"content": bytes(100_001)}, 413, "100,000 bytes"),
        ({"content": [bytes(60_000)] * 2}, 413, "100,000 bytes"),
    ],
)
def test_a_bad_upload_is_refused_with_the_reason(client, upload, status, reason):
    response = client.post("/predict", **upload)
    assert response.status_code == status
    assert reason in response.json()["detail"]


def test_a_port_in_use_is_named(run, model_dir):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run("serve", model_dir, "--port", taken.getsockname()[1], status=1)
    assert "another --port" in result.stderr


def test_a_lone_request_runs_at_once_and_those_behind_it_share_a_batch():
    sizes, started, release = [], threading.Event(), threading.Event()

    def double(images):
        sizes.append(len(images))
        started.set()
        release.wait()
        if (images == 99).any():
            raise ValueError("spoilt")
        return images * 2

    def decoded(value):
        future = asyncio.Future()
        future.set_result(np.array(value))
        return future

    async def main(pool):
        batcher = Batcher(double, pool)
        tasks = [asyncio.create_task(batcher.classify(decoded(0)))]
        assert await asyncio.to_thread(started.wait, 60)
        tasks += [asyncio.create_task(batcher.classify(decoded(n))) for n in range(1, 6)]
        await asyncio.sleep(0)
        tasks.pop().cancel()
        release.set()
        assert await asyncio.gather(*tasks) == [0, 2, 4, 6, 8]
        with pytest.raises(ValueError, match="spoilt"):
            await batcher.classify(decoded(99))
        stuck = asyncio.create_task(batcher.classify(asyncio.Future()))
        assert await batcher.classify(decoded(7)) == 14 and not stuck.done()

    with ThreadPoolExecutor(1) as pool:
        asyncio.run(main(pool))
    assert sizes == [1, 5, 1, 1]


def test_sixteen_clients_get_their_own_answers(model_dir):
    tool = Path(__file__).parents[2] / "tools" / "load_test.py"
    output = subprocess.check_output([sys.executable, tool, model_dir, "--requests", "500"])
    result = json.loads(output)
    assert [result[key] for key in ("right", "refused", "wrong", "5xx")] == [540, 60, 0, 0]
