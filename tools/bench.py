"""Time paddlecnn beside its peers, in turns and on the same cores, and print a Markdown table.

Needs PyTorch, timm, OpenVINO and the [onnx] extra. Rows that read public data need
PADDLECNN_DATA. A ratio above 1 means that paddlecnn is faster than the fastest peer, which is
named first. A figure with no unit is images a second.
"""

import argparse
import json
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
from statistics import mean, median

import psutil
from bench_peer import precisions, shape_of

from paddlecnn.registry import finder
from paddlecnn.registry.models import load_model

TOOLS = Path(__file__).resolve().parent
PADDLECNN = [sys.executable, "-m", "paddlecnn"]
OURS = [sys.executable, TOOLS / "bench_ours.py"]
PEER = [sys.executable, TOOLS / "bench_peer.py"]
EXPERT = [sys.executable, TOOLS / "bench_expert.py"]
if DATA := os.environ.get("PADDLECNN_DATA"):  # The commands run in another folder.
    DATA = Path(DATA).absolute()
    os.environ["PADDLECNN_DATA"] = str(DATA)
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
    ("efficientnet-b0", "3x224x224", 8),
    ("convnext-tiny", "3x160x160", 16),
    ("lenet-mnist", "1x28x28", 128),
    ("vgg-mini", "3x32x32", 20),
    ("vgg13", "3x32x32", 20),
    ("speednet", "1x20x20", 512),
    ("convnet", "3x50x50", 512),
    ("catdognet", "3x50x50", 64),
    ("alexnet", "3x224x224", 32),
    ("resnet50", "3x224x224", 8),
    ("densenet", "3x32x32", 64),
    ("densenet121", "3x224x224", 8),
    ("shufflenet", "3x224x224", 20),
]
# Our size and epochs; then the peer's size, epochs and batch size.
SPEEDNETS = {"78.6%": ("micro", 1, "tiny", 1, 128), "90%": ("small", 6, "small", 5, 250)}

Line = tuple[str, str, str, float]
"""What the line adds to its row's name, our figure, the peers' figures, and the ratio."""


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float
    output: str

    @property
    def number(self) -> float:
        return float(self.output.split()[-1])


def run(*command: object, watch_memory: bool = False, cache: str = "") -> Run:
    """Run a command. Its memory is the most that its processes held together."""
    environment = os.environ | (PEER_ENVIRONMENT if command[1] in (PEER[1], EXPERT[1]) else {})
    if cache:
        environment["PADDLECNN_CACHE"] = cache
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=errors, env=environment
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


def multiplications(model: str, shape: tuple[int, ...]) -> int:
    return load_model(model).build(shape, 10).total_multiplications


def images_a_second(speed: float) -> str:
    return f"{speed:,.{int(speed < 100)}f}"


def versus(
    detail: str,
    ours: float,
    peers: dict[str, float],
    show: Callable[[float], str] = images_a_second,
) -> Line:
    """Speeds, with the fastest peer first."""
    ranked = sorted(peers, key=peers.__getitem__, reverse=True)
    figures = ", ".join(f"{name} {show(peers[name])}" for name in ranked)
    return detail, show(ours), figures, ours / peers[ranked[0]]


def training(model: str, input: str, size: int, options: argparse.Namespace) -> Iterator[Line]:
    work = 3 * multiplications(model, shape_of(input))
    # Each side stops after a few seconds, so this is an upper bound.
    images = min(4 * peak() / (work + 5e6), MOST_DATA_BYTES / prod(shape_of(input)))
    job = ["train", model, input, size, max(10, int(images / size))]
    ours = [*OURS, *job, options.place]
    if options.against == "plain":
        peers = {"plain lowering": [*ours, "plain", "auto"]}
    else:
        names = precisions() if options.place == "cpu" else ["float16"]
        peers = {f"PyTorch {name}": [*PEER, *job, DEVICES[options.place], name] for name in names}
    tuned_for_cpu = (options.place, options.lowering) == ("cpu", "tuned")
    own = [options.precision] if options.precision else precisions() if tuned_for_cpu else ["auto"]
    jobs = {precision: [*ours, options.lowering, precision] for precision in own} | peers
    sides = dict(
        zip(jobs, in_turns(options.rounds, *jobs.values(), watch_memory=True), strict=True)
    )
    speeds = {name: median(r.number for r in runs) for name, runs in sides.items()}
    memory = {name: f"{max(r.megabytes for r in runs):,.0f} MB" for name, runs in sides.items()}
    fastest = max(peers, key=speeds.__getitem__)
    for precision in own:
        detail, our_figure, figures, ratio = versus(
            f", {precision}", speeds[precision], {name: speeds[name] for name in peers}
        )
        yield detail, f"{our_figure}; {memory[precision]}", f"{figures}; {memory[fastest]}", ratio


