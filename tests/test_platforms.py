"""What differs between systems: paths, permissions and the limits of containers."""

import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from inference.networks import untrained

from paddlecnn import system
from paddlecnn.backend.inference.predictor import Predictor
from paddlecnn.backend.runtime import paths
from paddlecnn.backend.runtime.installation import NEWEST_PYTHON
from paddlecnn.errors import PaddleCNNError

MB = 1 << 20
NO_LIMIT_IN_V1 = 2**63 - 4096


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Stand in for the kernel's files, on a machine with 16 cores."""

    def mount(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(system, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(system, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(system.psutil, "cpu_count", lambda logical=True: 16)
    monkeypatch.setattr(system.psutil.Process, "cpu_affinity", lambda _: range(16), raising=False)
    return mount


def quota(folder, time):
    return {f"{folder}/cpu.cfs_quota_us": time, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/pod/job", {"pod/cpu.max": "250000 100000", "pod/job/cpu.max": "max 100000"}, 3),
        ("0::/pod", {"other/cpu.max": "100000 100000"}, 16),
        ("3:cpu,cpuacct:/docker/1f", quota("cpu", 400_000), 4),
        ("3:cpu:/job\n2:cpuset:/\n0::/", quota("cpu", -1) | quota("cpu/job", 150_000), 2),
        ("3:cpu:/", quota("cpu", -1), 16),
    ],
)
def test_threads_keep_within_the_cpu_quota(cgroups, own, files, cores):
    cgroups(own, files)
    assert system.usable_cores() == cores


@pytest.mark.parametrize(
    ("own", "files", "free"),
    [
        (
            "0::/pod/job",
            {
                "pod/job/memory.max": "max",
                "pod/memory.max": 64 * MB,
                "pod/memory.current": 60 * MB,
                "pod/memory.stat": f"anon 1\nactive_file {10 * MB}\ninactive_file {20 * MB}",
            },
            34 * MB,
        ),
        (
            "4:memory:/job\n0::/",
            {
                "memory/memory.limit_in_bytes": NO_LIMIT_IN_V1,
                "memory/job/memory.limit_in_bytes": 64 * MB,
                "memory/job/memory.usage_in_bytes": 24 * MB,
                "memory/job/memory.stat": f"total_active_file 0\ntotal_inactive_file {4 * MB}",
            },
            44 * MB,
        ),
        ("4:memory:/docker/1f", {"memory/memory.limit_in_bytes": 64 * MB}, 64 * MB),
    ],
)
def test_free_memory_is_the_limit_less_what_cannot_be_reclaimed(cgroups, own, files, free):
    cgroups(own, files)
    assert system.free_memory() == free


def test_a_model_is_saved_and_run_whatever_the_folders_are_called(tmp_path, monkeypatch):
    # A zero-width space makes a path that is kept from Paddle on every system.
    temporary, folder = tmp_path / "临时\u200b", tmp_path / "模型\u200b"
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    assert not paths.paddle_can_open(temporary)
    images = np.random.default_rng(0).integers(0, 256, (2, 3, 16, 16), np.uint8)
    found, expected = (
        Predictor(next(file for file in model.glob("inference.*") if file.suffix != ".pdiparams"))
        for model in (untrained(folder), untrained(tmp_path / "plain"))
    )
    np.testing.assert_array_equal(found(images), expected(images))
    assert {f.name for f in folder.iterdir()} == {f.name for f in (tmp_path / "plain").iterdir()}
    assert not any(temporary.iterdir())


def test_a_file_that_paddle_did_not_write_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr("paddle.static.save_inference_model", lambda *_, **__: None)
    with pytest.raises(PaddleCNNError, match="Paddle did not write inference"):
        untrained(tmp_path / "model")
    assert not (tmp_path / "model" / "model.json").exists()


def test_a_staged_folder_has_the_usual_permissions(tmp_path):
    (tmp_path / "usual").mkdir()
    with system.staging_folder(tmp_path) as staging:
        staging.rename(tmp_path / "staged")
    assert (tmp_path / "staged").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_the_tools_refuse_a_python_that_has_no_paddle_before_installing(tmp_path, monkeypatch):
    install = runpy.run_path(str(Path(__file__).parents[1] / "tools/environment.py"))["install"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="Paddle has no wheel"):
        patch.setattr(sys, "version_info", (3, NEWEST_PYTHON[1] + 1, 0))
        install(str(tmp_path / "environment"))
    assert not any(tmp_path.iterdir())
