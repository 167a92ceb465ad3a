"""Chooses how a model directory is run: its saved program, or its graph lowered in memory."""

from collections.abc import Callable
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.runtime.devices import choose_place
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph import ops
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.inference.samples import sample_images
from paddlecnn.store.model_dir import ModelRecord, read_weights, saved_program

FEW_IMAGES = 3
SHORT_JOB = 5e10
"""A job with fewer multiplications is over before the tuned lowering has repaid its set-up."""
CACHED_VALUES = 10_000_000
"""Where an image's maps add up to more, oneDNN's fused layers save much traffic to memory."""

Images = NDArray[np.uint8 | np.float32]
Probabilities = NDArray[np.float32]
Runner = Callable[[Images], Probabilities]


class Engine:
    """Paddle is imported, and each way of running is set up, only when it is first needed."""

    def __init__(
        self, folder: Path, record: ModelRecord, place: str, notify: Callable[[str], None]
    ) -> None:
        self._folder, self._record, self._place, self._notify = folder, record, place, notify
        self._suits_tuned = _suits_tuned_lowering(record.graph)
        self.single_use = False
        """Whether the process has one job only, so that set-up counts as much as speed."""

    @cached_property
    def place(self) -> str:
        return choose_place(self._place)

    def weights(self) -> Weights:
        return read_weights(self._folder, self._record)

    def factory(self) -> Callable[..., Any] | None:
        """What makes an nn.Layer model again, from its installed plugin."""
        from paddlecnn.registry.models import factory_for

        return factory_for(self._record.graph)

    def runner(self, count: int) -> Runner:
        """The quickest way to classify so many images."""
        if self.place != "cpu" or self._record.graph.is_nn_layer:
            return self.saved or self.rebuilt
        short = self.single_use and count * self._record.graph.total_multiplications < SHORT_JOB
        if self._suits_tuned and not short:
            return self.rebuilt if count > FEW_IMAGES else self.rebuilt_for_one
        if count <= FEW_IMAGES and self.single_use:
            return self.saved or self.rebuilt
        return self.saved_on_onednn or self.saved or self.rebuilt

    @cached_property
    def saved(self) -> Runner | None:
        """The saved inference model, if it is intact and this Paddle may run it."""
        from paddlecnn.backend.inference.predictor import Predictor

        if self._program is None:
            return None
        place, graph = self.place, self._record.graph
        try:
            predictor = Predictor(self._program, place)
            shape = predictor(np.zeros((1, *graph.input), np.float32)).shape
        except Exception as error:  # Paddle raises many kinds, as for a newer Paddle's file.
            self._pass_over(f"does not run on this Paddle ({type(error).__name__})")
            return None
        if shape != (1, len(self._record.classes)):
            raise PaddleCNNError(
                f"The inference model in {self._folder} belongs to another model. "
                "Get a fresh copy of the whole model directory."
            )
        return predictor

    @cached_property
    def saved_on_onednn(self) -> Runner | None:
        """Faster, but on rare graphs its fusions fail or give wrong answers: so it is tested."""
        from paddlecnn.backend.inference.predictor import Predictor

        if self._program is None or self.saved is None:
            return None
        images = sample_images(self._record.graph.input, 2)
        try:
            predictor = Predictor(self._program, "cpu", onednn=True)
            found = predictor(images)
        except Exception:
            return None
        # A relative bound, since a sure answer leaves only tiny values to differ in.
        agrees = np.allclose(found, self.saved(images), rtol=2e-3, atol=1e-20)
        return predictor if agrees else None

    @cached_property
    def rebuilt(self) -> Runner:
        return self._rebuild(batch_size=0)

    @cached_property
    def rebuilt_for_one(self) -> Runner:
        """One image waits on the filters' way from memory, so this keeps them small."""
        return self._rebuild(batch_size=1)

    def _rebuild(self, batch_size: int) -> Runner:
        from paddlecnn.backend.forward import Forward
        from paddlecnn.backend.verify import trusted_cpu_lowering

        network, factory = self._record.network, self.factory()
        on_cpu = self.place == "cpu" and not network.is_nn_layer
        lowering = trusted_cpu_lowering(network, "tuned", self._notify) if on_cpu else "plain"
        forward = Forward(network, self.weights(), self.place, lowering, factory, batch_size)
        return lambda images: softmax(forward(images))

    @cached_property
    def _program(self) -> Path | None:
        from paddlecnn.backend.inference.allowed_ops import readable, unlisted_ops

        program = saved_program(self._folder, self._record)
        if program is None:
            self._pass_over("is missing, or does not match model.json")
        elif readable(program):
            if not (unlisted := unlisted_ops(program)):
                return program
            self._pass_over(f"has ops that paddlecnn does not run ({', '.join(unlisted[:5])})")
        return None

    def _pass_over(self, problem: str) -> None:
        self._notify(f"The inference model in {self._folder} {problem}; using the weights instead.")


def _suits_tuned_lowering(graph: Graph) -> bool:
    """Whether the maps are small, or nearly all the work is in wide 3x3 convolutions."""
    winograd = sum(
        graph.multiplications(node)
        for node in graph.nodes
        if isinstance(op := node.op, ops.Conv)
        and (op.kernel, op.stride, op.groups) == ((3, 3), (1, 1), 1)
        and graph.input_shapes(node)[0][0] >= 64
    )
    small = sum(map(prod, graph.shapes.values())) < CACHED_VALUES
    return small or winograd >= 0.9 * graph.total_multiplications


def softmax(logits: NDArray[np.float32]) -> Probabilities:
    with np.errstate(invalid="ignore", over="ignore"):  # The classifier reports what is not finite.
        powers = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))
