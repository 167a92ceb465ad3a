"""Activations and their slopes, without comparisons or casts, which Paddle's CPU does slowly."""

from collections.abc import Callable

from paddlecnn.backend.cpu.autodiff import Tape, Value
from paddlecnn.backend.lowering.plain import ACTIVATIONS, F
from paddlecnn.backend.runtime import onednn
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.backend.runtime.versions import gelu_gradient

scale = paddle.scale


def _positive(x: Variable) -> Variable:
    """1 where x > 0, else 0. Heaviside's second argument is its value at zero."""
    return paddle.heaviside(x, x)


def _between(y: Variable, top: float) -> Variable:
    return _positive(y) * _positive(scale(y, -1, top))


def _hard_swish_slope(x: Variable, y: Variable) -> Variable:
    inside = paddle.clip(scale(x, 1 / 3), -1.0, 1.0)
    # The parabola's slope is inside + 1/2. Where that is clipped it is off by a half.
    return inside + scale(paddle.trunc(inside), -0.5, 0.5)


def _silu_slope(x: Variable, y: Variable) -> Variable:
    sigmoid = scale(paddle.tanh(scale(x, 0.5)), 0.5, 0.5)
    return sigmoid + y * scale(sigmoid, -1, 1)


SLOPES: dict[str, Callable[[Variable, Variable], Variable]] = {
    "relu": lambda x, y: _positive(y),
    "relu6": lambda x, y: _between(y, 6),
    "silu": _silu_slope,
    "sigmoid": lambda x, y: y * scale(y, -1, 1),
    "tanh": lambda x, y: scale(paddle.square(y), -1, 1),
    "hard_swish": _hard_swish_slope,
    "hard_sigmoid": lambda x, y: scale(_between(y, 1), 1 / 6),
}


_Gradient = Callable[[Variable, Variable], Variable]
ON_ONEDNN: dict[str, tuple[Callable[[Variable], Variable], _Gradient]] = {
    "relu": (F.relu, lambda x, g: paddle._C_ops.relu_grad(x, g)),
    "hard_swish": (F.hardswish, lambda x, g: paddle._C_ops.hardswish_grad(x, g)),
    "gelu": (lambda x: onednn.moved(F.gelu(x)), gelu_gradient),
    "silu": (lambda x: onednn.moved(F.swish(x)), lambda x, g: paddle._C_ops.swish_grad(x, g)),
}
"""The functions whose gradient oneDNN makes in one pass. These also take bfloat16."""


def activate(tape: Tape, x: Value, function: str) -> Value:
    if onednn.AVAILABLE and function in ON_ONEDNN:
        forward, backward = ON_ONEDNN[function]
        y = forward(x.made)

        def adjoint(gradient: Variable) -> Variable:
            # ReLU's slope follows from either tensor, so it reads the one that is cheaper to have.
            values = y if function == "relu" and not x.remake else x.source.again()
            return onednn.moved(backward(values, gradient))

        return tape.record(y, (x, adjoint))
    x = tape.widen(x)
    y = ACTIVATIONS[function](x.made)
    if function == "gelu":  # The one gradient kernel of Paddle's own that beats its parts.
        return tape.record(y, (x, lambda g: gelu_gradient(x.made, g)))
    return tape.record(y, (x, lambda g: g * SLOPES[function](x.made, y)))
