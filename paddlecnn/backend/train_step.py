"""The training program: forward pass, backward pass and optimiser, run a batch at a time."""

from collections.abc import Iterable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.distributed.process_group import ProcessGroup
from paddlecnn.backend.feeds import Feeds, feed_for
from paddlecnn.backend.losses import LOSSES
from paddlecnn.backend.lowering.base import Factory
from paddlecnn.backend.lowering.choice import LoweringName, make_lowering
from paddlecnn.backend.lowering.packed import PackedLowering
from paddlecnn.backend.objective import Objective
from paddlecnn.backend.optimizers import Optimizer
from paddlecnn.backend.runtime.replicas import Division, Replica
from paddlecnn.backend.runtime.session import Executable
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.graph.graph import IMAGES, STATISTICS, Graph, Weights
from paddlecnn.graph.rewrites import fold_batch_norms
from paddlecnn.tasks import TASKS

TOTALS = "(totals)"
DROPOUT_STREAM = 1
LAYER_STATISTICS = ("._mean", "._variance")
"""What an nn.Layer's batch norm calls them."""
LOSS_SCALE = "(loss scale)"
FIRST_LOSS_SCALE = 2.0**10
LOSS_SCALES = 2.0**-4, 2.0**24
STEPS_TO_DOUBLE = 500


class Totals(NamedTuple):
    """Sums over images. The loss is the task's, without label smoothing."""

    loss: float
    correct: int
    images: int


