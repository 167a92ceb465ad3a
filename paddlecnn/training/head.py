"""Fits a linear head on frozen features. Cross-validation makes every choice. No Paddle here."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from paddlecnn.data.image_set import Indices
from paddlecnn.data.memory import Mask
from paddlecnn.graph import ops
from paddlecnn.graph.graph import Graph, Node, Weights
from paddlecnn.graph.readout import FEATURES, STANDARDIZE, Kind, Readout, head_blocks
from paddlecnn.tasks import SINGLE_LABEL, Floats, Task
from paddlecnn.training.calibration import UNCHANGED, Calibration, calibrate, calibrate_each_class
from paddlecnn.training.ridge import Ridge

Mix = dict[Kind, float]
"""How much each kind of feature counts."""

MIXES: list[Mix] = [
    {"last": 1},
    {"last": 1, "inner": 1},
    {"last": 1, "inner": 1, "grid": 2},
    {"last": 1, "inner": 1, "grid": 8},
    {"grid": 1},
]
PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
MOST_IMAGES_FOR_GRIDS = 3000
"""Grids have many features, so beyond this the fit is slow. Fine-tuning learns position then."""
MOST_JUDGED_VALUES, LEAST_JUDGED_IMAGES = 500_000, 2000
"""Each choice is judged on a sample of the images, if their logits would be more than this."""
LOGIT_SCALE = 8
"""Ridge regression's scores are near 0 and 1. This makes them about the size of logits."""
IN_WORDS: dict[Kind, str] = {
    "last": "the last stage",
    "inner": "inner stages",
    "grid": "their positions",
}


class Linear(NamedTuple):
    weight: Floats
    bias: Floats

    def __call__(self, features: Floats) -> Floats:
        return features @ self.weight.T + self.bias

    def calibrated(self, calibration: Calibration) -> "Linear":
        weight = np.asarray(self.weight / np.reshape(calibration.temperature, (-1, 1)), np.float32)
        return Linear(weight, calibration(self.bias))

    def blended(self, other: "Linear", share: float) -> "Linear":
        return Linear(*(_mixed(a, b, share) for a, b in zip(self, other, strict=True)))


@dataclass(frozen=True)
class Head:
    linear: Linear
    """From standardized features to calibrated logits. Unused features have a weight of 0."""
    held_out: Floats
    """Each image's logits from a head that was fitted without that image's group."""
    mix: Mix
    penalty: float
    calibration: Calibration
    parent: Linear | None = None
    parent_share: float = 0.0
    by_class: Calibration = UNCHANGED
    """What was applied last, after any blending."""

    def describe(self) -> str:
        if self.parent_share == 1:
            return "the first model's own head"
        words = ", ".join(IN_WORDS[kind] for kind in self.mix)
        if list(self.mix) == ["grid"]:
            words = "positions in the inner stages"
        return words + (", blended with the first model's head" if self.parent_share else "")


