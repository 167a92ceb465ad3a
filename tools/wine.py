"""Runs Paddle's Windows wheel under Wine, as a user with a Chinese name: `check.py --wine`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from environment import ROOT, install, run

USER = "张三"
DRIVE = ROOT / ".venv-wine" / "drive_c"
HOME = DRIVE / "users" / USER
PYTHON = HOME / "Python" / "python.exe"
TOLERANCE = 1e-4
PLATFORM_TESTS = [
    "tests/test_platforms.py",
    "tests/data/test_cache.py",
    "tests/data/test_commands.py",
    "tests/inference/test_infer.py",
    "tests/inference/test_paddlex.py",
    "tests/training/test_formats.py",
]
DRAW_PHOTOS = """
import pathlib, numpy, PIL.Image
random = numpy.random.default_rng(0)
for channel, name in enumerate(["红", "绿", "蓝"]):
    (folder := pathlib.Path("照片", name)).mkdir(parents=True)
    for index in range(12):
        pixels = random.integers(0, 200, (6, 8, 3), "uint8")
        pixels[..., channel] += 30
        PIL.Image.fromarray(pixels).resize((80, 60)).save(folder / f"图{index}.png")
"""


def check(for_pytest: list[str]) -> None:
    if missing := [tool for tool in ("wine", "micromamba", "ld") if not shutil.which(tool)]:
        sys.exit(f"This check needs {' and '.join(missing)}. See docs/platforms.md.")
    linux = install(".venv-3.3", "paddlepaddle==3.3.*", "--editable=.[cpu]") / "python"
    os.environ.update(
        USER=USER,
        LC_ALL="C.UTF-8",
        PYTHONPATH=str(ROOT),
        WINEPREFIX=str(DRIVE.parent),
        WINEDEBUG="-all",
        # No .NET and no browser; and Microsoft's C library, since Wine's lacks some functions.
        WINEDLLOVERRIDES="mscoree,mshtml=;ucrtbase=n,b",
    )
    os.environ.pop("PADDLECNN_CACHE", None)  # The default one is under the user's name.
    if not PYTHON.exists():
        install_python()
    install_wheels(linux)
    if not for_pytest:
        with tempfile.TemporaryDirectory(prefix="项目", dir=HOME) as folder:
            main_job(linux, Path(folder))
    with start(ROOT, "pytest", *(for_pytest or PLATFORM_TESTS)) as pytest:
        for line in pytest.stdout:
            print(line, end="", flush=True)
    sys.exit(pytest.returncode)


def start(folder: Path, module: str, *arguments: str) -> subprocess.Popen:
    """With pipes on all sides, since Python does not start under Wine with a file for a stream."""
    return subprocess.Popen(
        ["wine", PYTHON, "-m", module, *arguments],
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )


def install_python() -> None:
    run("wine", "wineboot", "--init")
    create = "micromamba create --yes --quiet --platform win-64 --channel conda-forge python=3.11"
    run(*create.split(), "--prefix", PYTHON.parent)
    # Wheels written in Rust call a function that Wine 8 has only under its older name.
    exports = PYTHON.with_name("bcryptprimitives.def")
    exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
    run("ld", "-m", "i386pep", "--dll", "--entry=0", "-o", exports.with_suffix(".dll"), exports)


def install_wheels(linux: Path) -> None:
    """With Linux's pip, which knows this machine's index and certificates."""
    wanted, installed = (ROOT / "setup.cfg").read_bytes(), PYTHON.with_name("setup.cfg")
    if installed.exists() and installed.read_bytes() == wanted:
        return
    target = PYTHON.parent / "Lib" / "site-packages"
    shutil.rmtree(target, ignore_errors=True)
    options = "--quiet --no-compile --platform win_amd64 --python-version 3.11 --only-binary :all:"
    # pip goes by the system that it runs on, so it would leave out colorama.
    wheels = [".[cpu,onnx,serve]", "paddlepaddle==3.3.*", "colorama", "httpx", "pytest"]
    run(linux, "-m", "pip", "install", *options.split(), "--target", target, *wheels)
    installed.write_bytes(wanted)


def main_job(linux: Path, folder: Path) -> None:
    """Train, infer, eval, export and serve on Windows, and compare the answers with Linux's."""
    windows = ["wine", str(PYTHON)]

    def paddlecnn(python: list[str], arguments: str) -> list[dict]:
        print(f"{Path(python[0]).name} -m paddlecnn {arguments}", flush=True)
        command = [*python, "-m", "paddlecnn", *arguments.split(), "--json"]
        result = subprocess.run(command, cwd=folder, capture_output=True, input=b"")
        if result.returncode or b"using the weights instead" in result.stderr:
            sys.exit(result.stderr.decode(errors="replace"))
        return [json.loads(line) for line in result.stdout.splitlines()]

    subprocess.run([linux, "-c", DRAW_PHOTOS], cwd=folder, check=True)
    paddlecnn(windows, "train --model convnet --data 照片 --epochs 2 --out 模型")
    expected = paddlecnn([str(linux)], "infer 模型 照片")
    compare("infer", paddlecnn(windows, "infer 模型 照片"), expected)

    scores = [paddlecnn(python, "eval 模型 --data 照片")[0] for python in (windows, [str(linux)])]
    if scores[0]["classes"] != scores[1]["classes"]:
        sys.exit(f"eval gives other scores on Windows than on Linux: {scores}")
    for target in ("onnx", "pdmodel", "paddlex"):  # The command runs each export itself.
        paddlecnn(windows, f"export 模型 --to {target} --out 导出/{target}")
    compare("the export", paddlecnn(windows, "infer 导出/paddlex 照片"), expected)

    with start(folder, "paddlecnn", "serve", "模型", "--port", "0") as server:
        try:
            address = next(line for line in server.stdout if "http://" in line).split()[-1]
            answers = [post(f"{address}/predict", folder / line["path"]) for line in expected]
        finally:
            server.terminate()
    compare("serve", answers, expected)


def post(address: str, image: Path) -> dict:
    request = urllib.request.Request(address, image.read_bytes(), {"Content-Type": "image/png"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)


def compare(what: str, found: list[dict], expected: list[dict]) -> None:
    differences = []
    for ours, theirs in zip(found, expected, strict=True):
        wanted = {guess["label"]: guess["probability"] for guess in theirs["top"]}
        differences += [abs(g["probability"] - wanted[g["label"]]) for g in ours["top"]]
    print(f"  {what} is within {max(differences):.1e} of Linux on {len(found)} images.", flush=True)
    if not max(differences) <= TOLERANCE:
        sys.exit(f"That is more than {TOLERANCE}.")
