"""Value-by-value arithmetic and the rearranging of channels, on one micro-batch's maps."""

from collections.abc import Sequence
from math import prod

import numpy as np

from paddlecnn.backend.cpu.autodiff import Tape, Value, reshaped
from paddlecnn.backend.cpu.feature_maps import FeatureMap
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.backend.runtime.versions import scale_channels
from paddlecnn.graph import ops
from paddlecnn.graph.ops import Shape


def combine(
    tape: Tape, maps: Sequence[FeatureMap], shapes: Sequence[Shape], function: str
) -> FeatureMap:
    """Arithmetic on two maps, each repeated along its sides of length 1."""
    output = tuple(map(max, *shapes))
    if function == "multiply" and {*shapes} == {output, (output[0], 1, 1)} and prod(output[1:]) > 1:
        x, gate = maps if shapes[0] == output else maps[::-1]
        # One factor for each image and channel, as in squeeze-and-excitation.
        return x.holding(tape.scale_columns(x.value, gate.ordered(tape)))
    first, second = (_broadcast(tape, *pair, output) for pair in zip(maps, shapes, strict=True))
    first = first.compact(tape)
    a, b = first.value, second.like(tape, first)
    x, y = a.made, b.view(*a.made.shape).variable
    result = getattr(paddle, function)(x, y)
    to_a, to_b = {
        "add": (lambda g: g, lambda g: g),
        "subtract": (lambda g: g, lambda g: -g),
        "multiply": (lambda g: g * y, lambda g: g * x),
        "divide": (lambda g: g / y, lambda g: -(g * result) / y),
    }[function]
    return first.holding(tape.record(result, (a, to_a), (b, to_b)))


def _broadcast(tape: Tape, x: FeatureMap, shape: Shape, wanted: Shape) -> FeatureMap:
    """Paddle's own broadcasting is slow."""
    if shape[0] != wanted[0]:
        ones = Value(tape.constant(np.ones((1, wanted[0]))))
        x = x.holding(tape.matmul(x.value.view(-1, 1), ones))
    if shape[1:] != wanted[1:]:
        pixels = np.broadcast_to(np.arange(prod(shape[1:])).reshape(shape[1:]), wanted[1:])
        x = FeatureMap(x.take(tape, pixels), np.arange(pixels.size))
    return x


def affine(tape: Tape, x: Value, op: ops.Affine) -> Value:
    # Images arrive as planes, and the first convolution wants them so.
    planar = x.source.transpose_of is not None and len(op.shift) > 1
    rows = x.view(-1, x.shape[2])
    values = tape.transposed(rows) if planar else rows

    def apply(variable: Variable, shift: tuple[float, ...]) -> Variable:
        if len(shift) == 1:
            return paddle.scale(variable, op.scale[0], shift[0])
        factors, shifts = (tape.constant(np.array(v, float)) for v in (op.scale, shift))
        if not planar:
            return scale_channels(variable, factors, shifts)
        planes = scale_channels(reshaped(variable, 1, len(shift), -1), factors, shifts, "NCHW")
        return reshaped(planes, *values.shape)

    zeros = (0,) * len(op.shift)
    result = tape.record(apply(values.variable, op.shift), (values, lambda g: apply(g, zeros)))
    return tape.transposed(result) if planar else result


def concat_channels(tape: Tape, maps: Sequence[FeatureMap]) -> FeatureMap:
    first = maps[0].compact(tape)
    return first.holding(tape.concat([first.value, *(x.like(tape, first) for x in maps[1:])], 2))


def slice_channels(tape: Tape, x: Value, op: ops.Slice) -> Value:
    margins = [0, 0, 0, 0, op.start, x.shape[2] - op.stop]
    result = paddle.slice(x.variable, [2], [op.start], [op.stop])
    return tape.record(result, (x, lambda g: paddle.nn.functional.pad(g, margins)))


def shuffle_channels(tape: Tape, x: Value, op: ops.Shuffle) -> Value:
    return tape.transpose(x.view(-1, op.groups, x.shape[2] // op.groups), 0, 2, 1)
