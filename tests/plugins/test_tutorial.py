"""From an empty folder to a trained model, in a new environment, by the tutorial's own commands."""

import json
import os
import re
import shlex
import site
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

TUTORIAL = Path(__file__).parents[2] / "docs/plugin-tutorial.md"
# pip reads PIP_NO_BUILD_ISOLATION as the value of `build_isolation`, so 0 turns that off.
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0"}


@pytest.fixture
def shell(tmp_path):
    """Runs a line in an environment that borrows this one's packages and installs into its own."""
    home, work = tmp_path / "environment", tmp_path / "work"
    work.mkdir()
    venv.create(home, symlinks=os.name != "nt")
    paths = sysconfig.get_paths(vars={"base": home, "platbase": home})
    borrowed = [f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages()]
    Path(paths["purelib"], "borrowed.pth").write_text("".join(borrowed))
    python = Path(paths["scripts"], "python")

    def run(line):
        program, *arguments = shlex.split(line)
        start = [python] if program == "python" else [python, "-m", program]
        result = subprocess.run(
            [*start, *arguments],
            cwd=work,
            env=os.environ | OFFLINE | {"PYTHONUTF8": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"},
            capture_output=True,
            encoding="utf-8",
        )
        assert result.returncode == 0, f"{line}\n{result.stdout}{result.stderr}"
        return result.stdout

    return run


def test_the_tutorial_works_and_its_model_outlives_the_plugin(shell, tmp_path):
    blocks = re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text("utf-8"), re.DOTALL)
    for language, text in blocks:
        if language == "sh":
            outputs = [shell(line) for line in text.splitlines()]
        elif language == "python":
            # Before its first edit, the scaffold passes its tests as it was generated.
            assert "22 passed" in shell("pytest shapes")
            Path(tmp_path, "work", text.splitlines()[0].removeprefix("# ")).write_text(text)
        else:
            assert text in (tmp_path / "work/shapes/setup.cfg").read_text()
    assert (tmp_path / "work/model_dir/losses.txt").read_text().count("loss") == 10
    assert "shapes" not in shell("paddlecnn models")
    labels = [json.loads(line)["label"] for line in outputs[-1].splitlines()]
    assert labels == ["ring", "frame", "disc"]
