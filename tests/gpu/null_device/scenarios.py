"""Work that shares one process on the null device. Usage: scenarios.py FUNCTION"""

import ctypes
import json
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import numpy as np
from inference.networks import every_op
from msgspec.structs import replace
from safetensors.numpy import save_file
from training.tiny import splits, tiny, train_here

from paddlecnn.backend.forward import Forward
from paddlecnn.backend.objective import Adam, Objective
from paddlecnn.backend.runtime import settings
from paddlecnn.backend.runtime.session import Session
from paddlecnn.backend.runtime.startup import paddle
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.builder import build_graph
from paddlecnn.graph.weights import initial_weights
from paddlecnn.registry.models import load_model
from paddlecnn.training.config import TrainOptions
from paddlecnn.training.events import Stopped
from paddlecnn.training.learning_rates import choose_rules

COUNTERS = {"launches": 0, "downloads": 3, "device copies": 5, "waits": 7, "allocations": 9}
"""Their places in the null device's array of counts."""
LOWERINGS = {"float16": "mixed", "float32": "tuned"}
FOLDER = Path.cwd()


def counts():
    array = (ctypes.c_long * 12).in_dll(ctypes.CDLL(None), "null_gpu_counts")
    return np.array([array[place] for place in COUNTERS.values()])


def steady_step(graph, batch_size, precision, optimizer="default", task="single-label"):
    """What one step asks of the card, after the first few. The network is then evaluated."""
    graph = graph.normalized((0.4, 0.5, 0.6), (0.3, 0.2, 0.25))
    images = np.random.default_rng(0).integers(0, 256, (batch_size, *graph.input), np.uint8)
    weights, objective = initial_weights(graph, 0, images), Objective(Adam(0.001))
    if optimizer == "default":
        objective = Objective(*choose_rules(graph, weights, TrainOptions(), batch_size, 2000), 0.1)
    objective = replace(objective, task=task)
    targets = np.eye(10, dtype=np.float32)[np.arange(batch_size) % 10]
    train_step = TrainStep(
        graph, weights, objective, batch_size, place="gpu:0", lowering=LOWERINGS[precision]
    )
    for step in range(4):
        before = counts()
        train_step.step(images, targets, step)
    found = dict(zip(COUNTERS, (counts() - before).tolist(), strict=True))
    assert Forward(graph, weights, "gpu:0")(images[:2]).shape == (2, 10)
    return found


def count_steps():
    vgg13 = load_model("vgg13").build((3, 32, 32), 10)
    found = {
        "vgg13 under Adam": steady_step(vgg13, 128, "float16", "adam"),
        "vgg13 by default": steady_step(vgg13, 256, "float16"),
    }
    graphs = {"every op": build_graph(every_op, (3, 9, 11), 10)}
    for name in (
        metadata.distribution("paddlecnn").entry_points.select(group="paddlecnn.models").names
    ):
        model = load_model(name)
        side = 67 if name == "alexnet" else min(32, *model.info.input[1:])
        graphs[name] = model.build((3, side, side), 10)
    for name, graph in graphs.items():
        found |= {f"{name} in {p}": steady_step(graph, 32, p) for p in LOWERINGS}
    for precision in LOWERINGS:
        counted = steady_step(graphs["convnet"], 32, precision, task="multi-label")
        found[f"multi-label in {precision}"] = counted
    return found


def train_there(out, data, network=tiny, stop_after=None, **options):
    """The run's notes, and how many epochs it had if it finished."""
    events, epochs = [], None
    with suppress(Stopped):
        trained = train_here(
            out, data, network, stop_after, events.append, place="gpu:0", **options
        )
        epochs = len(trained.history.epochs)
    return [event for event in events if isinstance(event, str)], epochs


def stop_and_resume():
    found = {}
    for precision in LOWERINGS:
        out = FOLDER / precision
        before, _ = train_there(out, splits(), stop_after=7, epochs=4, precision=precision)
        after, epochs = train_there(out, splits(), precision=precision)
        found[precision] = before + after, epochs
    return found


def train_in_other_ways():
    backbone = load_model("convnext-tiny").build((3, 64, 64), 1000)
    save_file(initial_weights(backbone, 0), weights := FOLDER / "weights.safetensors")
    photos = {"network": None, "pretrained": weights, "fine_tune": "last", "epochs": 1}
    tags = np.array([[1, 1, 0], [0, 1, 0], [1, 0, 1]], bool)
    tagged = {split: (images, tags[labels]) for split, (images, labels) in splits().items()}
    multi_label = {"data": tagged, "multi_label": True, "epochs": 2}
    runs = {
        **{f"multi-label in {p}": multi_label | {"precision": p} for p in LOWERINGS},
        "photos": photos | {"data": splits(train=30, test=9)},
        "--time": {"data": splits(), "time": "1h", "epochs": 2},
        "nn.Layer": {"data": splits(), "network": "vision-lenet", "input": "1x28x28", "epochs": 2},
    }
    return {name: "\n".join(train_there(FOLDER / name, **run)[0]) for name, run in runs.items()}


def evaluate_in_little_memory():
    """The batch sizes that evaluation starts with, and ends with."""
    graph = load_model("resnet18").build((3, 224, 224), 10)
    weights, images = initial_weights(graph, 0), np.zeros((70, *graph.input), np.uint8)
    limited = Forward(graph, weights, "gpu:0", gpu_limit=3).batch_size
    forward = Forward(graph, weights, "gpu:0")
    first, outputs = forward.batch_size, forward(images)
    return limited, first, forward.batch_size, len(outputs)


def fail_an_op():
    session = Session("gpu:0")
    with session.building() as program:
        impossible = paddle.reshape(paddle.static.data("x", [-1, 3]), [7])
    try:
        session.run(program, {"x": np.zeros((2, 3), np.float32)}, [impossible])
    except PaddleCNNError as error:
        return str(error)


if __name__ == "__main__":
    settings.configure(1)
    print(json.dumps(globals()[sys.argv[1]]()))
