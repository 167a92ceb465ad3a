"""A scope of named tensors on one place, and the programs that share them."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.runtime import settings
from paddlecnn.backend.runtime.devices import gpu_index, limit_workspace
from paddlecnn.backend.runtime.gpu_errors import explained
from paddlecnn.backend.runtime.locking import free_with
from paddlecnn.backend.runtime.replicas import Division, Feed, Replica
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.backend.runtime.uploads import Uploader
from paddlecnn.backend.runtime.versions import flags, share_constants, static_mode
from paddlecnn.graph.graph import Graph, Weights

Program = Any
Build = Callable[[Replica], Sequence[Variable]]
"""Adds one replica's ops to the program that is being built, and says what to fetch."""
Executable = Callable[[Sequence[Feed]], list[list[NDArray[Any]]]]
"""Takes a feed for each replica, and returns what each fetched."""
SERIAL: dict[str, object] = {"FLAGS_new_executor_serial_run": True}


class Session:
    def __init__(self, place: str = "cpu") -> None:
        self.on_gpu = place != "cpu"
        self.place = paddle.CUDAPlace(gpu_index(place)) if self.on_gpu else paddle.CPUPlace()
        self.scope = paddle.static.Scope()
        self.executor = paddle.static.Executor(self.place)
        self._place_name, self._uploader = place, Uploader(self.place)
        self._declared: dict[str, Variable] = {}
        if self.on_gpu:
            limit_workspace(place)
        free_with(self, _free_memory, self.executor, self.scope)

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

    def constant(self, array: NDArray[Any], bfloat16: bool = False) -> Variable:
        """A tensor that holds this array: as float32 or int64, unless bfloat16 is asked for."""
        array = np.ascontiguousarray(array, np.int64 if array.dtype.kind == "i" else np.float32)
        if bfloat16:  # The upper half of each float32, rounded. Paddle takes it as uint16.
            array = ((array.view(np.uint32) + 0x8000) >> 16).astype(np.uint16)
        digest = blake2b(array.data, digest_size=8).hexdigest()
        name = "_".join(map(str, ["constant", array.dtype, *array.shape, digest]))
        if name not in self._declared:
            self.write({name: array})
        return self.variable(name, array.shape, str(array.dtype))

    def parameters(self, graph: Graph, without: Container[str] = ()) -> dict[str, Variable]:
        """The graph's parameters, in the shapes that the graph gives them."""
        variables = {
            name: self.variable(name, parameter.shape)
            for name, parameter in graph.parameters.items()
            if name not in without
        }
        for name, variable in variables.items():
            variable.stop_gradient = not graph.parameters[name].trainable
        return variables

    def write(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        with self._explaining_errors():
            for name, array in arrays.items():
                self.scope.var(name).get_tensor().set(np.ascontiguousarray(array), self.place)

    def read(self, names: Iterable[str]) -> Weights:
        with self._explaining_errors():
            return {name: np.array(self.scope.find_var(name).get_tensor()) for name in names}

    def run(self, program: Program, feed: Feed, fetch: Sequence[Variable]) -> list[NDArray[Any]]:
        with static_mode(), flags({} if self.on_gpu else SERIAL), self._explaining_errors():
            paddle.base.core.set_num_threads(settings.current.threads)
            return list(self.executor.run(program, dict(feed), list(fetch), scope=self.scope))

    def prepare(self, build: Build, division: Division, alike: bool = False) -> Executable:
        """Build a program for each replica; Paddle's own executor runs a single one.

        Replicas are `alike` if they never meet, so that those with equal shares need one build.
        """
        settings.keep_freed_memory()
        with self.building() as program:
            fetch = build(Replica(self, division))
        if not self.on_gpu:
            return lambda feeds: [self.run(program, feeds[0], fetch)]

        def execute(feeds: Sequence[Feed]) -> list[list[NDArray[Any]]]:
            with self._explaining_errors(), self._uploader.uploaded(feeds[0]) as feed:
                return [self.run(program, feed, fetch)]

        return execute

    def drop_intermediates(self) -> None:
        """Free the tensors that a failed run leaves behind. The named ones stay."""
        self.executor._executor_cache.clear()
        self.scope.drop_kids()

    def _explaining_errors(self) -> AbstractContextManager[None]:
        return explained(self._place_name) if self.on_gpu else nullcontext()


def _free_memory(executor: Any, scope: Any) -> None:
    """Paddle keeps every scope, and so its tensors, until the process ends."""
    executor._executor_cache.clear()
    scope._remove_from_pool()
