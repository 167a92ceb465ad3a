import configparser
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from paddlecnn.backend.runtime import devices, installation
from paddlecnn.backend.runtime.installation import Card, Installation
from paddlecnn.cli.main import main
from paddlecnn.doctor import examine
from paddlecnn.errors import PaddleCNNError

CPU = {"paddlepaddle": "3.3.1"}


def card(capability, driver="580.65.06"):
    return (Card("Card", capability, driver),)


def test_a_sound_install_trains_and_has_no_faults(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(installation, "_cards", tuple)
    result = CliRunner().invoke(main, ["doctor"], catch_exceptions=False)
    assert result.exit_code == 0 and result.stdout.endswith("No faults.\n")
    assert "a step agrees with the plain lowering" in result.stdout


@pytest.mark.parametrize("failure", ["raise ImportError('libgomp.so.1')", "import os; os.abort()"])
def test_a_paddle_that_does_not_import_gets_its_remedy(failure, tmp_path, monkeypatch):
    (tmp_path / "paddle.py").write_text(failure)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(installation, "inspect", lambda: Installation(CPU, ()))
    result = CliRunner().invoke(main, ["doctor"], catch_exceptions=False)
    assert result.exit_code == 1 and "FAULT" in result.stdout
    assert "pip uninstall -y paddlepaddle\n" in result.stdout and "paddlecnn[cpu]" in result.stdout
    assert "paddlecnn doctor" not in result.stdout


def test_both_wheels_are_removed_before_one_is_installed():
    both = Installation(CPU | {"paddlepaddle-gpu": "2.6.2"}, card(8.6), "linux", (3, 11))
    *_, fault = examine(both)
    _, remove, install = fault.remedy.splitlines()
    assert "installed over each other" in fault.text
    assert remove.endswith("uninstall -y paddlepaddle paddlepaddle-gpu") and "[gpu]" in install


@pytest.mark.parametrize(
    ("cards", "system", "python", "advice"),
    [
        (card(8.9), "linux", (3, 12), "paddlecnn[gpu]"),
        (card(8.9), "linux", (3, 13), "stable/cu126/"),
        (card(8.6), "win32", (3, 11), "stable/cu126/"),
        (card(8.6, "472.12"), "win32", (3, 11), "stable/cu118/"),
        (card(8.6, "535.183.01"), "linux", (3, 13), "stable/cu118/"),
        (card(8.6, "451.67"), "win32", (3, 11), "driver 452.39 or later"),
        (card(9.0, "550.40.07"), "linux", (3, 11), "driver 550.54.14 or later"),
        (card(9.0, "550.120"), "linux", (3, 11), "stable/cu126/"),
        (card(9.0), "linux", (3, 11), "stable/cu126/"),
        (card(12.0), "linux", (3, 11), "stable/cu129/"),
        (card(12.0, "570.86"), "linux", (3, 11), "driver 575 or later"),
        (card(5.2), "linux", (3, 11), "too old"),
        (card(8.6), "linux", (3, 14), "Use Python 3.13"),
        ((), "linux", (3, 11), "install NVIDIA's driver"),
        ((), "darwin", (3, 11), "no GPU build for macOS"),
    ],
)
def test_the_remedy_follows_the_card_the_system_and_python(cards, system, python, advice):
    assert advice in Installation(CPU, cards, system, python).gpu_remedy()


@pytest.mark.skipif(os.name != "posix", reason="the stand-in is a shell script")
def test_cards_are_read_from_nvidia_smi(tmp_path, monkeypatch):
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA H100 PCIe, 9.0, 550.54'")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert installation.inspect().cards == (Card("NVIDIA H100 PCIe", 9.0, "550.54"),)


@pytest.mark.parametrize(
    ("capability", "usable"),
    [((6, 0), False), ((6, 1), True), ((8, 9), True), ((9, 0), False), ((12, 0), False)],
)
def test_a_card_with_no_kernels_is_never_tried(capability, usable, monkeypatch):
    from paddlecnn.backend.runtime import versions

    paddle = sys.modules["paddle"]
    monkeypatch.setattr(versions, "compiled_architectures", lambda: [61, 70, 75, 80, 86])
    monkeypatch.setattr(paddle, "is_compiled_with_cuda", lambda: True)
    monkeypatch.setattr(paddle.device, "get_cudnn_version", lambda: 8906)
    monkeypatch.setattr(paddle.device.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(paddle.device.cuda, "get_device_capability", lambda index: capability)
    assert devices.choose_place("auto", card=1) == ("gpu:1" if usable else "cpu")
    with pytest.raises(PaddleCNNError, match="last card" if usable else "no kernels"):
        devices.choose_place("gpu", card=2)


def install_beside(folder, name, version="1.0", requires=()):
    (info := folder / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
    fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    (info / "METADATA").write_text("\n".join(["Metadata-Version: 2.1", *fields]))


@pytest.mark.parametrize("capability", [8.6, 9.0])
def test_no_advice_changes_the_libraries_of_another_package(capability, tmp_path, monkeypatch):
    install_beside(tmp_path, "nvidia-nccl-cu12", "2.27.3")
    install_beside(tmp_path, "torch", requires=['nvidia_nccl_cu12==2.27.3; os_name == "posix"'])
    install_beside(tmp_path, "paddleocr")
    install_beside(tmp_path, "bystander", requires=["nvidia-absent-cu12; extra == 'cuda'"])
    monkeypatch.syspath_prepend(tmp_path)
    installed = replace(installation.inspect(), cards=card(capability), system="linux")
    assert {"paddleocr", "torch"} <= set(
        installed.dependents
    ) and "bystander" not in installed.dependents
    for remedy in (installed.gpu_remedy(), installed.nccl_remedy()):
        reason, create, *installs = (line.strip() for line in remedy.splitlines())
        assert "torch" in reason and create.endswith("-m venv paddlecnn-gpu")
        assert all(line.startswith("paddlecnn-gpu/bin/python -m pip install") for line in installs)
        assert '"paddlecnn' in installs[-1]


def test_an_overwritten_nccl_is_found_and_restored():
    nccl = {"nvidia-nccl-cu12": "2.27.3", "nvidia-nccl-cu11": "2.19.3"}
    fault = next(finding for finding in examine(Installation(CPU, (), nccl=nccl)) if finding.remedy)
    _, remove, restore = fault.remedy.splitlines()
    assert remove.endswith("uninstall -y nvidia-nccl-cu11")
    assert restore.endswith("--force-reinstall --no-deps nvidia-nccl-cu12==2.27.3")


def test_the_gpu_extra_leaves_nccl_alone():
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[2] / "setup.cfg")
    assert "nccl" not in setup["options.extras_require"]["gpu"]
