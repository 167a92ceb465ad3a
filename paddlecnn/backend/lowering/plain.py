"""The plain lowering: one standard Paddle op for each layer. It is the reference for the others."""

from collections.abc import Callable, Mapping
from math import prod

import numpy as np

from paddlecnn.backend.lowering.base import Factory, Lowered, Lowering
from paddlecnn.backend.lowering.nn_layer import lower_layer
from paddlecnn.backend.runtime.replicas import Replica
from paddlecnn.backend.runtime.session import Session
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.backend.runtime.versions import paddle_gradients
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph, Node

F = paddle.nn.functional

ACTIVATIONS: dict[str, Callable[[Variable], Variable]] = {
    "relu": F.relu,
    "relu6": F.relu6,
    "gelu": F.gelu,
    "silu": F.silu,
    "sigmoid": F.sigmoid,
    "tanh": paddle.tanh,
    "hard_swish": F.hardswish,
    "hard_sigmoid": lambda x: F.hardsigmoid(x, slope=1 / 6),
}


def to_unit_range(images: Variable) -> Variable:
    """Float32 pixels in 0..1, from those or from uint8."""
    if "uint8" in str(images.dtype).lower():
        return paddle.scale(paddle.cast(images, "float32"), 1 / 255)
    return images


class PlainLowering(Lowering):
    data_format = "NCHW"

    def __init__(
        self, graph: Graph, session: Session, training: bool = False, factory: Factory | None = None
    ) -> None:
        super().__init__(graph, session, training)
        self.factory = factory

    def lower(self, images: Variable, masks: Mapping[str, Variable], replica: Replica) -> Lowered:
        stored = self.stored()
        frozen = {name for name, p in self.graph.parameters.items() if not p.trainable}
        output = self.run(to_unit_range(images), masks)[self.graph.output]

        def gradients(seed: Variable) -> dict[str, Variable]:
            wanted = {name: p for name, p in stored.items() if not p.stop_gradient}
            found = paddle_gradients(output, list(wanted.values()), seed)
            return {
                name: gradient
                for name, gradient in zip(wanted, found, strict=True)
                if gradient is not None and name not in frozen
            }

        return Lowered(output, gradients)

    def stored(self) -> dict[str, Variable]:
        """The session's tensors that hold the parameters."""
        return self.session.parameters(self.graph)

    def parameters(self) -> dict[str, Variable]:
        """Each parameter, as its layer takes it."""
        return self.stored()

    def run(self, images: Variable, masks: Mapping[str, Variable] = {}) -> dict[str, Variable]:
        """Every node's output by name, for float32 images."""
        parameters = self.parameters()
        tensors = {IMAGES: images}
        for node in self.graph.nodes:
            own = {p.role: parameters[p.name] for p in self.graph.parameters_of(node)}
            inputs = [tensors[name] for name in node.inputs]
            if node.name in masks:
                inputs.append(masks[node.name])
            tensors[node.name] = self._apply(node, inputs or [images], own)
        return tensors

    def _apply(self, node: Node, inputs: list[Variable], own: dict[str, Variable]) -> Variable:
        x = inputs[0]
        shape = self.graph.shapes[node.name]
        order = {"data_format": self.data_format} if len(shape) == 3 else {}
        match op := node.op:
            case ops.Conv(stride=stride, padding=padding, groups=groups):
                weight, bias = own["weight"], own.get("bias")
                return F.conv2d(x, weight, bias, stride, padding, groups=groups, **order)
            case ops.Linear():
                product = paddle.matmul(x, own["weight"], transpose_y=True)
                return product + own["bias"] if "bias" in own else product
            case ops.BatchNorm(momentum=momentum, epsilon=epsilon):
                # Paddle 2.6 gives a gradient to both of these or to neither.
                own["weight"].stop_gradient = own["bias"].stop_gradient = not self.training
                measures = self.training and node.measures_batch
                return F.batch_norm(
                    x, own["running_mean"], own["running_var"], own["weight"], own["bias"],
                    self.training, momentum, epsilon, **order,
                    use_global_stats=True if self.training and not measures else None,
                )  # fmt: skip
            case ops.LayerNorm() if order.get("data_format") == "NCHW":
                normalized = self._layer_norm(op, paddle.transpose(x, [0, 2, 3, 1]), own)
                return paddle.transpose(normalized, [0, 3, 1, 2])
            case ops.LayerNorm():
                return self._layer_norm(op, x, own)
            case ops.LayerScale():
                return x * paddle.reshape(own["weight"], [1, -1] + [1] * (len(shape) - 1))
            case ops.Pool(reduce="max"):
                return F.max_pool2d(x, op.kernel, op.stride, op.padding, **order)
            case ops.Pool():
                return F.avg_pool2d(x, op.kernel, op.stride, op.padding, exclusive=False, **order)
            case ops.GlobalAvgPool():
                return F.adaptive_avg_pool2d(x, 1, **order)
            case ops.Activation(function=function):
                return ACTIVATIONS[function](x)
            case ops.Affine(scale=(scale,), shift=(shift,)):
                return paddle.scale(x, scale, shift)
            case ops.Affine(scale=scales, shift=shifts):
                by_channel = np.reshape([scales, shifts], (2, 1, -1) + (1,) * (len(shape) - 1))
                scale, shift = map(self.session.constant, by_channel)
                return x * scale + shift
            case ops.Arithmetic(function=function):
                return getattr(paddle, function)(*inputs)
            case ops.Flatten():
                return paddle.reshape(x, [-1, prod(shape)])
            case ops.Concat():
                return paddle.concat(inputs, axis=1)
            case ops.Slice(start=start, stop=stop):
                return paddle.slice(x, [1], [start], [stop])
            case ops.Shuffle(groups=groups):
                dealt = paddle.reshape(x, [-1, groups, shape[0] // groups, prod(shape[1:])])
                return paddle.reshape(paddle.transpose(dealt, [0, 2, 1, 3]), [-1, *shape])
            case ops.Dropout():
                return x * inputs[1] if self.training else x
            case ops.Free():
                return self._for_each_image(own["weight"], x)
            case ops.Layer():
                return lower_layer(node, x, own, self.training, self.factory, self.graph.input)
        raise ops.no_rule(op)

    def _layer_norm(self, op: ops.LayerNorm, x: Variable, own: dict[str, Variable]) -> Variable:
        """Over the last axis. Paddle's predictor needs a gain and a bias, even idle ones."""
        channels, constant = x.shape[-1], self.session.constant
        weight = own["weight"] if op.affine else constant(np.ones(channels))
        bias = own["bias"] if op.affine else constant(np.zeros(channels))
        if op.affine:  # Paddle's CPU gradient for x leaves the gain out, unless that has one too.
            weight.stop_gradient = bias.stop_gradient = False
        return F.layer_norm(x, [channels], weight, bias, op.epsilon)

    def _for_each_image(self, weight: Variable, images: Variable) -> Variable:
        """A parameter with the batch's own length, which is known only when the program runs."""
        corners = paddle.slice(images, [1, 2, 3], [0, 0, 0], [1, 1, 1])
        zeros = paddle.scale(paddle.reshape(corners, [-1] + [1] * len(weight.shape)), 0.0)
        return zeros + paddle.reshape(weight, [1, *weight.shape])
