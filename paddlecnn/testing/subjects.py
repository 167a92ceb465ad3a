"""What the checks are run on: a model at a small input, a reader with data, or another plugin."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import SkipTest

import numpy as np
from numpy.typing import NDArray

from paddlecnn.data.dataset import reader_info
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.graph.weights import initial_weights
from paddlecnn.registry import finder
from paddlecnn.registry.datasets import LoadedReader, find_reader, needs_path
from paddlecnn.registry.loading import name_of
from paddlecnn.registry.models import InputShape, LoadedModel, load_model

CLASSES = 4
BATCH = 8
QUICK_SIDE = 64


class CheckFailed(PaddleCNNError):
    """A plugin broke one of its promises."""


@dataclass(frozen=True, eq=False)
class Subject:
    """An augmentation or a callback, in any form that `train` takes but a callback object."""

    source: str | Callable[..., Any]

    @property
    def name(self) -> str:
        return self.source if isinstance(self.source, str) else name_of(self.source)


@dataclass(frozen=True, eq=False)
class ModelSubject:
    model: str | Callable[..., Any]
    options: Mapping[str, object] = field(default_factory=dict)
    chosen_input: InputShape | None = None

    @property
    def name(self) -> str:
        return self.model if isinstance(self.model, str) else self.model.__name__

    @cached_property
    def loaded(self) -> LoadedModel:
        return load_model(self.model, self.options)

    @cached_property
    def input(self) -> InputShape:
        """A network for photos is checked on small ones if it takes them."""
        if self.chosen_input:
            return self.chosen_input
        channels, *sides = native = self.loaded.info.input
        if max(sides) > QUICK_SIDE:
            with suppress(PaddleCNNError):
                return self._graph((channels, QUICK_SIDE, QUICK_SIDE), CLASSES).input
        return native

    def graph(self, classes: int = CLASSES) -> Graph:
        return self._graph(self.input, classes)

    def start(self, nudged: bool = False) -> tuple[Graph, Weights]:
        """The graph, and the weights that training would start from.

        Those that start at zero would hide the layers before them, so they can be nudged.
        """
        if self.loaded.factory:
            graph, weights = self._described(self.input, CLASSES)
        else:
            graph = self.graph().normalized([0.5], [0.25])
            weights = initial_weights(graph, 0, self.batch()[0])
        random = np.random.default_rng(0)
        for name, value in weights.items():
            if nudged and graph.parameters[name].trainable and not value.any():
                weights[name] = random.uniform(-0.2, 0.2, value.shape).astype(np.float32)
        return graph, weights

    def batch(self) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Noisy images, each with its own coarse pattern, and their labels."""
        channels, height, width = self.input
        random = np.random.default_rng(0)
        coarse = random.integers(0, 192, (BATCH, channels, 4, 4))
        pattern = coarse[:, :, np.arange(height) * 4 // height][..., np.arange(width) * 4 // width]
        pixels = pattern + random.integers(0, 64, pattern.shape)
        return pixels.astype(np.uint8), np.arange(BATCH, dtype=np.int64) % CLASSES

    def _graph(self, input: InputShape, classes: int) -> Graph:
        if self.loaded.factory:
            return self._described(input, classes)[0]
        return self.loaded.build(input, classes)

    def _described(self, input: InputShape, classes: int) -> tuple[Graph, Weights]:
        from paddlecnn.backend.lowering.nn_layer import describe

        assert self.loaded.factory
        return describe(self.loaded.build(input, classes), self.loaded.factory, seed=0)


@dataclass(frozen=True, eq=False)
class ReaderSubject:
    name: str
    options: Mapping[str, object] = field(default_factory=dict)
    data: str | Path | None = None
    """What `--data` would be for this reader. Left out, it is the reader's own example."""

    @contextmanager
    def opened(self) -> Iterator[LoadedReader]:
        plugin = finder.find("reader", self.name)
        function = plugin.load()
        example = reader_info(function).example
        with TemporaryDirectory() as folder:
            if self.data is not None:
                spec = self.name if self.data == self.name else f"{self.name}:{self.data}"
            elif example:
                with plugin.author.blamed():
                    spec = f"{self.name}:{example(Path(folder))}"
            elif needs_path(function) or plugin.built_in:  # Built-in sets are large downloads.
                remedy = f"{self.name}:PATH" if needs_path(function) else self.name
                raise SkipTest(f"It declares no example, so give --data {remedy}.")
            else:
                spec = self.name
            yield find_reader(spec, self.options)
