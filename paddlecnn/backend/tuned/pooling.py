"""Pools, as row copies followed by maxima or a product."""

from itertools import accumulate
from math import prod

import numpy as np

from paddlecnn.backend.startup import Variable, paddle
from paddlecnn.backend.tuned.tape import Tape, Value
from paddlecnn.backend.tuned.windows import window_pixels
from paddlecnn.graph.ops import Pool, Shape


def pool(tape: Tape, x: Value, op: Pool, input: Shape, output: Shape) -> Value:
    pixels = window_pixels(input[1:], op, output[1:], clamp=op.reduce == "max")
    taps = tape.select(x, prod(input[1:]), pixels)
    if op.reduce == "avg":
        return mean_of_slabs(tape, taps, prod(op.kernel))
    return _max_of_slabs(tape, _max_of_slabs(tape, taps, op.kernel[0]), op.kernel[1])


def mean_of_slabs(tape: Tape, x: Value, count: int) -> Value:
    return tape.mix(np.full((1, count), 1 / count), x)


def _max_of_slabs(tape: Tape, x: Value, count: int) -> Value:
    """The maximum of x's equal blocks of rows. In a tie, the gradient goes to the first alone."""
    if count == 1:
        return x
    leaders = list(accumulate(paddle.split(x.view(count, -1).variable, count), paddle.maximum))

    def adjoint(gradient: Variable) -> Variable:
        shares = []
        for index in reversed(range(1, count)):
            # Zero where this slab did not beat the ones before it; Heaviside passes those on.
            earlier = paddle.heaviside(leaders[index - 1] - leaders[index], gradient)
            shares.append(gradient - earlier)
            gradient = earlier
        return paddle.concat([gradient, *reversed(shares)])

    return tape.record(leaders[-1], (x, adjoint))
