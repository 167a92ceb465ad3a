"""Tries a training step on a GPU against the plain lowering on the CPU, before a run trusts it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.agreement import relative_errors
from paddlecnn.backend.forward import Forward
from paddlecnn.backend.lowering.base import Factory
from paddlecnn.backend.lowering.choice import LoweringName, without_half
from paddlecnn.backend.objective import SGD, Objective
from paddlecnn.backend.train_step import FIRST_LOSS_SCALE, TrainStep
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.workers import call

IMAGES = 8
ROUNDING = {False: (2.0**-20, 0.01, math.inf), True: (2.0**-11, 0.05, 0.7)}
"""By whether a step is in half precision: its rounding, and the least and most error allowed."""
IN_WORDS: dict[LoweringName, str] = {
    "mixed": "The mixed-precision program",
    "tuned": "The tuned float32 program",
    "plain": "The plain float32 program",
}


@dataclass(frozen=True)
class Trial:
    graph: Graph
    weights: Weights
    objective: Objective
    images: NDArray[np.uint8]
    factory: Factory | None = None

    def first_sound(
        self, place: str, lowering: LoweringName, notify: Callable[[str], None]
    ) -> LoweringName:
        """This lowering if it passes, or else the plain one if that does."""
        for name in dict.fromkeys((lowering, "plain")):
            try:
                fault = call(self.fault, place, name)  # It may take its process down.
            except (PaddleCNNError, RuntimeError) as error:
                fault = "failed. " + "\n".join(str(error).strip().splitlines()[-8:])
            if fault is None:
                return name
            notify(f"{IN_WORDS[name]} on {place} {fault}")
        raise PaddleCNNError(
            f"No program gives the right numbers on {place}, so nothing was trained. "
            "Run `paddlecnn doctor`, or train with --place cpu."
        )

    def fault(self, place: str, lowering: LoweringName) -> str | None:
        """How the step differs from the CPU's, if by more than rounding explains.

        A deep network at its first weights magnifies rounding, and a shallow one hardly does. A
        second step on the CPU, from weights a rounding away, measures how much.
        """
        rounding, least, most = ROUNDING[lowering == "mixed"]
        random = np.random.default_rng(0)
        nudged = {
            name: value * (1 + rounding * random.standard_normal(value.shape, np.float32))
            for name, value in self.weights.items()
        }
        reference = self._step("cpu", "plain")
        errors = self._errors(self._step(place, lowering), reference)
        # An nn.Layer's dropout draws other masks on a GPU, so here it draws other masks too.
        objective = msgspec.structs.replace(
            self.objective, seed=self.objective.seed + bool(self.factory)
        )
        again = replace(self, weights=nudged, objective=objective)._step("cpu", "plain")
        for kind, natural in self._errors(again, reference).items():
            if not errors[kind] <= (allowed := min(least + 2 * natural, most)):
                return (
                    f"disagrees with the CPU: the relative error of its {kind} is "
                    f"{errors[kind]:.2g}, and rounding explains {allowed:.2g}."
                )
        return None

    def _step(self, place: str, lowering: LoweringName) -> dict[str, Weights]:
        graph, weights, objective = self.graph, self.weights, self.objective
        # Noise breaks the ties in a flat background, which a max pool may settle either way.
        # Arbitrary labels give even a trained network a gradient to compare.
        images = self.images[:IMAGES] // 2
        images = images + np.random.default_rng(0).integers(0, 128, images.shape, np.uint8)
        labels = np.arange(len(images)) % graph.shapes[graph.output][0]
        where: dict[str, Any] = {"place": place, "lowering": lowering, "factory": self.factory}
        for scale in (FIRST_LOSS_SCALE, FIRST_LOSS_SCALE / 32, 1.0):
            train_step = TrainStep(
                graph, weights, objective, len(images), loss_scale=scale, **where
            )
            train_step.step(images, labels, 0)
            if train_step.loss_scale >= scale:  # Otherwise it overflowed, and was skipped.
                break
        state = train_step.state()
        moved = {name: state[name] - value for name, value in weights.items()}
        trained = [name for name, p in graph.parameters.items() if p.trainable]
        # After one step from rest, the momentum is a multiple of the gradient.
        gradients = {
            name: moved[name]
            if isinstance(objective.rule_for(name), SGD)
            else state[f"{name}@momentum"]
            for name in trained
        }
        # A layer's means and variances count as one, since its means may be zero but for rounding.
        parameters = graph.parameters_of
        statistics = {
            node.name: np.concatenate(own)
            for node in graph.nodes
            if (own := [moved[p.name].ravel() for p in parameters(node) if not p.trainable])
        }
        evaluate = Forward(graph, weights, place, without_half(lowering), self.factory)
        return {
            "evaluation": {"": evaluate(images)},
            "loss": {"": np.array([train_step.take_totals().loss], np.float32)},
            "statistics": statistics,
            "gradients": gradients,
            "update": {"": np.concatenate([moved[name].ravel() for name in trained])},
        }

    def _errors(self, found: dict[str, Weights], reference: dict[str, Weights]) -> dict[str, float]:
        each = {kind: relative_errors(self.graph, found[kind], reference[kind]) for kind in found}
        return {kind: float(np.max([0, *errors.values()])) for kind, errors in each.items()}
