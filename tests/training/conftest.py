import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from training.tiny import MODEL, write_npz

import paddlecnn
from paddlecnn.backend.runtime import settings
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.store.model_dir import read_model

SHORT = {"epochs": 40, "batch_size": 16, "threads": 1, "augment": "strong"}


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """For networks this small, a second thread would only wait."""
    monkeypatch.setattr(settings.current, "threads", 1)


@pytest.fixture
def clock(monkeypatch):
    """A clock that starts at 1000, and moves only by a second for each training step."""
    clock, step = SimpleNamespace(now=1000.0), TrainStep.step

    def step_of_one_second(*arguments, **keywords):
        clock.now += 1
        step(*arguments, **keywords)

    monkeypatch.setattr(time, "time", lambda: clock.now)
    monkeypatch.setattr(TrainStep, "step", step_of_one_second)
    return clock


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    return write_npz(tmp_path_factory.mktemp("data") / "tiny.npz")


@pytest.fixture(scope="session")
def unbroken(tiny_data, tmp_path_factory):
    """The weights of the run that `start` starts."""
    out = tmp_path_factory.mktemp("unbroken")
    paddlecnn.train(MODEL, tiny_data, out=out, listener=None, **SHORT)
    return read_model(out)[1]


@pytest.fixture
def start(tiny_data):
    """Start a short run in a process group of its own, and read its notes up to some words."""
    processes = []

    def begin(out, until, *more):
        options = [f"--{name.replace('_', '-')}={value}" for name, value in SHORT.items()]
        command = ["train", "--model", MODEL, "--data", tiny_data, "--out", out, *options, *more]
        process = subprocess.Popen(
            [sys.executable, "-m", "paddlecnn", *map(str, command)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=os.name == "posix",
        )
        processes.append(process)
        assert any(line.startswith(until) for line in process.stderr), f"no line says '{until}'"
        return process

    yield begin
    for process in processes:
        process.kill()
        process.communicate()
