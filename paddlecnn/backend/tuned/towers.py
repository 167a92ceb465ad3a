"""Into how many towers a batch is divided at each layer.

Every core needs a tower. Where maps are large there are more, so that a tower's tensors stay in the
cache from one op to the next. Towers merge as the maps shrink and the filters grow, since each
tower reads all the filters and writes a gradient for them.
"""

from collections.abc import Mapping
from itertools import pairwise

from paddlecnn.backend.tuned.convolution import Method
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph

EXECUTOR_THREADS = 4
"""Paddle's executor runs at most this many ops at once."""
LEAST_WORK = 4_000_000
"""With fewer multiplications than this, a thread costs more to wake than it saves."""
CACHED_VALUES = 1_500_000
"""A tower's largest tensor should be no larger, unless the filters outweigh it."""
LEAST_PICTURES = 4
MOST_LAYERS = 300
"""Summed over the towers. Paddle takes the square of a program's length to prepare it."""


def useful_threads(graph: Graph, pictures: int, threads: int) -> int:
    work = pictures * graph.total_multiplications
    return max(1, min(threads, work // LEAST_WORK))


def side_by_side(graph: Graph, pictures: int, threads: int) -> int:
    """How many towers run at once."""
    affordable = 2 * MOST_LAYERS // len(graph.nodes)
    return max(1, min(threads, EXECUTOR_THREADS, pictures, affordable))


def tower_counts(
    graph: Graph, methods: Mapping[str, Method], pictures: int, least: int
) -> dict[str, int]:
    """`least` times a power of two for each tensor, never more than its inputs have."""
    counts = dict.fromkeys(graph.shapes, least)
    for node in reversed(graph.nodes):
        if isinstance(node.op, ops.Conv):
            wanted = _wanted(methods[node.name], pictures, least)
            counts[node.name] = max(counts[node.name], wanted)
        for name in node.inputs:
            counts[name] = max(counts[name], counts[node.name])
    while sum(counts.values()) > MOST_LAYERS and (most := counts[IMAGES]) > least:
        counts = {name: min(count, most // 2) for name, count in counts.items()}
    return counts


def bounds(pictures: int, count: int) -> list[tuple[int, int]]:
    """Each tower's pictures. Merging neighbours in pairs gives the bounds of half as many."""
    return list(pairwise(pictures * index // count for index in range(count + 1)))


def _wanted(method: Method, pictures: int, count: int) -> int:
    per_picture, filters = method.footprint()
    room = max(CACHED_VALUES, 4 * filters)
    while per_picture * pictures > room * count and pictures >= 2 * count * LEAST_PICTURES:
        count *= 2
    return count
