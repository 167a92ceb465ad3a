"""Adds to a backbone the pooling layers that a head reads its features from.

The last stage knows objects. Inner stages know textures, and a coarse grid over them knows where
things are, which tells "turn left" from "turn right".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph, Node

FEATURES, STANDARDIZE = "(features)", "(standardize)"
SECTIONS = 6
"""Features are read after each sixth of the backbone's multiplications."""
GRID_SECTIONS = (2, 3)
GRID_SIDE = 4
MOST_GRID_FEATURES = 8192

Kind = Literal["last", "inner", "grid"]


@dataclass(frozen=True)
class Readout:
    """A backbone with pooling layers. Its output joins all the blocks of features."""

    graph: Graph
    kinds: dict[str, Kind]
    """Each block's kind, under the name of the layer that gives it."""

    @property
    def columns(self) -> dict[str, slice]:
        """Where each block is in the output."""
        sizes = [self.graph.shapes[name][0] for name in self.kinds]
        ends = accumulate(sizes)
        return {n: slice(e - size, e) for n, size, e in zip(self.kinds, sizes, ends, strict=True)}

    def only(self, blocks: Sequence[str]) -> Graph:
        """The graph of these blocks alone. Stages after the last of them are left out."""
        joined = Node(FEATURES, ops.Concat(), tuple(blocks))
        return Graph(self.graph.input, (*self.graph.nodes[:-1], joined)).up_to(FEATURES)


def head_blocks(graph: Graph) -> tuple[str, ...]:
    """The blocks that a model's own head reads, with the deepest first."""
    assert graph.head
    return next((n.inputs for n in graph.nodes if n.name == FEATURES), graph.head.inputs)


def deepest_features(graph: Graph, embeddings: NDArray[np.float32]) -> NDArray[np.float32]:
    """From what a model's head reads, the deepest block, as it was before it was standardized."""
    (width,) = graph.shapes[head_blocks(graph)[0]]
    match next((node.op for node in graph.nodes if node.name == STANDARDIZE), None):
        case ops.Affine(scale=scale, shift=shift):
            return np.asarray((embeddings[:, :width] - shift[:width]) / scale[:width], np.float32)
    return embeddings[:, :width]


def add_readout(graph: Graph, grids: bool) -> Readout:
    """The model without its head, and with a block of features for each section."""
    own = head_blocks(graph)
    body = Graph(graph.input, (*_without_head(graph), Node(FEATURES, ops.Concat(), own)))
    body = body.up_to(FEATURES)
    kinds: dict[str, Kind] = {own[0]: "last"}
    kinds |= {name: "grid" if name.endswith("(grid)") else "inner" for name in own[1:]}
    added: dict[str, list[Node]] = {}
    for section, end in reversed(list(enumerate(section_ends(body.up_to(own[0])), start=1))):
        pools: dict[Kind, ops.Op | None] = {"inner": ops.GlobalAvgPool()}
        if grids and section in GRID_SECTIONS:
            pools["grid"] = _grid_pool(body.shapes[end])
        for kind, pool in pools.items():
            if pool and (name := f"{end}.({kind})") not in kinds:
                kinds[name] = kind
                pooled = Node(f"{name}.pool", pool, (end,))
                added.setdefault(end, []).extend(
                    [pooled, Node(name, ops.Flatten(), (pooled.name,))]
                )
    nodes = [new for node in body.nodes[:-1] for new in (node, *added.get(node.name, ()))]
    return Readout(Graph(graph.input, (*nodes, Node(FEATURES, ops.Concat(), tuple(kinds)))), kinds)


def section_ends(graph: Graph) -> list[str]:
    """The feature maps between sections of equal work. Every path to the output passes them."""
    index = {IMAGES: -1} | {node.name: number for number, node in enumerate(graph.nodes)}
    last_read = {name: index[nodes[-1].name] for name, nodes in graph.readers.items() if nodes}
    work, needed_until, passed = 0, last_read[IMAGES], {}
    for number, node in enumerate(graph.nodes):
        work += graph.multiplications(node)
        shape = graph.shapes[node.name]
        inside_a_block = isinstance(node.op, ops.Conv | ops.LayerNorm) or "(" in node.name
        if work and needed_until <= number and max(shape[1:], default=1) > 1 and not inside_a_block:
            passed[work] = node.name
        needed_until = max(needed_until, last_read.get(node.name, 0))
    targets = [work * section / SECTIONS for section in range(1, SECTIONS)] if passed else []
    return [passed[min(passed, key=lambda done: abs(done - target))] for target in targets]


def _without_head(graph: Graph) -> list[Node]:
    assert graph.head
    before = graph.nodes[: graph.nodes.index(graph.head)]
    return [node for node in before if node.name not in (FEATURES, STANDARDIZE)]


def _grid_pool(shape: ops.Shape) -> ops.Pool | None:
    """Equal windows that cover the feature map, and overlap where its side does not divide."""
    channels, height, width = shape
    cells = min(GRID_SIDE, height, width, int((MOST_GRID_FEATURES / channels) ** 0.5))
    if cells < 2:
        return None
    down, across = height // cells, width // cells
    kernel = height - (cells - 1) * down, width - (cells - 1) * across
    return ops.Pool(kernel, (down, across), (0, 0), "avg")
