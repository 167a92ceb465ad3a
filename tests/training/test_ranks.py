"""Several ranks on the CPU. Each test has a network of its own, from which nothing gets out."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from training.tiny import MODEL, assert_same_weights, train_here

from paddlecnn.store.files import read_tensors
from paddlecnn.store.model_dir import read_model
from paddlecnn.training import checkpoint

PADDLECNN = [sys.executable, "-m", "paddlecnn"]


@contextmanager
def namespace(name):
    """A new network namespace with loopback alone. Gives the words that run a command in it."""
    add = ["ip", "netns", "add", name]
    if not shutil.which("ip") or subprocess.run(add, capture_output=True).returncode:
        pytest.skip("needs iproute2, and the right to make a network namespace")
    try:
        subprocess.run(["ip", "-n", name, "link", "set", "lo", "up"], check=True)
        yield ["ip", "netns", "exec", name]
    finally:
        subprocess.run(["ip", "netns", "delete", name], check=True)


@pytest.fixture
def spawn():
    with ExitStack() as stack:

        def start(*command, **more):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = stack.enter_context(
                subprocess.Popen(list(map(str, command)), **pipes, **more)
            )
            stack.callback(process.terminate)
            return process

        yield start


@pytest.fixture
def isolated(spawn):
    with namespace(f"paddlecnn-{os.getpid()}") as inside:
        yield lambda *command: spawn(*inside, *command)


def finished(process):
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, output + errors
    return output


def training(data, out, *more):
    return "train", "--model", MODEL, "--data", data, "--out", out, "--place=cpu", *more


# 70 images in batches of 23 divide unevenly, and so do the 31 of the test split.
WITHOUT_NORM = "-M", "norm=false", "--epochs=2", "--batch-size=23", "--json"


def assert_matches_one_process(out, summary, data, tmp_path):
    options = {"model_options": {"norm": False}, "epochs": 2, "batch_size": 23}
    alone = train_here(tmp_path / "alone", data, **options)
    for name, value in read_model(out)[1].items():
        np.testing.assert_allclose(value, alone.weights[name], atol=1e-4)
    assert (summary["test_count"], summary["test_accuracy"]) == (31, alone.test.accuracy)
    assert summary["calibration_error"] == pytest.approx(alone.test.calibration_error, abs=1e-4)


def test_two_processes_match_one_on_the_joined_batch(isolated, tiny_data, tmp_path):
    out = tmp_path / "pair"
    output = finished(
        isolated(*PADDLECNN, *training(tiny_data, out, *WITHOUT_NORM, "--processes=2"))
    )
    assert_matches_one_process(out, json.loads(output), tiny_data, tmp_path)


def test_ranks_hold_equal_weights_and_the_mean_of_their_statistics(isolated, tmp_path):
    from training.ranks import first_step

    finished(isolated(sys.executable, Path(__file__).with_name("ranks.py"), tmp_path))
    for lowering in ("tuned", "plain"):
        for moment in ("first", "last"):
            ranks = [read_tensors(tmp_path / f"{lowering}-{moment}-{rank}")[0] for rank in (0, 1)]
            assert_same_weights(*ranks)
        found = read_tensors(tmp_path / f"{lowering}-first-0")[0]
        halves = [first_step(lowering, rows=rows).state() for rows in (slice(4), slice(4, 8))]
        statistics = [name for name in found if "running" in name]
        for name in statistics:
            np.testing.assert_allclose(found[name], (halves[0][name] + halves[1][name]) / 2, 1e-5)
        assert len(statistics) == 2


def test_a_dead_rank_ends_the_job_which_then_resumes_exactly(isolated, tiny_data, tmp_path):
    def run(out):
        options = "--processes=2", "--epochs=30", "--batch-size=16"
        return isolated(*PADDLECNN, *training(tiny_data, tmp_path / out, *options))

    def resume():
        return isolated(*PADDLECNN, "train", "--resume", "--out", tmp_path / "broken")

    process = run("broken")
    assert any(line.startswith("Epoch 2") for line in process.stderr)
    family = [parent := psutil.Process(process.pid), *parent.children()]
    for member in family:
        member.suspend()
    sockets = [
        line.split()[1]
        for table in ("tcp", "tcp6", "udp", "udp6")
        for line in Path(f"/proc/{process.pid}/net/{table}").read_text().splitlines()[1:]
    ]
    max(family[1:], key=lambda worker: worker.pid).kill()
    for member in family:
        member.resume()
    assert {address.partition(":")[0] for address in sockets} == {"0100007F"}  # 127.0.0.1
    errors = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and "Traceback" not in errors
    assert "Rank 1 failed. The worker process was ended by SIGKILL" in errors
    assert "--resume" in errors and not any(member.is_running() for member in family)

    process = resume()
    assert any(line.startswith("Epoch") for line in process.stderr)
    process.send_signal(signal.SIGTERM)
    errors = process.communicate(timeout=60)[1]
    assert f"after step {checkpoint.read_checkpoint(tmp_path / 'broken').position.step}." in errors
    finished(resume())
    finished(run("whole"))
    assert_same_weights(*(read_model(tmp_path / out)[1] for out in ("broken", "whole")))


def test_the_launcher_across_two_networks(spawn, tiny_data, tmp_path):
    names, hosts = [f"paddlecnn-{os.getpid()}-{side}" for side in "ab"], ["10.77.0.1", "10.77.0.2"]
    with namespace(names[0]) as first, namespace(names[1]) as second:
        commands = [f"ip -n {names[0]} link add wire type veth peer name wire netns {names[1]}"]
        for name, host in zip(names, hosts, strict=True):
            commands += [f"ip -n {name} address add {host}/24 dev wire"]
            commands += [f"ip -n {name} link set wire up"]
        for command in commands:
            subprocess.run(command.split(), check=True)
        machines = []
        for rank, inside in enumerate((first, second)):
            (home := tmp_path / f"machine{rank}").mkdir()
            launch = (
                f"-m paddle.distributed.launch --nnodes 2 --rank {rank} --nproc_per_node 1 "
                f"--master {hosts[0]}:8090 --host {hosts[rank]} {sys.executable} -m paddlecnn"
            )
            environment = os.environ | {"GLOO_SOCKET_IFNAME": "wire", "no_proxy": "*"}
            arguments = *launch.split(), *training(tiny_data, "out", *WITHOUT_NORM)
            machines.append(spawn(*inside, sys.executable, *arguments, cwd=home, env=environment))
        output = [finished(machine) for machine in machines][0]  # noqa: RUF015
    summary = json.loads(next(line for line in output.splitlines() if line.startswith('{"model')))
    assert_matches_one_process(tmp_path / "machine0" / "out", summary, tiny_data, tmp_path)
    assert not (tmp_path / "machine1" / "out").exists()
