"""Where Paddle 2.6 and 3.x differ. The two have different program formats and kernel calls."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from math import prod
from typing import Any

from paddlecnn.backend.runtime.locking import PADDLE_LOCK, uninterrupted
from paddlecnn.backend.runtime.startup import Variable, paddle

VERSION: str = paddle.__version__
PADDLE_3 = int(VERSION.split(".")[0]) >= 3

CALLS_PYTHON = not PADDLE_3 or hasattr(paddle._C_ops, "_run_python_op")
"""Paddle 3.0 to 3.2 have no op for `call_python`."""


@contextmanager
def static_mode() -> Iterator[None]:
    """Build programs, one thread at a time, and then give the caller's mode back."""
    # Unlike `enable_static`, this guard works in any thread.
    with uninterrupted(), paddle.enable_grad(), paddle.base.framework._dygraph_guard(None):
        yield


@contextmanager
def flags(values: Mapping[str, object]) -> Iterator[None]:
    """Set those of the flags that this Paddle has, one thread at a time, and then put them back."""
    current = paddle.base.core.globals()
    with PADDLE_LOCK:
        before = {name: current[name] for name in values if name in current}
        try:
            for name in before:
                current[name] = values[name]
            yield
        finally:
            for name, value in before.items():
                current[name] = value


def share_constants(program: Any) -> None:
    """Paddle 3 makes an op of every shape and factor, and long programs are slow to prepare."""
    if not isinstance(program, paddle.pir.Program):
        return
    first: dict[str, Variable] = {}
    block = program.global_block()
    for op in block.ops:
        if op.name() in ("pd_op.full", "pd_op.full_int_array") and prod(op.result(0).shape) < 8:
            kept: Variable = first.setdefault(f"{op.name()}{op.attrs()}", op.result(0))
            if not kept.is_same(op.result(0)):
                op.result(0).replace_all_uses_with(kept)
                block.remove_op(op)


def scale_channels(x: Variable, scale: Variable, shift: Variable, order: str = "NHWC") -> Variable:
    """x * scale + shift along the channels, five times as fast as a broadcast on the CPU."""
    if PADDLE_3:
        # The kernel ignores the case. The executor does not: on seeing "NHWC" in a program, it has
        # oneDNN reorder the axes of every tensor from then on.
        return paddle._C_ops.affine_channel(x, scale, shift, order.lower())
    out = x.block.create_var(dtype=x.dtype)
    _append(
        "affine_channel", {"X": x, "Scale": scale, "Bias": shift}, {"Out": out}, data_layout=order
    )
    return out


def paddle_gradients(output: Variable, inputs: list[Variable], seed: Variable) -> list[Variable]:
    """Add Paddle's own backward pass. An input that the output does not depend on gets None."""
    with warnings.catch_warnings():  # Paddle 3.3 warns of a call that it makes itself.
        warnings.filterwarnings("ignore", "Tensor do not have 'place'")
        return list(paddle.static.gradients([output], inputs, [seed]))


def gelu_gradient(x: Variable, gradient: Variable) -> Variable:
    if PADDLE_3:
        return paddle._C_ops.gelu_grad(x, gradient, False)
    # Python knows no gradient op by name, so this one is described field by field.
    out, op = x.block.create_var(dtype=x.dtype, shape=x.shape), x.block.desc.append_op()
    op.set_type("gelu_grad")
    op.set_input("X", [x.name])
    op.set_input("Out@GRAD", [gradient.name])
    op.set_output("X@GRAD", [out.name])
    op._set_bool_attr("approximate", False)
    x.block.ops.append(paddle.base.framework.Operator(x.block, op))
    return out


def take_rows(x: Variable, rows: Variable) -> Variable:
    """Rows of a matrix, and zeros for the row number just past its last.

    The embedding kernel fills its padding row without reading it, so that row need not exist.
    """
    if PADDLE_3:
        return paddle._C_ops.embedding(rows, x, x.shape[0], False)
    out = x.block.create_var(dtype=x.dtype)
    _append("lookup_table_v2", {"Ids": rows, "W": x}, {"Out": out}, padding_idx=x.shape[0])
    return out


def adam_update(
    weight: Variable,
    gradient: Variable,
    rate: Variable,
    moments: tuple[Variable, Variable],
    powers: tuple[Variable, Variable],
    betas: tuple[float, float],
    epsilon: float,
    decay: float,
) -> None:
    """One AdamW step, in place. `powers` holds each beta to the power of the step's number."""
    if PADDLE_3:
        paddle._C_ops.adamw_(
            weight, gradient, rate, *moments, None, *powers, None, None,
            *betas, epsilon, 1.0, decay, decay > 0, False, 1000, False, True, False,
        )  # fmt: skip
        return
    state = {"Param": weight, "Moment1": moments[0], "Moment2": moments[1]}
    inputs = {"Grad": gradient, "LearningRate": rate, "Beta1Pow": powers[0], "Beta2Pow": powers[1]}
    unused = {f"Beta{n}PowOut": weight.block.create_var(dtype="float32") for n in (1, 2)}
    _append(
        "adamw", state | inputs, {f"{slot}Out": value for slot, value in state.items()} | unused,
        beta1=betas[0], beta2=betas[1], epsilon=epsilon, coeff=decay, with_decay=decay > 0,
        use_global_beta_pow=True,
    )  # fmt: skip


def all_reduce(x: Variable, ring: int) -> Variable:
    """The sum over a ring's ranks. On 2.6, `distributed.all_reduce` needs a server of its own."""
    if PADDLE_3:
        return paddle._C_ops.all_reduce(x, ring, paddle.distributed.ReduceOp.SUM)
    out = x.block.create_var(dtype=x.dtype)
    _append(
        "all_reduce", {"x": x}, {"out": out}, ring_id=ring,
        reduce_type=paddle.distributed.ReduceOp.SUM,
    )  # fmt: skip
    return out


def call_python(function: Callable[[Any], None], token: Variable) -> None:
    """Add an op that calls the function. Paddle wants it to take a tensor, hence the token."""
    if not PADDLE_3:
        paddle.static.py_func(function, token, None)
        return
    paddle._C_ops._run_python_op(
        token, name=function.__name__, input_names=["x"], output_names=["out"],
        attrs=_python_op(function), inplace_map={},
    )  # fmt: skip


@cache  # Paddle keeps bare pointers to the functions.
def _python_op(function: Callable[[Any], None]) -> dict[str, Callable[[Any], Any]]:
    # A process's first predictor registers all custom ops, and aborts the process on a Python one.
    # So one is made now. It has no model, but it fails only after that step.
    with suppress(RuntimeError, ValueError):
        config = paddle.inference.Config()
        config.set_prog_file(f"{os.devnull}/none")
        config.set_params_file(os.devnull)
        paddle.inference.create_predictor(config)

    def kernel(token: Any) -> Any:
        function(token)
        return (token,)

    return {"infer_meta_fn_ptr": lambda token: token, "fn_ptr": kernel}


def compiled_architectures() -> list[int]:
    """The compute capabilities that a GPU wheel has kernels for, such as 86; empty if unknown."""
    if PADDLE_3:
        return list(getattr(paddle.version, "compiled_cuda_archs", []))
    return [61, 70, 75, 80, 86] if paddle.version.cuda() == "11.8" else []


def _append(
    kind: str, inputs: dict[str, Variable], outputs: dict[str, Variable], **attrs: Any
) -> None:
    block = paddle.static.default_main_program().current_block()
    block.append_op(type=kind, inputs=inputs, outputs=outputs, attrs=attrs)
