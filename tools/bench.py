"""Time paddlecnn beside its peers, in turns and on the same cores, and print a Markdown table.

Needs PyTorch and the [onnx] extra. Rows that read CIFAR-10 or dogs-vs-cats need PADDLECNN_DATA.
A ratio above 1 means that paddlecnn is faster. "Of peak" is the work that direct convolution would
do in paddlecnn's time, as a share of what large matrix products do. It can pass 100%.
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
from math import prod
from pathlib import Path
from statistics import median

import psutil
from bench_peer import shape_of

from paddlecnn.registry.models import load_model

TOOLS = Path(__file__).parent
SCRATCH = tempfile.TemporaryDirectory()
PADDLECNN = [sys.executable, "-m", "paddlecnn"]
OURS = [sys.executable, TOOLS / "bench_ours.py"]
PEER = [sys.executable, TOOLS / "bench_peer.py"]
MOST_DATA_BYTES = 100e6
DEVICES = {"cpu": "cpu", "gpu": "cuda"}
# The peers get what paddlecnn gives itself: a heap that keeps freed memory, and huge pages.
PEER_ENVIRONMENT = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
# Model, input and batch size. The last three need plugins/paddlecnn-densenet.
TRAININGS = [
    ("vgg13", "3x32x32", 128),
    ("convnet", "3x32x32", 128),
    ("cifarnet", "3x32x32", 128),
    ("lenet5", "1x32x32", 128),
    ("speednet", "3x32x32", 128),
    ("resnet18", "3x224x224", 32),
    ("mobilenetv3-small", "3x224x224", 32),
    ("lenet-mnist", "1x28x28", 128),
    ("vgg-mini", "3x32x32", 20),
    ("vgg13", "3x32x32", 20),
    ("speednet", "1x20x20", 512),
    ("convnet", "3x50x50", 512),
    ("catdognet", "3x50x50", 64),
    ("alexnet", "3x224x224", 32),
    ("resnet50", "3x224x224", 8),
    ("efficientnet-b0", "3x224x224", 8),
    ("densenet", "3x32x32", 64),
    ("densenet121", "3x224x224", 8),
    ("shufflenet", "3x224x224", 20),
]
# Our size and epochs; then the peer's size, epochs and batch size.
SPEEDNETS = {"78.6%": ("micro", 1, "tiny", 1, 128), "90%": ("small", 7, "small", 5, 250)}
CLASSIFIERS = {
    "vgg13": "3x32x32",
    "convnet": "3x32x32",
    "resnet18": "3x224x224",
    "speednet": "3x32x32",
    "mobilenetv3-small": "3x224x224",
    "alexnet": "3x224x224",
}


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


def multiplications(model: str, input: str, **options: str) -> int:
    return load_model(model, options).build(shape_of(input), 10).total_multiplications


@cache
def peak() -> float:
    return run(*OURS, "peak").number


def training(model: str, input: str, size: int, options: argparse.Namespace) -> list:
    work = 3 * multiplications(model, input)
    # Each side stops after a few seconds, so this is an upper bound.
    images = min(4 * peak() / (work + 5e6), MOST_DATA_BYTES / prod(shape_of(input)))
    steps = max(10, int(images / size))
    job = ["train", model, input, size, steps]
    ours, peer = [*OURS, *job, options.place], [*PEER, *job, DEVICES[options.place]]
    peer = [*ours, "plain"] if options.against == "plain" else peer
    sides = in_turns(options.rounds, [*ours, options.lowering], peer, watch_memory=True)
    speeds = [median(r.number for r in runs) for runs in sides]
    memory = [max(r.megabytes for r in runs) for runs in sides]
    cells = [
        f"{s:,.{int(s < 100)}f} images/s, {m:,.0f} MB" for s, m in zip(speeds, memory, strict=True)
    ]
    return [*cells, speeds[0] / speeds[1], speeds[0] * work]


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
    work = multiplications(model, CLASSIFIERS[model])
    show = (lambda speed: f"{1000 / speed:.3g} ms") if count == 1 else "{:,.0f} images/s".format
    return [show(ours), f"{show(peer)} ({name})", ours / peer, ours * work]


def commands(
    ours: list, peer: list, work: float, options: argparse.Namespace, rounds: int = 0
) -> list:
    sides = in_turns(rounds or options.rounds, [*PADDLECNN, *ours], peer)
    seconds = [median(r.seconds for r in runs) for runs in sides]
    cells = [f"{s:.3g} s" for s in seconds]
    if ours[0] == "train":
        cells[0] += ", " + re.search(r"[\d.]+%", sides[0][0].output)[0]
        cells[1] += f", {sides[1][0].number:.2%}"
    return [*cells, seconds[1] / seconds[0], work / seconds[0]]


def inferring(model: str, photos: Path, options: argparse.Namespace) -> list:
    folder = saved(model)
    work = max(1, len(list(photos.rglob("*.jpg")))) * multiplications(model, CLASSIFIERS[model])
    return commands(["infer", folder, photos], [*PEER, "infer", folder, photos], work, options)


def rows() -> Iterator[tuple[str, Callable[[argparse.Namespace], list]]]:
    for model, input, size in TRAININGS:
        yield f"train {model}, {input}, batch {size}", partial(training, model, input, size)
    for model, input in CLASSIFIERS.items():
        count = 64 if "224" in input else 1024
        yield f"classify arrays, {model}", partial(classifying, model, count)
        yield f"classify one image, {model}", partial(classifying, model, 1)
    yield (
        "--help",
        partial(commands, ["--help"], [sys.executable, "-c", "import click"], 0, rounds=15),
    )
    if "PADDLECNN_DATA" not in os.environ:
        return
    photos = Path(os.environ["PADDLECNN_DATA"], "dogs-vs-cats").absolute()
    yield "infer one photo, vgg13", partial(inferring, "vgg13", min(photos.rglob("*.jpg")))
    for model in ("convnet", "vgg13", "mobilenetv3-small", "resnet18"):
        yield f"infer 2,400 photos, {model}", partial(inferring, model, photos)
    model = "mobilenetv3-small"
    ours = ["train", "--model", model, "--pretrained", "--data", photos]
    peer, work = [*PEER, "frozen_head", model, photos], 2400 * multiplications(model, "3x224x224")
    yield f"{model} --pretrained", partial(commands, ours, peer, work)
    for goal, (size, epochs, *peers) in SPEEDNETS.items():
        ours = ["train", "--model", "speednet", "-M", f"size={size}", "--epochs", epochs]
        work = (150_000 * epochs + 10_000) * multiplications("speednet", "3x32x32", size=size)
        yield f"speednet to {goal}", partial(commands, ours, [*PEER, "speednet", *peers], work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the rows that match this")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side")
    parser.add_argument("--place", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--lowering", choices=["tuned", "plain"], default="tuned")
    parser.add_argument("--against", choices=["peer", "plain"], default="peer", help="in training")
    options = parser.parse_args()
    if options.place == "gpu":
        from paddlecnn.backend.runtime.devices import gpu_obstacle

        if obstacle := gpu_obstacle(0):
            print(f"Skipped, with no usable GPU: {obstacle}")
            return
    print(f"The CPU's matrix products peak at {2 * peak() / 1e9:.0f} GFLOP/s.\n")
    print("| Work | paddlecnn | Peer | Ratio | Of peak |\n| --- | --- | --- | --- | --- |")
    for name, measure in rows():
        if re.search(options.pattern, name) and (
            measure.func is training or (options.place, options.against) == ("cpu", "peer")
        ):
            ours, peer, ratio, rate = measure(options)
            print(f"| {name} | {ours} | {peer} | {ratio:.2f} | {rate / peak():.0%} |", flush=True)


if __name__ == "__main__":
    main()
