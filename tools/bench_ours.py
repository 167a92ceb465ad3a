"""paddlecnn's side of the benchmark's Python rows, through its public API alone."""

import sys
import tempfile
import time

import numpy as np
from bench_peer import median_seconds, random_pictures

import paddlecnn


def train(model: str, input: str, batch_size: str, steps: str, place: str, lowering: str) -> float:
    """Pictures a second, between the first and the last progress report of one epoch."""
    shape = tuple(map(int, input.split("x")))
    images, labels = random_pictures(shape, int(batch_size) * int(steps))
    marks = []

    def listener(event: object) -> None:
        if getattr(event, "done", 1) < 1:
            marks.append((time.perf_counter(), event.done))

    with tempfile.TemporaryDirectory() as out:
        paddlecnn.train(
            model, {"train": (images, labels), "test": (images[:10], labels[:10])}, out=out,
            input=shape, batch_size=int(batch_size), epochs=1, validation=0, optimizer="adamw",
            augment="none", place=place, lowering=lowering, listener=listener,
        )  # fmt: skip
    seconds, share = np.subtract(marks[-1], marks[0])
    return float(share * len(images) / seconds)


def classify(folder: str, count: str) -> float:
    """Pictures a second, for so many float32 pictures."""
    model = paddlecnn.load(folder, "cpu")
    images = np.random.default_rng(0).random((int(count), *model.preprocessing.input), np.float32)
    return len(images) / median_seconds(lambda: model.probabilities(images))


if __name__ == "__main__":
    print({"train": train, "classify": classify}[sys.argv[1]](*sys.argv[2:]))
