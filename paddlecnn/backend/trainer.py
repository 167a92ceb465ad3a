"""The training program: forward pass, backward pass and optimiser, run a batch at a time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.choice import LoweringName, make_lowering
from paddlecnn.backend.lowering import Factory
from paddlecnn.backend.objective import Objective
from paddlecnn.backend.optimizers import Optimizer
from paddlecnn.backend.session import Program
from paddlecnn.backend.startup import Variable, paddle
from paddlecnn.backend.step import Feeds, feed_for
from paddlecnn.graph.graph import Graph, Weights

TOTALS = "(totals)"
DROPOUT_STREAM = 1


class Totals(NamedTuple):
    """Sums over pictures. The loss is the plain cross-entropy, without label smoothing."""

    loss: float
    correct: int
    pictures: int


class Trainer:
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
    ) -> None:
        """`weights` may hold the optimiser's state too, as `state` returns it."""
        self.graph = graph
        self.objective = objective
        self._opaque = factory is not None
        self._lowering = make_lowering(
            graph, place, lowering, training=True, batch_size=batch_size, factory=factory
        )
        self._session = self._lowering.session
        self._programs: dict[int, Program] = {}
        at_rest = {
            f"{name}@{slot}": np.zeros(parameter.shape, np.float32)
            for name, parameter in graph.parameters.items()
            for slot in objective.rule_for(name).state
            if parameter.trainable
        }
        self._state_names = [*graph.parameters, *at_rest]
        self._lowering.write(at_rest | weights)
        self._session.write({TOTALS: np.zeros(2, np.float32)})
        self._pictures = 0

    def step(
        self, images: NDArray[Any], labels: NDArray[Any], step: int, lr_scale: float = 1.0
    ) -> None:
        """Train on one batch; `step` counts from 0. Nothing is fetched, so a GPU need not wait."""
        if len(images) not in self._programs:
            self._programs[len(images)] = self._build(len(images), str(images.dtype))
        random = np.random.default_rng([self.objective.seed, DROPOUT_STREAM, step])
        if self._opaque:  # An nn.Layer draws its own dropout masks.
            paddle.seed(int(random.integers(2**31)))
        feed = feed_for(self.graph, images, labels, random)
        feed |= {"schedule": np.float32([lr_scale]), "count": np.float32([step + 1])}  # type: ignore[arg-type]
        self._session.run(self._programs[len(images)], feed, [])
        self._pictures += len(images)

    def take_totals(self) -> Totals:
        """The sums since the last call."""
        loss, correct = self._session.read([TOTALS])[TOTALS]
        self._session.write({TOTALS: np.zeros(2, np.float32)})
        pictures, self._pictures = self._pictures, 0
        return Totals(float(loss), round(float(correct)), pictures)

    def weights(self) -> Weights:
        return self._lowering.read(list(self.graph.parameters))

    def state(self) -> Weights:
        """The weights and the optimiser's tensors, in a layout that any place can take up."""
        return self._lowering.read(self._state_names)

    def _build(self, pictures: int, dtype: str) -> Program:
        with self._session.building() as program:
            feeds = Feeds(self.graph, pictures, dtype)
            lowered = self._lowering.lower(feeds.images, feeds.masks)
            seed = feeds.loss_gradient(lowered.output, self.objective.label_smoothing)
            gradients = lowered.gradients(seed)
            self._add_to_totals(lowered.output, feeds.targets)
            optimizer = Optimizer(self._lowering)
            for name, gradient in reversed(gradients.items()):
                optimizer.update(
                    self.graph.parameters[name], gradient, self.objective.rule_for(name)
                )
        return program

    def _add_to_totals(self, logits: Variable, targets: Variable) -> None:
        loss = paddle.scale(paddle.sum(paddle.nn.functional.log_softmax(logits) * targets), -1)
        hits = paddle.equal(paddle.argmax(logits, 1), paddle.argmax(targets, 1))
        totals = self._session.variable(TOTALS, [2])
        paddle.assign(
            totals + paddle.stack([loss, paddle.sum(paddle.cast(hits, "float32"))]), totals
        )
