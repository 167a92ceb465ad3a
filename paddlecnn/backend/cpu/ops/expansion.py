"""A widening 1x1 convolution and the batch norm after it, in training, as one product.

If x has the covariance S, then x W' has the variances diag(W S W'). So the statistics come from the
narrow input, the gains are folded into W, and batch norm makes no pass over the wide output.
"""

from math import prod

import numpy as np

from paddlecnn.backend.cpu.autodiff import Tape, Value
from paddlecnn.backend.cpu.conv import Method, Patches
from paddlecnn.backend.cpu.ops.normalization import update_statistics
from paddlecnn.backend.runtime.replicas import Replica, total
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.graph.ops import BatchNorm

NORM_COST = 100
"""Batch norm's passes over one value take about as long as this many multiplications."""


def folding_pays(method: Method, images: int) -> bool:
    """Whether a replica with so many images gains by folding the norm into this convolution."""
    if not isinstance(method, Patches) or not method.pointwise or method.op.bias:
        return False
    narrow, wide = method.channels, method.op.filters
    saved = NORM_COST * (wide - narrow) - 2 * narrow**2
    return images * prod(method.input[1:]) * saved > 3 * wide * narrow**2


class ExpansionNormalizer:
    """Takes the place of a `BatchNormalizer`, and is given the convolution's input."""

    def __init__(
        self,
        tape: Tape,
        replica: Replica,
        op: BatchNorm,
        own: dict[str, Value],
        method: Method,
        weight: Value,
    ) -> None:
        self._tape, self._replica, self._op, self._own = tape, replica, op, own
        self._method, self._weight = method, weight
        self._inputs: list[Value] = []

    def measure(self, x: Value) -> Value:
        self._inputs.append(x.view(-1, self._method.channels))
        return x

    def combine(self, name: str) -> None:
        tape, weight = self._tape, self._weight
        share = 1 / (self._replica.division.images * prod(self._method.input[1:]))
        sums = [tape.mix(np.ones((1, x.shape[0])), x).view(-1) for x in self._inputs]
        minus_mean = self._whole_batch(f"{name}'s mean", sums, -share)
        self._inputs = [tape.add_bias(x, minus_mean) for x in self._inputs]
        squares = [tape.matmul(x, x, transpose_a=True) for x in self._inputs]
        covariance = self._whole_batch(f"{name}'s covariance", squares, share)

        w, gain = weight.variable, self._own["weight"]
        spread, ones = w @ covariance.variable, tape.constant(np.ones(self._method.channels))
        variance = (spread * w) @ ones
        if self._replica.index == 0:
            update_statistics(tape, self._op, self._own, -(w @ minus_mean.variable), variance)
        reciprocal = paddle.rsqrt(paddle.scale(variance, 1, self._op.epsilon))
        factors = gain.variable * reciprocal

        def adjoint(gradients: list[Variable]) -> list[Variable]:
            to_gain = (gradients[0] * w) @ ones * reciprocal
            to_variance = paddle.scale(to_gain * factors * reciprocal, -0.5)
            through_variance = tape.scale_rows(spread, paddle.scale(to_variance, 2))
            to_weight = tape.scale_rows(gradients[0], factors) + through_variance
            return [to_weight, to_gain, paddle.matmul(tape.scale_rows(w, to_variance), w, True)]

        folded = tape.record_many(
            [tape.scale_rows(w, factors)], [weight, gain, covariance], adjoint
        )
        self._filters = tape.cast(folded[0], self._method.half)

    def apply(self, part: int) -> Value:
        tape, x = self._tape, self._tape.cast(self._inputs[part], self._method.half)
        return tape.add_bias(tape.matmul(x, self._filters, transpose_b=True), self._own["bias"])

    def _whole_batch(self, name: str, terms: list[Value], factor: float) -> Value:
        """A factor times the sum of the terms of every micro-batch of every replica."""

        def add_up(name: str, x: Variable) -> Variable:
            return paddle.scale(total(self._replica.gather(name, x)), factor)

        def adjoint(gradients: list[Variable]) -> list[Variable]:
            return [add_up(f"gradient of {name}", gradients[0])] * len(terms)

        result = add_up(name, total([term.variable for term in terms]))
        return self._tape.record_many([result], terms, adjoint)[0]
