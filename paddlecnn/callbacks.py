"""The base class of callbacks, and what they are told about a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paddlecnn.results import EpochMetrics, Evaluation, StepMetrics


@dataclass(frozen=True)
class RunInfo:
    """A run that is about to train."""

    model_dir: Path
    """It exists already, and holds a model only once the run has ended."""
    model: str
    classes: Sequence[str]
    options: Mapping[str, Any]
    """The training options that were given, as a config file would hold them."""
    resumed_step: int = 0
    """How many steps the checkpoint holds. Any later steps of the stopped run are repeated."""


class Callback:
    """Watches a run. Override the methods that you need.

    They are called in the process that called `train`, so a slow one does not slow the training
    steps. If one raises an error, the run reports it, stops calling that callback, and goes on.

    Example:
        class Losses(Callback):
            def on_epoch(self, metrics):
                print(metrics.epoch, metrics.train_loss)

        paddlecnn.train("speednet", "photos", callbacks=[Losses()])
    """

    def on_start(self, run: RunInfo) -> None:
        """Called once the data is read, and again when a stopped run resumes."""

    def on_step(self, metrics: StepMetrics) -> None:
        """Called for each point of the loss curve. In a long run, a point covers several steps."""

    def on_epoch(self, metrics: EpochMetrics) -> None:
        """Called after each epoch. A score that was not measured is None."""

    def on_end(self, test: Evaluation) -> None:
        """Called with the test results, once the model directory is complete."""

    def close(self) -> None:
        """Called last after any `on_start`, even if the run or this callback fails."""
