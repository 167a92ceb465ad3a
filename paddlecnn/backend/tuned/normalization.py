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
    rows = [x.view(-1, weight.size).variable for x in towers]
    share = weight.size / sum(x.size for x in towers)

    def sums(parts: list[Variable], factor: float = 1) -> Variable:
        return total([tape.column_sums(part, factor) for part in parts])

    minus_mean = sums(rows, -share)
    centred = [scale_channels(part, ones, minus_mean) for part in rows]
    variance = sums([paddle.square(part) for part in centred], share)
    reciprocal = paddle.rsqrt(paddle.scale(variance, 1, op.epsilon))
    gain = weight.variable * reciprocal

    pace = tape.constant(np.full(weight.size, 1 - op.momentum))
    for role, statistic in ("running_mean", -minus_mean), ("running_var", variance):
        paddle.assign(paddle.lerp(own[role].variable, statistic, pace), own[role].variable)

    def adjoint(gradients: list[Variable]) -> list[Variable]:
        pairs = list(zip(gradients, centred, strict=True))
        to_bias = sums(gradients)
        to_weight = sums([g * part for g, part in pairs]) * reciprocal
        pull = paddle.scale(gain, -share)
        through_mean, through_variance = to_bias * pull, to_weight * pull * reciprocal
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
    return [Value(scale_channels(x.view(-1, x.shape[2]).variable, gain, shift)) for x in towers]
