"""Install what the checks need, and run ruff, mypy, import-linter and pytest.

Other arguments go to pytest. Tests that need reference data look in the folder PADDLECNN_DATA.
"""

import argparse
import platform

from environment import ROOT, install, run

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--paddle", choices=["3.3", "2.6"], default="3.3")
options, for_pytest = parser.parse_known_args()

# PyPI's GPU wheel is Paddle 2.6, and it runs on the CPU too.
has_gpu_wheel = platform.system() in ("Linux", "Windows") and platform.machine() in (
    "x86_64",
    "AMD64",
)
gpu = options.paddle == "2.6" and has_gpu_wheel
extra, wheel = ("gpu", "paddlepaddle-gpu") if gpu else ("cpu", "paddlepaddle")
projects = [f".[{extra},onnx,serve,heif,dev]", *sorted(ROOT.glob("plugins/*/"))]
programs = install(
    f".venv-{options.paddle}",
    f"{wheel}=={options.paddle}.*",
    *(f"--editable={project}" for project in projects),
)

run(programs / "ruff", "check", ".")
run(programs / "ruff", "format", "--check", ".")
run(programs / "mypy")
run(programs / "lint-imports")
run(programs / "pytest", *for_pytest)
