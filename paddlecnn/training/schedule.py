"""A run's plan, its position in that plan, and the clock that moves it on."""

import math
import time
from typing import Annotated, Literal

import msgspec
import numpy as np

from paddlecnn.backend.objective import SGD, Adam, Muon, Objective
from paddlecnn.data.batches import Batching
from paddlecnn.graph.graph import Graph
from paddlecnn.plurals import counted
from paddlecnn.results import Accuracy, History
from paddlecnn.training import weight_decay
from paddlecnn.training.config import Count, Positive
from paddlecnn.training.events import Progress, duration
from paddlecnn.training.job import Job, WorkerContext

PROGRESS_SECONDS = 0.2
CURVE_POINTS = 400

Layers = Literal["head", "last", "all"]
"""The steps of fine-tuning, by the layers that train."""


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """All the choices of a run. A checkpoint keeps them, so resuming asks no recipe again."""

    epochs: Count | None
    """None if `seconds` alone ends the run."""
    seconds: Positive | None = None
    batching: Batching
    objective: Objective
    warmup_steps: int = 0
    anneal: bool = True
    """Whether the learning rates fall in a straight line to zero at the run's end."""
    keep_best: bool = True
    """Whether an earlier epoch that validates clearly better is kept in place of the last."""
    calibrate: bool = True
    patience: Count | None = None
    layers: Layers | None = None
    """Set if this plan is one step of fine-tuning."""
    frozen: tuple[str, ...] = ()
    """The nodes that this step does not train."""
    first_epoch: Annotated[int, msgspec.Meta(ge=0)] = 0
    """The epochs of earlier steps."""

    def lr_factor(self, step: int, done: float) -> float:
        """What every learning rate is multiplied by, when this share of the run is done."""
        warming = min(1, (step + 1) / (self.warmup_steps + 1))
        return warming * (1 - done if self.anneal else 1)

    @property
    def lr(self) -> float:
        """The rate that `--lr` sets: Muon's where it is used, and else the default rule's."""
        muon = [rule.rate for rule in self.objective.rules.values() if isinstance(rule, Muon)]
        return max(muon, default=self.objective.default.rate)

    def describe(self) -> dict[str, str]:
        """The choices in words, under the options that set them."""
        objective, smoothing = self.objective, self.objective.label_smoothing
        name = {Adam: "Adam", SGD: "SGD"}[type(objective.default)]
        if count := sum(isinstance(rule, Muon) for rule in objective.rules.values()):
            name = f"Muon on {counted(count, 'weight')}, {name} on the rest"
        facts = {
            "fine-tune": self.layers or "",
            "epochs": str(self.epochs or "as many as fit"),
            "time": f"{self.seconds:g} s" if self.seconds else "",
            "batch size": str(self.batching.size),
            "optimizer": name,
            "lr": f"{self.lr:.3g}, falling to 0" if self.anneal else f"{self.lr:.3g}",
            "weight decay": weight_decay.describe(objective),
            "label smoothing": f"{smoothing:g}" if smoothing else "",
            "augment": self.batching.augmentation.describe(),
            "balance": "each class drawn equally often" if self.batching.balance else "",
        }
        return {name: text for name, text in facts.items() if text}


class Position(msgspec.Struct, kw_only=True):
    """How far a run has come."""

    step: Annotated[int, msgspec.Meta(ge=0)] = 0
    done: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    """The share of the schedule, by steps or by the clock."""
    seconds: float = 0.0
    history: History = msgspec.field(default_factory=History)
    epoch_totals: tuple[float, int, int] = (0.0, 0, 0)
    """This epoch's summed loss, right answers and images so far."""
    best_score: float | None = None
    best_epoch: int = 0
    loss_scale: Positive | None = None
    """Where mixed precision has found it."""
    kept: Layers | None = None
    """The last step of fine-tuning that was kept."""
    features: str = ""
    """What the head of a fine-tuned model reads, in words."""
    cv_score: float | None = None
    """The cross-validated score of the head on frozen features, by the task's own measure."""
    thresholds: tuple[Annotated[float, msgspec.Meta(ge=0, le=1)], ...] = ()
    """That head's thresholds, if it is multi-label."""
    cross_validation: Accuracy | None = None
    """Of the head on frozen features."""


