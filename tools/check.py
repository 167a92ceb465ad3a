"""Install what the checks need, and run ruff, mypy, import-linter and pytest.

Other arguments go to pytest. Tests that need reference data look in the folder PADDLECNN_DATA.
"""

import argparse
import configparser
import platform
import re

import wine
from environment import ROOT, install, run

# Between them, these call every library that paddlecnn requires.
SHORT_TESTS = [
    "tests/data/test_decode.py",
    "tests/data/test_downloads.py",
    "tests/data/test_layouts.py",
    "tests/data/test_lists.py",
    "tests/data/test_scale.py",
    "tests/inference/test_infer.py",
    "tests/inference/test_paddlex.py",
    "tests/inference/test_reports.py",
    "tests/inference/test_serve.py",
    "tests/inference/test_export.py::test_every_op_exports_both_ways",
    "tests/models/test_pretrained.py",
    "tests/training/test_formats.py",
]


def check_everything(paddle: str, for_pytest: list[str]) -> None:
    # PyPI's GPU wheel is Paddle 2.6, and it runs on the CPU too.
    system, machine = platform.system(), platform.machine()
    gpu = paddle == "2.6" and system in ("Linux", "Windows") and machine in ("x86_64", "AMD64")
    extra, wheel = ("gpu,nccl", "paddlepaddle-gpu") if gpu else ("cpu", "paddlepaddle")
    projects = [f".[{extra},onnx,serve,heif,dev]", *sorted(ROOT.glob("plugins/*/"))]
    editable = [f"--editable={project}" for project in projects]
    programs = install(f".venv-{paddle}", f"{wheel}=={paddle}.*", *editable)
    run(programs / "ruff", "check", ".")
    run(programs / "ruff", "format", "--check", ".")
    run(programs / "mypy")
    run(programs / "lint-imports")
    run(programs / "pytest", *for_pytest)


def check_lowest(for_pytest: list[str]) -> None:
    project = "--editable=.[cpu,onnx,serve,heif]"
    programs = install(".venv-lowest", "--no-compile", project, *lowest_pins(), "httpx", "pytest")
    run(programs / "pytest", *(for_pytest or SHORT_TESTS))


def lowest_pins() -> list[str]:
    """`name==version` for each `name>=version` that setup.cfg asks a CPU user to install."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", "utf-8")
    extras = setup["options.extras_require"]
    lists = [setup["options"]["install_requires"]]
    lists += [extras[name] for name in extras if name not in ("gpu", "dev")]
    return ["==".join(pin) for pin in re.findall(r"([\w.-]+)>=([\d.]+)", "\n".join(lists))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--paddle", choices=["3.3", "2.6"], default="3.3")
    kind.add_argument(
        "--lowest", action="store_true", help="run a short test on the lowest declared versions"
    )
    kind.add_argument(
        "--wine", action="store_true", help="check the Windows wheels under Wine, on Linux"
    )
    options, for_pytest = parser.parse_known_args()
    if options.lowest:
        check_lowest(for_pytest)
    elif options.wine:
        wine.check(for_pytest)
    else:
        check_everything(options.paddle, for_pytest)


if __name__ == "__main__":
    main()
