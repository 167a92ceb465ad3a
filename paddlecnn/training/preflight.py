"""Checks before training: that the run fits in memory and on disk, and that a GPU is right."""

import shutil
from math import prod

import numpy as np

from paddlecnn.backend.cpu.micro_batches import MOST_REPLICAS
from paddlecnn.backend.forward import Forward
from paddlecnn.backend.lowering.choice import LoweringName
from paddlecnn.backend.objective import Objective
from paddlecnn.backend.runtime import settings
from paddlecnn.backend.runtime.devices import card_memory, has_tensor_cores
from paddlecnn.backend.verify import IN_WORDS, Trial, trusted_cpu_lowering
from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.system import free_memory
from paddlecnn.training.checkpoint import FILE
from paddlecnn.training.job import Job, WorkerContext, training_sample

FLOAT_BYTES = 4
MAP_COPIES = 2.5
"""For each value of each map: itself, its transformed tiles and its share of the gradients."""
WEIGHT_COPIES = 7
"""The weights, two moments, and a checkpoint's copies. Each replica has a gradient."""


def check_memory(graph: Graph, batch_size: int, context: WorkerContext) -> None:
    """The ranks divide the batch, and on the CPU the neighbours among them divide the memory."""
    place = context.place
    maps = FLOAT_BYTES * sum(map(prod, graph.shapes.values())) / context.group.size
    if place == "cpu":
        copies = WEIGHT_COPIES + min(settings.current.threads, MOST_REPLICAS)
        fixed, per_image = copies * _weight_bytes(graph), MAP_COPIES * maps
        free = free_memory() // context.neighbours
    else:  # Only the least that it can take: the weights' state, and each map in float16.
        fixed, per_image, free = 3 * _weight_bytes(graph), maps / 2, card_memory(place)
    if (needed := fixed + batch_size * per_image) > free:
        fitting = int((free - fixed) / per_image)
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
    job: Job, context: WorkerContext, graph: Graph, weights: Weights, objective: Objective
) -> LoweringName:
    """The fastest lowering that the options allow, and whose step agrees with the CPU's."""
    place, group, precision = context.place, context.group, job.options.precision
    lowering: LoweringName = job.options.lowering
    if place == "cpu":
        return trusted_cpu_lowering(graph, lowering, context.tell)
    if job.factory and precision == "float16":
        raise UsageError("An nn.Layer trains in float32, so leave out --precision float16.")
    half = has_tensor_cores(place) if precision == "auto" else precision == "float16"
    if not group.any(not half or lowering == "plain" or job.factory is not None):
        lowering = "mixed"
    context.tell(f"Checking one step on {place} against the CPU.")
    trial = Trial(graph, weights, objective, training_sample(job.data), job.factory)
    passed = trial.first_sound(place, lowering, context.tell)
    if group.any(passed != lowering):  # One rank's fault sends them all to the plain program.
        lowering = passed if passed == "plain" else trial.first_sound(place, "plain", context.tell)
    context.tell(f"{IN_WORDS[lowering]} will train.")
    return lowering


def check_features(job: Job, place: str, body: Graph, weights: Weights) -> None:
    """For frozen layers, of which only the forward pass runs."""
    if place == "cpu":
        return
    images = job.data.train.take(slice(4))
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