class HeadFitter:
    def __init__(
        self,
        readout: Readout,
        features: Floats,
        labels: NDArray[Any],
        groups: Indices,
        classes: int,
        balanced: bool,
        task: Task = SINGLE_LABEL,
    ) -> None:
        self.readout, self.labels, self.groups, self.task = readout, labels, groups, task
        self.targets = task.targets(labels, classes)
        self.testable = _class_has_other_groups(labels, groups, task)
        """The images whose class remains when their group is left out. Others are always wrong."""
        counts = np.ones(len(labels))
        if balanced:  # An image counts as one of its rarest class.
            counts = np.where(self.targets, self.targets.sum(axis=0), len(labels)).min(axis=1)
        self.importance = np.asarray(1 / counts / np.mean(1 / counts), np.float32)
        # Every block gets a total variance of 1, shared equally among its features.
        self.mean, variance = features.mean(axis=0), features.var(axis=0)
        self.scale = np.empty_like(variance)
        for columns in readout.columns.values():
            floored = variance[columns] + 1e-3 * variance[columns].mean() + 1e-20
            self.scale[columns] = 1 / np.sqrt(floored * len(floored))
        self.features = self.standardize(features)

    def standardize(self, features: Floats) -> Floats:
        return np.asarray((features - self.mean) * self.scale, np.float32)

    def fit(self, scored: Mask, parent: Linear | None = None, least_share: float = 0) -> Head:
        """The head with the least held-out loss on the `scored` images.

        `parent` is the head of an earlier model for the same classes, on raw features. The result
        is a blend, in which that head has at least `least_share`.
        """
        present = set(self.readout.kinds.values())
        judged = self._sample(scored & self.testable)
        heads = (self._best_penalty(mix, judged) for mix in MIXES if mix.keys() <= present)
        head = min(heads, key=lambda head: head.calibration.loss)
        if parent is not None:
            head = self._blend(head, parent, judged, least_share)
        by_class = calibrate_each_class(self.task, head.held_out[scored], self.labels[scored])
        linear, held_out = head.linear.calibrated(by_class), by_class(head.held_out)
        return replace(head, linear=linear, held_out=held_out, by_class=by_class)

    def _blend(self, head: Head, parent: Linear, scored: Mask, least_share: float) -> Head:
        own = Linear(parent.weight / self.scale, parent(self.mean))
        own_logits = own(self.features)
        blends = (
            replace(
                head,
                linear=head.linear.blended(own, share),
                held_out=_mixed(head.held_out, own_logits, share),
                parent_share=share,
            )
            for share in np.linspace(least_share, 1, 5).tolist()
        )
        trials = ((self._calibrate(blend.held_out[scored], scored), blend) for blend in blends)
        calibration, head = min(trials, key=lambda trial: trial[0].loss)
        linear, held_out = head.linear.calibrated(calibration), calibration(head.held_out)
        return replace(head, linear=linear, held_out=held_out, parent=own)

    def refit(self, head: Head, rows: Mask) -> Linear:
        """The same choices, fitted on these images alone."""
        linear = self._solve(self._ridge(head.mix, rows), head.mix, head.penalty, head.calibration)
        linear = linear.blended(head.parent, head.parent_share) if head.parent else linear
        return linear.calibrated(head.by_class)

    def columns_of(self, linear: Linear) -> tuple[list[str], Indices]:
        """The blocks that a head uses, and their columns among all the features."""
        every = self.readout.columns
        used = [name for name, columns in every.items() if linear.weight[:, columns].any()]
        used = used or list(every)[:1]  # Blank images give a head of zeros.
        return used, np.concatenate([np.arange(len(self.mean))[every[name]] for name in used])

    def network(self, name: str, linear: Linear) -> tuple[Graph, Weights]:
        """One plain graph from images to logits, and the weights of its head."""
        blocks, columns = self.columns_of(linear)
        body, scale = self.readout.only(blocks), self.scale[columns]
        affine = ops.Affine(tuple(scale.tolist()), tuple((-self.mean[columns] * scale).tolist()))
        standardize = Node(STANDARDIZE, affine, (FEATURES,))
        head = Node(name, ops.Linear(len(linear.bias)), (STANDARDIZE,))
        graph = Graph(body.input, (*body.nodes, standardize, head))
        return graph, self.head_weights(name, linear, like=linear)

    def head_weights(self, name: str, linear: Linear, like: Linear) -> Weights:
        """The weights of a head, for the graph that `network` makes of `like`."""
        weight = np.ascontiguousarray(linear.weight[:, self.columns_of(like)[1]])
        return {f"{name}.weight": weight, f"{name}.bias": linear.bias}

    def _best_penalty(self, mix: Mix, scored: Mask) -> Head:
        ridge, trials = self._ridge(mix, slice(None)), []
        for penalty in PENALTIES:
            logits = LOGIT_SCALE * ridge.held_out(penalty, self.groups, scored)
            trials.append((self._calibrate(logits, scored), penalty))
        calibration, penalty = min(trials, key=lambda trial: trial[0].loss)
        logits = LOGIT_SCALE * ridge.held_out(penalty, self.groups)
        linear = self._solve(ridge, mix, penalty, calibration)
        return Head(linear, calibration(logits), mix, penalty, calibration)

    def _sample(self, rows: Mask) -> Mask:
        most = max(MOST_JUDGED_VALUES // self.targets.shape[1], LEAST_JUDGED_IMAGES)
        chosen = np.random.default_rng(0).permutation(np.flatnonzero(rows))[:most]
        return np.isin(np.arange(len(rows)), chosen)

    def _calibrate(self, logits: Floats, scored: Mask) -> Calibration:
        """For the logits of the `scored` images. With none, the first of the choices wins."""
        if not scored.any():
            return UNCHANGED
        labels, importance = self.labels[scored], self.importance[scored]
        return calibrate(self.task, logits[None], labels, importance, may_shift=True)

    def _gains(self, mix: Mix) -> Floats:
        """A factor for each feature, which gives each kind its share of a total variance of 1."""
        gains, kinds = np.zeros_like(self.scale), list(self.readout.kinds.values())
        for kind, columns in zip(kinds, self.readout.columns.values(), strict=True):
            gains[columns] = np.sqrt(mix.get(kind, 0) / sum(mix.values()) / kinds.count(kind))
        return np.asarray(gains)

    def _ridge(self, mix: Mix, rows: Mask | slice) -> Ridge:
        gains = self._gains(mix)
        features = self.features[rows].compress(gains > 0, axis=1)
        features *= gains[gains > 0]
        return Ridge(features, self.targets[rows], self.importance[rows])

    def _solve(self, ridge: Ridge, mix: Mix, penalty: float, calibration: Calibration) -> Linear:
        gains, factor = self._gains(mix), np.float32(LOGIT_SCALE)
        used, bias = ridge.solve(penalty)
        weight = np.zeros((len(bias), len(gains)), np.float32)
        weight[:, gains > 0] = used * gains[gains > 0] * factor
        return Linear(weight, bias * factor).calibrated(calibration)


def own_head(graph: Graph, weights: Weights, readout: Readout) -> Linear | None:
    """A model's head as one linear map of the readout's features, if it is one."""
    blocks = head_blocks(graph)
    start = FEATURES if FEATURES in graph.shapes else blocks[0]
    (width,) = graph.shapes[start]
    # Until the linear layer, the map is a factor for each feature.
    weight, bias, name = np.ones(width, np.float32), np.zeros(width, np.float32), start
    while readers := graph.readers[name]:
        node, name = readers[0], readers[0].name
        if isinstance(node.op, ops.Affine) and len(readers) == 1:
            scale, shift = np.array([node.op.scale, node.op.shift], np.float32)
            weight, bias = (weight.T * scale).T, bias * scale + shift
        elif node is graph.head and len(readers) == 1:
            matrix = weights[f"{name}.weight"]
            weight, bias = matrix * weight, matrix @ bias + weights.get(f"{name}.bias", 0)
        else:
            return None
    widened = np.zeros((len(bias), *readout.graph.shapes[FEATURES]), np.float32)
    widened[:, :width] = weight  # The readout lists the model's own blocks first.
    return Linear(widened, bias)


def _class_has_other_groups(labels: NDArray[Any], groups: Indices, task: Task) -> Mask:
    if not task.exclusive:
        return np.ones(len(labels), np.bool_)
    classes_of_groups = np.unique(np.stack([labels, groups]), axis=1)[0]
    return np.asarray(np.bincount(classes_of_groups)[labels] > 1)


def _mixed(new: Floats, old: Floats, share: float) -> Floats:
    return np.asarray((1 - share) * new + share * old, np.float32)
