"""Runs a graph on the OpenVINO engine that Paddle 3.3's Linux x86-64 wheel carries.

Paddle's predictor would put one `openvino_engine` op in the place of the whole program. That op is
made and run directly here, because the predictor also writes a copy of the model to `./__cache__`,
holds Python's lock while it runs, and never frees an engine.
"""

import ctypes
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import log2, prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from paddlecnn.backend.inference.saving import OldFormat, append_op, write_program
from paddlecnn.backend.runtime import settings
from paddlecnn.backend.runtime.locking import free_with
from paddlecnn.backend.runtime.paths import scratch_folder
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.choices import Precision
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph, Node, Weights

core, proto = paddle.base.core, paddle.base.proto.framework_pb2

_OUTPUT = "output"
_VALUES_PER_THREAD = 2**22
_IMAGES_PER_THREAD = 8
_SS_DISABLE = 2


class OpenVino:
    """A graph's output for NCHW images of one type: uint8 (0..255) or float32 (0..1)."""

    def __init__(
        self,
        graph: Graph,
        weights: Weights,
        precision: Precision = "float32",
        batch_size: int = 0,
        dtype: DTypeLike = np.uint8,
    ) -> None:
        """The engine is compiled for one batch size, which by default suits work in bulk."""
        self.batch_size = batch_size or _bulk_size(graph)
        self._shape = graph.shapes[graph.output]
        self._scope, self._place = core.Scope(), core.CPUPlace()
        self._input = self._scope.var(IMAGES).get_tensor()
        self._output = self._scope.var(_OUTPUT).get_tensor()
        blank = np.zeros((self.batch_size, *graph.input), dtype)
        key = uuid.uuid4().hex
        with scratch_folder() as folder, _keeping_signal_stack():
            program, *_ = write_program(
                _ForOpenVino, graph, weights, folder, batch_size=len(blank), dtype=blank.dtype.name
            )
            self._op = _engine_op(key, program, precision)
            without_model = _engine_op(key, Path(os.devnull, program.name), precision)
            free_with(self, _free_engine, without_model, self._scope)
            self(blank)  # The first run reads the files.

    def __call__(self, images: NDArray[Any]) -> NDArray[np.float32]:
        outputs = np.empty((len(images), *self._shape), np.float32)
        size = self.batch_size
        for start in range(0, len(images), size):
            batch = images[start : start + size]
            padded = batch if len(batch) == size else np.resize(batch, (size, *batch.shape[1:]))
            self._input.set(np.ascontiguousarray(padded), self._place, zero_copy=True)
            self._op.run(self._scope, self._place)
            self._input._clear()  # Or it would keep the caller's array alive.
            outputs[start : start + size] = np.asarray(self._output)[: len(batch)]
        return outputs


class _ForOpenVino(OldFormat):
    """Spells a layer norm out along the channels. Transposing around one is a third slower."""

    def _apply(self, node: Node, inputs: list[Variable], own: dict[str, Variable]) -> Variable:
        if not isinstance(node.op, ops.LayerNorm):
            return super()._apply(node, inputs, own)

        def mean(x: Variable) -> Variable:
            return append_op("reduce_mean", {"X": x}, dim=[1], keep_dim=True)

        def combine(function: str, x: Variable, y: Variable) -> Variable:
            return append_op(f"elementwise_{function}", {"X": x, "Y": y}, axis=-1)

        two, epsilon = (self.session.constant(np.array([c])) for c in (2.0, node.op.epsilon))
        centred = combine("sub", inputs[0], mean(inputs[0]))
        variance = mean(combine("pow", centred, two))
        y = combine("div", centred, append_op("sqrt", {"X": combine("add", variance, epsilon)}))
        if not node.op.affine:
            return y
        by_channel = [1, -1] + [1] * (len(y.shape) - 2)
        weight, bias = (paddle.reshape(own[role], by_channel) for role in ("weight", "bias"))
        return combine("add", combine("mul", y, weight), bias)


def _bulk_size(graph: Graph) -> int:
    """A power of two, small enough that the largest feature map stays in the processor's cache."""
    largest = max(map(prod, graph.shapes.values()))
    images = settings.current.threads * min(_VALUES_PER_THREAD / largest, _IMAGES_PER_THREAD)
    return 1 << int(log2(max(images, 1)))


def _engine_op(key: str, program: Path, precision: Precision) -> Any:
    op = proto.OpDesc(type="openvino_engine")
    op.inputs.add(parameter="Xs", arguments=[IMAGES])
    op.outputs.add(parameter="Ys", arguments=[_OUTPUT])
    op.attrs.add(name="origin_fetch_outputs_dtype", type=proto.INTS, ints=[proto.VarType.FP32])
    texts = {
        "engine_key": key,
        "model_program_path": str(program),
        "model_params_path": str(program.with_suffix(".pdiparams")),
        "model_opt_cache_dir": "",
    }
    numbers = {
        "inference_num_threads": settings.current.threads,
        "inference_precision": int(getattr(core.DataType, precision.upper())),
    }
    for name, text in texts.items():
        op.attrs.add(name=name, type=proto.STRING, s=text)
    for name, number in numbers.items():
        op.attrs.add(name=name, type=proto.INT, i=number)
    return core.Operator.create(op.SerializeToString())


def _free_engine(without_model: Any, scope: Any) -> None:
    """Paddle keeps an engine until another takes its key. This op does that, and then fails."""
    with suppress(RuntimeError), _keeping_signal_stack():
        without_model.run(scope, core.CPUPlace())
    scope.erase([IMAGES, _OUTPUT])


@contextmanager
def _keeping_signal_stack() -> Iterator[None]:
    """Undo OpenVINO's change to the stack on which this thread's signal handlers run.

    It installs a stack of its own, and unmaps it with the engine. If another thread frees the
    engine, that stack stays installed, and the next Ctrl-C crashes the process.
    """
    sigaltstack, stack_t = ctypes.CDLL(None).sigaltstack, ctypes.c_size_t * 3
    before = stack_t()  # The address, the flags and the size.
    sigaltstack(None, before)
    try:
        yield
    finally:
        if sigaltstack(before, None):  # Once AMX is in use, Linux refuses a stack that is small.
            sigaltstack(stack_t(0, _SS_DISABLE, 0), None)
