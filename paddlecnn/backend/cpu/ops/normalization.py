"""Layer norm, and batch norm over the whole batch, however that is divided."""

from collections.abc import Sequence

import numpy as np

from paddlecnn.backend.cpu.autodiff import Tape, Value
from paddlecnn.backend.runtime.replicas import Replica, total
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.backend.runtime.versions import scale_channels
from paddlecnn.graph.ops import BatchNorm, LayerNorm

KEPT_VALUES = 500_000
"""A larger output would leave the cache before the backward pass, so it is made again there."""


class BatchNormalizer:
    """One layer in training: `measure` each micro-batch, `combine` the statistics, `apply` them.

    A micro-batch is centred on its own mean while it is in the cache, and its offset from the
    batch's mean joins the shift. In the backward pass, `apply` passes its gradient on unchanged,
    and `measure` makes the input's gradient from it once the whole batch's sums are known.
    """

    def __init__(
        self,
        tape: Tape,
        replica: Replica,
        op: BatchNorm,
        own: dict[str, Value],
        images: Sequence[int],
    ) -> None:
        """`images` has the count of each micro-batch, replica after replica."""
        self._tape, self._replica, self._op, self._own = tape, replica, op, own
        self._shares = np.divide(images, sum(images))
        self._channels = own["weight"].size
        self._ones, self._zeros = (tape.constant(np.full(self._channels, v)) for v in (1.0, 0.0))
        self._centred: list[Value] = []
        self._statistics: list[Variable] = []

    def measure(self, x: Value) -> Value:
        tape, part, rows = self._tape, len(self._centred), x.view(-1, self._channels)
        minus_mean = tape.column_sums(rows.variable, -1 / rows.shape[0])
        centred = scale_channels(rows.variable, self._ones, minus_mean)
        variance = tape.column_sums(paddle.square(centred), 1 / rows.shape[0])
        self._statistics += [minus_mean, variance]

        def adjoint(gradient: Variable) -> Variable:
            shift = self._through_mean[part].variable
            direct = scale_channels(gradient, self._gain.variable, shift)
            return direct + scale_channels(centred, self._through_variance, self._zeros)

        self._centred.append(tape.record(centred, (rows, adjoint)))
        return self._centred[-1]

    def combine(self, name: str) -> None:
        """Join the micro-batches' statistics, and update the running ones."""
        tape, replica, own, parts = self._tape, self._replica, self._own, len(self._shares)
        shares, first = tape.constant(self._shares), replica.index * len(self._centred)
        joined = paddle.concat(replica.gather(name, paddle.concat(self._statistics)))
        minus_means, variances = paddle.split(paddle.reshape(joined, [parts, -1]), 2, 1)
        minus_mean = paddle.matmul(shares, minus_means)
        offsets = scale_channels(minus_means, tape.constant(-np.ones(self._channels)), minus_mean)
        variance = paddle.matmul(shares, variances + paddle.square(offsets))
        own_offsets = paddle.split(offsets, replica.count)[replica.index]
        if replica.index == 0:
            update_statistics(tape, self._op, own, -minus_mean, variance)

        reciprocal = paddle.rsqrt(paddle.scale(variance, 1, self._op.epsilon))
        gain = own["weight"].variable * reciprocal
        share = self._shares[first] / self._centred[0].shape[0]

        def adjoint(gradients: list[Variable]) -> list[Variable | None]:
            to_weight, to_bias = gradients[0] * reciprocal, gradients[1]
            if self._centred[0].tracked:
                sums = total(replica.gather(f"{name}'s sums", paddle.concat([to_weight, to_bias])))
                all_to_weight, all_to_bias = paddle.split(sums, 2)
                pull = paddle.scale(gain, -share)
                self._through_variance = all_to_weight * pull * reciprocal
                shifts = scale_channels(own_offsets, self._through_variance, all_to_bias * pull)
                self._through_mean = tape.split_rows(Value(shifts))
            return [to_weight, to_bias, None]

        inputs = own["weight"], own["bias"], self._centred[0]
        self._gain, bias = tape.record_many([gain, own["bias"].variable], inputs, adjoint)
        self._shifts = tape.split_rows(tape.scale_columns(Value(own_offsets), self._gain, bias))

    def apply(self, part: int) -> Value:
        tape, x, gain, shift = self._tape, self._centred[part], self._gain, self._shifts[part]

        def scaled() -> Variable:
            return scale_channels(x.variable, gain.variable, shift.variable)

        y = tape.record(
            scaled(),
            (shift, tape.column_sums),
            (gain, lambda g: tape.column_sums(g * x.variable)),
            (x, lambda g: g),
        )
        if x.size * len(self._centred) > KEPT_VALUES:
            y.remake = lambda: Value(scaled())
        return y


def update_statistics(
    tape: Tape, op: BatchNorm, own: dict[str, Value], mean: Variable, variance: Variable
) -> None:
    pace = tape.constant(np.full(mean.shape, 1 - op.momentum))
    for role, statistic in ("running_mean", mean), ("running_var", variance):
        paddle.assign(paddle.lerp(own[role].variable, statistic, pace), own[role].variable)


def normalize_by_statistics(tape: Tape, x: Value, op: BatchNorm, own: dict[str, Value]) -> Value:
    """A batch norm outside training, or a frozen one. Its own parameters get no gradient."""
    std = paddle.sqrt(paddle.scale(own["running_var"].variable, 1, op.epsilon))
    gain = own["weight"].variable / std
    shift = own["bias"].variable - own["running_mean"].variable * gain
    return tape.scale_columns(x, Value(gain), Value(shift))


def layer_norm(tape: Tape, x: Value, op: LayerNorm, own: dict[str, Value]) -> Value:
    x = x.view(-1, x.shape[2])
    count, channels = x.shape
    mean, minus_mean = (tape.constant(np.full(channels, sign / channels)) for sign in (1, -1))

    centred = tape.scale_rows(x.variable, tape.constant(np.ones(count)), x.variable @ minus_mean)
    reciprocal = paddle.rsqrt(paddle.scale(paddle.square(centred) @ mean, 1, op.epsilon))
    y = tape.scale_rows(centred, reciprocal)

    def adjoint(g: Variable) -> Variable:
        through_mean, through_std = ((v @ minus_mean) * reciprocal for v in (g, g * y))
        return tape.scale_rows(g, reciprocal, through_mean) + tape.scale_rows(y, through_std)

    normalized = tape.record(y, (x, adjoint))
    return tape.scale_columns(normalized, own["weight"], own["bias"]) if op.affine else normalized
