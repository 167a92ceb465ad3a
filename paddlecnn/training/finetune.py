"""Decides how far fine-tuning goes: the head, then the last stages, then every layer.

A step is tried only if the mistakes that it could remove are worth its work. It is kept only if
held-out images show that it is clearly better.
"""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from paddlecnn.data.memory import Mask
from paddlecnn.data.prepare import MOST_VALIDATION, PreparedData
from paddlecnn.data.splits import folds
from paddlecnn.errors import UsageError
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.graph.readout import add_readout, head_blocks, section_ends
from paddlecnn.graph.rewrites import freeze
from paddlecnn.training import augmenting, calibration, recipes
from paddlecnn.training.config import TrainOptions
from paddlecnn.training.defaults import GPU_SPEEDUP, forward_speed
from paddlecnn.training.head import own_head
from paddlecnn.training.job import Job, WorkerContext
from paddlecnn.training.schedule import Layers, Plan, step_work

HELD_OUT_SHARE = 0.2
LEAST_MISTAKES = 36
"""A step may fix a sixth of the held-out mistakes. With fewer, that is under a standard error."""
LARGE_ERROR = 0.1
"""From here on the features may not suit the images, and a step may fix most of the mistakes."""
WORK_PER_MISTAKE = 1.2e11
"""The multiplications that a CPU may spend for each training image that the model gets wrong."""
TRAINING_EFFICIENCY = 0.7
"""Training's multiplications a second, as a share of prediction's."""
LEAST_EPOCHS = 2
LARGEST_RIDGE = 12_000
"""With more features and more images than this, a head is quicker to train than to solve for."""
IN_WORDS: dict[Layers, str] = {
    "head": "the head",
    "last": "the last stages",
    "all": "every layer",
}


class Step(NamedTuple):
    layers: Layers
    frozen: tuple[str, ...]
    """The names of the nodes that do not train."""


def starts_with_head(job: Job, graph: Graph) -> bool:
    """Whether the run has given weights, and a linear layer whose place a new head can take."""
    if graph.head is None and job.options.fine_tune in ("head", "last"):
        raise UsageError(
            f"--fine-tune {job.options.fine_tune} needs a builder model that has a linear layer."
        )
    if not job.weights or graph.head is None:
        return False
    (width,) = graph.input_shapes(graph.head)[0]
    fits = min(width, len(job.data.train)) <= LARGEST_RIDGE
    # A first model's head cannot join a blend unless it is linear, and it must not be lost.
    lost = job.own_head_images and not own_head(graph, job.weights, add_readout(graph, grids=False))
    return (fits and not lost) or job.options.fine_tune in ("head", "last")


def held_out_rows(data: PreparedData, seed: int) -> Mask:
    """The training images on which a step is judged, where the data has no validation split."""
    held, new = np.zeros(len(data.train), np.bool_), np.flatnonzero(~data.train_seen_by_parent)
    labels, groups = data.train.labels, data.train.groups
    if not data.validation and len(new) >= calibration.LEAST_IMAGES:
        wanted = min(HELD_OUT_SHARE * len(data.train), MOST_VALIDATION)
        count = max(2, round(len(new) / wanted))
        fold_of = folds(labels[new], groups[new], count, seed)
        # The largest group is in the first fold, and it may be most of the data.
        held[new] = fold_of == np.argmax(np.bincount(fold_of) <= 2 * wanted)
        # A class that is held out whole would be missing from the model.
        held &= ~np.isin(groups, groups[~np.isin(labels, labels[~held])])
    return held if held.sum() < len(held) - 1 else np.zeros_like(held)


def with_held_out(job: Job) -> Job:
    """The job that a step trains on."""
    data, held = job.data, held_out_rows(job.data, job.options.seed)
    if not held.any():
        return job
    train, seen = data.train.subset(~held), data.train_seen_by_parent[~held]
    validation = data.train.subset(held)
    return replace(
        job, data=replace(data, train=train, validation=validation, train_seen_by_parent=seen)
    )


def next_step(
    job: Job, context: WorkerContext, graph: Graph, done: Layers, score: float | None
) -> Step | None:
    """What to train after `done`, whose held-out score is given. The run is told why not."""
    asked = job.options.fine_tune or "auto"
    if asked == "head" and augmenting.is_asked_for(job.options):
        context.tell("The augmentations were not used, because a head is fitted without them.")
    if done in ("all", asked):
        return None
    ends = section_ends(graph.up_to(head_blocks(graph)[0]))  # Without the readout's side paths.
    # The last third of the work, in the network's last stages.
    frozen = tuple(node.name for node in graph.up_to(ends[-2]).nodes) if ends else ()
    last = asked == "last" or (asked == "auto" and done == "head" and bool(frozen))
    step = Step("last", frozen) if last else Step("all", ())
    reason = _reason_to_stop(job, context, freeze(graph, set(step.frozen)), score)
    if context.group.any(reason is not None):
        reason = reason or "too little of --time is left"  # Only the ranks' clocks can differ.
        forcing = "" if asked != "auto" else f" --fine-tune {step.layers} would do so."
        context.tell(f"Not training {IN_WORDS[step.layers]}, because {reason}.{forcing}")
        return None
    return step


def is_forced(options: TrainOptions) -> bool:
    """Whether the user has named the layers to train."""
    return options.fine_tune not in (None, "auto")


def plan_step(step: Step, job: Job, context: WorkerContext, graph: Graph, weights: Weights) -> Plan:
    context.tell(f"Going on to train {IN_WORDS[step.layers]}. --fine-tune head would stop here.")
    if not job.options.epochs and not is_forced(job.options):  # A later step may need time too.
        epochs = recipes.default_epochs(len(job.data.train), fine_tuning=True)
        job = replace(job, options=structs.replace(job.options, epochs=epochs))
    plan = recipes.make_plan(job, freeze(graph, set(step.frozen)), weights, context)
    return structs.replace(plan, layers=step.layers, frozen=step.frozen)


def _reason_to_stop(
    job: Job, context: WorkerContext, graph: Graph, score: float | None
) -> str | None:
    options, count = job.options, len(job.data.train)
    work = step_work(graph)
    speedup = 1 if context.place == "cpu" else GPU_SPEEDUP
    if options.time:
        left = options.time - (time.time() - context.started)
        scoring = (len(job.data.test) + count * HELD_OUT_SHARE) * graph.total_multiplications
        if left < (LEAST_EPOCHS * count * work + scoring) / TRAINING_EFFICIENCY / forward_speed(
            options, context.place != "cpu"
        ):
            return "too little of --time is left"
    if is_forced(options) or options.epochs or augmenting.is_asked_for(options):
        return None
    if score is None:
        return "there are no images to check it on"
    held_out = len(with_held_out(job).data.validation or ())
    if held_out < calibration.LEAST_IMAGES:
        return "there are too few images to check it on"
    if 1 - score < min(LEAST_MISTAKES / held_out, LARGE_ERROR):
        return "too few mistakes are left to show a gain"
    epochs = recipes.default_epochs(count, fine_tuning=True)
    if not options.time and epochs * work > (1 - score) * WORK_PER_MISTAKE * speedup:
        return "it would take long, and there is little to gain"
    return None
