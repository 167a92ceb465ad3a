"""A scope of named tensors on one place, and the programs that share them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend import settings
from paddlecnn.backend.startup import Variable, paddle
from paddlecnn.backend.versions import share_constants, static_mode
from paddlecnn.graph.graph import Graph, Weights

Program = Any
SERIAL = "FLAGS_new_executor_serial_run"


class Session:
    def __init__(self, place: str = "cpu") -> None:
        index = place.partition(":")[2]
        self.place = paddle.CUDAPlace(int(index)) if index else paddle.CPUPlace()
        self.on_gpu = bool(index)
        self.scope = paddle.static.Scope()
        self.executor = paddle.static.Executor(self.place)
        self._declared: dict[str, Variable] = {}
        self._abreast: dict[int, tuple[int, int]] = {}

    @contextmanager
    def building(self) -> Iterator[Program]:
        """Record a new program. Its start-up program never runs: `write` sets the tensors."""
        # Ops that make a tensor from nothing would otherwise make it on the first GPU.
        here = paddle.base.framework._dygraph_place_guard(self.place)
        with static_mode(), here, paddle.utils.unique_name.guard():
            program = paddle.static.Program()
            with paddle.static.program_guard(program, paddle.static.Program()):
                self._declared = {}
                yield program
            share_constants(program)

    def run_abreast(self, count: int, threads: int) -> None:
        """Say that the program being built has so many branches, for so many threads."""
        self._abreast[id(paddle.static.default_main_program())] = count, threads

    def variable(self, name: str, shape: Sequence[int], dtype: str = "float32") -> Variable:
        """The scope's tensor of this name, in the program that is being built."""
        if name not in self._declared:
            zeros = paddle.nn.initializer.Constant(0)
            variable = paddle.static.create_parameter(
                list(shape), dtype, attr=paddle.ParamAttr(name=name), default_initializer=zeros
            )
            variable.stop_gradient = True
            self._declared[name] = variable
        return self._declared[name]

    def constant(self, array: NDArray[Any]) -> Variable:
        """A tensor that holds this array, as float32 or int64."""
        array = np.ascontiguousarray(array, np.int64 if array.dtype.kind == "i" else np.float32)
        digest = blake2b(array.data, digest_size=8).hexdigest()
        name = "_".join(map(str, ["constant", array.dtype, *array.shape, digest]))
        if name not in self._declared:
            self.write({name: array})
        return self.variable(name, array.shape, str(array.dtype))

    def parameters(self, graph: Graph) -> dict[str, Variable]:
        """The graph's parameters, in the shapes that the graph gives them."""
        variables = {name: self.variable(name, p.shape) for name, p in graph.parameters.items()}
        for name, variable in variables.items():
            variable.stop_gradient = not graph.parameters[name].trainable
        return variables

    def write(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        for name, array in arrays.items():
            self.scope.var(name).get_tensor().set(np.ascontiguousarray(array), self.place)

    def read(self, names: Iterable[str]) -> Weights:
        return {name: np.array(self.scope.find_var(name).get_tensor()) for name in names}

    def run(
        self, program: Program, feed: Mapping[str, NDArray[Any]], fetch: Sequence[Variable]
    ) -> list[NDArray[Any]]:
        with static_mode(), self._cores_for(program):
            return list(self.executor.run(program, dict(feed), list(fetch), scope=self.scope))

    @contextmanager
    def _cores_for(self, program: Program) -> Iterator[None]:
        """Share the threads between the executor and MKL, and then put Paddle's flags back."""
        abreast, threads = self._abreast.get(id(program), (1, settings.current.threads))
        core = paddle.base.core
        core.set_num_threads(max(1, threads // abreast))
        flags = core.globals()
        before = flags[SERIAL]
        flags[SERIAL] = before or (abreast == 1 and not self.on_gpu)
        try:
            yield
        finally:
            flags[SERIAL] = before
