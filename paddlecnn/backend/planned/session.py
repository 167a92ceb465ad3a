"""A CPU session whose tensors are NumPy arrays, and whose programs run in lanes."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.lanes import Division, Feed, Lane, running
from paddlecnn.backend.planned.memory import Tensor
from paddlecnn.backend.planned.program import PREPARING, PlannedProgram, aligned
from paddlecnn.backend.session import SERIAL, Build, Job, Session
from paddlecnn.backend.startup import paddle
from paddlecnn.backend.versions import flags, static_mode
from paddlecnn.graph.graph import Weights


class PlannedSession(Session):
    def __init__(self) -> None:
        super().__init__()
        self._arrays: dict[str, NDArray[Any]] = {}
        self._arenas: dict[int, NDArray[Any]] = {}
        self._helpers: list[ThreadPoolExecutor] = []

    def write(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        for name, array in arrays.items():
            self._parameter(name, Tensor(array.shape, array.dtype))[...] = array

    def read(self, names: Iterable[str]) -> Weights:
        return {name: self._arrays[name].copy() for name in names}

    def prepare(self, build: Build, division: Division) -> Job:
        programs = []
        for index in range(division.lanes):
            with self.building() as program:
                fetch = build(Lane(self, division, index))
            with static_mode(), flags(PREPARING | SERIAL):
                arena = partial(self._arena, index)
                programs.append(PlannedProgram(program, fetch, self._parameter, arena))
        # A pool for each lane keeps the lane on one thread, and so mostly on one core.
        self._helpers += [ThreadPoolExecutor(1) for _ in programs[len(self._helpers) + 1 :]]
        return _Lanes(programs, self._helpers, division.threads_each)

    def _parameter(self, name: str, tensor: Tensor) -> NDArray[Any]:
        if name not in self._arrays:
            self._arrays[name] = aligned(tensor)
        return self._arrays[name]

    def _arena(self, lane: int, size: int) -> NDArray[Any]:
        """A lane's programs take turns, so they share an arena if it is large enough."""
        if lane not in self._arenas or len(self._arenas[lane]) < size:
            self._arenas[lane] = aligned(Tensor((size,), np.dtype(np.uint8)))
        return self._arenas[lane]


class _Lanes:
    """Runs the first program in the caller's thread, and each other in a helper's."""

    def __init__(
        self, programs: list[PlannedProgram], helpers: list[ThreadPoolExecutor], threads_each: int
    ) -> None:
        self._programs, self._helpers, self._threads_each = programs, helpers, threads_each
        self._barrier = threading.Barrier(len(programs))
        self._flags = PREPARING | SERIAL

    def __call__(self, feeds: Sequence[Feed]) -> list[list[NDArray[Any]]]:
        with flags(self._flags):
            others = zip(self._helpers, self._programs[1:], feeds[1:], strict=False)
            started = [helper.submit(self._run, *job) for helper, *job in others]
            try:
                results = [self._run(self._programs[0], feeds[0])]
            finally:
                errors = [error for lane in started if (error := lane.exception())]
                if self._barrier.broken:
                    self._barrier.reset()
        if errors:
            raise errors[0]
        self._flags = SERIAL
        return results + [lane.result() for lane in started]

    def _run(self, program: PlannedProgram, feed: Feed) -> list[NDArray[Any]]:
        paddle.base.core.set_num_threads(self._threads_each)
        running.barrier = self._barrier
        try:
            return program(feed)
        except BaseException:
            self._barrier.abort()  # Or the other lanes would wait for this one for ever.
            raise
