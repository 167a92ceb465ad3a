"""Batch normalisation over all the towers together, so that no result depends on their number."""

import numpy as np

from paddlecnn.backend.startup import Variable, paddle
from paddlecnn.backend.tuned.tape import Tape, Value, total
from paddlecnn.backend.versions import scale_channels
from paddlecnn.graph.ops import BatchNorm


def normalize_by_batch(
    tape: Tape, towers: list[Value], op: BatchNorm, own: dict[str, Value]
) -> list[Value]:
    weight, bias = own["weight"], own["bias"]
    ones, zeros = (tape.constant(np.full(weight.size, value)) for value in (1.0, 0.0))
    share = weight.size / sum(x.size for x in towers)

    def sums(parts: list[Variable]) -> Variable:
        return total([tape.channel_sums(part) for part in parts])

    minus_mean = paddle.scale(sums([x.variable for x in towers]), -share)
    centred = [scale_channels(x.variable, ones, minus_mean) for x in towers]
    variance = paddle.scale(sums([paddle.square(part) for part in centred]), share)
    reciprocal = paddle.rsqrt(paddle.scale(variance, 1, op.epsilon))
    gain = weight.variable * reciprocal

    for role, statistic, sign in ("running_mean", minus_mean, -1), ("running_var", variance, 1):
        kept = paddle.scale(own[role].variable, op.momentum)
        paddle.assign(kept + paddle.scale(statistic, sign * (1 - op.momentum)), own[role].variable)

    def adjoint(gradients: list[Variable]) -> list[Variable]:
        pairs = list(zip(gradients, centred, strict=True))
        to_bias = sums(gradients)
        to_weight = sums([g * part for g, part in pairs]) * reciprocal
        through_mean = paddle.scale(to_bias * gain, -share)
        through_variance = paddle.scale(to_weight * gain * reciprocal, -share)
        to_towers = [
            scale_channels(g, gain, through_mean) + scale_channels(part, through_variance, zeros)
            for g, part in pairs
        ]
        return [*to_towers, to_weight, to_bias]

    results = [scale_channels(part, gain, bias.variable) for part in centred]
    return tape.record_many(results, [*towers, weight, bias], adjoint)


def normalize_by_statistics(
    towers: list[Value], op: BatchNorm, own: dict[str, Value]
) -> list[Value]:
    deviation = paddle.sqrt(paddle.scale(own["running_var"].variable, 1, op.epsilon))
    gain = own["weight"].variable / deviation
    shift = own["bias"].variable - own["running_mean"].variable * gain
    return [Value(scale_channels(x.variable, gain, shift)) for x in towers]
