"""A tiny network with dropout and batch norm, images for it, and quick ways to train it."""

import itertools
import time
from pathlib import Path

import numpy as np

from paddlecnn.plugin import model

MODEL = f"{Path(__file__).absolute()}:tiny"


@model(input=(1, 8, 8))
def tiny(net, images, num_classes, *, norm: bool = True):
    x = net.conv(images, 4, 3, padding=1, bias=not norm)
    x = net.max_pool(net.relu(net.batch_norm(x) if norm else x), 2)
    x = net.relu(net.conv(x, 4, 3))
    return net.linear(net.dropout(net.flatten(x), 0.2), num_classes, name="head")


def labelled_images(count, seed=0, classes=3):
    """Noise, with a bright row that tells the class."""
    labels = np.arange(count) % classes
    images = np.random.default_rng(seed).integers(0, 160, (count, 8, 8), np.uint8)
    images[np.arange(count), 1 + 2 * labels] += 90
    return images, labels


def splits(train=70, test=31, validation=0, classes=3):
    sizes = {"train": train, "test": test, "validation": validation}
    return {k: labelled_images(n, seed, classes) for seed, (k, n) in enumerate(sizes.items()) if n}


def write_npz(path, **sizes):
    arrays = {}
    for split, (images, labels) in splits(**sizes).items():
        arrays |= {f"x_{split}": images, f"y_{split}": labels}
    np.savez(path, **arrays)
    return path


def train_here(out, data, network=tiny, stop_after=None, tell=lambda event: None, **options):
    """A worker's whole job, in this process, which spares Paddle's import. Returns the model.

    It resumes if `out` has a checkpoint. `stop_after` asks it to stop after so many steps.
    """
    from paddlecnn.backend.distributed.process_group import ProcessGroup
    from paddlecnn.training import checkpoint
    from paddlecnn.training.config import parse_options
    from paddlecnn.training.job import WorkerContext
    from paddlecnn.training.request import Problems, Request
    from paddlecnn.training.trainer import Trainer

    started, problems, steps = time.time(), Problems(), itertools.count(1)
    (out / checkpoint.FOLDER).mkdir(parents=True, exist_ok=True)
    saved = checkpoint.read_checkpoint(out) if (out / checkpoint.FILE).exists() else None
    request = Request(
        network, data, parse_options(options, saved and saved.options), saved, problems
    )
    problems.report()
    place = options.get("place", "cpu")
    context = WorkerContext(
        out, place, ProcessGroup(), 1, tell, lambda: next(steps) == stop_after, started
    )
    return Trainer(request.job(tell), context).train()


def assert_same_weights(found, expected):
    assert found.keys() == expected.keys()
    assert [name for name in found if found[name].tobytes() != expected[name].tobytes()] == []
