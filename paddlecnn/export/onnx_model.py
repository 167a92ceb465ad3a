"""Writes a graph as ONNX, op by op, with no Paddle."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from paddlecnn import __version__
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph, Node, Weights
from paddlecnn.tasks import SINGLE_LABEL, Activation, Task

# Those of ONNX 1.8 (2020). Left alone, `onnx` writes its newest, which older runtimes refuse.
OPSET, IR_VERSION = 13, 7
OUTPUT = "probabilities"
_OUTPUT_OPS: dict[Activation, tuple[str, dict[str, Any]]] = {
    "softmax": ("Softmax", {"axis": 1}),
    "sigmoid": ("Sigmoid", {}),
}
_ARITHMETIC = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"}


def to_onnx(
    graph: Graph,
    weights: Weights,
    metadata: Mapping[str, str],
    for_int8: bool = False,
    task: Task = SINGLE_LABEL,
) -> onnx.ModelProto:
    """A model from `images`, float32 NCHW in 0..1, to the task's probabilities.

    `for_int8` chooses the ops that are fastest once they are quantised.
    """
    writer = _Writer(graph, weights, _products_after_layer_norms(graph) if for_int8 else set())
    tensors = {IMAGES: IMAGES}
    for node in graph.nodes:
        tensors[node.name] = writer.write(node, *(tensors[name] for name in node.inputs))
    kind, attributes = _OUTPUT_OPS[task.activation]
    last = helper.make_node(kind, [tensors[graph.output]], [OUTPUT], OUTPUT, **attributes)
    images, probabilities = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])
        for name, shape in ((IMAGES, graph.input), (OUTPUT, graph.shapes[graph.output]))
    )
    model = helper.make_model(
        helper.make_graph(
            [*writer.nodes, last], "paddlecnn", [images], [probabilities], writer.constants
        ),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="paddlecnn",
        producer_version=__version__,
    )
    helper.set_model_props(model, dict(metadata))
    return model


class _Writer:
    def __init__(self, graph: Graph, weights: Weights, products: set[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._graph, self._weights = graph, weights
        self._layer = ""
        self._products = products

    def write(self, node: Node, *inputs: str) -> str:
        """Add what computes the node, and return the name of its output."""
        self._layer = node.name
        if node.name in self._products:
            return self._pointwise(node, *inputs)
        shape = self._graph.shapes[node.name]
        own = [self._constant(self._weights[p.name]) for p in self._graph.parameters_of(node)]
        x = inputs[0] if inputs else IMAGES
        match op := node.op:
            case ops.Conv():
                return self._add("Conv", x, *own, group=op.groups, **_window(op))
            case ops.Pool(reduce="max"):
                return self._add("MaxPool", x, **_window(op))
            case ops.Pool():
                return self._add("AveragePool", x, count_include_pad=1, **_window(op))
            case ops.Linear():
                return self._add("Gemm", x, *own, transB=1)
            case ops.BatchNorm():
                return self._add("BatchNormalization", x, *own, epsilon=op.epsilon)
            case ops.LayerNorm():
                return self._layer_norm(op, x, own, len(shape) == 3)
            case ops.LayerScale():
                by_channel = (1, -1, *[1] * (len(shape) - 1))
                return self._add("Mul", x, self._add("Reshape", *own, self._integers(*by_channel)))
            case ops.Activation():
                return self._activate(op.function, x)
            case ops.Dropout():
                return x
            case ops.Affine():
                by_channel = (1, -1, *[1] * (len(shape) - 1))
                scaled = self._add("Mul", x, self._constant(np.reshape(op.scale, by_channel)))
                return self._add("Add", scaled, self._constant(np.reshape(op.shift, by_channel)))
            case ops.Arithmetic():
                return self._add(_ARITHMETIC[op.function], *inputs)
            case ops.GlobalAvgPool():
                return self._add("GlobalAveragePool", x)
            case ops.Flatten():
                return self._add("Flatten", x, axis=1)
            case ops.Concat():
                return self._add("Concat", *inputs, axis=1)
            case ops.Slice():
                return self._add("Slice", x, *map(self._integers, (op.start, op.stop, 1)))
            case ops.Shuffle():
                groups = self._integers(0, op.groups, shape[0] // op.groups, -1)
                dealt = self._add("Transpose", self._add("Reshape", x, groups), perm=[0, 2, 1, 3])
                return self._add("Reshape", dealt, self._integers(0, *shape))
            case ops.Free():
                batch = self._add("Gather", self._add("Shape", x), self._integers(0))
                sides = self._add("Concat", batch, self._integers(*shape), axis=0)
                return self._add("Expand", *own, sides)
            case ops.Layer():
                raise PaddleCNNError(
                    f"'{op.plugin}' is a paddle.nn.Layer model, which has no graph to write as "
                    "ONNX. Run paddle2onnx on the inference files in its model directory."
                )
        raise ops.no_rule(op)

    def _pointwise(self, node: Node, x: str) -> str:
        """A 1x1 convolution as a product. Runtimes cancel the transposes between such layers."""
        weight, *bias = (self._weights[p.name] for p in self._graph.parameters_of(node))
        rows = self._add("Transpose", x, perm=[0, 2, 3, 1])
        y = self._add("MatMul", rows, self._constant(weight[:, :, 0, 0].T))
        y = self._add("Add", y, self._constant(bias[0])) if bias else y
        return self._add("Transpose", y, perm=[0, 3, 1, 2])

    def _layer_norm(self, op: ops.LayerNorm, x: str, own: list[str], on_pixels: bool) -> str:
        """Over the last axis, in the order that onnxruntime and OpenVINO recognise and fuse."""
        x = self._add("Transpose", x, perm=[0, 2, 3, 1]) if on_pixels else x
        centred = self._add("Sub", x, self._add("ReduceMean", x, axes=[-1]))
        variance = self._add("ReduceMean", self._add("Pow", centred, self._constant(2)), axes=[-1])
        std = self._add("Sqrt", self._add("Add", variance, self._constant(op.epsilon)))
        y = self._add("Div", centred, std)
        if op.affine:
            y = self._add("Add", self._add("Mul", y, own[0]), own[1])
        return self._add("Transpose", y, perm=[0, 3, 1, 2]) if on_pixels else y

    def _activate(self, function: ops.ActivationName, x: str) -> str:
        match function:
            case "relu" | "sigmoid" | "tanh":
                return self._add(function.title(), x)
            case "relu6":
                return self._add("Clip", x, self._constant(0), self._constant(6))
            case "hard_sigmoid":
                return self._add("HardSigmoid", x, alpha=1 / 6, beta=0.5)
            case "hard_swish":
                return self._add("Mul", x, self._activate("hard_sigmoid", x))
            case "silu":
                return self._add("Mul", x, self._activate("sigmoid", x))
            case "gelu":  # In the order that onnxruntime recognises and fuses.
                erf = self._add("Erf", self._add("Div", x, self._constant(np.sqrt(2))))
                doubled = self._add("Mul", x, self._add("Add", erf, self._constant(1)))
                return self._add("Mul", doubled, self._constant(0.5))

    def _add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._layer}/{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def _constant(self, value: ArrayLike, dtype: type[np.generic] = np.float32) -> str:
        name = f"{self._layer}/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def _integers(self, *values: int) -> str:
        return self._constant(values, np.int64)


def _products_after_layer_norms(graph: Graph) -> set[str]:
    """The 1x1 convolutions that can keep the channels-last order which a layer norm needs."""
    channels_last, products = set(), set()
    for node in graph.nodes:
        match node.op:
            case ops.LayerNorm():
                channels_last.add(node.name)
            case ops.Activation() if node.inputs[0] in channels_last:
                channels_last.add(node.name)
            case ops.Conv(kernel=(1, 1), stride=(1, 1), padding=(0, 0), groups=1):
                if node.inputs[0] in channels_last:
                    channels_last.add(node.name)
                    products.add(node.name)
    return products


def _window(op: ops.Window) -> dict[str, Any]:
    return {"kernel_shape": op.kernel, "strides": op.stride, "pads": op.padding * 2}
