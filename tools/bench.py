"""Time paddlecnn beside its peers, in turns and on the same cores, and print a Markdown table.

Needs PyTorch and the [onnx] extra. Rows that read CIFAR-10 or dogs-vs-cats need PADDLECNN_DATA.
A ratio above 1 means that paddlecnn is faster.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import median

import psutil

TOOLS = Path(__file__).parent
SCRATCH = tempfile.TemporaryDirectory()
PADDLECNN = [sys.executable, "-m", "paddlecnn"]
OURS = [sys.executable, TOOLS / "bench_ours.py"]
PEER = [sys.executable, TOOLS / "bench_peer.py"]
# The peers get the allocator settings that paddlecnn gives itself.
PEER_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
# Model, input, batch size, and enough steps for a few seconds.
TRAININGS = [
    ("vgg13", "3x32x32", 128, 30),
    ("convnet", "3x32x32", 128, 200),
    ("cifarnet", "3x32x32", 128, 200),
    ("lenet5", "1x32x32", 128, 500),
    ("speednet", "3x32x32", 128, 50),
    ("resnet18", "3x224x224", 32, 10),
    ("mobilenetv3-small", "3x224x224", 32, 20),
    ("vgg-mini", "3x32x32", 20, 800),
    ("convnet", "3x50x50", 512, 25),
]
# Our size and epochs; then the peer's size, epochs and batch size.
SPEEDNETS = {"78.6%": ("tiny", 1, "tiny", 1, 128), "90%": ("large", 3, "small", 5, 250)}
CLASSIFIERS = {"vgg13": "3x32x32", "convnet": "3x32x32", "resnet18": "3x224x224"}


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float
    output: str

    @property
    def number(self) -> float:
        return float(self.output.split()[-1])


def run(*command: object, watch_memory: bool = False) -> Run:
    """Run a command. Its memory is the most that its processes held together."""
    environment = os.environ | (PEER_ENVIRONMENT if PEER[1] in command else {})
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=errors, env=environment, cwd=SCRATCH.name
        )
        while watch_memory and process.poll() is None:
            with suppress(psutil.Error):
                family = [parent := psutil.Process(process.pid), *parent.children()]
                peak = max(peak, sum(p.memory_info().rss for p in family))
            time.sleep(0.25)
        status, seconds = process.wait(), time.perf_counter() - start
        for file in output, errors:
            file.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{errors.read()}")
        return Run(seconds, peak / 1e6, output.read())


def in_turns(rounds: int, *commands: list, watch_memory: bool = False) -> list[list[Run]]:
    turns = [[run(*c, watch_memory=watch_memory) for c in commands] for _ in range(rounds)]
    return [list(runs) for runs in zip(*turns, strict=True)]


def training(model: str, input: str, size: int, steps: int, options: argparse.Namespace) -> list:
    job = ["train", model, input, size, steps]
    device = "cuda" if options.place == "gpu" else "cpu"
    ours, peer = [*OURS, *job, options.place, options.lowering], [*PEER, *job, device]
    sides = in_turns(options.rounds, ours, peer, watch_memory=True)
    speeds = [median(r.number for r in runs) for runs in sides]
    memory = [max(r.megabytes for r in runs) for runs in sides]
    cells = [f"{s:,.0f} images/s, {m:,.0f} MB" for s, m in zip(speeds, memory, strict=True)]
    return [*cells, speeds[0] / speeds[1]]


@cache
def saved(model: str) -> str:
    """A barely trained model directory, with its ONNX export beside it."""
    brief = ["--data", "glyphs", "--limit", 68, "--epochs", 1, "--input", CLASSIFIERS[model]]
    run(*PADDLECNN, "train", "--model", model, *brief, "--out", model)
    run(*PADDLECNN, "export", model, "--to", "onnx", "--out", f"{model}-onnx")
    return model


def classifying(model: str, count: int, options: argparse.Namespace) -> list:
    folder = saved(model)
    sides = in_turns(
        options.rounds,
        [*OURS, "classify", folder, count],
        [*PEER, "classify_torch", folder, count],
        [*PEER, "classify_onnx", f"{folder}-onnx/model.onnx", count],
    )
    ours, torch, onnx = (median(r.number for r in runs) for runs in sides)
    peer, name = max((torch, "PyTorch"), (onnx, "onnxruntime"))
    show = (lambda speed: f"{1000 / speed:.2f} ms") if count == 1 else "{:,.0f} images/s".format
    return [show(ours), f"{show(peer)} ({name})", ours / peer]


def commands(ours: list, peer: list, options: argparse.Namespace, rounds: int = 0) -> list:
    sides = in_turns(rounds or options.rounds, [*PADDLECNN, *ours], peer)
    seconds = [median(r.seconds for r in runs) for runs in sides]
    cells = [f"{s:.3g} s" for s in seconds]
    if ours[0] == "train":
        cells[0] += ", " + re.search(r"[\d.]+%", sides[0][0].output)[0]
        cells[1] += f", {sides[1][0].number:.2%}"
    return [*cells, seconds[1] / seconds[0]]


def inferring(model: str, photos: Path, options: argparse.Namespace) -> list:
    folder = saved(model)
    return commands(["infer", folder, photos], [*PEER, "infer", folder, photos], options)


def rows() -> Iterator[tuple[str, Callable[[argparse.Namespace], list]]]:
    for model, input, size, steps in TRAININGS:
        yield f"train {model}, {input}, batch {size}", partial(training, model, input, size, steps)
    for model, input in CLASSIFIERS.items():
        count = 64 if "224" in input else 1024
        yield f"classify arrays, {model}", partial(classifying, model, count)
        yield f"classify one image, {model}", partial(classifying, model, 1)
    yield "--help", partial(commands, ["--help"], [sys.executable, "-c", "import click"], rounds=15)
    if "PADDLECNN_DATA" not in os.environ:
        return
    photos = Path(os.environ["PADDLECNN_DATA"], "dogs-vs-cats").absolute()
    yield "infer one photo, vgg13", partial(inferring, "vgg13", min(photos.rglob("*.jpg")))
    for model in ("vgg13", "resnet18"):
        yield f"infer 2,400 photos, {model}", partial(inferring, model, photos)
    model = "mobilenetv3-small"
    ours = ["train", "--model", model, "--pretrained", "--data", photos]
    yield f"{model} --pretrained", partial(commands, ours, [*PEER, "frozen_head", model, photos])
    for goal, (size, epochs, *peers) in SPEEDNETS.items():
        ours = ["train", "--model", "speednet", "-M", f"size={size}", "--epochs", epochs]
        yield f"speednet to {goal}", partial(commands, ours, [*PEER, "speednet", *peers])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the rows that match this")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side")
    parser.add_argument("--place", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--lowering", choices=["tuned", "plain"], default="tuned")
    options = parser.parse_args()
    if options.place == "gpu":
        from paddlecnn.backend.places import gpu_obstacle

        if obstacle := gpu_obstacle(0):
            print(f"Skipped, with no usable GPU: {obstacle}")
            return
    print("| Work | paddlecnn | Peer | Ratio |\n| --- | --- | --- | --- |")
    for name, measure in rows():
        if re.search(options.pattern, name) and (
            options.place == "cpu" or measure.func is training
        ):
            ours, peer, ratio = measure(options)
            print(f"| {name} | {ours} | {peer} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
