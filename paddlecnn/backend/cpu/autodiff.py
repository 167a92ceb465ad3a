"""Reverse-mode differentiation while a program is built: each primitive records its own adjoint."""

from collections.abc import Callable, Sequence
from copy import copy
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.runtime import onednn
from paddlecnn.backend.runtime.replicas import total
from paddlecnn.backend.runtime.session import Session
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.backend.runtime.versions import scale_channels, take_rows

PADDING = -1
"""The row number that selects zeros."""
MOST_GATHERED = 4
"""Paddle scatters only float32. In bfloat16, up to so many copies are gathered and added."""
SMALL_VALUES = 20_000
"""An op takes longer to start than to add so few. So such terms are kept, and summed by one op."""


class Value:
    """A tensor on the tape, or a view of one. It is `tracked` if a trainable parameter feeds it."""

    def __init__(self, made: Variable, tracked: bool = False) -> None:
        self.made = made
        """The tensor in the shape that its op gave it."""
        self.tracked = tracked
        self.shape: list[int] = list(made.shape)
        self.size = prod(self.shape)
        self.source = self
        self.transpose_of: Value | None = None
        """The matrix of which this is the transpose, if that is how it was made."""
        self.remake: Callable[[], Value] | None = None
        """Computes the same values, for the backward pass to use in place of keeping these."""
        self.recast: Value | None = None
        """The same values in the other precision, once they have been needed."""
        self._reshapes = {tuple(self.shape): made}

    def view(self, *shape: int) -> "Value":
        """The same values in another shape. It adds no op until `variable` is needed."""
        view = copy(self)
        view.shape = _resolved(shape, self.size)
        return view

    @property
    def variable(self) -> Variable:
        if (shape := tuple(self.shape)) not in self._reshapes:
            self._reshapes[shape] = paddle.reshape(self.made, self.shape)
        return self._reshapes[shape]

    @property
    def half(self) -> bool:
        return is_half(self.made)

    def again(self) -> Variable:
        """What the backward pass reads."""
        return self.remake().view(*self.shape).variable if self.remake else self.variable


Adjoint = Callable[[Variable], Variable]
JointAdjoint = Callable[[list[Variable]], Sequence[Variable | None]]


