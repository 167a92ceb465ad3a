"""How a batch is divided: into a replica for each core, and within a replica into micro-batches.

Where feature maps are large, a replica has many micro-batches, so that tensors stay in the cache
from one op to the next. They merge as the feature maps shrink and the filters grow, since each
micro-batch reads all the filters and writes a gradient for them.
"""

from collections.abc import Mapping
from math import ceil, prod
from typing import NamedTuple

from paddlecnn.backend.cpu.conv import Method
from paddlecnn.backend.runtime.replicas import Division
from paddlecnn.backend.runtime.versions import CALLS_PYTHON
from paddlecnn.graph.graph import Graph, Node

MOST_REPLICAS = 8
"""Each replica takes time to build, and has a copy of the gradients. Further cores go to MKL."""
LEAST_WORK = 2_000_000
"""With fewer multiplications than this, a thread costs more to wake than it saves."""
CACHED_VALUES = 750_000
"""A micro-batch's largest tensor should be no larger, unless the filters outweigh it."""


class Visit(NamedTuple):
    """One micro-batch of one node. A batch norm in training is visited to measure and to apply."""

    node: Node
    part: int
    measures: bool = False


def divide(graph: Graph, images: int, threads: int) -> Division:
    threads = max(1, min(threads, images * graph.total_multiplications // LEAST_WORK))
    each = ceil(threads / min(images, MOST_REPLICAS if CALLS_PYTHON else 1))
    return Division(images, threads // each, each)


def count_per_tensor(graph: Graph, methods: Mapping[str, Method], images: int) -> dict[str, int]:
    """A power of two for each tensor, never more than its inputs have."""
    counts = dict.fromkeys(graph.shapes, 1)
    for node in reversed(graph.nodes):
        if method := methods.get(node.name):
            per_image, filters = (size // 2 if method.half else size for size in method.footprint())
        else:
            per_image, filters = max(prod(graph.shapes[n]) for n in (node.name, *node.inputs)), 0
        room = max(CACHED_VALUES, 4 * filters)
        while per_image * images > room * counts[node.name] and images >= 2 * counts[node.name]:
            counts[node.name] *= 2
        for name in node.inputs:
            counts[name] = max(counts[name], counts[node.name])
    return counts


def schedule(graph: Graph, counts: Mapping[str, int], training: bool) -> list[Visit]:
    """Each micro-batch goes as deep as it can before the next starts: as far as a batch norm."""
    keyed, stage = [], 0
    for index, node in enumerate(graph.nodes):
        count = counts[node.name]
        for measures in (True, False) if training and node.measures_batch else [False]:
            keyed += [
                ((stage, (t + 1) / count, index), Visit(node, t, measures)) for t in range(count)
            ]
            stage += measures
    return [visit for _, visit in sorted(keyed, key=lambda pair: pair[0])]
