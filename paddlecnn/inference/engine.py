"""Runs a model directory: its saved program, or its graph on the fastest engine for the job."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from paddlecnn.backend.card_check import trusted_place
from paddlecnn.choices import Precision
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.graph import Weights
from paddlecnn.graph.rewrites import with_embedding
from paddlecnn.store.model_dir import ModelRecord, read_weights, saved_program

if TYPE_CHECKING:
    from paddlecnn.backend.inference.choice import Workload

Images = NDArray[np.uint8 | np.float32]
Probabilities = NDArray[np.float32]
Runner = Callable[[Images], Probabilities]


class Outputs(NamedTuple):
    """What one pass through the network gives, with a row for each image."""

    probabilities: Probabilities
    embeddings: NDArray[np.float32] | None = None
    """The input of the last linear layer. The saved program does not give it."""


Classify = Callable[[Images], Outputs]


class Engine:
    """Paddle is imported, and each way of running is set up, only when it is first needed."""

    def __init__(
        self,
        folder: Path,
        record: ModelRecord,
        place: str,
        notify: Callable[[str], None],
        precision: Precision = "float32",
    ) -> None:
        self._folder, self._record, self._place, self._notify = folder, record, place, notify
        self.precision = precision
        self.single_use = False
        """Whether the process has one job only, so that set-up counts as much as speed."""
        self._chosen: dict[tuple[Workload, bool], Classify] = {}
        self._from_weights: dict[Workload, Classify] = {}

    @cached_property
    def place(self) -> str:
        return trusted_place(self._place, self._notify)

    def weights(self) -> Weights:
        return read_weights(self._folder, self._record)

    def factory(self) -> Callable[..., Any] | None:
        """What makes an nn.Layer model again, from its installed plugin."""
        from paddlecnn.registry.models import factory_for

        return factory_for(self._record.graph)

    def runner(self, count: int, dtype: DTypeLike = np.uint8, embeddings: bool = False) -> Classify:
        """The quickest way to classify so many images of this type.

        With `embeddings`, its outputs are sure to include those, if the graph has a head.
        """
        from paddlecnn.backend.inference.choice import Workload

        work = Workload(count, self.place, self.precision, np.dtype(dtype), self.single_use)
        key = work if self.single_use else work.recurring(), embeddings
        if key not in self._chosen:
            self._chosen[key] = self._choose(*key)
        return self._chosen[key]

    def _choose(self, work: "Workload", embeddings: bool) -> Classify:
        from paddlecnn.backend.inference.choice import announce, rank_engines

        graph = self._record.graph
        plain = rank_engines(graph, work) == ["plain"]
        # The check of a card covers the plain lowering, but not the predictor's fused layers.
        plain = plain and (self.place == "cpu" or graph.is_nn_layer)
        if plain and not embeddings and (saved := self.saved):
            announce("plain", work, self._notify)
            return lambda images: Outputs(saved(images))
        if work not in self._from_weights:
            self._from_weights[work] = self._build(work)
        return self._from_weights[work]

    def _build(self, work: "Workload") -> Classify:
        from paddlecnn.backend.inference.engines import fastest_forward

        graph, classes = with_embedding(self._record.network), len(self._record.classes)
        forward = fastest_forward(graph, self.weights(), work, self._notify, self.factory())

        def classify(images: Images) -> Outputs:
            joined = forward(images)
            embeddings = joined[:, classes:] if graph.head else None
            return Outputs(self._record.decision.probabilities(joined[:, :classes]), embeddings)

        return classify

    @cached_property
    def saved(self) -> Runner | None:
        """The saved inference model, if it is intact and this Paddle may run it."""
        from paddlecnn.backend.inference.predictor import Predictor
        from paddlecnn.backend.inference.samples import sample_images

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
        if place != "cpu":
            images = sample_images(graph.input, 2)
            if not np.allclose(predictor(images), Predictor(self._program)(images), atol=1e-3):
                self._pass_over(f"gives other answers on {place} than on the CPU")
                return None
        return predictor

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
