"""The optimisers' updates, as ops of the training program."""

from collections.abc import Callable, Sequence
from math import sqrt

import numpy as np

from paddlecnn.backend.lowering.base import Lowering
from paddlecnn.backend.objective import SGD, Adam, Muon, Rule
from paddlecnn.backend.packs import ROW_LENGTH, Pack
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.backend.runtime.versions import adam_update
from paddlecnn.graph.graph import Parameter

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
"""Jordan's quintic, which pushes every singular value towards 1 as steeply as it can."""
NEWTON_SCHULZ_STEPS = 3
TINY = 1e-30
"""Added to a squared length before dividing by it."""


class Optimizer:
    """Adds the updates. The program is fed `schedule`, a factor on learning rates, and `count`."""

    def __init__(self, lowering: Lowering) -> None:
        self.lowering, self.session = lowering, lowering.session
        self.schedule = paddle.static.data("schedule", [1], "float32")
        self.count = paddle.static.data("count", [1], "float32")
        self._learning_rates: dict[float, Variable] = {}
        self._powers: dict[float, Variable] = {}

    def update(self, parameter: Parameter, gradient: Variable, rule: Rule) -> None:
        if isinstance(rule, Muon):
            self._muon(parameter, gradient, rule)
        else:
            self._elementwise(parameter.name, self.lowering.layout(parameter).shape, gradient, rule)

    def update_pack(self, pack: Pack, gradient: Variable) -> None:
        if isinstance(rule := pack.rule, Muon):
            self._muon_on_pack(pack, gradient)
        else:
            self._elementwise(pack.name, pack.shape, gradient, rule)

    def _elementwise(
        self, name: str, shape: Sequence[int], gradient: Variable, rule: Adam | SGD
    ) -> None:
        weight = self.session.variable(name, shape)
        state = [self.session.variable(f"{name}@{slot}", shape) for slot in rule.state]
        match rule:
            case Adam(betas=betas):
                powers = self._power(betas[0]), self._power(betas[1])
                rate = self._learning_rate(rule.rate)
                adam_update(
                    weight, gradient, rate, (state[0], state[1]), powers, betas, 1e-8, rule.decay
                )
            case SGD():
                if rule.decay:
                    gradient = gradient + paddle.scale(weight, rule.decay)
                direction = _nesterov(gradient, state[0], rule.momentum)
                paddle.assign(weight - direction * self._learning_rate(rule.rate), weight)

    def _muon(self, parameter: Parameter, gradient: Variable, rule: Muon) -> None:
        layout, sides = self.lowering.layout(parameter), _matrix_sides(parameter)
        weight = self.session.variable(parameter.name, layout.shape)
        velocity = self.session.variable(f"{parameter.name}@momentum", layout.shape)
        direction = _nesterov(gradient, velocity, rule.momentum)
        matrix = paddle.reshape(direction, sides if layout.axes[0] == 0 else sides[::-1])
        rate = self._learning_rate(_step_size(parameter, rule))
        gram = _gram(matrix)
        shrink = paddle.reciprocal(paddle.scale(paddle.reshape(self._trace(gram), [1]), 1, TINY))
        product = self._newton_schulz(self._times(gram, shrink))
        step = _multiply(self._times(product, rate * paddle.sqrt(shrink)), matrix)
        length = paddle.sqrt(paddle.reshape(paddle.sum(paddle.square(weight)), [1]))
        held = self._times(weight, paddle.scale(paddle.reciprocal(length), rule.norm))
        paddle.assign(held - paddle.reshape(step, list(layout.shape)), weight)

    def _muon_on_pack(self, pack: Pack, gradient: Variable) -> None:
        """The update of `_muon`, with each op applied to all the members at once."""
        rules = {member: rule for member, rule in pack.rules.items() if isinstance(rule, Muon)}
        rows = [pack.room_for(member) // ROW_LENGTH for member in rules]
        membership = self.session.constant(np.repeat(np.eye(len(rules), dtype="f4"), rows, axis=0))

        def for_each_row(value: Callable[[Parameter, Muon], float]) -> Variable:
            values = [float(value(member, rule)) for member, rule in rules.items()]
            return self.session.constant(np.repeat(values, rows)[:, None])

        def inverse_lengths(x: Variable) -> Variable:
            """For each row, one over the length of the member that it belongs to."""
            squares = paddle.sum(paddle.square(x), axis=1, keepdim=True)
            totals = paddle.matmul(membership, squares, transpose_x=True)
            return membership @ paddle.rsqrt(paddle.scale(totals, 1, TINY))

        weight = self.session.variable(pack.name, pack.shape)
        velocity = self.session.variable(f"{pack.name}@momentum", pack.shape)
        momentum = for_each_row(lambda member, rule: rule.momentum)
        updated = velocity * momentum + gradient
        paddle.assign(updated, velocity)
        direction = updated * momentum + gradient
        step = self._orthogonal(pack, direction * inverse_lengths(direction))
        held = weight * (inverse_lengths(weight) * for_each_row(lambda member, rule: rule.norm))
        paddle.assign(held - step * (for_each_row(_step_size) * self.schedule), weight)

    def _orthogonal(self, pack: Pack, directions: Variable) -> Variable:
        """The pack with each member, of length 1, made nearly orthogonal."""
        matrices = {
            member: paddle.reshape(values, _matrix_sides(member))
            for member, values in pack.split(directions).items()
        }
        products: dict[Parameter, Variable] = {}
        for side in sorted({min(matrix.shape) for matrix in matrices.values()}):
            alike = [member for member, matrix in matrices.items() if min(matrix.shape) == side]
            grams = paddle.stack([_gram(matrices[member]) for member in alike])
            products |= zip(alike, paddle.unbind(self._newton_schulz(grams)), strict=True)
        parts = []
        for member, matrix in matrices.items():
            parts.append(paddle.reshape(_multiply(products[member], matrix), [-1]))
            if padding := pack.room_for(member) - member.size:
                parts.append(self.session.constant(np.zeros(padding)))
        return paddle.reshape(paddle.concat(parts), pack.shape)

    def _newton_schulz(self, gram: Variable) -> Variable:
        """What brings a matrix's singular values near 1, from its Gram matrix or a stack of them.

        Every Newton-Schulz step multiplies by a polynomial in the Gram matrix. So the steps run on
        that small square alone, and the large matrix is multiplied twice in all.
        """
        a, b, c = NEWTON_SCHULZ
        diagonal = self.session.constant(a * np.eye(gram.shape[-1]))
        product = None
        for remaining in reversed(range(NEWTON_SCHULZ_STEPS)):
            step = diagonal + paddle.scale(gram, b) + paddle.scale(gram @ gram, c)
            product = step if product is None else product @ step
            if remaining:
                gram = step @ gram @ step
        return product

    def _trace(self, square: Variable) -> Variable:
        if self.session.on_gpu:  # There, `trace` allocates memory and waits for the card.
            return paddle.sum(square * self.session.constant(np.eye(square.shape[0])))
        return paddle.trace(square)

    def _times(self, x: Variable, factor: Variable) -> Variable:
        # `scale` is six times as fast on a CPU, but on a GPU it waits for the factor on the host.
        return x * factor if self.session.on_gpu else paddle.scale(x, factor)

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


def _matrix_sides(parameter: Parameter) -> list[int]:
    """Muon sees a weight as a matrix with a row for each filter."""
    return [parameter.shape[0], parameter.size // parameter.shape[0]]


def _step_size(parameter: Parameter, rule: Muon) -> float:
    """The factor that gives an orthogonal matrix the length of one step."""
    return rule.rate * rule.norm / sqrt(min(_matrix_sides(parameter)))


def _gram(matrix: Variable) -> Variable:
    """The smaller of the matrix's two products with its own transpose."""
    wide = matrix.shape[0] < matrix.shape[1]
    return paddle.matmul(matrix, matrix, transpose_x=not wide, transpose_y=wide)


def _multiply(square: Variable, matrix: Variable) -> Variable:
    """The product on the side of the matrix that `_gram` keeps."""
    return square @ matrix if matrix.shape[0] < matrix.shape[1] else matrix @ square