def _resolved(shape: Sequence[int], size: int) -> list[int]:
    return [size // abs(prod(shape)) if side == -1 else side for side in shape]


def reshaped(x: Variable, *shape: int) -> Variable:
    """A reshape, unless it would change nothing."""
    return Value(x).view(*shape).variable


def _copies(rows: NDArray[Any], count: int, most: int) -> NDArray[Any]:
    """Where the first copy of each row went, then where each second copy went, and so on."""
    places = np.flatnonzero(rows != PADDING)
    places = places[np.argsort(rows[places], kind="stable")]
    sources = rows[places]
    copies = np.full((most, count), PADDING)
    copies[np.arange(len(places)) - np.searchsorted(sources, sources), sources] = places
    return copies.ravel()


def is_half(x: Variable) -> bool:
    return bool(x.dtype == paddle.bfloat16)


def cast(x: Variable, half: bool) -> Variable:
    """x in bfloat16, or in float32."""
    if is_half(x) == half:
        return x
    return onednn.moved(paddle.cast(x, "bfloat16" if half else "float32"))


class Tape:
    def __init__(self, session: Session) -> None:
        self.constant = session.constant
        self._steps: list[tuple[Sequence[Value], Sequence[Value], JointAdjoint]] = []

    def record(self, result: Variable, *edges: tuple[Value, Adjoint]) -> Value:
        """A result, with each input and the function that carries a gradient back to it."""

        def adjoint(gradients: list[Variable]) -> list[Variable | None]:
            return [back(gradients[0]) if x.tracked else None for x, back in edges]

        return self.record_many([result], [x for x, _ in edges], adjoint)[0]

    def record_many(
        self, results: Sequence[Variable], inputs: Sequence[Value], adjoint: JointAdjoint
    ) -> list[Value]:
        tracked = any(x.tracked for x in inputs)
        outputs = [Value(result, tracked) for result in results]
        if tracked:
            self._steps.append((outputs, inputs, adjoint))
        return outputs

    def gradients(self, output: Value, seed: Variable) -> dict[Value, Variable]:
        """Add the backward pass to the program, and return the gradients of the leaves."""
        found = {output.source: [seed]}
        for outputs, inputs, adjoint in reversed(self._steps):
            if outputs[0] not in found:
                continue
            arriving = [reshaped(self._sum(found.pop(y)), *y.shape) for y in outputs]
            for x, gradient in zip(inputs, adjoint(arriving), strict=True):
                if gradient is None or not x.tracked:
                    continue
                terms = found.setdefault(x.source, [])
                terms.append(reshaped(gradient, *terms[0].shape) if terms else gradient)
                if x.size > SMALL_VALUES:
                    terms[:] = [total(terms)]
        return {x: reshaped(self._sum(terms), *x.shape) for x, terms in found.items()}

    def _sum(self, terms: Sequence[Variable]) -> Variable:
        if len(terms) <= 2:
            return total(terms)
        return self._times(np.ones((1, len(terms))), reshaped(paddle.concat(terms), len(terms), -1))

    def cast(self, x: Value, half: bool) -> Value:
        """x in bfloat16, or in float32. A gradient always has the precision of its value."""
        if x.half == half:
            return x
        if x.source.recast is None:
            x.source.recast = self.record(cast(x.made, half), (x, lambda g: cast(g, not half)))
        return x.source.recast.view(*x.shape)

    def widen(self, x: Value) -> Value:
        return self.cast(x, half=False)

    def scale(self, x: Value, factor: float) -> Value:
        if factor == 1:
            return x
        return self.record(paddle.scale(x.variable, factor), (x, lambda g: paddle.scale(g, factor)))

    def transpose(self, x: Value, *axes: int) -> Value:
        moved = [axis for axis in axes if x.shape[axis] > 1]
        if moved == sorted(moved):
            return x.view(*(x.shape[axis] for axis in axes))
        back = np.argsort(axes).tolist()
        result = paddle.transpose(x.variable, list(axes))
        return self.record(result, (x, lambda g: paddle.transpose(g, back)))

    def transposed(self, x: Value) -> Value:
        """A matrix's transpose. Transposing back adds no op, and the plan drops unused ones."""
        if (first := x.source.transpose_of) and first.shape == x.shape[::-1]:
            return first
        result = self.transpose(x, 1, 0)
        if result.source is result:
            result.transpose_of = x
        return result

    def matmul(
        self, a: Value, b: Value, transpose_a: bool = False, transpose_b: bool = False
    ) -> Value:
        """The product of two matrices, or of two equally long stacks of them."""

        def to_a(g: Variable) -> Variable:
            if transpose_a:
                return paddle.matmul(b.variable, g, transpose_b, True)
            return paddle.matmul(g, b.variable, False, not transpose_b)

        def to_b(g: Variable) -> Variable:
            if transpose_b:
                return paddle.matmul(g, a.again(), True, transpose_a)
            return paddle.matmul(a.again(), g, not transpose_a, False)

        result = paddle.matmul(a.variable, b.variable, transpose_a, transpose_b)
        return self.record(result, (a, to_a), (b, to_b))

    def mix(self, matrix: NDArray[Any], x: Value, blocks: int = 1) -> Value:
        """A constant matrix times each of x's equal blocks of rows."""
        rows = x.view(blocks, matrix.shape[1], -1) if blocks > 1 else x.view(matrix.shape[1], -1)
        result = self._times(matrix, rows.variable)
        return self.record(result, (rows, lambda g: self._times(matrix.T, g)))

    def _times(self, matrix: NDArray[Any], x: Variable) -> Variable:
        return paddle.matmul(self.constant(matrix, bfloat16=is_half(x)), x)

    def select(self, x: Value, count: int, rows: NDArray[Any]) -> Value:
        """The given rows of x, viewed as `count` rows. A row may repeat, or be PADDING."""
        x = x.view(count, -1)
        rows = rows.ravel()
        if np.array_equal(rows, np.arange(count)):
            return x
        used = np.flatnonzero(rows != PADDING)

        def scatter(g: Variable) -> Variable:
            most = int(np.bincount(rows[used], minlength=1).max(initial=1))
            if most <= (MOST_GATHERED if x.half else 1):
                gathered = self._rows(g, _copies(rows, count, most))
                return total(paddle.split(gathered, most)) if most > 1 else gathered
            # Padding's gradient is added to a spare row, which is then dropped.
            spare = int(len(used) < len(rows))
            zeros = paddle.zeros([count + spare, x.shape[1]], "float32")
            targets = self.constant(np.where(rows == PADDING, count, rows)[:, None])
            sums = paddle.scatter_nd_add(zeros, targets, cast(g, half=False))
            return cast(paddle.split(sums, [count, 1])[0] if spare else sums, x.half)

        return self.record(self._rows(x.variable, rows), (x, scatter))

    def _rows(self, x: Variable, rows: NDArray[Any]) -> Variable:
        return take_rows(x, self.constant(np.where(rows == PADDING, x.shape[0], rows)))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if len(parts) == 1:
            return parts[0]
        sizes = [part.shape[axis] for part in parts]
        result = paddle.concat([part.variable for part in parts], axis)
        return self.record_many([result], parts, lambda g: paddle.split(g[0], sizes, axis))[0]

    def split_rows(self, x: Value) -> list[Value]:
        """Each row of a matrix."""
        if x.shape[0] == 1:
            return [x.view(-1)]
        rows = paddle.split(x.view(-1).variable, x.shape[0])
        return self.record_many(rows, [x], lambda g: [paddle.concat(g)])

    def scale_blocks(self, x: Value, factors: Value) -> Value:
        """x[blocks, rows, channels] times factors[blocks, channels]."""
        blocks, rows, _ = x.shape

        def scaled(values: Variable) -> Variable:
            if onednn.AVAILABLE:
                return onednn.moved(values * factors.view(blocks, 1, -1).variable)
            # Paddle's own broadcast is slow. Copying the factors anew beats fetching a kept copy.
            repeated = self._rows(factors.variable, np.arange(blocks).repeat(rows))
            return values * reshaped(repeated, *x.shape)

        def to_factors(g: Variable) -> Variable:
            return paddle.matmul(self.constant(np.ones((1, rows))), g * x.again())

        return self.record(scaled(x.variable), (factors, to_factors), (x, scaled))

    def column_sums(self, x: Variable, factor: float = 1) -> Variable:
        return paddle.matmul(self.constant(np.full(x.shape[0], float(factor))), x)

    def scale_rows(
        self, x: Variable, factors: Variable, shifts: Variable | None = None
    ) -> Variable:
        """x * factors + shifts, with one factor and one shift for each row of a matrix."""
        shifts = self.constant(np.zeros(x.shape[0])) if shifts is None else shifts
        return reshaped(scale_channels(reshaped(x, 1, *x.shape), factors, shifts, "NCHW"), *x.shape)

    def scale_columns(self, x: Value, gain: Value, shift: Value | None = None) -> Value:
        """x * gain + shift, with one gain and one shift for each column."""
        rows, zeros = x.view(-1, gain.size), self.constant(np.zeros(gain.size))
        factors = gain.view(-1).variable
        return self.record(
            scale_channels(rows.variable, factors, shift.variable if shift else zeros),
            (gain, lambda g: self.column_sums(g * rows.variable)),
            *([(shift, self.column_sums)] if shift else []),
            (x, lambda g: scale_channels(g, factors, zeros)),
        )

    def add_bias(self, x: Value, bias: Value) -> Value:
        rows = x.view(-1, bias.size)
        if x.half:  # Paddle gives these ops to oneDNN by itself, since it has no other kernel.
            row, summing = self.cast(bias, half=True).view(1, -1), np.ones((1, rows.shape[0]))
            return self.record(
                rows.variable + row.variable,
                (x, lambda g: g),
                (row, lambda g: self._times(summing, g)),
            )
        ones = self.constant(np.ones(bias.size))
        result = scale_channels(rows.variable, ones, bias.variable)
        return self.record(result, (x, lambda g: g), (bias, self.column_sums))