@cache
def peak() -> float:
    return run(*OURS, "peak").number


def saved(model: str) -> str:
    """A barely trained model directory, with its exports beside it."""
    if not Path(f"{model}.onnx").exists():
        input = "x".join(map(str, load_model(model).info.input))
        brief = ["--data", "glyphs", "--limit", 68, "--epochs", 1, "--input", input]
        run(*PADDLECNN, "train", "--model", model, *brief, "--out", model)
        run(*PADDLECNN, "export", model, "--to", "pdmodel", "--out", f"{model}-pdmodel")
        run(*PADDLECNN, "export", model, "--to", "onnx", "--out", f"{model}.onnx")
    return model


def predicting(model: str, options: argparse.Namespace) -> Iterator[Line]:
    shape = load_model(model).info.input
    count = 1024 if shape[-1] <= 32 else 128 if shape[-1] <= 64 else 64
    count = 16 if multiplications(model, shape) > 3e8 and shape[-1] > 64 else count
    jobs = {
        "paddlecnn": [*OURS, "predict", saved(model)],
        "PyTorch": [*PEER, "predict_torch", model],
        "onnxruntime": [*PEER, "predict_onnxruntime", f"{model}.onnx"],
        # OpenVINO fuses more of Paddle's ops than of ONNX's, such as hard swish.
        "OpenVINO": [*PEER, "predict_openvino", f"{model}-pdmodel/inference.pdmodel"],
    }
    sides = in_turns(options.rounds, *([*job, count, options.seconds] for job in jobs.values()))
    speeds: dict[str, dict[str, float]] = {}
    for name, runs in zip(jobs, sides, strict=True):
        results = [json.loads(r.output) for r in runs]
        for case in results[0]:
            speeds.setdefault(case, {})[name] = median(result[case] for result in results)
    for case, detail in ("one", "one image"), *((name, f"bulk, {name}") for name in precisions()):
        yield versus(f", {detail}", speeds[case].pop("paddlecnn"), speeds[case])


def quantizing(model: str, options: argparse.Namespace) -> Iterator[Line]:
    """`export --int8` times both of its files in onnxruntime."""
    out = ["--out", f"{model}-int8", "--overwrite", "--json"]
    command = [*PADDLECNN, "export", saved(model), "--to", "onnx", "--int8", *out]
    reports = [json.loads(r.output) for r in in_turns(options.rounds, command)[0]]
    speeds, figures = [], []
    for name in "int8", "float32":
        speeds.append(median(report[name]["images_per_second"] for report in reports))
        figures.append(f"{images_a_second(speeds[-1])}; {reports[0][name]['bytes'] / 1e6:.1f} MB")
    yield "", figures[0], f"float32 export {figures[1]}", speeds[0] / speeds[1]


def commands(ours: list, peers: dict[str, list], rounds: int) -> Iterator[Line]:
    """Whole commands, with a line for each peer."""
    our_runs, *sides = in_turns(rounds, [*PADDLECNN, *ours], *peers.values())
    our_seconds = median(r.seconds for r in our_runs)
    for name, runs in zip(peers, sides, strict=True):
        seconds = median(r.seconds for r in runs)
        our_figure, figure = f"{our_seconds:.3g} s", f"{name} {seconds:.3g} s"
        if ours[0] == "train":
            our_figure += ", " + re.search(r"[\d.]+%", our_runs[0].output)[0]
            figure += f", {runs[0].number:.2%}"
        yield "", our_figure, figure, seconds / our_seconds


def inferring(model: str, photos: Path, options: argparse.Namespace) -> Iterator[Line]:
    """A line for each precision of ours, against PyTorch in the faster of its own."""
    ours = [*PADDLECNN, "infer", saved(model), photos, "--no-mirror-views", "--precision"]
    names = precisions() if photos.is_dir() else ["float32"]
    peers = {f"PyTorch {name}": [*PEER, "infer", model, photos, name] for name in names}
    jobs = {name: [*ours, name] for name in names} | peers
    sides = dict(zip(jobs, in_turns(options.rounds, *jobs.values()), strict=True))
    rates = {name: 1 / median(r.seconds for r in runs) for name, runs in sides.items()}
    for name in names:
        theirs = {peer: rates[peer] for peer in peers}
        yield versus(f", {name}", rates[name], theirs, show=lambda rate: f"{1 / rate:.3g} s")


