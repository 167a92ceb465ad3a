"""Trains on two ranks, and saves what each holds. test_ranks.py runs this in a private network."""

import sys
from pathlib import Path

import numpy as np

from paddlecnn.backend.distributed import store
from paddlecnn.backend.objective import Objective
from paddlecnn.graph.builder import build_graph
from paddlecnn.graph.weights import initial_weights
from paddlecnn.store.files import write_tensors
from paddlecnn.workers import Worker


def first_step(lowering, group=None, rows=slice(8)):
    from training.tiny import labelled_images, tiny

    from paddlecnn.backend.train_step import TrainStep

    graph, (images, labels) = build_graph(tiny, (1, 8, 8), 3), labelled_images(8)
    weights = initial_weights(graph, 0)
    train_step = TrainStep(graph, weights, Objective(), 8, lowering=lowering, group=group)
    train_step.step(images[rows, None], labels[rows], 0)
    return train_step


def train_as(channel, rank, folder):
    from paddlecnn.backend.distributed.process_group import ProcessGroup

    group, random = ProcessGroup(rank), np.random.default_rng(0)
    for lowering in ("tuned", "plain"):
        train_step = first_step(lowering, group)
        write_tensors(folder / f"{lowering}-first-{rank.index}", train_step.state())
        for step, count in enumerate([8, 5, 3] * 10, start=1):  # Even, uneven and too few.
            images = random.integers(0, 256, (count, 1, 8, 8), np.uint8)
            train_step.step(images, random.integers(0, 3, count), step)
        write_tensors(folder / f"{lowering}-last-{rank.index}", train_step.state())
    channel.send("done")


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parent.parent)
    from training.ranks import train_as

    with store.serving() as port:
        ranks = [store.Rank(number, 2, 2, 0, port) for number in (0, 1)]
        folder, environment = Path(sys.argv[1]), store.ON_LOOPBACK
        for worker in [Worker(train_as, rank, folder, environment=environment) for rank in ranks]:
            worker.receive()
