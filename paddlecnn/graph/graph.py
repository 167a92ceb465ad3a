"""The graph: a list of named ops, from images in 0..1 to logits."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from math import prod
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from paddlecnn.graph import ops
from paddlecnn.graph.inits import Init
from paddlecnn.graph.ops import Shape, ShapeError, Size

IMAGES = "images"
"""The name by which nodes refer to the graph's input."""
MAX_NODES = 20_000
STATISTICS = ("running_mean", "running_var")

Weights = dict[str, NDArray[np.float32]]
"""Parameter values by name."""


class Node(msgspec.Struct, frozen=True, omit_defaults=True):
    """One layer. `init` is for its weight, and `frozen` lists the roles that never train."""

    name: str
    op: ops.Op
    inputs: tuple[str, ...]
    init: Init | None = None
    frozen: tuple[str, ...] = ()

    @property
    def measures_batch(self) -> bool:
        """Whether this is a batch norm that uses and learns the batch's statistics in training."""
        return isinstance(self.op, ops.BatchNorm) and "running_mean" not in self.frozen

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        try:
            return self.op.shape(*inputs)
        except ShapeError as error:
            raise type(error)(f"Layer '{self.name}': {error}.") from None


class Parameter(msgspec.Struct, frozen=True):
    """A stored tensor; `role` is the last part of its name, such as `weight` or `running_var`."""

    node: Node
    role: str
    shape: Shape

    @property
    def name(self) -> str:
        return f"{self.node.name}.{self.role}"

    @property
    def trainable(self) -> bool:
        return self.role not in STATISTICS and self.role not in self.node.frozen

    @property
    def size(self) -> int:
        return prod(self.shape)


class Graph(msgspec.Struct, frozen=True, dict=True):
    """Nodes in running order; the last is the output. msgspec gives the JSON form."""

    input: tuple[Size, Size, Size]
    nodes: Annotated[tuple[Node, ...], msgspec.Meta(min_length=1, max_length=MAX_NODES)]

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """Every tensor's shape by name. Raises ShapeError if the nodes do not fit together."""
        shapes: dict[str, Shape] = {IMAGES: self.input}
        for node in self.nodes:
            if node.name in shapes or not all(name in shapes for name in node.inputs):
                raise ShapeError(f"Layer '{node.name}' is defined twice, or before its inputs.")
            shapes[node.name] = node.infer_shape([shapes[name] for name in node.inputs])
        return shapes

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        every = (parameter for node in self.nodes for parameter in self.parameters_of(node))
        return {parameter.name: parameter for parameter in every}

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        """The nodes that read each tensor."""
        readers: dict[str, list[Node]] = {name: [] for name in self.shapes}
        for node in self.nodes:
            for name in node.inputs:
                readers[name].append(node)
        return readers

    @cached_property
    def learning(self) -> set[str]:
        """The nodes that the backward pass reaches: those that train, and all that follow them."""
        found: set[str] = set()
        for node in self.nodes:
            if not found.isdisjoint(node.inputs) or any(
                p.trainable for p in self.parameters_of(node)
            ):
                found.add(node.name)
        return found

    @property
    def output(self) -> str:
        return self.nodes[-1].name

    @property
    def head(self) -> Node | None:
        """The last linear layer."""
        return next((n for n in reversed(self.nodes) if isinstance(n.op, ops.Linear)), None)

    @property
    def is_nn_layer(self) -> bool:
        """Whether the model is a `paddle.nn.Layer`, whose own layers are not in the graph."""
        return any(isinstance(node.op, ops.Layer) for node in self.nodes)

    @property
    def trainable_count(self) -> int:
        return sum(p.size for p in self.parameters.values() if p.trainable)

    @property
    def total_multiplications(self) -> int:
        return sum(map(self.multiplications, self.nodes))

    def input_shapes(self, node: Node) -> list[Shape]:
        return [self.shapes[name] for name in node.inputs]

    def parameters_of(self, node: Node) -> list[Parameter]:
        shapes = node.op.parameters(*self.input_shapes(node))
        return [Parameter(node, role, shape) for role, shape in shapes.items()]

    def multiplications(self, node: Node) -> int:
        """How many products a node costs for one image, by the textbook method."""
        if not isinstance(node.op, ops.Conv | ops.Linear):
            return 0
        return self.parameters[f"{node.name}.weight"].size * prod(self.shapes[node.name][1:])

    def up_to(self, output: str) -> "Graph":
        """The graph of the nodes that `output` needs."""
        needed, kept = {output}, []
        for node in reversed(self.nodes):
            if node.name in needed:
                needed.update(node.inputs)
                kept.append(node)
        return Graph(self.input, tuple(reversed(kept)))

    def normalized(self, mean: Sequence[float], std: Sequence[float]) -> "Graph":
        """This graph, fed (images - mean) / std."""
        scale = tuple(1 / float(d) for d in std)
        shift = tuple(-float(m) * s for m, s in zip(mean, scale, strict=True))
        first = Node("(normalize)", ops.Affine(scale, shift), (IMAGES,))
        return Graph(self.input, (first, *redirected(self.nodes, IMAGES, first.name)))

    def tempered(self, temperature: float) -> "Graph":
        """This graph, with its logits divided by a temperature."""
        if temperature == 1:
            return self
        last = Node("(temperature)", ops.Affine((1 / temperature,), (0.0,)), (self.output,))
        return Graph(self.input, (*self.nodes, last))


def redirected(nodes: Iterable[Node], old: str, new: str) -> list[Node]:
    """The nodes, reading the tensor `new` wherever they read `old`."""
    return [
        msgspec.structs.replace(node, inputs=tuple(new if n == old else n for n in node.inputs))
        for node in nodes
    ]
