"""Trains on two ranks, and saves what each holds. test_ranks.py runs this in a private network."""

import sys
from pathlib import Path

import numpy as np

from paddlecnn.backend import rendezvous
from paddlecnn.backend.objective import Objective
from paddlecnn.graph.builder import build_graph
from paddlecnn.graph.weights import initial_weights
from paddlecnn.store.files import write_tensors
from paddlecnn.workers import Worker


def first_step(lowering, team=None, rows=slice(8)):
    from training.tiny import pictures, tiny

    from paddlecnn.backend.trainer import Trainer

    graph, (images, labels) = build_graph(tiny, (1, 8, 8), 3), pictures(8)
    weights = initial_weights(graph, 0)
    trainer = Trainer(graph, weights, Objective(), 8, lowering=lowering, team=team)
    trainer.step(images[rows, None], labels[rows], 0)
    return trainer


def rank(channel, seat, folder):
    from paddlecnn.backend.team import Team

    team, random = Team(seat), np.random.default_rng(0)
    for lowering in ("tuned", "plain"):
        trainer = first_step(lowering, team)
        write_tensors(folder / f"{lowering}-first-{seat.rank}", trainer.state())
        for step, count in enumerate([8, 5, 3] * 10, start=1):  # Even, uneven and too few.
            images = random.integers(0, 256, (count, 1, 8, 8), np.uint8)
            trainer.step(images, random.integers(0, 3, count), step)
        write_tensors(folder / f"{lowering}-last-{seat.rank}", trainer.state())
    channel.send("done")


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parent.parent)
    from training.ranks import rank

    with rendezvous.serving() as port:
        seats = [rendezvous.Seat(number, 2, 2, 0, port) for number in (0, 1)]
        folder, environment = Path(sys.argv[1]), rendezvous.ON_LOOPBACK
        for worker in [Worker(rank, seat, folder, environment=environment) for seat in seats]:
            worker.receive()
