"""Compares a training step with the plain lowering's on the CPU, before a run trusts it."""

import math
import platform
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.feeds import Feeds, feed_for
from paddlecnn.backend.forward import Forward
from paddlecnn.backend.losses import LOSSES
from paddlecnn.backend.lowering.base import Factory
from paddlecnn.backend.lowering.choice import LoweringName, make_lowering, untuned, without_half
from paddlecnn.backend.objective import SGD, Adam, Muon, Objective
from paddlecnn.backend.remembered import remembered_fault, result_file
from paddlecnn.backend.runtime import onednn
from paddlecnn.backend.runtime.gpu_errors import GPUOutOfMemory, cause_of
from paddlecnn.backend.runtime.replicas import Replica
from paddlecnn.backend.runtime.startup import Variable
from paddlecnn.backend.runtime.versions import VERSION
from paddlecnn.backend.train_step import FIRST_LOSS_SCALE, TrainStep
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.builder import Net, Tensor, build_graph
from paddlecnn.graph.graph import STATISTICS, Graph, Weights
from paddlecnn.graph.weights import initial_weights
from paddlecnn.tasks import SINGLE_LABEL
from paddlecnn.workers import call

SETUP = f"Paddle {VERSION} on {sys.platform} {platform.machine()}"
TESTED_SETUPS = ("Paddle 3.3.1 on linux x86_64", "Paddle 2.6.2 on linux x86_64")
LOGITS = "(logits)"
IMAGES = 8
ROUNDING: dict[LoweringName, tuple[float, float, float]] = {
    "plain": (2.0**-20, 0.01, math.inf),
    "tuned": (2.0**-20, 0.01, math.inf),
    "mixed": (2.0**-11, 0.05, 0.7),
    "bfloat16": (2.0**-8, 0.05, 0.7),
}
"""Each lowering's rounding, and the least and the most error that is allowed."""
IN_WORDS: dict[LoweringName, str] = {
    "mixed": "The mixed-precision program",
    "bfloat16": "The tuned bfloat16 program",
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
            if (fault := self.fault_in_worker(place, name)) is None:
                return name
            notify(f"{IN_WORDS[name]} on {place} {fault}")
        raise PaddleCNNError(
            f"No program gives the right numbers on {place}, so nothing was trained. "
            "Run `paddlecnn doctor`, or train with --place cpu."
        )

    def fault_in_worker(self, place: str, lowering: LoweringName) -> str | None:
        """`fault`, in a process of its own, because a broken kernel may end the process."""
        try:
            return call(self.fault, place, lowering)
        except GPUOutOfMemory:
            raise  # That says nothing about the numbers.
        except (PaddleCNNError, RuntimeError) as error:
            return f"failed. {cause_of(error)}"

    def fault(self, place: str, lowering: LoweringName) -> str | None:
        """How the step differs from the CPU's, if by more than rounding explains.

        A deep network at its initial weights magnifies rounding, and a shallow one hardly does. A
        second step on the CPU, from weights a rounding away, measures how much.
        """
        rounding, least, most = ROUNDING[lowering]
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
                    f"disagrees with the CPU's plain program: the relative error of its {kind} is "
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
            state, loss = train_step.state(), train_step.take_totals().loss
            overflowed = train_step.loss_scale < scale  # The step was then skipped.
            del train_step  # A small card has room for only one program.
            if not overflowed:
                break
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
            "loss": {"": np.array([loss], np.float32)},
            "statistics": statistics,
            "gradients": gradients,
            "update": {"": np.concatenate([moved[name].ravel() for name in trained])},
        }

    def _errors(self, found: dict[str, Weights], reference: dict[str, Weights]) -> dict[str, float]:
        each = {kind: relative_errors(self.graph, found[kind], reference[kind]) for kind in found}
        return {kind: float(np.max([0, *errors.values()])) for kind, errors in each.items()}


