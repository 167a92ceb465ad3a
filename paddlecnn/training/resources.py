"""Refuses, before it starts, a run that cannot fit in memory or on the disk."""

import shutil
import sys
from contextlib import suppress
from math import prod
from pathlib import Path

import psutil

from paddlecnn.backend.cpu.micro_batches import MOST_LANES
from paddlecnn.backend.runtime import settings
from paddlecnn.backend.runtime.devices import card_memory
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.graph import Graph
from paddlecnn.training.checkpoint import FILE

FLOAT_BYTES = 4
MAP_COPIES = 2.5
"""For each value of each map: itself, its transformed tiles and its share of the gradients."""
WEIGHT_COPIES = 7
"""The weights, two moments, and the copies that a checkpoint makes. Each lane has a gradient."""


def check_memory(graph: Graph, batch_size: int, place: str, ranks: int, neighbours: int) -> None:
    """The ranks divide the batch, and on the CPU the neighbours among them divide the memory."""
    maps = FLOAT_BYTES * sum(map(prod, graph.shapes.values())) / ranks
    if place == "cpu":
        copies = WEIGHT_COPIES + min(settings.current.threads, MOST_LANES)
        fixed, per_image = copies * _weight_bytes(graph), MAP_COPIES * maps
        free = free_memory() // neighbours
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


def check_disk(graph: Graph, out: Path) -> None:
    # Two checkpoints, while one replaces the other, each with two moments and the best weights.
    needed, free = 8 * _weight_bytes(graph) + 2**20, shutil.disk_usage(out).free
    needed -= (out / FILE).stat().st_size if (out / FILE).exists() else 0
    if needed > free:
        raise PaddleCNNError(
            f"This run's checkpoints need up to {_size(needed)} in {out}, and {_size(free)} is "
            "free. Make room, or choose an --out on another disk."
        )


def free_memory() -> int:
    """What the machine has free, or less where a container or a limit on the process says so."""
    limits = [psutil.virtual_memory().available]
    for path in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", path).read_text()))
    if sys.platform == "linux":
        process = psutil.Process()
        if (most := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
            limits.append(max(0, most - process.memory_info().vms))
    return int(min(limits))


def _weight_bytes(graph: Graph) -> int:
    return FLOAT_BYTES * sum(parameter.size for parameter in graph.parameters.values())


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"
