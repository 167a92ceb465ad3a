"""Value-by-value arithmetic and the rearranging of channels, on one tower's maps."""

from math import prod

import numpy as np

from paddlecnn.backend.startup import Variable, paddle
from paddlecnn.backend.tuned.tape import Tape, Value
from paddlecnn.backend.versions import scale_channels
from paddlecnn.graph import ops
from paddlecnn.graph.ops import Shape


def combine(tape: Tape, a: Value, b: Value, function: str) -> Value:
    """Arithmetic on two values of one shape."""
    x, y = a.made, b.view(*a.made.shape).variable
    result = getattr(paddle, function)(x, y)
    to_a, to_b = {
        "add": (lambda g: g, lambda g: g),
        "subtract": (lambda g: g, lambda g: -g),
        "multiply": (lambda g: g * y, lambda g: g * x),
        "divide": (lambda g: g / y, lambda g: -(g * result) / y),
    }[function]
    return tape.record(result, (a, to_a), (b, to_b))


def broadcast(tape: Tape, x: Value, shape: Shape, wanted: Shape) -> Value:
    """Repeat a map along its sides of length 1, since Paddle's own broadcasting is slow."""
    pictures = x.shape[1]
    if shape[0] != wanted[0]:
        x = tape.matmul(x.view(-1, 1), Value(tape.constant(np.ones((1, wanted[0])))))
    pixels = np.arange(prod(shape[1:])).reshape(shape[1:])
    if shape[1:] != wanted[1:]:
        x = tape.select(x, pixels.size, np.broadcast_to(pixels, wanted[1:]))
    return x.view(-1, pictures, wanted[0])


def affine(tape: Tape, x: Value, op: ops.Affine) -> Value:
    def apply(variable: Variable, shift: tuple[float, ...]) -> Variable:
        if len(shift) == 1:
            return paddle.scale(variable, op.scale[0], shift[0])
        return scale_channels(
            variable, *(tape.constant(np.array(v, float)) for v in (op.scale, shift))
        )

    return tape.record(apply(x.variable, op.shift), (x, lambda g: apply(g, (0,) * len(op.shift))))


def slice_channels(tape: Tape, x: Value, op: ops.Slice) -> Value:
    margins = [0, 0, 0, 0, op.start, x.shape[2] - op.stop]
    result = paddle.slice(x.variable, [2], [op.start], [op.stop])
    return tape.record(result, (x, lambda g: paddle.nn.functional.pad(g, margins)))


def shuffle_channels(tape: Tape, x: Value, op: ops.Shuffle) -> Value:
    return tape.transpose(x.view(-1, op.groups, x.shape[2] // op.groups), 0, 2, 1)
