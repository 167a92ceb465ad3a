"""The optimisers' updates, as ops of the training program."""

from math import sqrt

import numpy as np

from paddlecnn.backend.lowering.base import Lowering
from paddlecnn.backend.objective import SGD, Adam, Muon, Rule
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.backend.runtime.versions import adam_update
from paddlecnn.graph.graph import Parameter

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
"""Jordan's quintic, which pushes every singular value towards 1 as steeply as it can."""
NEWTON_SCHULZ_STEPS = 3


class Optimizer:
    """Adds the updates. The program is fed `schedule`, a factor on learning rates, and `count`."""

    def __init__(self, lowering: Lowering) -> None:
        self.lowering = lowering
        self.schedule = paddle.static.data("schedule", [1], "float32")
        self.count = paddle.static.data("count", [1], "float32")
        self._learning_rates: dict[float, Variable] = {}
        self._powers: dict[float, Variable] = {}

    def update(self, parameter: Parameter, gradient: Variable, rule: Rule) -> None:
        session, layout = self.lowering.session, self.lowering.layout(parameter)
        weight = session.variable(parameter.name, layout.shape)
        state = [session.variable(f"{parameter.name}@{slot}", layout.shape) for slot in rule.state]
        match rule:
            case Adam(betas=betas):
                powers = self._power(betas[0]), self._power(betas[1])
                rate = self._learning_rate(rule.rate)
                adam_update(
                    weight, gradient, rate, (state[0], state[1]), powers, betas, 1e-8, rule.decay
                )
            case SGD():
                direction = _nesterov(gradient, state[0], rule.momentum)
                paddle.assign(weight - direction * self._learning_rate(rule.rate), weight)
            case Muon():
                filters = parameter.shape[0]
                sides = [filters, parameter.size // filters]
                direction = _nesterov(gradient, state[0], rule.momentum)
                matrix = paddle.reshape(direction, sides if layout.axes[0] == 0 else sides[::-1])
                step = self._orthogonal(
                    matrix, self._learning_rate(rule.rate * rule.norm / sqrt(min(sides)))
                )
                length = paddle.sqrt(_squared_length(weight))
                held = self._times(weight, paddle.scale(paddle.reciprocal(length), rule.norm))
                paddle.assign(held - paddle.reshape(step, list(layout.shape)), weight)

    def _orthogonal(self, matrix: Variable, factor: Variable) -> Variable:
        """`factor` times the matrix with its singular values brought near 1.

        Every Newton-Schulz step multiplies by a polynomial in the Gram matrix. So the steps run on
        that small square alone, and the large matrix is multiplied twice in all.
        """
        wide = matrix.shape[0] < matrix.shape[1]
        gram = paddle.matmul(matrix, matrix, transpose_x=not wide, transpose_y=wide)
        shrink = paddle.reciprocal(paddle.scale(paddle.reshape(paddle.trace(gram), [1]), 1, 1e-30))
        gram = self._times(gram, shrink)
        a, b, c = NEWTON_SCHULZ
        diagonal = self.lowering.session.constant(a * np.eye(gram.shape[0]))
        product = None
        for remaining in reversed(range(NEWTON_SCHULZ_STEPS)):
            step = diagonal + paddle.scale(gram, b) + paddle.scale(gram @ gram, c)
            product = step if product is None else product @ step
            if remaining:
                gram = step @ gram @ step
        product = self._times(product, factor * paddle.sqrt(shrink))
        return product @ matrix if wide else matrix @ product

    def _times(self, x: Variable, factor: Variable) -> Variable:
        # `scale` is six times as fast on a CPU, but on a GPU it waits for the factor on the host.
        return x * factor if self.lowering.session.on_gpu else paddle.scale(x, factor)

    def _learning_rate(self, rate: float) -> Variable:
        if rate not in self._learning_rates:
            self._learning_rates[rate] = paddle.scale(self.schedule, rate)
        return self._learning_rates[rate]

    def _power(self, beta: float) -> Variable:
        if beta not in self._powers:
            self._powers[beta] = paddle.exp(paddle.scale(self.count, float(np.log(beta))))
        return self._powers[beta]


def _nesterov(gradient: Variable, velocity: Variable, momentum: float) -> Variable:
    if not momentum:
        return gradient
    updated = paddle.scale(velocity, momentum) + gradient
    paddle.assign(updated, velocity)
    return paddle.scale(updated, momentum) + gradient


def _squared_length(x: Variable) -> Variable:
    return paddle.reshape(paddle.sum(paddle.square(x)), [1])
