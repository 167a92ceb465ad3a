"""The escape hatch: a whole `paddle.nn.Layer`, run on our parameters in a static program."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.lowering.base import Factory
from paddlecnn.backend.runtime.session import Session
from paddlecnn.backend.runtime.startup import paddle
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph, Node, Weights
from paddlecnn.graph.ops import Shape, format_shape


def describe(graph: Graph, factory: Factory, seed: int) -> tuple[Graph, Weights]:
    """The graph with its Layer's parameters filled in, and the values that they start from."""
    node, op = _layer_node(graph)
    with _dynamic_mode():
        paddle.seed(seed)
        layer = _make(op, factory, graph.input)
        state = _state(layer)
        frozen = tuple(role for role, tensor in state.items() if tensor.stop_gradient)
        values = {role: np.atleast_1d(tensor.numpy()) for role, tensor in state.items()}
        # A trial here fails with a Python error, where a static program might end the process.
        layer.eval()
        _logits(layer, paddle.zeros([2, *graph.input]), op)
    op = msgspec.structs.replace(op, weights={role: v.shape for role, v in values.items()})
    described = msgspec.structs.replace(node, op=op, frozen=frozen)
    _try_any_batch(described, factory, graph.input)
    nodes = tuple(described if other is node else other for other in graph.nodes)
    weights = {f"{node.name}.{role}": value for role, value in values.items()}
    return Graph(graph.input, nodes), weights


def lower_layer(
    node: Node,
    x: Any,
    parameters: Mapping[str, Any],
    training: bool,
    factory: Factory | None,
    input_shape: Shape,
) -> Any:
    """Add the Layer's ops to the program being built, and return its logits."""
    op = cast(ops.Layer, node.op)
    if factory is None:
        raise PaddleCNNError(f"This network is an nn.Layer, and needs the plugin {op.plugin}.")
    with _dynamic_mode():
        layer = _make(op, factory, input_shape)
        _set_mode(layer, training)
        roles = {id(tensor): role for role, tensor in _state(layer).items()}
        slots = [
            (holder, key, roles.get(id(tensor)), tensor.numpy())
            for holder, key, tensor in _slots(layer)
        ]
    shapes = {role: np.atleast_1d(value).shape for _, _, role, value in slots if role}
    if shapes != op.weights:
        raise PaddleCNNError(
            f"The nn.Layer that {op.plugin} makes now has other parameters than the one that was "
            "trained. Install the version of that plugin which model.json names."
        )
    for holder, key, role, value in slots:
        holder[key] = parameters[role] if role else paddle.assign(value)
    return _logits(layer, x, op)


def dynamic_logits(
    graph: Graph, weights: Weights, factory: Factory, images: NDArray[np.float32]
) -> NDArray[np.float32]:
    """What the Layer computes in Paddle's dynamic mode, as its author ran it."""
    node, op = _layer_node(graph)
    with _dynamic_mode():
        layer = _make(op, factory, graph.input)
        layer.eval()
        for role, tensor in _state(layer).items():
            tensor.set_value(weights[f"{node.name}.{role}"].reshape(tensor.shape))
        return np.asarray(_logits(layer, paddle.to_tensor(images), op).numpy())


def _try_any_batch(node: Node, factory: Factory, input_shape: Shape) -> None:
    """Build the program that saving needs, so that it cannot first fail after the training."""
    session = Session()
    shapes = node.op.parameters(input_shape)
    with session.building():
        images = paddle.static.data(IMAGES, [-1, *input_shape], "float32")
        parameters = {role: session.variable(role, shape) for role, shape in shapes.items()}
        try:
            lower_layer(node, images, parameters, False, factory, input_shape)
        except PaddleCNNError as error:
            raise PaddleCNNError(
                f"{error}\nThis Layer runs in dynamic mode, but not as a static program. There, "
                "tensors have no values and x.shape[0] is -1: use x.flatten(1) or paddle.shape(x)."
            ) from error


def _layer_node(graph: Graph) -> tuple[Node, ops.Layer]:
    return next((node, node.op) for node in graph.nodes if isinstance(node.op, ops.Layer))


@contextmanager
def _dynamic_mode() -> Iterator[None]:
    """Dynamic mode on the CPU. Whatever program is being built is left as it was."""
    with paddle.base.dygraph.guard(paddle.CPUPlace()):
        yield


def _make(op: ops.Layer, factory: Factory, input_shape: Shape) -> Any:
    layer = factory(cast(tuple[int, int, int], input_shape), op.classes)
    if not isinstance(layer, paddle.nn.Layer):
        raise PaddleCNNError(
            f"The model {op.plugin} is declared with layer=True, so it must return a "
            f"paddle.nn.Layer, but it returned {type(layer).__name__}."
        )
    return layer


def _set_mode(layer: Any, training: bool) -> None:
    if training:
        layer.train()
        return
    layer.eval()
    for part in layer.sublayers(include_self=True):
        if isinstance(part, paddle.nn.BatchNorm):
            part._is_test = True  # In Paddle 2.6's programs, this older class ignores eval().


def _state(layer: Any) -> dict[str, Any]:
    """The float32 parameters and buffers by name. One that two layers share appears once."""
    tensors = [*layer.named_parameters(), *layer.named_buffers()]
    return {name: tensor for name, tensor in tensors if tensor.dtype == paddle.float32}


def _slots(layer: Any) -> Iterator[tuple[dict[str, Any], str, Any]]:
    """Each dictionary entry through which the Layer reaches a tensor."""
    for part in layer.sublayers(include_self=True):
        for holder in (part._parameters, part._buffers):
            for key, value in holder.items():
                if isinstance(value, paddle.Tensor):
                    yield holder, key, value


def _logits(layer: Any, x: Any, op: ops.Layer) -> Any:
    logits = layer(x)
    shape = getattr(logits, "shape", None)
    if shape is None or tuple(shape[1:]) != (op.classes,):
        got = type(logits).__name__ if shape is None else format_shape(tuple(shape[1:]))
        raise PaddleCNNError(
            f"The model {op.plugin} must return {op.classes} logits for each image, "
            f"but it returned {got}."
        )
    return logits
