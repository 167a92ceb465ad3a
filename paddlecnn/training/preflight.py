"""Checks before training: that the run fits in memory and on disk, and that a GPU is right."""

import shutil
from contextlib import suppress
from math import prod

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.cpu.micro_batches import MOST_REPLICAS
from paddlecnn.backend.forward import Forward
from paddlecnn.backend.lowering.choice import LoweringName
from paddlecnn.backend.runtime import settings
from paddlecnn.backend.runtime.devices import has_tensor_cores, release_memory
from paddlecnn.backend.runtime.gpu_errors import GPUFailure, GPUOutOfMemory
from paddlecnn.backend.verify import IN_WORDS, Trial, trusted_cpu_lowering
from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.system import free_memory
from paddlecnn.training.checkpoint import FILE
from paddlecnn.training.job import Job, WorkerContext, training_sample
from paddlecnn.training.rehearsal import Rehearsal
from paddlecnn.training.schedule import Plan

FLOAT_BYTES = 4
MAP_COPIES = 2.5
"""For each value of each map: itself, its transformed tiles and its share of the gradients."""
WEIGHT_COPIES = 7
"""The weights, two moments, and a checkpoint's copies. Each replica has a gradient."""


def check_memory(graph: Graph, batch_size: int, context: WorkerContext) -> None:
    """The ranks divide the batch, and the neighbours among them divide the machine's memory.

    For a GPU, this covers the host's copies of the weights. `sound_lowering` tries the card itself.
    """
    copies, per_image = WEIGHT_COPIES, 0.0
    if context.place == "cpu":
        copies += min(settings.current.threads, MOST_REPLICAS)
        maps = FLOAT_BYTES * sum(map(prod, graph.shapes.values())) / context.group.size
        per_image = MAP_COPIES * maps
    fixed, free = copies * _weight_bytes(graph), free_memory() // context.neighbours
    if (needed := fixed + batch_size * per_image) > free:
        fitting = int((free - fixed) / per_image) if per_image else 0
        remedy = "Choose a smaller --input or model."
        if fitting >= 2:
            remedy = f"Try --batch-size {1 << (fitting.bit_length() - 1)}."
        raise PaddleCNNError(
            f"With batches of {batch_size}, this run needs about {_size(needed)} of memory, "
            f"and {_size(free)} is free. {remedy}"
        )


def check_disk(graph: Graph, context: WorkerContext) -> None:
    if not context.group.leads:
        return
    out = context.out
    # Two checkpoints, while one replaces the other, each with two moments and the best weights.
    needed, free = 8 * _weight_bytes(graph) + 2**20, shutil.disk_usage(out).free
    needed -= (out / FILE).stat().st_size if (out / FILE).exists() else 0
    if needed > free:
        raise PaddleCNNError(
            f"This run's checkpoints need up to {_size(needed)} in {out}, and {_size(free)} is "
            "free. Make room, or choose an --out on another disk."
        )


def sound_lowering(
    job: Job, context: WorkerContext, graph: Graph, weights: Weights, plan: Plan
) -> LoweringName:
    """The fastest lowering that the options allow, and whose step agrees with the CPU's.

    On a GPU, this also makes sure that the plan's batches fit on the card.
    """
    place, group, lowering = context.place, context.group, _wanted_lowering(job, context)
    if place == "cpu":
        return trusted_cpu_lowering(graph, lowering, context.tell)
    if group.any(lowering != "mixed"):
        lowering = job.options.lowering
    context.tell(f"Checking one step on {place} against the CPU.")
    size, objective = plan.batching.size, plan.objective
    images = training_sample(job.data)[: max(2, size // group.size)]
    trial = Trial(graph, weights, objective, images, job.factory)

    def sound(name: LoweringName) -> LoweringName:
        release_memory()  # The trial runs in another process.
        try:
            return trial.first_sound(place, name, context.tell)
        except GPUOutOfMemory:
            raise Rehearsal(job, context, graph, weights, objective, name).refusal(size) from None

    passed = sound(lowering)
    if group.any(passed != lowering):  # One rank's fault sends them all to the plain program.
        lowering = passed if passed == "plain" else sound("plain")
    rehearsal = Rehearsal(job, context, graph, weights, objective, lowering)
    if not rehearsal.fits(size):
        raise rehearsal.refusal(size)
    context.tell(f"{IN_WORDS[lowering]} will train.")
    return lowering


def measure_speed(
    job: Job, context: WorkerContext, graph: Graph, weights: Weights, plan: Plan
) -> float | None:
    """The images a second at which this plan trains, from a few real steps on the run's place.

    It is None if they fail on a GPU. `sound_lowering` then finds out why, and says so.
    """
    check_memory(graph, plan.batching.size, context)
    lowering = _wanted_lowering(job, context)
    if context.place == "cpu":
        lowering = trusted_cpu_lowering(graph, lowering, lambda note: None)
    rehearsal = Rehearsal(job, context, graph, weights, plan.objective, lowering)
    with suppress(GPUFailure, GPUOutOfMemory):
        return rehearsal.images_per_second(plan.batching.size)
    return None


def _wanted_lowering(job: Job, context: WorkerContext) -> LoweringName:
    place, precision, lowering = context.place, job.options.precision, job.options.lowering
    if place == "cpu":
        return "bfloat16" if precision == "bfloat16" and not job.factory else lowering
    if job.factory and precision == "float16":
        raise UsageError("An nn.Layer trains in float32, so leave out --precision float16.")
    half = has_tensor_cores(place) if precision == "auto" else precision == "float16"
    return "mixed" if half and lowering != "plain" and not job.factory else lowering


def check_features(images: NDArray[np.uint8], place: str, body: Graph, weights: Weights) -> None:
    """For frozen layers, of which only the forward pass runs."""
    if place == "cpu":
        return
    found, expected = (Forward(body, weights, at, "plain")(images) for at in (place, "cpu"))
    if not np.linalg.norm(found - expected) <= 0.01 * np.linalg.norm(expected):
        raise PaddleCNNError(
            f"The features on {place} differ from the CPU's. Run `paddlecnn doctor`, "
            "or train with --place cpu."
        )


def _weight_bytes(graph: Graph) -> int:
    return FLOAT_BYTES * sum(parameter.size for parameter in graph.parameters.values())


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"
