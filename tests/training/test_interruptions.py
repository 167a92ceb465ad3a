"""Signals, kills, rivals and full disks, for the command as users run it."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from training.conftest import SHORT
from training.tiny import MODEL, assert_same_weights

import paddlecnn
from paddlecnn import PaddleCNNError
from paddlecnn.store.model_dir import read_model
from paddlecnn.training import checkpoint

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
KILLS = int(os.environ.get("PADDLECNN_TEST_KILLS", 4))
# Python runs this as each process starts. It stops the run at an exact event, however fast the
# machine is: at the n-th time that a file of this name is opened, or is moved into place.
PAUSE = """
import itertools, math, sys, time
from paddlecnn.training import checkpoint

checkpoint.SAVING_SHARE, count = math.inf, itertools.count(1)

def pause(event, arguments):
    if event == {event!r} and {name!r} in str(arguments[0]) and next(count) == {number}:
        open({paused!r}, "x").close()
        time.sleep(3600)

sys.addaudithook(pause)
"""


def resumed(out):
    paddlecnn.train(out=out, resume=True, listener=None)
    assert not (out / checkpoint.FOLDER).exists()
    return read_model(out)[1]


@pytest.mark.parametrize("trial", range(KILLS))
def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(
    trial, start, unbroken, tiny_data, tmp_path, monkeypatch
):
    moment = ("saving", "training", "finishing", "starting")[trial % 4]
    out, paused, epoch = tmp_path / "out", tmp_path / "paused", random.Random(trial).randint(2, 39)
    event, name, number = {
        "starting": ("open", ".state.safetensors.", 1),
        "training": ("open", ".state.safetensors.", epoch),
        "saving": ("os.rename", ".state.safetensors.", epoch),
        "finishing": ("os.rename", ".model.json.", 1),
    }[moment]
    script = PAUSE.format(event=event, name=name, number=number, paused=str(paused))
    (tmp_path / "sitecustomize.py").write_text(script)
    with monkeypatch.context() as patched:
        patched.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        process = start(out, "Model:")
    while not paused.exists():
        assert process.poll() is None, f"the run ended before it was {moment}"
        time.sleep(0.01)
    workers = psutil.Process(process.pid).children()  # A finishing run may have none left.
    # A worker must also end when its parent alone is killed.
    (os.killpg if moment == "saving" else os.kill)(process.pid, signal.SIGKILL)
    process.wait()
    with suppress(psutil.NoSuchProcess):
        while workers and workers[0].status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)

    assert any(out.glob("**/.*.partial")) == (event == "os.rename")
    if moment == "starting":
        with pytest.raises(PaddleCNNError, match="No checkpoint exists yet"):
            resumed(out)
        paddlecnn.train(MODEL, tiny_data, out=out, listener=None, **SHORT)
    else:
        with pytest.raises(PaddleCNNError, match="--resume"):
            paddlecnn.load(out)
        resumed(out)
    assert_same_weights(read_model(out)[1], unbroken)
    assert not any(out.glob("**/*.partial"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_prints_the_command_that_resumes(
    number, start, unbroken, cli, tiny_data, tmp_path
):
    out = tmp_path / "my run"
    process = start(out, "Epoch 1")
    os.killpg(process.pid, number)
    errors = process.stderr.read()
    assert process.wait() == 1 and "Traceback" not in errors
    assert f"after step {checkpoint.read_checkpoint(out).position.step}." in errors
    assert errors.endswith(f"paddlecnn train --resume --out '{out}'\n")

    with pytest.raises(PaddleCNNError, match="holds an unfinished run"):
        paddlecnn.train(MODEL, tiny_data, out=out)
    for name, value, began in [("epochs", 41, "with --epochs 40"), ("lr", 0.1, "without --lr")]:
        with pytest.raises(PaddleCNNError, match=f"began {began}, and cannot resume with {value}"):
            paddlecnn.train(out=out, resume=True, **{name: value})
    cli("train", "--resume", "--out", out, "--epochs", 40, "--place", "cpu", cwd=tmp_path)
    assert_same_weights(read_model(out)[1], unbroken)
    with pytest.raises(PaddleCNNError, match="is a finished model"):
        resumed(out)


def test_a_second_run_is_kept_out_and_a_crash_becomes_a_message(start, tiny_data, tmp_path):
    process = start(tmp_path, "Epoch 2", "--epochs=100000")
    for resume in (False, True):
        with pytest.raises(PaddleCNNError, match="Another run is writing"):
            paddlecnn.train(MODEL, tiny_data, out=tmp_path, resume=resume)
    (worker,) = psutil.Process(process.pid).children()
    worker.send_signal(signal.SIGSEGV)
    errors = process.stderr.read()
    assert process.wait() == 1 and "Traceback" not in errors
    assert "ended by SIGSEGV" in errors and "--resume" in errors


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_leaves_the_last_checkpoint_good(small_disk, start, unbroken):
    out, filler = small_disk / "out", small_disk / "filler"
    process = start(out, "Epoch 2")
    os.killpg(process.pid, signal.SIGSTOP)
    filler.write_bytes(bytes(shutil.disk_usage(small_disk).free))
    os.killpg(process.pid, signal.SIGCONT)
    with filler.open("ab", buffering=0) as file:  # Take any room that a replaced checkpoint frees.
        while process.poll() is None:
            with suppress(OSError):
                file.write(bytes(4096))
            time.sleep(0.001)
    errors = process.stderr.read()
    assert "No space left" in errors and "--resume" in errors and "Traceback" not in errors
    with pytest.raises(PaddleCNNError, match="Make room"):
        resumed(out)
    filler.unlink()
    assert_same_weights(resumed(out), unbroken)


def test_a_read_only_disk_is_found_before_any_work(small_disk):
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    with pytest.raises(PaddleCNNError, match=r"Cannot write to .*Read-only.*another --out"):
        paddlecnn.train(MODEL, "no-such-data", out=small_disk / "out")
