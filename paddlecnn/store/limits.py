"""How much a model.json may ask for. A few bytes of it can describe a tensor of any size."""

from math import prod

from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph, Node

MAX_RECORD_BYTES = 16 << 20
MAX_CONNECTIONS = 200_000
MAX_WINDOW = 16_384
"""For a kernel, a stride or a padding."""
MAX_TENSOR_VALUES = 1 << 28
"""For one image; vgg13 reaches it at 2048x2048."""
MAX_TOTAL_VALUES = 1 << 32
MAX_OPERATIONS = 1 << 40
"""For one image; resnet50 at 224x224 takes less than a 250th of it."""


def check_graph(graph: Graph) -> None:
    """Refuse a graph whose layers do not fit together, or that is too large to run."""
    connections = sum(len(node.inputs) for node in graph.nodes)
    _within(connections, MAX_CONNECTIONS, "connections between layers")
    _within(prod(graph.input), MAX_TENSOR_VALUES, "values in its input")
    operations = values = 0
    for node in graph.nodes:
        size = prod(graph.shapes[node.name])
        _within(size, MAX_TENSOR_VALUES, f"values an image in layer '{node.name}'")
        values += size
        operations += graph.multiplications(node) or size
        if isinstance(node.op, ops.Window):
            _check_window(graph, node, node.op)
        if isinstance(node.op, ops.Pool):
            operations += size * prod(node.op.kernel)
    _within(values, MAX_TOTAL_VALUES, "values an image in all its layers")
    _within(operations, MAX_OPERATIONS, "operations an image")
    if not any(IMAGES in node.inputs for node in graph.up_to(graph.output).nodes):
        raise PaddleCNNError("its output does not depend on the image")


def _check_window(graph: Graph, node: Node, window: ops.Window) -> None:
    """The padded map and the unfolded patches are tensors too, though the graph names neither."""
    longest = max(*window.kernel, *window.stride, *window.padding)
    _within(longest, MAX_WINDOW, f"pixels of kernel, stride or padding in layer '{node.name}'")
    channels, *sides = graph.input_shapes(node)[0]
    padded = channels * prod(s + 2 * p for s, p in zip(sides, window.padding, strict=True))
    _within(padded, 2 * MAX_TENSOR_VALUES, f"values in the padded input of layer '{node.name}'")
    if isinstance(window, ops.Conv):
        patches = channels * prod(window.kernel) * prod(graph.shapes[node.name][1:])
        _within(patches, MAX_TOTAL_VALUES, f"values in the patches of layer '{node.name}'")


def _within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise PaddleCNNError(f"the graph asks for {count:,} {what}, and the limit is {limit:,}")
