"""What a worker is sent, where it runs, and what it sends back."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.runtime import settings
from paddlecnn.data.prepare import PreparedData
from paddlecnn.graph.declarations import Tutorial
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.registry.augmentations import Packed
from paddlecnn.registry.models import LayerFactory
from paddlecnn.results import Accuracy, Evaluation, History, StepMetrics
from paddlecnn.tasks import Task
from paddlecnn.training.config import TrainOptions
from paddlecnn.training.events import Event
from paddlecnn.unsure import UnsureRule

if TYPE_CHECKING:
    from paddlecnn.backend.distributed.process_group import ProcessGroup

SAMPLE_VALUES = 3_000_000
"""This many pixel values are plenty for the data's mean, std and whitening."""


@dataclass(frozen=True)
class Job:
    options: TrainOptions
    data: PreparedData
    graph: Graph
    origin: dict[str, Any]
    """Where the network came from, for the model's provenance."""
    weights: Weights
    """The weights that are given. Any others are drawn."""
    tutorial: Tutorial | None = None
    factory: LayerFactory | None = None
    resumed: bool = False
    own_head_images: int = 0
    """If the given weights include a head for these classes: how many images trained it."""
    data_name: str = "arrays"
    """The set's name, or the last part of its path."""
    augmentations: tuple[Packed, ...] = ()

    @property
    def task(self) -> Task:
        return self.data.task

    @property
    def absent_head_images(self) -> int:
        """How many images trained the given head, and are not in this run."""
        return max(self.own_head_images - int(self.data.train_seen_by_parent.sum()), 0)


@dataclass(frozen=True)
class WorkerContext:
    out: Path
    place: str
    group: "ProcessGroup"
    neighbours: int
    """How many ranks share this machine's memory, counting this one."""
    tell: Callable[[Event | StepMetrics], None]
    asked_to_stop: Callable[[], bool]
    started: float
    """When the run began, by `time.time`. For a resumed run, it is as if it had never stopped."""

    def describe(self) -> dict[str, Any]:
        """Where the model was trained, for its provenance."""
        from paddlecnn.backend.runtime.versions import VERSION

        ranks, threads = self.group.size, settings.current.threads
        return {"paddle": VERSION, "place": self.place, "processes": ranks, "threads": threads}


@dataclass(frozen=True)
class TrainedModel:
    graph: Graph
    weights: Weights
    temperature: float
    history: History
    seconds: float
    test: Evaluation
    without_look_alikes: Accuracy | None
    """Only if some, but not all, of the test images have a relative among the training images."""
    single_view_accuracy: float
    validation_accuracy: float | None
    cross_validation: Accuracy | None
    """Only if the model is the one that was cross-validated: a head on frozen features."""
    cv_score: float | None
    """The same, by the task's own measure."""
    task: Task
    """With the thresholds that were chosen."""
    unsure: UnsureRule
    caveats: list[str]
    choices: dict[str, str]
    """The recipe's choices, in words."""
    environment: dict[str, Any]


def training_sample(data: PreparedData) -> NDArray[np.uint8]:
    """Training images from all over the set, in an order that mixes its classes."""
    count = max(32, SAMPLE_VALUES // int(np.prod(data.preprocessing.input)))
    return data.train.take(np.random.default_rng(0).permutation(len(data.train))[:count])
