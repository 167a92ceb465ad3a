"""How a batch is divided: into a lane for each core, and within a lane into towers.

Where maps are large a lane has many towers, so that a tower's tensors stay in the cache from one op
to the next. Towers merge as the maps shrink and the filters grow, since each tower reads all the
filters and writes a gradient for them.
"""

from collections.abc import Mapping
from math import ceil, prod
from typing import NamedTuple

from paddlecnn.backend.cpu.conv import Method
from paddlecnn.backend.cpu.replicas import Division
from paddlecnn.backend.runtime.versions import CALLS_PYTHON
from paddlecnn.graph import ops
from paddlecnn.graph.graph import Graph, Node

MOST_LANES = 8
"""Each lane takes time to build, and has a copy of the gradients. Further cores go to MKL."""
LEAST_WORK = 2_000_000
"""With fewer multiplications than this, a thread costs more to wake than it saves."""
CACHED_VALUES = 1_000_000
"""A tower's largest tensor should be no larger, unless the filters outweigh it."""
LEAST_IMAGES = 8
"""With fewer, the rows that a tower copies are too short."""


class Task(NamedTuple):
    """One tower of one node. A batch norm in training has a task to measure, and one to apply."""

    node: Node
    tower: int
    measures: bool = False


def divide(graph: Graph, images: int, threads: int) -> Division:
    threads = max(1, min(threads, images * graph.total_multiplications // LEAST_WORK))
    each = ceil(threads / min(images, MOST_LANES if CALLS_PYTHON else 1))
    return Division(images, threads // each, each)


def tower_counts(graph: Graph, methods: Mapping[str, Method], images: int) -> dict[str, int]:
    """A power of two for each tensor, never more than its inputs have."""
    counts = dict.fromkeys(graph.shapes, 1)
    for node in reversed(graph.nodes):
        if method := methods.get(node.name):
            per_image, filters = method.footprint()
        else:
            per_image, filters = max(prod(graph.shapes[n]) for n in (node.name, *node.inputs)), 0
        room = max(CACHED_VALUES, 4 * filters)
        while per_image * images > room * counts[node.name] and (
            images >= 2 * counts[node.name] * LEAST_IMAGES
        ):
            counts[node.name] *= 2
        for name in node.inputs:
            counts[name] = max(counts[name], counts[node.name])
    return counts


def schedule(graph: Graph, counts: Mapping[str, int], training: bool) -> list[Task]:
    """Each tower goes as deep as it can before the next starts: as far as a batch norm."""
    keyed, stage = [], 0
    for index, node in enumerate(graph.nodes):
        count = counts[node.name]
        for measures in (
            (True, False) if training and isinstance(node.op, ops.BatchNorm) else [False]
        ):
            keyed += [
                ((stage, (t + 1) / count, index), Task(node, t, measures)) for t in range(count)
            ]
            stage += measures
    return [task for _, task in sorted(keyed, key=lambda pair: pair[0])]
