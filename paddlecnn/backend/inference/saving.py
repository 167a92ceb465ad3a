"""Writes the inference model: standard ops, from float32 images in 0..1 to probabilities."""

import shutil
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from paddlecnn.backend.lowering.base import Factory
from paddlecnn.backend.lowering.plain import F, PlainLowering
from paddlecnn.backend.runtime.session import Session
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.backend.runtime.versions import PADDLE_3, static_mode
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph, Node, Weights
from paddlecnn.graph.rewrites import fold_batch_norms


def save_inference(
    graph: Graph,
    weights: Weights,
    folder: Path,
    legacy: bool = False,
    factory: Factory | None = None,
) -> None:
    """Write this Paddle's own format; with `legacy`, the .pdmodel that Paddle 2.x reads."""
    folder.mkdir(parents=True, exist_ok=True)
    # Paddle opens files from C++ by their UTF-8 names, so it cannot write to every folder.
    with tempfile.TemporaryDirectory() as staging:
        _save(*fold_batch_norms(graph, weights), Path(staging), legacy, factory)
        for file in Path(staging).iterdir():
            shutil.move(file, folder / file.name)


def _save(
    graph: Graph, weights: Weights, folder: Path, legacy: bool, factory: Factory | None
) -> None:
    old_on_new = legacy and PADDLE_3
    with static_mode(), paddle.pir_utils.OldIrGuard() if old_on_new else nullcontext():
        session = Session()
        lowering = (_OldFormat if old_on_new else _ForPredictor)(graph, session, factory=factory)
        with session.building() as program, paddle.static.scope_guard(session.scope):
            images = paddle.static.data(IMAGES, [-1, *graph.input], "float32")
            output = F.softmax(lowering.run(images)[graph.output])
            lowering.write(weights)
            paddle.static.save_inference_model(
                str(folder / "inference"), [images], [output], session.executor, program=program
            )
    if legacy or not PADDLE_3:
        _forget_call_stacks(folder / "inference.pdmodel")


def _forget_call_stacks(path: Path) -> None:
    """The old format notes the Python lines that made each op, with this machine's paths."""
    program = paddle.base.proto.framework_pb2.ProgramDesc.FromString(path.read_bytes())
    for op in (op for block in program.blocks for op in block.ops):
        for attribute in op.attrs:
            if attribute.name == "op_callstack":
                attribute.ClearField("strings")
    path.write_bytes(program.SerializeToString())


class _ForPredictor(PlainLowering):
    """`swish` is `silu` under the name that the predictor fuses into a convolution."""

    def _apply(self, node: Node, inputs: list[Variable], own: dict[str, Variable]) -> Variable:
        if node.op == ops.Activation("silu"):
            return F.swish(inputs[0])
        return super()._apply(node, inputs, own)


class _OldFormat(_ForPredictor):
    """Paddle 3.3 has moved these few functions to C++, where they know only its new format."""

    def _apply(self, node: Node, inputs: list[Variable], own: dict[str, Variable]) -> Variable:
        match node.op:
            case ops.Activation(function="gelu" | "sigmoid" | "tanh" as function):
                return _append(function, {"X": inputs[0]})
            case ops.Arithmetic(function="multiply"):
                return _append("elementwise_mul", {"X": inputs[0], "Y": inputs[1]}, axis=-1)
            case ops.Linear():
                product = _append("matmul_v2", {"X": inputs[0], "Y": own["weight"]}, trans_y=True)
                return product + own["bias"] if "bias" in own else product
        return super()._apply(node, inputs, own)


def _append(kind: str, inputs: dict[str, Variable], **attributes: Any) -> Variable:
    block = paddle.static.default_main_program().current_block()
    out = block.create_var(dtype="float32")
    block.append_op(type=kind, inputs=inputs, outputs={"Out": out}, attrs=attributes)
    return out
