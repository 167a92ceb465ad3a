import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from paddlecnn.backend.runtime import settings
from paddlecnn.cli.main import main

REFERENCE = os.environ.get("PADDLECNN_DATA")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keep the tests out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PADDLECNN_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PADDLECNN_DATA", REFERENCE or str(tmp_path_factory.mktemp("no-data")))
        yield


@pytest.fixture(scope="session")
def reference():
    """The path of a named set in the reference data; skips the test if it is not there."""

    def find(name):
        if not REFERENCE or not Path(REFERENCE, name).exists():
            pytest.skip(f"needs {name} in the folder PADDLECNN_DATA")
        return Path(REFERENCE, name)

    return find


@pytest.fixture(scope="session")
def cli():
    """Run the command in a new process, and check its exit status and that no traceback shows."""

    def run(*arguments, status=0, cwd=None, env=None):
        result = subprocess.run(
            [sys.executable, "-m", "paddlecnn", *map(str, arguments)],
            capture_output=True,
            encoding="utf-8",
            cwd=cwd,
            env=os.environ | {"PYTHONUTF8": "1"} | (env or {}),
            timeout=600,
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


@pytest.fixture
def run():
    """Like `cli`, but in this process, which has Paddle imported already."""

    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    yield invoke
    settings.configure()
