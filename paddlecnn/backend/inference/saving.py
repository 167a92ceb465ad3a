"""Writes the inference model: standard ops, from float32 images in 0..1 to probabilities."""

import shutil
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from paddlecnn.backend.lowering.base import Factory
from paddlecnn.backend.lowering.plain import F, PlainLowering
from paddlecnn.backend.runtime.paths import scratch_folder
from paddlecnn.backend.runtime.session import Session
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.backend.runtime.versions import PADDLE_3, static_mode
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph, Node, Weights
from paddlecnn.graph.rewrites import fold_batch_norms


def save_inference(
    graph: Graph,
    weights: Weights,
    folder: Path,
    legacy: bool = False,
    factory: Factory | None = None,
    mirror_views: bool = False,
) -> None:
    """Write this Paddle's own format; with `legacy`, the .pdmodel that Paddle 2.x reads.

    With `mirror_views`, the program itself averages over each image and its flipped copy.
    """
    folder.mkdir(parents=True, exist_ok=True)
    program = "inference.json" if PADDLE_3 and not legacy else "inference.pdmodel"
    names = [program, "inference.pdiparams"] if graph.parameters else [program]
    with scratch_folder() as scratch:
        _save(*fold_batch_norms(graph, weights), scratch, legacy, factory, mirror_views)
        for name in names:
            file = scratch / name
            if not file.is_file() or not file.stat().st_size:  # Paddle does not report a failure.
                raise PaddleCNNError(
                    f"Paddle did not write {name} in {scratch.parent}. Make room there, or set "
                    "the TMPDIR environment variable to another folder."
                )
            if file.suffix == ".pdmodel":
                _forget_call_stacks(file)
            shutil.copyfile(file, folder / name)  # A move would keep the private permissions.


def _save(
    graph: Graph,
    weights: Weights,
    folder: Path,
    legacy: bool,
    factory: Factory | None,
    mirror_views: bool,
) -> None:
    old_on_new = legacy and PADDLE_3
    with static_mode(), paddle.pir_utils.OldIrGuard() if old_on_new else nullcontext():
        session = Session()
        lowering = (_OldFormat if old_on_new else _ForPredictor)(graph, session, factory=factory)
        with session.building() as program, paddle.static.scope_guard(session.scope):
            images = paddle.static.data(IMAGES, [-1, *graph.input], "float32")
            views = paddle.concat([images, paddle.flip(images, 3)]) if mirror_views else images
            output = F.softmax(lowering.run(views)[graph.output])
            if mirror_views:
                output = paddle.scale(paddle.add_n(paddle.split(output, 2)), 0.5)
            lowering.write(weights)
            paddle.static.save_inference_model(
                str(folder / "inference"), [images], [output], session.executor, program=program
            )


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
