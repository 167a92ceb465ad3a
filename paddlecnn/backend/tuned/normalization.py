"""Batch normalisation over every tower of every lane, so that no result depends on their number."""

from collections.abc import Sequence

import numpy as np

from paddlecnn.backend.lanes import Lane, total
from paddlecnn.backend.startup import Variable, paddle
from paddlecnn.backend.tuned.tape import Tape, Value
from paddlecnn.backend.versions import scale_channels
from paddlecnn.graph.ops import BatchNorm


class BatchNormalizer:
    """One layer in training: `measure` each tower while it is in the cache, then `apply` to each.

    The backward pass has the same two halves. So `apply` passes its gradient on unchanged, and
    `measure` turns it into the input's, once the sums over the whole batch are known.
    """

    def __init__(
        self, tape: Tape, lane: Lane, op: BatchNorm, own: dict[str, Value], pictures: Sequence[int]
    ) -> None:
        """`pictures` has the count of each tower, lane after lane."""
        self._tape, self._lane, self._op, self._own = tape, lane, op, own
        self._shares = np.divide(pictures, sum(pictures))
        self._channels = own["weight"].size
        self._ones, self._zeros = (tape.constant(np.full(self._channels, v)) for v in (1.0, 0.0))
        self._towers: list[Value] = []
        self._statistics: list[Variable] = []
        self._slopes: list[Variable] = []

    def measure(self, x: Value) -> Value:
        tape, rows = self._tape, x.view(-1, self._channels)
        values = rows.variable
        minus_mean = tape.column_sums(values, -1 / rows.shape[0])
        squares = paddle.square(scale_channels(values, self._ones, minus_mean))
        self._statistics += [minus_mean, tape.column_sums(squares, 1 / rows.shape[0])]

        def adjoint(gradient: Variable) -> Variable:
            gain, slope, offset = self._slopes
            return scale_channels(gradient, gain, offset) + scale_channels(values, slope, self._zeros)

        self._towers.append(tape.record(values, (rows, adjoint)))
        return self._towers[-1]

    def combine(self, name: str) -> None:
        """Join the towers' statistics, and update the running ones."""
        tape, lane, own = self._tape, self._lane, self._own
        shares = tape.constant(self._shares)
        joined = paddle.concat(lane.gather(name, paddle.concat(self._statistics)))
        minus_means, variances = paddle.split(paddle.reshape(joined, [len(self._shares), -1]), 2, 1)
        mean = -paddle.matmul(shares, minus_means)
        between = paddle.square(scale_channels(minus_means, self._ones, mean))
        variance = paddle.matmul(shares, variances + between)
        if lane.index == 0:
            pace = tape.constant(np.full(self._channels, 1 - self._op.momentum))
            for role, statistic in ("running_mean", mean), ("running_var", variance):
                paddle.assign(paddle.lerp(own[role].variable, statistic, pace), own[role].variable)

        reciprocal = paddle.rsqrt(paddle.scale(variance, 1, self._op.epsilon))
        gain = own["weight"].variable * reciprocal
        share = self._shares[lane.index * len(self._towers)] / self._towers[0].shape[0]

        def adjoint(gradients: list[Variable]) -> list[Variable | None]:
            to_gain, to_bias = gradients
            to_weight = (to_gain - mean * to_bias) * reciprocal
            if any(x.tracked for x in self._towers):
                sums = total(lane.gather(f"{name}'s sums", paddle.concat([to_weight, to_bias])))
                all_to_weight, all_to_bias = paddle.split(sums, 2)
                pull = paddle.scale(gain, -share)
                slope = all_to_weight * pull * reciprocal
                self._slopes = [gain, slope, all_to_bias * pull - mean * slope]
            return [to_weight, to_bias, None]

        self._gain, self._shift = tape.record_many(
            [gain, own["bias"].variable - mean * gain],
            [own["weight"], own["bias"], self._towers[0]],
            adjoint,
        )

    def apply(self, x: Value) -> Value:
        """Normalise what `measure` returned."""
        tape, values = self._tape, x.view(-1, self._channels).variable
        return tape.record(
            scale_channels(values, self._gain.variable, self._shift.variable),
            (x, lambda g: g),
            (self._gain, lambda g: tape.column_sums(g * values)),
            (self._shift, tape.column_sums),
        )


def normalize_by_statistics(x: Value, op: BatchNorm, own: dict[str, Value]) -> Value:
    deviation = paddle.sqrt(paddle.scale(own["running_var"].variable, 1, op.epsilon))
    gain = own["weight"].variable / deviation
    shift = own["bias"].variable - own["running_mean"].variable * gain
    return Value(scale_channels(x.view(-1, x.shape[2]).variable, gain, shift))
