"""Chooses how a model directory is run: its saved program, or its graph lowered in memory."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.places import choose_place
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph import ops
from paddlecnn.graph.graph import Weights
from paddlecnn.store.model_dir import ModelRecord, read_weights, saved_program

BULK_PICTURES = 16
ONEDNN_MULTIPLICATIONS = 10_000_000

Images = NDArray[np.uint8 | np.float32]
Probabilities = NDArray[np.float32]
Runner = Callable[[Images], Probabilities]


class Engine:
    """Paddle is imported, and each way of running is set up, only when it is first needed."""

    def __init__(
        self, folder: Path, record: ModelRecord, place: str, notify: Callable[[str], None]
    ) -> None:
        self._folder, self._record, self._place, self._notify = folder, record, place, notify
        self._is_layer = any(isinstance(node.op, ops.Layer) for node in record.graph.nodes)

    @cached_property
    def place(self) -> str:
        return choose_place(self._place)

    def weights(self) -> Weights:
        return read_weights(self._folder)

    def factory(self) -> Callable[..., Any] | None:
        """What makes an nn.Layer model again, from its installed plugin."""
        from paddlecnn.registry.models import factory_for

        return factory_for(self._record.graph)

    def runner(self, count: int) -> Runner:
        """The quickest way to classify so many pictures."""
        if count >= BULK_PICTURES and self.place == "cpu" and not self._is_layer:
            return self.rebuilt
        return self.saved or self.rebuilt

    @cached_property
    def saved(self) -> Runner | None:
        """The saved inference model, if it is intact and this Paddle may run it."""
        from paddlecnn.backend.programs import readable, unlisted_ops

        program = saved_program(self._folder, self._record)
        if program is None:
            problem = "is missing, or does not match model.json"
        elif not readable(program):
            return None
        elif unlisted := unlisted_ops(program):
            problem = f"has ops that paddlecnn does not run ({', '.join(unlisted[:5])})"
        else:
            try:
                return self._tried(program, self.place)
            except PaddleCNNError:
                raise
            except Exception as error:  # Paddle raises many kinds, as for a newer Paddle's file.
                problem = f"does not run on this Paddle ({type(error).__name__})"
        self._notify(f"The inference model in {self._folder} {problem}; using the weights instead.")
        return None

    def _tried(self, program: Path, place: str) -> Runner:
        from paddlecnn.backend.predictor import Predictor

        # oneDNN is tested on the builder's ops alone, and it costs a tiny network more than it saves.
        graph = self._record.graph
        onednn = sum(map(graph.multiplications, graph.nodes)) >= ONEDNN_MULTIPLICATIONS
        predictor = Predictor(program, place, onednn)
        shape = predictor(np.zeros((1, *graph.input), np.float32)).shape
        if shape != (1, len(self._record.classes)):
            raise ValueError(f"its output is {shape}")
        return predictor

    @cached_property
    def rebuilt(self) -> Runner:
        from paddlecnn.backend.forward import Forward

        forward = Forward(self._record.network, self.weights(), self.place, factory=self.factory())
        return lambda images: softmax(forward(images))


def softmax(logits: NDArray[np.float32]) -> Probabilities:
    with np.errstate(invalid="ignore", over="ignore"):  # The classifier reports what is not finite.
        powers = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))
