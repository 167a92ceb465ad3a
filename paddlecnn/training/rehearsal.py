"""Takes a few real steps before a run, to learn its speed, and whether it fits on the card."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from math import prod

import numpy as np

from paddlecnn.backend.forward import Forward
from paddlecnn.backend.lowering.choice import LoweringName, without_half
from paddlecnn.backend.objective import Objective
from paddlecnn.backend.runtime import devices
from paddlecnn.backend.runtime.gpu_errors import GPUOutOfMemory
from paddlecnn.backend.runtime.session import Session
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.training.job import Job, WorkerContext

TIMED_SECONDS = 0.3
SPARE_SHARE, MOST_SPARE_BYTES = 0.02, 2**26
"""A run must leave this much of the card unused, since free memory is split up over time."""
ADVICE_MARGIN = 3
"""A batch size is advised only if it leaves this many times as much."""


@dataclass(frozen=True)
class Rehearsal:
    """A run's training step, on a copy of its weights. A batch size is that of all the ranks."""

    job: Job
    context: WorkerContext
    graph: Graph
    weights: Weights
    objective: Objective
    lowering: LoweringName

    def images_per_second(self, batch_size: int) -> float:
        """The measured speed of training, for all the ranks together."""
        steps = self._steps(batch_size)
        steps(1)  # The first step builds the program too.
        # One wait for each ten steps is what a GPU has in training.
        count, taken, began = 1 if self.context.place == "cpu" else 10, 0, time.perf_counter()
        while (seconds := time.perf_counter() - began) < TIMED_SECONDS:
            steps(count)
            taken += count
        return taken * batch_size / seconds

    def fits(self, batch_size: int, margin: int = 1) -> bool:
        """Whether the card has room for training and for evaluation, whatever else is using it."""
        card = devices.card_memory(self.context.place)
        # The backward pass needs about every feature map, at two bytes for each value or more.
        if self._own(batch_size) * sum(map(prod, self.graph.shapes.values())) > card:
            return False
        spare = margin * int(min(SPARE_SHARE * card, MOST_SPARE_BYTES))
        if self.context.group.size > 1:  # The ranks' message, and its sum.
            spare += 2 * sum(value.nbytes for value in self.weights.values())
        try:
            with suppress(GPUOutOfMemory):
                self._train_and_evaluate(batch_size, spare)
                return True
            return False
        finally:
            devices.release_memory()

    def refusal(self, batch_size: int) -> PaddleCNNError:
        """The error for a batch size that does not fit, with one that has just been seen to."""
        problem = f"Batches of {batch_size} do not fit in the free memory of {self.context.place}."
        if self.job.resumed:
            return PaddleCNNError(
                f"{problem} A resumed run keeps its batch size, so close other programs that use "
                "the card, or resume with another --place."
            )
        devices.release_memory()
        powers = (2**exponent for exponent in range((batch_size - 1).bit_length() - 1, 0, -1))
        if size := next((size for size in powers if self.fits(size, ADVICE_MARGIN)), None):
            return PaddleCNNError(f"{problem} Batches of {size} do, so give --batch-size {size}.")
        remedy = "choose a smaller model or --input"
        if self.job.weights and self.graph.head:
            remedy = "keep the layers frozen with --fine-tune head"
        return PaddleCNNError(
            f"{problem} Smaller batches do not fit either. Close other programs that use the card, "
            f"{remedy}, or use --place cpu."
        )

    def _train_and_evaluate(self, batch_size: int, spare: int) -> None:
        place, lowering = self.context.place, without_half(self.lowering)
        reserved = Session(place)
        reserved.write({"spare": np.zeros(spare, np.uint8)})
        # One image is enough, since evaluation makes its batches as small as it must.
        forward = Forward(self.graph, self.weights, place, lowering, self.job.factory, 1)
        image = self.job.data.train.take(slice(1))
        forward(image)  # First, since cuBLAS and cuDNN need memory of their own as they start.
        steps = self._steps(batch_size)
        steps(2)
        forward(image)
        steps(1)

    def _steps(self, batch_size: int) -> Callable[[int], None]:
        """A function that takes so many steps, and waits until they are done."""
        train, size = self.job.data.train, self._own(batch_size)
        rows = np.arange(size) % len(train)
        images, labels = train.take(rows), train.truth[rows]
        train_step = TrainStep(
            self.graph, self.weights, self.objective, size, place=self.context.place,
            lowering=self.lowering, factory=self.job.factory,
        )  # fmt: skip

        def steps(count: int) -> None:
            for step in range(count):
                train_step.step(images, labels, step, lr_scale=0)
            train_step.take_totals()

        return steps

    def _own(self, batch_size: int) -> int:
        """This rank's part of a batch. A batch that is too small to divide is repeated."""
        ranks = self.context.group.size
        return -(-batch_size // ranks) if batch_size >= 2 * ranks else batch_size