class TrainStep:
    def __init__(
        self,
        graph: Graph,
        weights: Weights,
        objective: Objective,
        batch_size: int,
        *,
        place: str = "cpu",
        lowering: LoweringName = "tuned",
        factory: Factory | None = None,
        group: ProcessGroup | None = None,
        loss_scale: float | None = None,
    ) -> None:
        """`weights` may hold the optimiser's state too, as `state` returns it."""
        self._parameter_names, given = list(graph.parameters), weights
        graph, weights = fold_batch_norms(graph, weights, training=True)
        self._unfolded = {n: value for n, value in given.items() if weights.get(n) is not value}
        self.graph = graph
        self.objective = objective
        self._task = TASKS[objective.task]
        self._half = lowering == "mixed"
        self._group = group or ProcessGroup()
        own_size = -(-batch_size // self._group.size)
        self._lowering = make_lowering(
            graph, place, lowering, training=True, batch_size=own_size, factory=factory
        )
        self._session = self._lowering.session
        packs = self._lowering.pack(objective) if isinstance(self._lowering, PackedLowering) else ()
        self._packs = {pack.name: pack for pack in packs}
        self._executables: dict[int, tuple[Division, Executable]] = {}
        at_rest = {
            f"{name}@{slot}": np.zeros(parameter.shape, np.float32)
            for name, parameter in graph.parameters.items()
            for slot in objective.rule_for(name).state
            if parameter.trainable
        }
        self._state_names = [*self._parameter_names, *at_rest]
        self._lowering.write(at_rest | weights)
        self._session.write({TOTALS: np.zeros(2, np.float32)})
        self._session.write({LOSS_SCALE: np.array([loss_scale or FIRST_LOSS_SCALE], np.float32)})
        self._images = 0

    def step(
        self, images: NDArray[Any], labels: NDArray[Any], step: int, lr_scale: float = 1.0
    ) -> None:
        """Train on one batch; `step` counts from 0. Nothing is fetched, so a GPU need not wait.

        `labels` may also be float targets, with a row for each image and a column for each class.
        Every rank is given the whole batch, and computes its own part.
        """
        group, count = self._group, len(images)
        # Batch norm needs two images, so every rank repeats a batch too small to divide.
        divided = count >= 2 * group.size
        rows, total = (group.part(count), count) if divided else (slice(None), count * group.size)
        random = np.random.default_rng([self.objective.seed, DROPOUT_STREAM, step])
        whole = feed_for(self.graph, images, labels, self._task, random)
        feed = {name: array[rows] for name, array in whole.items()}
        if count not in self._executables:
            division = self._lowering.divide(len(feed[IMAGES]))
            build = partial(self._build, total, str(images.dtype))
            self._executables[count] = division, self._session.prepare(build, division)
        if self.graph.is_nn_layer:  # It draws its own masks. Building it draws too, hence here.
            paddle.seed(int(random.integers(2**31)) + group.rank)
        division, execute = self._executables[count]
        schedule, number = np.array([[lr_scale], [step + 1]], np.float32)
        with group.in_contact():
            execute([own | {"schedule": schedule, "count": number} for own in division.split(feed)])
        self._images += total

    @property
    def loss_scale(self) -> float:
        return float(self._session.read([LOSS_SCALE])[LOSS_SCALE][0])

    def take_totals(self) -> Totals:
        """The sums since the last call."""
        loss, correct = self._session.read([TOTALS])[TOTALS]
        self._session.write({TOTALS: np.zeros(2, np.float32)})
        images, self._images = self._images, 0
        return Totals(float(loss), round(float(correct)), images)

    def weights(self) -> Weights:
        return self._read(self._parameter_names)

    def state(self) -> Weights:
        """The weights and the optimiser's tensors, in a layout that any place can take up."""
        return self._read(self._state_names)

    def _read(self, names: list[str]) -> Weights:
        """Frozen layers that were folded together are returned as they were given."""
        found = self._lowering.read([name for name in names if name not in self._unfolded])
        return {name: found[name] if name in found else self._unfolded[name] for name in names}

    def _build(self, images: int, dtype: str, replica: Replica) -> list[Variable]:
        """One replica's program. `images` counts those of every replica and rank."""
        feeds = Feeds(self.graph, replica.images, dtype)
        lowered = self._lowering.lower(feeds.images, feeds.masks, replica)
        loss, smoothing = LOSSES[self._task.loss], self.objective.label_smoothing
        seed = loss.gradient(lowered.output, feeds.targets, images, smoothing)
        if self._half:  # Small gradients would vanish in float16.
            seed = seed * self._session.variable(LOSS_SCALE, [1])
        found = {TOTALS: loss.totals(lowered.output, feeds.targets)} | lowered.gradients(seed)
        # Ranks exchange one message, so there one replica gathers everything.
        gradients = replica.add_up(
            found, _owners(found, replica.count if self._group.size == 1 else 1)
        )
        optimizer = Optimizer(self._lowering)
        if (totals := gradients.pop(TOTALS, None)) is not None:
            if self._group.size > 1 or self._half:
                flat = _joined(gradients.values())
                if self._group.size > 1:
                    flat, totals = self._exchange(flat, totals)
                if self._half:
                    flat, finite = self._unscale(flat)
                    optimizer.schedule = optimizer.schedule * finite
                gradients = dict(zip(gradients, _parted(flat, gradients.values()), strict=True))
            running = self._session.variable(TOTALS, [2])
            paddle.assign(running + totals, running)
        for name, gradient in gradients.items():
            if name in self._packs:
                optimizer.update_pack(self._packs[name], gradient)
            else:
                parameter = self.graph.parameters[name]
                optimizer.update(parameter, gradient, self.objective.rule_for(name))
                self._lowering.refresh(parameter)
        return []

    def _exchange(self, gradient: Variable, totals: Variable) -> list[Variable]:
        """Sum these over the ranks, and average batch norm's statistics, all in one message."""
        statistics = [
            self._session.variable(name, self._lowering.layout(parameter).shape)
            for name, parameter in self.graph.parameters.items()
            if not parameter.trainable and name.endswith((*STATISTICS, *LAYER_STATISTICS))
        ]
        parts = [gradient, totals, *statistics]
        sums = _parted(self._group.add_up(_joined(parts)), parts)
        for statistic, total in zip(statistics, sums[2:], strict=True):
            paddle.assign(paddle.scale(total, 1 / self._group.size), statistic)
        return sums[:2]

    def _unscale(self, gradient: Variable) -> tuple[Variable, Variable]:
        """The true gradient and 1; or zeros and 0 after an overflow, which halves the scale.

        Paddle's own way to skip a step waits for the GPU, and so does its `isfinite`.
        """
        scale = self._session.variable(LOSS_SCALE, [1])
        good = paddle.less_than(paddle.abs(gradient), self._session.constant(np.array([np.inf])))
        finite = paddle.reshape(paddle.cast(paddle.all(good), "float32"), [1])
        true = paddle.where(good, gradient, paddle.zeros_like(gradient)) * (finite / scale)
        growth = paddle.scale(finite, 2 ** (1 / STEPS_TO_DOUBLE) - 0.5, 0.5)
        paddle.assign(paddle.clip(scale * growth, *LOSS_SCALES), scale)
        return true, finite


def _owners(tensors: dict[str, Variable], replicas: int) -> dict[str, int]:
    """The replica that sums and applies each gradient: in turn, the one with the least so far."""
    loads, owners = [0] * replicas, {}
    for name in sorted(tensors, key=lambda name: -prod(tensors[name].shape)):
        owners[name] = loads.index(min(loads))
        loads[owners[name]] += prod(tensors[name].shape)
    return owners


def _joined(tensors: Iterable[Variable]) -> Variable:
    return paddle.concat([paddle.reshape(tensor, [-1]) for tensor in tensors])


def _parted(flat: Variable, like: Iterable[Variable]) -> list[Variable]:
    shapes = [list(tensor.shape) for tensor in like]
    return list(map(paddle.reshape, paddle.split(flat, list(map(prod, shapes))), shapes))
