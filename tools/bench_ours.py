"""paddlecnn's side of the benchmark's Python rows, which go through its public API."""

import sys
import tempfile
import time
from contextlib import suppress

import numpy as np
from bench_peer import (
    TRAINING_SECONDS,
    median_seconds,
    precisions,
    prediction_speeds,
    random_images,
    shape_of,
)

import paddlecnn


class Enough(Exception):
    pass


def train(
    model: str, input: str, batch_size: str, steps: str, place: str, lowering: str, precision: str
) -> float:
    """Images a second, between the first and the last progress report of one epoch."""
    shape = shape_of(input)
    images, labels = random_images(shape, int(batch_size) * int(steps))
    marks = []

    def listener(event: object) -> None:
        if getattr(event, "done", 1) < 1:
            marks.append((time.perf_counter(), event.done))
            if marks[-1][0] > marks[0][0] + TRAINING_SECONDS:
                raise Enough

    with tempfile.TemporaryDirectory() as out, suppress(Enough):
        paddlecnn.train(
            model, {"train": (images, labels), "test": (images[:10], labels[:10])}, out=out,
            input=shape, batch_size=int(batch_size), epochs=1, validation=0, optimizer="adamw",
            augment="none", place=place, lowering=lowering, precision=precision, listener=listener,
        )  # fmt: skip
    seconds, share = np.subtract(marks[-1], marks[0])
    return float(share * len(images) / seconds)


def predict(folder: str, count: str, seconds: str) -> str:
    models = {
        name: paddlecnn.load(folder, "cpu", mirror_views=False, precision=name)
        for name in precisions()
    }

    def prepare(images: np.ndarray, precision: str) -> list:
        return [lambda: models[precision].probabilities(images)]

    shape = models["float32"].preprocessing.input
    return prediction_speeds(prepare, shape, count, seconds, precisions())


def peak() -> float:
    """Multiplications a second in a large product, on all the cores."""
    from paddlecnn.backend.runtime import settings
    from paddlecnn.backend.runtime.startup import paddle

    paddle.base.core.set_num_threads(settings.current.threads)
    matrix = paddle.to_tensor(np.ones((2000, 2000), np.float32), place=paddle.CPUPlace())
    return 2000**3 / min(median_seconds(lambda: matrix @ matrix, 0.3) for _ in range(3))


if __name__ == "__main__":
    print({"train": train, "predict": predict, "peak": peak}[sys.argv[1]](*sys.argv[2:]))
