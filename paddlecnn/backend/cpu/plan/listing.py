"""Reads a program as a list of steps, and writes some of them as a program of their own.

In what it writes, every tensor is a named variable of the scope. Paddle 2.6 and 3.x have different
program formats, hence the two classes.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlecnn.backend.cpu.plan.memory import Step, TensorSpec
from paddlecnn.backend.runtime.session import Program
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.backend.runtime.versions import PADDLE_3


class Listing(ABC):
    def __init__(self, program: Program) -> None:
        self.program = program
        self.steps: list[Step] = []
        self.tensors: dict[str, TensorSpec] = {}
        self.parameters: set[str] = set()
        self.feeds: set[str] = set()
        self._read(program.global_block())

    @abstractmethod
    def name(self, variable: Variable) -> str: ...

    @abstractmethod
    def excerpt(self, steps: Sequence[Step]) -> Any:
        """A program of these steps alone, in the form that an executor's plan takes."""

    @abstractmethod
    def _read(self, block: Any) -> None: ...

    def _declare(self, name: str, variable: Variable) -> str:
        dtype = paddle.base.data_feeder.convert_dtype(variable.dtype)
        self.tensors[name] = TensorSpec(tuple(variable.shape), np.dtype(dtype))
        return name


class _Listing3(Listing):
    """Here a list of tensors passes through an op of its own, which joins its reader's step."""

    def name(self, variable: Variable) -> str:
        return self._names[variable.id]

    def _read(self, block: Any) -> None:
        self._names: dict[int, str] = {}
        for op in block.ops:
            if (kind := op.name()) == "builtin.parameter":
                self.parameters.add(self._named(op.result(0), op.attrs()["parameter_name"]))
            elif kind == "pd_op.data":
                self.feeds.add(self._named(op.result(0), op.attrs()["name"]))
            elif not kind.startswith("builtin."):
                self.steps.append(step := self._step(op))
                if step.makes and _may_run_on_onednn(op):
                    # oneDNN marks its result with a layout, which other kernels pass on wrongly.
                    # So they read the same memory under another name, which takes no step.
                    self.steps.append(Step("reshape", step.makes, [self._named(op.result(0))]))

    def _named(self, value: Variable, name: str = "") -> str:
        self._names[value.id] = name or f"(value {len(self.tensors)})"
        return self._declare(self._names[value.id], value)

    def _step(self, op: Any) -> Step:
        (dialect, _, kind), group = op.name().partition("."), [op]
        inputs, outputs = [v for v in op.operands_source() if v.initialized()], op.results()
        if inputs and inputs[0].is_combine():
            group.insert(0, inputs[0].get_defining_op())
            inputs[:1] = group[0].operands_source()
        if outputs[0].is_combine():
            group.append(outputs[0].first_use().owner())
            outputs = group[-1].results()
        reads = [self.name(value) for value in inputs]
        if kind.endswith("_") or dialect not in ("pd_op", "onednn_op"):  # In place, or in Python.
            changed = reads[1:] if kind == "assign_out_" else reads
            updates = [name for name in changed if name in self.parameters]
            return Step(kind.removesuffix("_out_"), reads, [], updates, (group, inputs, []))
        makes = [self._named(value) for value in outputs]
        kind = f"onednn {kind}" if dialect == "onednn_op" else kind
        return Step(kind.removesuffix("_with_num"), reads, makes, [], (group, inputs, outputs))

    def excerpt(self, steps: Sequence[Step]) -> Any:
        program, copies, known = paddle.static.Program(), paddle.pir.IrMapping(), set()
        with_operands = paddle.pir.CloneOptions(False, True, False)
        block = program.global_block()
        with paddle.static.program_guard(program):
            for step in steps:
                group, inputs, outputs = step.source
                for name, value in zip(step.reads, inputs, strict=True):
                    if name not in known:
                        copies.add(value, block.add_kwarg(name, value.type()))
                        known.add(name)
                for op in group:
                    copy = op.clone(copies, with_operands)
                    for result in copy.results() if outputs else ():
                        result.persistable = True  # Or it would be in a scope out of reach.
                for name, value in zip(step.makes, outputs, strict=True):
                    paddle._pir_ops.set_parameter(copies.look_up(value), name)
                    known.add(name)
        return program


def _may_run_on_onednn(op: Any) -> bool:
    """Paddle also gives it the bfloat16 ops for which it has no kernel of its own."""
    if op.name() in ("pd_op.matmul", "pd_op.add", "pd_op.relu", "pd_op.hardswish"):
        return bool(op.result(0).dtype == paddle.bfloat16)
    return bool(op.name().startswith("onednn_op."))


class _Listing2(Listing):
    def name(self, variable: Variable) -> str:
        return str(variable.name)

    def _read(self, block: Any) -> None:
        for name, variable in block.vars.items():
            self._declare(name, variable)
            if variable.persistable or variable.is_data:
                (self.feeds if variable.is_data else self.parameters).add(name)
        for op in block.ops:
            # An XShape output has no values: it only holds a shape for Paddle's own gradients.
            outputs = [n for slot in op.output_names if slot != "XShape" for n in op.output(slot)]
            makes = [name for name in outputs if name not in self.parameters]
            updates = [name for name in outputs if name in self.parameters]
            kind = paddle.base.core._get_phi_kernel_name(op.type)
            kind = op.type if kind == "deprecated" else kind
            self.steps.append(Step(kind, op.input_arg_names, makes, updates, op))

    def excerpt(self, steps: Sequence[Step]) -> Any:
        program = paddle.base.core.ProgramDesc()
        block = program.block(0)
        for op in (step.source for step in steps):
            block.append_op().copy_from(op.desc)
            for name in *op.input_arg_names, *op.output_arg_names:
                variable = block.var(name.encode())
                variable.set_type(op.block.vars[name].type)
                variable.set_persistable(True)
        program.flush()
        return program


def list_program(program: Program) -> Listing:
    return (_Listing3 if PADDLE_3 else _Listing2)(program)
