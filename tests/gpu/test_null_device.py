"""The GPU path, on a CUDA device that holds memory and counts calls, but computes nothing.

NULL_GPU_RUN names the script that runs a command with such a device. docs/gpu.md says more.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import Image
from training.tiny import MODEL, labelled_images, train_here, write_npz

import paddlecnn
from paddlecnn.backend.runtime.installation import GPU_WHEEL, inspect
from paddlecnn.training.events import Stopped

RUN, HERE = os.environ.get("NULL_GPU_RUN"), Path(__file__).absolute().parent
pytestmark = [
    pytest.mark.skipif(not RUN, reason="needs a null CUDA device, named by NULL_GPU_RUN"),
    pytest.mark.skipif(
        bool(RUN) and not inspect().wheels.get(GPU_WHEEL, "").startswith("2.6"),
        reason="the null device needs the paddlepaddle-gpu 2.6 wheel",
    ),
]
PROGRAMS = {"float16": "The mixed-precision program", "float32": "The tuned float32 program"}


class Device:
    """Runs Python with the null device. By default, paddlecnn's checks of it are made to pass."""

    def __init__(self, folder, cache):
        self.log, self.cache = folder / "null-gpu.log", cache

    def start(self, *arguments, bypass=True, trials=False, cards=1, megabytes=16384, **more):
        paths = [HERE.parent, HERE / "null_device"] if bypass else [HERE.parent]
        environment = {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "PADDLECNN_CACHE": self.cache / ("bypassed" if bypass else "honest"),
            "SKIP_TRIALS": "" if trials else "1",
            "NULL_GPU_BUILD": self.cache,
            "NULL_GPU_LOG": self.log,
            "NULL_GPU_IDLE": 1,
            "NULL_GPU_COUNT": cards,
            "NULL_GPU_MB": megabytes,
        }
        return subprocess.Popen(
            [RUN, sys.executable, *map(str, arguments)],
            env=os.environ | {name: str(value) for name, value in (environment | more).items()},
            cwd=self.log.parent,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def python(self, *arguments, status=(0,), **settings):
        with self.start(*arguments, **settings) as process:
            try:
                stdout, stderr = process.communicate(timeout=600)
            finally:
                process.kill()
        assert process.returncode in status and "Traceback" not in stderr, stdout + stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def cli(self, *arguments, **settings):
        return self.python("-m", "paddlecnn", *arguments, **settings)

    def scenario(self, name, **settings):
        script = HERE / "null_device" / "scenarios.py"
        return json.loads(self.python(script, name, **settings).stdout)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("null-gpu")


@pytest.fixture
def device(tmp_path, cache):
    yield (device := Device(tmp_path, cache))
    assert not device.log.exists() or "REFUSED" not in device.log.read_text()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_npz(tmp_path_factory.mktemp("data") / "tiny.npz")


@pytest.fixture(scope="module")
def model_dir(data):
    return paddlecnn.train(MODEL, data, out=data.parent / "model", listener=None).model_dir


@pytest.fixture(scope="module")
def image(data):
    Image.fromarray(labelled_images(1)[0][0]).save(path := data.parent / "image.png")
    return path


def test_a_steady_step_waits_once_and_launches_few_kernels(device):
    found = device.scenario("count_steps")
    print(*(f"{name}: {counts}" for name, counts in found.items()), sep="\n")
    for name, counts in found.items():
        assert counts["launches"] > 0, name
        assert counts["waits"] <= 1 and counts["allocations"] == counts["downloads"] == 0, name
    assert found["vgg13 under Adam"]["launches"] <= 192 * 1.1  # PyTorch 2.0.1 makes 192.
    assert found["vgg13 by default"]["launches"] <= 400


def test_runs_stop_and_resume_in_both_precisions(device):
    for precision, (notes, epochs) in device.scenario("stop_and_resume").items():
        assert notes.count(f"{PROGRAMS[precision]} will train.") == 2
        assert any(note.startswith("Resuming at step 7") for note in notes) and epochs == 4


@pytest.mark.parametrize("precision", PROGRAMS)
def test_two_cards_resume_a_run_from_the_cpu(precision, device, data, tmp_path):
    with pytest.raises(Stopped):
        train_here(out := tmp_path / "out", data, MODEL, stop_after=7, epochs=3)
    options = "--resume", "--out", out, "--data", data, "--processes=2", f"--precision={precision}"
    result = device.cli("train", *options, cards=2, NULL_GPU_TRACE=1)
    assert "gpu:0, gpu:1" in result.stderr and PROGRAMS[precision] in result.stderr
    assert all(f"launch on {card} all-reduce" in device.log.read_text() for card in (0, 1))


def test_other_kinds_of_run(device):
    notes = device.scenario("train_in_other_ways")
    assert "Choosing convnext-tiny" in notes["photos"] and "The head reads" in notes["photos"]
    assert f"{PROGRAMS['float16']} will train." in notes["photos"]
    assert f"{PROGRAMS['float16']} will train." in notes["--time"]
    assert f"{PROGRAMS['float32']} will train." in notes["nn.Layer"]
    for precision, program in PROGRAMS.items():
        assert f"{program} will train." in notes[f"multi-label in {precision}"]


@pytest.mark.parametrize("command", ["infer", "eval", "explain"])
def test_a_model_runs_there(command, device, model_dir, data, image, tmp_path):
    arguments = {"eval": ["--data", data], "explain": [image, "--out", tmp_path / "heat.png"]}
    given = arguments.get(command, [image])
    assert device.cli(command, model_dir, *given, "--place=gpu", NULL_GPU_TRACE=1).stdout
    assert "launch on 0" in device.log.read_text()


def test_the_server_answers_from_there(device, model_dir, image):
    with device.start("-m", "paddlecnn", "serve", model_dir, "--port=0") as server:
        try:
            line = server.stdout.readline()
            assert "on gpu:0 at http://127.0.0.1:" in line
            with httpx.Client(base_url=line.split()[-1], trust_env=False, timeout=120) as client:
                for query in ("", "?heatmap=true"):
                    assert client.post(f"/predict{query}", content=image.read_bytes()).is_success
        finally:
            server.terminate()


def test_a_card_that_computes_nothing_is_not_trusted_to_predict(device, model_dir, image):
    result = device.cli("infer", model_dir, image, "--json", bypass=False)
    assert "disagrees with the CPU" in result.stderr and "Using the CPU instead" in result.stderr
    expected = paddlecnn.load(model_dir, place="cpu").predict(image).probability
    assert json.loads(result.stdout)["probability"] == pytest.approx(expected, abs=1e-4)

    refused = device.cli(
        "infer", model_dir, image, "--place=gpu", bypass=False, status=[1], NULL_GPU_TRACE=1
    )
    assert "disagrees with the CPU" in refused.stderr and not refused.stdout
    assert not device.log.exists() or "launch" not in device.log.read_text()  # It was remembered.

    device.cli("infer", model_dir, image, bypass=False, NULL_GPU_DRIVER=560.1, NULL_GPU_TRACE=1)
    assert "launch" in device.log.read_text()


def test_the_doctor_does_not_advise_the_precision_that_failed(device):
    report = device.cli("doctor", bypass=False, status=[1]).stdout
    assert re.search("gpu:0, float32 +FAULT", report) and "--precision float32" not in report


def test_a_failed_op_gives_a_short_message(device):
    first, advice = device.scenario("fail_an_op").splitlines()
    assert first.startswith("Paddle failed on gpu:0: The 'shape'") and "reshape2" in first
    assert "paddlecnn doctor" in advice


def test_evaluation_shrinks_its_batches_to_fit(device):
    limited, first, last, evaluated = device.scenario("evaluate_in_little_memory", megabytes=200)
    assert limited == 3 and first > last >= 1 and evaluated == 70


@pytest.mark.parametrize(
    ("megabytes", "model", "batch_size", "outcome"),
    [
        (200, "vgg13", 64, "no batch fits"),
        (200, "speednet", 256, "advice"),
        (700, "vgg13", 256, "advice"),
        (4096, "vgg13", 256, "finishes"),
    ],
)
def test_a_run_finishes_or_stops_with_a_batch_size_that_works(
    megabytes, model, batch_size, outcome, device, tmp_path
):
    images = np.random.default_rng(0).integers(0, 256, (340, 8, 8, 3), np.uint8)
    np.savez(data := tmp_path / "noise.npz", x=images, y=np.arange(340) % 2)

    def train(size):
        options = (
            "--epochs=1",
            "--input=3x64x64",
            "--batch-size",
            size,
            "--out",
            tmp_path / f"{size}",
        )
        settings = {"megabytes": megabytes, "status": [0, 1], "trials": megabytes == 200}
        return device.cli("train", "--model", model, "--data", data, *options, **settings)

    result = train(batch_size)
    assert result.returncode == (outcome != "finishes"), result.stderr
    if result.returncode:
        assert "do not fit" in result.stderr and "disagrees" not in result.stderr
        assert "will train" not in result.stderr
        advised = re.search(r"--batch-size (\d+)", result.stderr)
        assert bool(advised) == (outcome == "advice"), result.stderr
        assert not advised or train(advised[1]).returncode == 0