def fine_tuning(folder: Path, options: argparse.Namespace) -> Iterator[Line]:
    """`train` with no options and an empty cache, against an expert's script. A turn is a seed."""
    ours, theirs = [], []
    for seed in range(options.rounds):
        with tempfile.TemporaryDirectory() as scratch:
            command = [*PADDLECNN, "train", "--data", folder, "--seed", seed, "--json"]
            ours.append(run(*command, "--out", f"{scratch}/out", cache=scratch, watch_memory=True))
        theirs.append(run(*EXPERT, folder, seed))
    accuracy = mean(json.loads(r.output)["test_accuracy"] for r in ours)
    our_seconds, seconds = (median(r.seconds for r in runs) for runs in (ours, theirs))
    yield (
        "",
        f"{accuracy:.1%} in {our_seconds:.0f} s; {max(r.megabytes for r in ours):,.0f} MB",
        f"timm {mean(r.number for r in theirs):.1%} in {seconds:.0f} s",
        seconds / our_seconds,
    )


def rows() -> Iterator[tuple[str, Callable[[argparse.Namespace], Iterator[Line]]]]:
    def whole(ours: list, peers: dict[str, list], rounds: int = 0) -> Callable:
        return lambda options: commands(ours, peers, rounds or options.rounds)

    for model, input, size in TRAININGS:
        yield f"train {model}, {input}, batch {size}", partial(training, model, input, size)
    for plugin in finder.installed("model"):
        if plugin.built_in:
            yield f"predict {plugin.name}", partial(predicting, plugin.name)
    for model in ("convnext-tiny", "resnet18"):
        yield f"int8 {model}", partial(quantizing, model)
    yield "--help", whole(["--help"], {"import click": [sys.executable, "-c", "import click"]}, 15)
    if not DATA:
        return
    for test in sorted(DATA.glob("transfer/*/test")):
        yield f"photos, {test.parent.name}", partial(fine_tuning, test.parent)
    photos = DATA / "dogs-vs-cats"
    for model in ("vgg13", "mobilenetv3-small", "convnext-tiny"):
        one = min(photos.rglob("*.jpg"))
        yield f"infer one photo, {model}", partial(inferring, model, one)
    for model in ("convnet", "vgg13", "mobilenetv3-small", "resnet18", "convnext-tiny"):
        yield f"infer 2,400 photos, {model}", partial(inferring, model, photos)
    model = "mobilenetv3-small"
    ours = ["train", "--model", model, "--pretrained", "--data", photos]
    yield f"{model} --pretrained", whole(ours, {"PyTorch": [*PEER, "frozen_head", model, photos]})
    for goal, (size, epochs, *theirs) in SPEEDNETS.items():
        ours = ["train", "--model", "speednet", "-M", f"size={size}", "--epochs", epochs]
        peers = {f"PyTorch {name}": [*PEER, "speednet", *theirs, name] for name in precisions()}
        yield f"speednet to {goal}", whole(ours, peers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the rows that match this")
    parser.add_argument("--list", action="store_true", help="name the rows, and run none")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side")
    parser.add_argument("--seconds", type=float, default=1, help="for each timing of a prediction")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the models between runs")
    parser.add_argument("--place", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--lowering", choices=["tuned", "plain"], default="tuned")
    parser.add_argument("--precision", help="of our training; by default, each that the CPU has")
    parser.add_argument("--against", choices=["peer", "plain"], default="peer", help="in training")
    options = parser.parse_args()
    only_training = (options.place, options.against) != ("cpu", "peer")
    chosen = {
        name: measure
        for name, measure in rows()
        if re.search(options.pattern, name) and (name.startswith("train ") or not only_training)
    }
    if options.list:
        print(*chosen, sep="\n")
        return
    if options.place == "gpu":
        from paddlecnn.backend.runtime.devices import gpu_obstacle

        if obstacle := gpu_obstacle(0):
            print(f"Skipped, with no usable GPU: {obstacle}")
            return
    if "bfloat16" not in precisions():
        print("This processor has no bfloat16 instructions, so every side runs in float32.\n")
    print("| Work | paddlecnn | Peers | Ratio |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(options.keep or temporary)
        folder.mkdir(parents=True, exist_ok=True)
        os.chdir(folder)
        for name, measure in chosen.items():
            for detail, ours, peers, ratio in measure(options):
                print(f"| {name}{detail} | {ours} | {peers} | {ratio:.2f} |", flush=True)
        os.chdir(TOOLS)


if __name__ == "__main__":
    main()