def step_work(graph: Graph) -> int:
    """The multiplications for training on one image. A layer that learns has three products."""
    return sum(
        graph.multiplications(n) * (3 if n.name in graph.learning else 1) for n in graph.nodes
    )


def writing_seconds(graph: Graph) -> float:
    """What --time keeps back for writing the model directory."""
    return 1.2 + 7e-8 * sum(parameter.size for parameter in graph.parameters.values())


class Clock:
    """Moves a position on, by steps or by time, and tells of the progress."""

    def __init__(
        self, plan: Plan, position: Position, job: Job, context: WorkerContext, graph: Graph
    ) -> None:
        self.plan, self.position, self.job, self.context = plan, position, job, context
        self._steps_per_epoch = plan.batching.steps_per_epoch(len(job.data.train))
        self._steps = (plan.epochs or math.inf) * self._steps_per_epoch
        self._first_step = plan.first_epoch * self._steps_per_epoch
        self._forward_share = max(graph.total_multiplications, 1) / max(step_work(graph), 3)
        self._writing_seconds = writing_seconds(graph)
        self._steps_timed = -1  # The first step builds the program too, so it does not count.
        self._step_seconds = 0.0
        self._told_at = -math.inf

    @property
    def lr_factor(self) -> float:
        return self.plan.lr_factor(self._steps_done, self.position.done)

    @property
    def curve_interval(self) -> int:
        """The steps between two points of the loss curve."""
        expected = self._steps_done / self.position.done if self.position.done else 0
        least = 1 if self.context.place == "cpu" else 10  # Reading the totals makes a GPU wait.
        return max(least, min(round(expected / CURVE_POINTS), 200))

    def read(self) -> float:
        """The seconds that the run has taken, before any stop too."""
        self.position.seconds = time.time() - self.context.started
        return self.position.seconds

    def advance(self, step_seconds: float) -> None:
        position, now = self.position, self.read()
        position.step += 1
        self._steps_timed += 1
        if self._steps_timed:
            weight = max(1 / self._steps_timed, 0.02)
            self._step_seconds += weight * (step_seconds - self._step_seconds)
        done = self._steps_done / self._steps
        if self.plan.seconds:
            # This step covers its share of what remains, which holds however the speed varies.
            spent, left = self._step_seconds, self.plan.seconds - now - self._closing_seconds()
            by_clock = 1.0 if left <= spent else position.done + (1 - position.done) * spent / left
            done = max(done, by_clock)
        position.done = done

    def tell_progress(self) -> None:
        position, steps = self.position, self.position.history.steps[-5:]
        too_soon = self._steps_timed < 3 or time.time() < self._told_at + PROGRESS_SECONDS
        if too_soon or not steps or not self._step_seconds:
            return
        left = (self._steps - self._steps_done) * self._step_seconds + self._closing_seconds()
        if self.plan.seconds:
            left = min(left, max(0, self.plan.seconds - position.seconds))
        if self._told_at == -math.inf:
            self.context.tell(f"This will take about {duration(left)}.")
        self._told_at = time.time()
        loss, accuracy = np.mean([(m.loss, m.accuracy) for m in steps], axis=0).tolist()
        epoch = (position.step - 1) // self._steps_per_epoch + 1
        speed = self.plan.batching.size / self._step_seconds
        self.context.tell(Progress(position.done, speed, left, epoch, loss, accuracy))

    @property
    def _steps_done(self) -> int:
        return self.position.step - self._first_step

    def _closing_seconds(self) -> float:
        """The last evaluations, and the writing of files."""
        images = len(self.job.data.test) + 2 * len(self.job.data.validation or ())
        images *= 1 + self.job.options.mirror_views
        return (
            self._writing_seconds
            + self._step_seconds * self._forward_share * images / self.plan.batching.size
        )
