"""Runs chosen ops of a CPU program on oneDNN's kernels, where this Paddle has them.

oneDNN is several times as fast at smooth activations, broadcasts and casts, and it alone multiplies
bfloat16 matrices. Paddle's own switch would move every op to it, the slower ones too.
"""

from functools import cache
from typing import Any

from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.backend.runtime.versions import PADDLE_3

AVAILABLE: bool = (
    PADDLE_3
    and hasattr(paddle.base.core, "is_compiled_with_onednn")
    and paddle.base.core.is_compiled_with_onednn()
)
BFLOAT16: bool = AVAILABLE and paddle.base.core.supports_bfloat16_fast_performance()
"""Whether the processor has instructions for bfloat16 products, and Paddle can use them."""


def moved(result: Variable) -> Variable:
    """The same result from oneDNN's twin of the op that made it. The plan drops the original."""
    if not AVAILABLE:
        return result
    op = result.get_defining_op()
    twin, operands = _twins()[1][op.name().removeprefix("pd_op.")], paddle.pir.IrMapping()
    for example, operand in zip(twin.operands_source(), op.operands_source(), strict=True):
        operands.add(example, operand)
    copy = twin.clone(operands, paddle.pir.CloneOptions(False, True, False))
    copy.copy_attrs_from(op)
    copy.result(0).set_type(result.type())
    return copy.result(0)


@cache
def _twins() -> tuple[Any, dict[str, Any]]:
    """A program that owns one oneDNN op of each kind, which Python cannot make directly."""
    # The first program that runs makes oneDNN's ops known to the pass.
    with paddle.static.program_guard(first := paddle.static.Program()):
        zero = paddle.zeros([1])
    paddle.static.Executor(paddle.CPUPlace()).run(first, {}, [zero], scope=paddle.static.Scope())
    program, make = paddle.static.Program(), paddle._C_ops
    with paddle.static.program_guard(program):
        x, y = (paddle.static.data(name, [1], "float32") for name in "xy")
        for function in make.swish_grad, make.hardswish_grad, make.relu_grad, make.multiply:
            function(x, y)
        make.gelu_grad(make.gelu(x, False), make.swish(y), False)
        make.subtract(x, y)
        paddle.cast(x, "bfloat16")
    passes = paddle.pir.PassManager()
    passes.add_pass("onednn_placement_pass", {})
    passes.run(program)
    return program, {op.name().partition(".")[2]: op for op in program.global_block().ops}
