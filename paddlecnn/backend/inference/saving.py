"""Writes the inference model: standard ops, from float32 images in 0..1 to probabilities."""

import shutil
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from paddlecnn.backend.losses import LOSSES
from paddlecnn.backend.lowering.base import Factory
from paddlecnn.backend.lowering.plain import F, PlainLowering, to_unit_range
from paddlecnn.backend.runtime.paths import scratch_folder
from paddlecnn.backend.runtime.session import Session
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.backend.runtime.versions import PADDLE_3, static_mode
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph, Node, Weights
from paddlecnn.graph.rewrites import fold_batch_norms
from paddlecnn.tasks import SINGLE_LABEL, Task

Network = Callable[[Variable], Variable]


def save_inference(
    graph: Graph,
    weights: Weights,
    folder: Path,
    legacy: bool = False,
    factory: Factory | None = None,
    mirror_views: bool = False,
    task: Task = SINGLE_LABEL,
) -> None:
    """Write this Paddle's own format; with `legacy`, the .pdmodel that Paddle 2.x reads.

    With `mirror_views`, the program itself averages over each image and its flipped copy.
    """

    old_on_new = legacy and PADDLE_3

    def activation(logits: Variable) -> Variable:
        if old_on_new:
            return append_op(task.activation, {"X": logits})
        return LOSSES[task.loss].activation(logits)

    def probabilities(network: Network, images: Variable) -> Variable:
        if not mirror_views:
            return activation(network(images))
        both = activation(network(paddle.concat([images, paddle.flip(images, 3)])))
        return paddle.scale(paddle.add_n(paddle.split(both, 2)), 0.5)

    folder.mkdir(parents=True, exist_ok=True)
    lowering = OldFormat if old_on_new else ForPredictor
    graph, weights = fold_batch_norms(graph, weights)
    with scratch_folder() as scratch:
        files = write_program(lowering, graph, weights, scratch, factory, output=probabilities)
        for file in files:
            if file.suffix == ".pdmodel":
                _forget_call_stacks(file)
            shutil.copyfile(file, folder / file.name)  # A move would keep the private permissions.


def write_program(
    lowering_type: "type[ForPredictor]",
    graph: Graph,
    weights: Weights,
    scratch: Path,
    factory: Factory | None = None,
    *,
    batch_size: int = -1,
    dtype: str = "float32",
    output: Callable[[Network, Variable], Variable] = lambda network, images: network(images),
) -> list[Path]:
    """Write a program and then its parameters into a scratch folder, and return their files."""
    old_on_new = issubclass(lowering_type, OldFormat)
    with static_mode(), paddle.pir_utils.OldIrGuard() if old_on_new else nullcontext():
        session = Session()
        lowering = lowering_type(graph, session, factory=factory)
        with session.building() as program, paddle.static.scope_guard(session.scope):
            images = paddle.static.data(IMAGES, [batch_size, *graph.input], dtype)
            result = output(lambda x: lowering.run(to_unit_range(x))[graph.output], images)
            lowering.write(weights)
            paddle.static.save_inference_model(
                str(scratch / "inference"), [images], [result], session.executor, program=program
            )
        session.scope.erase(list(weights))  # Paddle keeps every scope until the process ends.
    files = [scratch / ("inference.json" if PADDLE_3 and not old_on_new else "inference.pdmodel")]
    if graph.parameters:
        files.append(scratch / "inference.pdiparams")
    for file in files:
        if not file.is_file() or not file.stat().st_size:  # Paddle does not report a failure.
            raise PaddleCNNError(
                f"Paddle did not write {file.name} in {scratch.parent}. Make room there, or set "
                "the TMPDIR environment variable to another folder."
            )
    return files


def _forget_call_stacks(path: Path) -> None:
    """The old format notes the Python lines that made each op, with this machine's paths."""
    program = paddle.base.proto.framework_pb2.ProgramDesc.FromString(path.read_bytes())
    for op in (op for block in program.blocks for op in block.ops):
        for attribute in op.attrs:
            if attribute.name == "op_callstack":
                attribute.ClearField("strings")
    path.write_bytes(program.SerializeToString())


class ForPredictor(PlainLowering):
    """`swish` is `silu` under the name that the predictor fuses into a convolution."""

    def _apply(self, node: Node, inputs: list[Variable], own: dict[str, Variable]) -> Variable:
        if node.op == ops.Activation("silu"):
            return F.swish(inputs[0])
        return super()._apply(node, inputs, own)


class OldFormat(ForPredictor):
    """Paddle 3.3 has moved these few functions to C++, where they know only its new format."""

    def _apply(self, node: Node, inputs: list[Variable], own: dict[str, Variable]) -> Variable:
        match node.op:
            case ops.Activation(function="gelu" | "sigmoid" | "tanh" as function):
                return append_op(function, {"X": inputs[0]})
            case ops.Arithmetic(function="multiply"):
                return append_op("elementwise_mul", {"X": inputs[0], "Y": inputs[1]}, axis=-1)
            case ops.Linear():
                product = append_op("matmul_v2", {"X": inputs[0], "Y": own["weight"]}, trans_y=True)
                return product + own["bias"] if "bias" in own else product
        return super()._apply(node, inputs, own)


def append_op(kind: str, inputs: dict[str, Variable], **attributes: Any) -> Variable:
    block = paddle.static.default_main_program().current_block()
    out = block.create_var(dtype="float32")
    block.append_op(type=kind, inputs=inputs, outputs={"Out": out}, attrs=attributes)
    return out