def trusted_cpu_lowering(
    graph: Graph, lowering: LoweringName, notify: Callable[[str], None]
) -> LoweringName:
    """`lowering`, or else a slower one, in which case `notify` is told why.

    The tuned lowering uses private parts of Paddle. So on a setup that our tests do not cover, it
    is checked once, and the result is kept in the cache folder.
    """
    if lowering == "bfloat16" and not onednn.BFLOAT16:
        notify("bfloat16 needs Paddle 3.3 and a processor with AVX512-BF16 or AMX. Using float32.")
        lowering = "tuned"
    if lowering not in ("tuned", "bfloat16"):
        return lowering
    if node := untuned(graph):
        notify(
            f"The tuned lowering has no rule for the layer '{node.name}', so the plain one runs."
        )
        return "plain"
    if SETUP in TESTED_SETUPS:
        return lowering
    file = result_file(f"{lowering} {SETUP}")
    if fault := remembered_fault(file, lambda: small_trial().fault_in_worker("cpu", lowering)):
        notify(
            f"With {SETUP}, the tuned program {fault}\nThe plain program, which is slower, runs "
            f"instead. To repeat this check, delete {file}."
        )
    return "plain" if fault else lowering


def small_trial() -> Trial:
    """A network with the common kinds of layer, and enough work for two replicas."""

    def network(net: Net, images: Tensor, num_classes: int) -> Tensor:
        x = net.batch_norm(net.conv(images, 16, 3, padding=1, bias=False))
        x = net.gelu(net.conv(net.max_pool(net.relu(x), 2), 16, 3, padding=1, groups=16))
        x = net.avg_pool(x + net.conv(x, 16, 3, padding=1, name="inner"), 3)
        x = net.conv(net.silu(net.conv(x, 128, 1)), 128, 1)
        return net.linear(net.dropout(net.flatten(x), 0.1), num_classes)

    graph = build_graph(network, (3, 24, 24), 4)
    images = np.random.default_rng(0).integers(0, 256, (16, *graph.input), np.uint8)
    weights = initial_weights(graph, 0)
    muon = Muon(0.05, 0.6, float(np.linalg.norm(weights["inner.weight"])))
    return Trial(graph, weights, Objective(Adam(0.003), {"inner.weight": muon}), images)


def one_step(
    graph: Graph,
    weights: Weights,
    images: NDArray[np.uint8],
    labels: NDArray[Any],
    lowering: LoweringName,
    factory: Factory | None = None,
) -> Weights:
    """A batch's logits, each parameter's gradient, and the batch-norm statistics after it."""
    lowered_by = make_lowering(
        graph, "cpu", lowering, training=True, batch_size=len(images), factory=factory
    )
    lowered_by.write(weights)
    names: list[str] = []

    def build(replica: Replica) -> list[Variable]:
        feeds = Feeds(graph, replica.images)
        lowered = lowered_by.lower(feeds.images, feeds.masks, replica)
        found = lowered.gradients(
            LOSSES[SINGLE_LABEL.loss].gradient(lowered.output, feeds.targets, len(images))
        )
        names[:] = found
        return [lowered.output, *replica.add_up(found, dict.fromkeys(found, 0)).values()]

    division = lowered_by.divide(len(images))
    feed = feed_for(graph, images, labels, SINGLE_LABEL, np.random.default_rng(0))
    fetched = lowered_by.session.prepare(build, division)(division.split(feed))
    logits, values = np.concatenate([own[0] for own in fetched]), fetched[0][1:]
    statistics = [name for name, p in graph.parameters.items() if p.role in STATISTICS]
    return (
        {LOGITS: logits}
        | {name: lowered_by.unpack(name, value) for name, value in zip(names, values, strict=True)}
        | lowered_by.read(statistics)
    )


def relative_errors(graph: Graph, found: Weights, reference: Weights) -> dict[str, float]:
    """Each tensor's relative L2 error.

    Some gradients are zero but for rounding, as is that of a bias before a batch norm. So none
    counts as smaller than a twentieth of the root mean square of all the gradients' norms.
    """
    norms = {name: float(np.linalg.norm(value)) for name, value in reference.items()}
    trained = {name for name, p in graph.parameters.items() if p.trainable and name in norms}
    floor = float(np.sqrt(np.mean([norms[name] ** 2 for name in trained] or [0]))) / 20
    return {
        name: float(np.linalg.norm(found[name] - value))
        / max(norms[name], floor if name in trained else 0, 1e-30)
        for name, value in reference.items()
    }
