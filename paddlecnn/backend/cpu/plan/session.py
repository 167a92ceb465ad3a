"""A CPU session whose tensors are NumPy arrays, and whose programs run in replicas."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.cpu.plan.memory import TensorSpec
from paddlecnn.backend.cpu.plan.program import PREPARING, PlannedProgram, aligned
from paddlecnn.backend.runtime.replicas import Barrier, Division, Feed, Replica, running
from paddlecnn.backend.runtime.session import SERIAL, Build, Executable, Session
from paddlecnn.backend.runtime.startup import paddle
from paddlecnn.backend.runtime.versions import flags, static_mode
from paddlecnn.graph.graph import Weights

Results = list[NDArray[Any]]


class PlannedSession(Session):
    def __init__(self) -> None:
        super().__init__()
        self._arrays: dict[str, NDArray[Any]] = {}
        self._arenas: dict[int, NDArray[Any]] = {}

    def write(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        for name, array in arrays.items():
            self._parameter(name, TensorSpec(array.shape, array.dtype))[...] = array

    def read(self, names: Iterable[str]) -> Weights:
        return {name: self._arrays[name].copy() for name in names}

    def prepare(self, build: Build, division: Division, alike: bool = False) -> Executable:
        programs, built = [], {}
        with _without_call_stacks():
            for index, share in enumerate(division.shares):
                if not (alike and share in built):
                    with self.building() as program:
                        built[share] = program, build(Replica(self, division, index))
                with flags(PREPARING | SERIAL):
                    arena = partial(self._arena, index)
                    programs.append(PlannedProgram(*built[share], self._parameter, arena))
        return _Replicas(programs, division.threads_each)

    def _parameter(self, name: str, tensor: TensorSpec) -> NDArray[Any]:
        if name not in self._arrays:
            self._arrays[name] = aligned(tensor)
        array = self._arrays[name]
        if (array.shape, array.dtype) != tensor:
            raise ValueError(f"{name} is {array.dtype} {array.shape}, not {tensor}.")
        return array

    def _arena(self, replica: int, size: int) -> NDArray[Any]:
        """A replica's programs take turns, so they share an arena if it is large enough."""
        if replica not in self._arenas or len(self._arenas[replica]) < size:
            self._arenas[replica] = aligned(TensorSpec((size,), np.dtype(np.uint8)))
        return self._arenas[replica]


@contextmanager
def _without_call_stacks() -> Iterator[None]:
    """Paddle notes the whole Python stack for each op, which takes as long as all the rest."""
    with static_mode():  # Its lock keeps two threads from restoring each other's limit.
        before = vars(sys).get("tracebacklimit")
        sys.tracebacklimit = 1
        try:
            yield
        finally:
            del sys.tracebacklimit
            if before is not None:
                sys.tracebacklimit = before


class _ReplicaThread:
    """A replica's thread. Unlike a ThreadPoolExecutor's, it goes on after the main thread's end."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Future[Results], Callable[[], Results]]] = SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def submit(self, call: Callable[[], Results]) -> Future[Results]:
        future: Future[Results] = Future()
        self._calls.put((future, call))
        return future

    def _serve(self) -> None:
        while True:
            future, call = self._calls.get()
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)
            del future, call  # Or the last program's memory would stay.


@cache
def _thread(process: int, replica: int) -> _ReplicaThread:
    """A replica keeps to one thread, and so mostly to one core. A forked process needs new ones."""
    return _ReplicaThread()


class _Replicas:
    """Runs the first program in the caller's thread, and each other in a helper's."""

    def __init__(self, programs: list[PlannedProgram], threads_each: int) -> None:
        self._programs, self._threads_each = programs, threads_each
        self._flags = PREPARING | SERIAL

    def __call__(self, feeds: Sequence[Feed]) -> list[Results]:
        run = partial(self._run, Barrier(len(self._programs)))
        # The flags' lock also keeps two jobs from waiting for each other's helpers.
        with flags(self._flags):
            others = [
                _thread(os.getpid(), replica).submit(partial(run, replica, feeds[replica]))
                for replica in range(1, len(self._programs))
            ]
            try:
                first = run(0, feeds[0])
            finally:
                for replica in others:
                    replica.exception()
        results = [first, *(replica.result() for replica in others)]
        self._flags = SERIAL
        return results

    def _run(self, barrier: Barrier, replica: int, feed: Feed) -> Results:
        paddle.base.core.set_num_threads(self._threads_each)
        running.barrier = barrier
        try:
            return self._programs[replica](feed)
        except BaseException:
            barrier.abort()  # Or the other replicas would wait for this one for ever.
            raise
