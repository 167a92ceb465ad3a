"""The recipes, which turn a network, a data set and the user's options into a plan."""

from math import prod, sqrt

import numpy as np
from msgspec.structs import replace

from paddlecnn.backend.objective import SGD, Adam, Objective
from paddlecnn.data.batches import Batching
from paddlecnn.data.prepare import LEAST_VALIDATION, PreparedData
from paddlecnn.graph.declarations import Tutorial
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.training.augmenting import choose_augmentation
from paddlecnn.training.config import TrainOptions
from paddlecnn.training.defaults import guessed_speed
from paddlecnn.training.job import Job, WorkerContext
from paddlecnn.training.learning_rates import choose_rules
from paddlecnn.training.preflight import measure_speed
from paddlecnn.training.schedule import Plan
from paddlecnn.training.weight_decay import with_weight_decay

LEAST_STEPS = 350
"""The batch grows only while the run keeps this many steps."""
MOST_BATCH_VALUES = 2**25
"""For a batch's largest map, which sets the memory that a step needs."""
LEAST_MEASURED_SECONDS = 60
"""On a CPU, a shorter run cannot spare the time to build a program only to measure it."""
SKEWED = 4
"""Classes are balanced when the largest has this many times the images of the smallest."""


def make_plan(job: Job, graph: Graph, weights: Weights, context: WorkerContext) -> Plan:
    if job.tutorial:
        plan = _tutorial_with_rules(job.tutorial, job, graph, weights)
    else:
        plan = _measured_plan(job, graph, weights, context)
    objective = with_weight_decay(plan.objective, graph, job.options.weight_decay)
    return replace(plan, objective=objective)


def _tutorial_with_rules(tutorial: Tutorial, job: Job, graph: Graph, weights: Weights) -> Plan:
    plan = tutorial_plan(tutorial, job.data, job.options)
    if job.options.optimizer != "muon":
        return plan
    # No tutorial uses Muon, so it takes the auto recipe's learning rates.
    epochs, size = plan.epochs or tutorial.epochs, plan.batching.size
    steps = epochs * plan.batching.steps_per_epoch(len(job.data.train))
    default, rules = choose_rules(graph, weights, job.options, size, steps)
    return replace(plan, objective=replace(plan.objective, default=default, rules=rules))


def _measured_plan(job: Job, graph: Graph, weights: Weights, context: WorkerContext) -> Plan:
    """The auto recipe's plan. Only with --time does it depend on the speed of this machine."""
    plan, seconds = auto_plan(graph, weights, job.data, job.options), job.options.time
    on_cpu = context.place == "cpu"
    if not seconds or (on_cpu and seconds < LEAST_MEASURED_SECONDS):
        return plan
    # A GPU is much faster with larger batches, so the size that results is timed too.
    for _ in range(1 if on_cpu else 2):
        timed_size, speed = plan.batching.size, measure_speed(job, context, graph, weights, plan)
        plan = auto_plan(graph, weights, job.data, job.options, speed) if speed else plan
        if plan.batching.size == timed_size:
            break
    return plan


def tutorial_plan(tutorial: Tutorial, data: PreparedData, options: TrainOptions) -> Plan:
    rate = options.lr or tutorial.lr
    sgd = (options.optimizer or tutorial.optimizer) == "sgd"
    epochs = options.epochs or (None if options.time else tutorial.epochs)
    options = replace(options, mirror=bool(options.mirror))  # No tutorial flips its images.
    augmentation = choose_augmentation(options, data, options.augment or "none")
    size = min(options.batch_size or tutorial.batch_size, len(data.train))
    return Plan(
        epochs=epochs,
        seconds=options.time,
        batching=Batching(size, augmentation, bool(options.balance), fill=False),
        objective=Objective(
            SGD(rate) if sgd else Adam(rate),
            {},
            options.label_smoothing or 0,
            options.seed,
            data.task.name,
        ),
        anneal=False,
        keep_best=False,
        calibrate=False,
        patience=options.patience,
    )


def auto_plan(
    graph: Graph,
    weights: Weights,
    data: PreparedData,
    options: TrainOptions,
    images_per_second: float | None = None,
) -> Plan:
    count = len(data.train)
    fine_tuning = bool(options.pretrained or options.init)
    epochs = options.epochs or (None if options.time else default_epochs(count, fine_tuning))
    # With --time, this sizes the batch and the learning rates. The clock runs the schedule.
    speed = images_per_second or guessed_speed(graph)
    expected = options.time * speed / count if options.time else float("inf")
    expected = min(expected, epochs or expected)
    size = min(options.batch_size or _batch_size(graph, count * expected), count)
    steps = max(1, count * expected / size)

    strength = options.augment or (
        "none" if expected < 2.5 else "light" if expected < 25 else "strong"
    )
    augmentation = choose_augmentation(options, data, strength, fine_tuning)
    # Smoothing distorts probabilities, and without a validation split nothing can correct them.
    smoothing = 0.1 if len(data.validation or ()) >= LEAST_VALIDATION else 0.0
    if options.label_smoothing is not None:
        smoothing = options.label_smoothing
    default, rules = choose_rules(graph, weights, options, size, steps)
    return Plan(
        epochs=epochs,
        seconds=options.time,
        batching=Batching(size, augmentation, is_balanced(data, options)),
        objective=Objective(default, rules, smoothing, options.seed, data.task.name),
        warmup_steps=min(20, int(steps / 20)),
        patience=options.patience,
    )


def default_epochs(images: int, fine_tuning: bool = False) -> int:
    """1,400 over the square root of the image count, from 3 to 60; an eighth to fine-tune."""
    epochs = np.clip(1400 / sqrt(images), 3, 60)
    return max(2, round(epochs / 8)) if fine_tuning else round(epochs)


def is_balanced(data: PreparedData, options: TrainOptions) -> bool:
    if options.balance is not None or not data.task.exclusive:
        return bool(options.balance)
    counts = np.unique(data.train.labels, return_counts=True)[1]
    return bool(counts.max() >= SKEWED * counts.min())


def _batch_size(graph: Graph, images_seen: float) -> int:
    largest = max(map(prod, graph.shapes.values()))
    most = min(images_seen / LEAST_STEPS, MOST_BATCH_VALUES / largest)
    return max(size for size in (16, 32, 64, 128, 256) if size <= max(most, 16))
