"""Pools, as maxima or a product over blocks of rows: one block for each tap of the window."""

from itertools import accumulate, pairwise
from math import prod
from operator import gt

import numpy as np

from paddlecnn.backend.cpu.autodiff import PADDING, Tape, Value
from paddlecnn.backend.cpu.feature_maps import FeatureMap
from paddlecnn.backend.cpu.windows import window_pixels
from paddlecnn.backend.runtime import onednn
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.graph.ops import Pool, Shape


def is_overlapping_max(op: Pool) -> bool:
    return op.reduce == "max" and all(map(gt, op.kernel, op.stride))


def pool(tape: Tape, x: FeatureMap, op: Pool, input: Shape, output: Shape) -> FeatureMap:
    if is_overlapping_max(op):  # Its windows share the maxima of their columns.
        down = Pool((op.kernel[0], 1), (op.stride[0], 1), (op.padding[0], 0), "max")
        across = Pool((1, op.kernel[1]), (1, op.stride[1]), (0, op.padding[1]), "max")
        between = down.shape(input)
        return pool(tape, pool(tape, x, down, input, between), across, between, output)
    taps = prod(op.kernel)
    pixels = window_pixels(input[1:], op, output[1:], clamp=op.reduce == "max").reshape(taps, -1)
    rows, (block, spare) = x.rows_of(pixels), divmod(x.value.shape[0], taps)
    if not spare and PADDING not in rows and (rows - rows[0] == block * np.c_[:taps]).all():
        blocks, rows = x.value, rows[0]  # The layer before has left them in blocks.
    else:
        blocks, rows = x.take(tape, pixels), np.arange(pixels.shape[1])
    if op.reduce == "avg":
        pooled = mean_of_blocks(tape, tape.widen(blocks), taps)
    else:
        pooled = _max_of_blocks(tape, _max_of_blocks(tape, blocks, op.kernel[0]), op.kernel[1])
    return FeatureMap(pooled.view(-1, x.images, x.channels), rows)


def mean_of_blocks(tape: Tape, x: Value, count: int) -> Value:
    return tape.mix(np.full((1, count), 1 / count), x)


def _max_of_blocks(tape: Tape, x: Value, count: int) -> Value:
    """The maximum of x's equal blocks of rows. In a tie, the gradient goes to the first alone."""
    if count == 1:
        return x
    blocks = paddle.split(x.view(count, -1).variable, count)
    if x.half:
        return _max_in_bfloat16(tape, x, blocks)
    leaders = list(accumulate(blocks, paddle.maximum))
    # Zero where a block did not beat the ones before it. Kept in place of the blocks, they halve
    # what the backward pass reads.
    lags = [before - after for before, after in pairwise(leaders)]

    def adjoint(gradient: Variable) -> Variable:
        shares = []
        for lag in reversed(lags):
            earlier = paddle.heaviside(lag, gradient)
            shares.append(gradient - earlier)
            gradient = earlier
        return paddle.concat([gradient, *reversed(shares)])

    return tape.record(leaders[-1], (x, adjoint))


def _max_in_bfloat16(tape: Tape, x: Value, blocks: list[Variable]) -> Value:
    """Paddle has no `maximum` for bfloat16, but max(a, b) = a + relu(b - a)."""
    leader, leads = blocks[0], []
    for block in blocks[1:]:
        leads.append(paddle.nn.functional.relu(onednn.moved(block - leader)))
        leader = leader + leads[-1]

    def adjoint(gradient: Variable) -> Variable:
        shares = []
        for lead in reversed(leads):
            shares.append(onednn.moved(paddle._C_ops.relu_grad(lead, gradient)))
            gradient = onednn.moved(gradient - shares[-1])
        return paddle.concat([gradient, *reversed(shares)])

    return tape.record(leader, (x, adjoint))
