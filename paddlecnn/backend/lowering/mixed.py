"""The lowering for tensor cores: float16 feature maps in NHWC order, from float32 weights.

Paddle gives cuDNN that order only in half precision, and in float32 would transpose around every
convolution. So float32 on a GPU keeps the plain NCHW order.
"""

from collections.abc import Mapping
from math import prod

import numpy as np

from paddlecnn.backend.lowering.packed import PackedLowering
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Node, Parameter


class MixedLowering(PackedLowering):
    data_format = "NHWC"

    def run(self, images: Variable, masks: Mapping[str, Variable] = {}) -> dict[str, Variable]:
        """The output is float32 NCHW, like any lowering's."""
        masks = {name: self._enter(mask) for name, mask in masks.items()}
        tensors = super().run(self._enter(images), masks)
        output = paddle.cast(tensors[self.graph.output], "float32")
        return {IMAGES: images, self.graph.output: _channels_first(output)}

    def narrow(self, x: Variable) -> Variable:
        """The gradient comes back through this cast as float32."""
        return x if "16" in str(x.dtype) else paddle.cast(x, "float16")

    def is_half(self, parameter: Parameter) -> bool:
        return isinstance(parameter.node.op, ops.Conv | ops.Linear | ops.LayerScale)

    def _enter(self, x: Variable) -> Variable:
        x = self.narrow(x)
        return paddle.transpose(x, [0, 2, 3, 1]) if len(x.shape) == 4 else x

    def _apply(self, node: Node, inputs: list[Variable], own: dict[str, Variable]) -> Variable:
        x, (channels, *sides) = inputs[0], self.graph.shapes[node.name]
        match op := node.op:
            case ops.Conv() | ops.Linear():  # The norms take their parameters as float32.
                own = {role: self.narrow(parameter) for role, parameter in own.items()}
            case ops.Affine(scale=scales, shift=shifts) if len(scales) > 1:
                scale, shift = (self.session.constant(np.array(v, float)) for v in (scales, shifts))
                return x * self.narrow(scale) + self.narrow(shift)
            case ops.LayerScale():
                return x * self.narrow(own["weight"])
            case ops.Flatten():
                inputs = [_channels_first(x)]
            case ops.Concat():
                return paddle.concat(inputs, axis=len(sides) + 1)
            case ops.Slice(start=start, stop=stop):
                return paddle.slice(x, [len(sides) + 1], [start], [stop])
            case ops.Shuffle(groups=groups):
                dealt = paddle.reshape(x, [-1, prod(sides), groups, channels // groups])
                return paddle.reshape(paddle.transpose(dealt, [0, 1, 3, 2]), [-1, *sides, channels])
            case (
                ops.Activation() | ops.Affine() | ops.Arithmetic() | ops.BatchNorm() | ops.Dropout()
                | ops.Free() | ops.GlobalAvgPool() | ops.LayerNorm() | ops.Pool() | ops.Layer()
            ):  # fmt: skip
                pass  # The plain rule holds in this order too. An nn.Layer never comes here.
            case _:
                raise ops.no_rule(op)
        return super()._apply(node, inputs, own)

    def _for_each_image(self, weight: Variable, images: Variable) -> Variable:
        return self._enter(super()._for_each_image(weight, paddle.cast(images, "float32")))


def _channels_first(x: Variable) -> Variable:
    return paddle.transpose(x, [0, 3, 1, 2]) if len(x.shape) == 4 else x
