"""A program whose tensors are all views of NumPy arrays, so that running it allocates nothing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.cpu.plan.listing import Listing, list_program
from paddlecnn.backend.cpu.plan.memory import ARENA, CACHE_LINE, MemoryPlan, Step, TensorSpec
from paddlecnn.backend.runtime.locking import free_with
from paddlecnn.backend.runtime.replicas import Feed
from paddlecnn.backend.runtime.session import Program
from paddlecnn.backend.runtime.startup import Variable, paddle

EXCERPT_STEPS = 150
"""Paddle takes the square of a program's length to prepare it, so a long one runs in parts."""
PREPARING: dict[str, object] = {
    "FLAGS_new_executor_sequential_run": True,  # The plan holds only for the steps in their order.
    "FLAGS_eager_delete_tensor_gb": -1.0,
    "FLAGS_pir_apply_inplace_pass": False,
    "FLAGS_new_executor_use_inplace": False,
}
"""Paddle's flags while a program is made and first run."""


def aligned(tensor: TensorSpec) -> NDArray[Any]:
    """Zeros that start on a cache line."""
    memory = np.zeros(tensor.nbytes + CACHE_LINE, np.uint8)
    return np.ndarray(tensor.shape, tensor.dtype, memory, -memory.ctypes.data % CACHE_LINE)


class PlannedProgram:
    def __init__(
        self,
        program: Program,
        fetch: Sequence[Variable],
        parameter: Callable[[str, TensorSpec], NDArray[Any]],
        arena: Callable[[int], NDArray[Any]],
    ) -> None:
        """`parameter` supplies the memory that outlives a run, and `arena` the rest."""
        listing = list_program(program)
        tensors = listing.tensors
        self._feeds, self._results = listing.feeds, [listing.name(variable) for variable in fetch]
        once = [step for step in listing.steps if _is_setting(step, tensors)]
        settings = {step.makes[0] for step in once}
        memory = {name: parameter(name, tensors[name]) for name in listing.parameters}
        memory |= {name: aligned(tensors[name]) for name in self._feeds | settings}
        steps = [step for step in listing.steps if settings.isdisjoint(step.makes)]
        plan = MemoryPlan(steps, tensors, set(memory), self._results)
        memory[ARENA] = arena(plan.arena_bytes)

        made = settings.union(*(step.makes for step in plan.steps))
        used = self._feeds.union(self._results, *([*s.reads, *s.updates] for s in plan.steps))
        self._views = {}
        for name in made | used:
            within, offset = plan.place(name)
            self._views[name] = np.ndarray(*tensors[name], memory[within], offset)
        self._scope = paddle.static.Scope()
        self._executors: list[Any] = []
        free_with(self, _release, self._executors, self._scope)
        self._bind(used - made)
        self._executors += [_Executor(listing, part, self._scope) for part in (once, plan.steps)]
        self._bind(made)  # An executor must create its results' variables itself.
        self._executors.pop(0).run()
        self._checked = False

    def __call__(self, feed: Feed) -> list[NDArray[Any]]:
        for name in self._feeds:
            self._views[name][...] = feed[name]
        self._executors[0].run()
        if not self._checked:
            self._check_places()
        return [self._views[name].copy() for name in self._results]

    def _bind(self, names: Iterable[str]) -> None:
        for name in names:
            self._scope.var(name).get_tensor().set(self._views[name], paddle.CPUPlace(), True)

    def _check_places(self) -> None:
        """A kernel that swapped its result's memory for other memory would corrupt the views."""
        for name, view in self._views.items():
            if self._scope.find_var(name).get_tensor()._ptr() != view.ctypes.data:
                raise RuntimeError(f"Paddle {paddle.__version__} moved the tensor {name}.")
        self._checked = True


class _Executor:
    """Paddle's own executor, without the feeding and fetching that `static.Executor` adds."""

    def __init__(self, listing: Listing, steps: Sequence[Step], scope: Any) -> None:
        core, place = paddle.base.core, paddle.base.core.Place()
        place.set_place(paddle.CPUPlace())
        starts = range(0, len(steps), EXCERPT_STEPS)
        parts = {str(start): steps[start : start + EXCERPT_STEPS] for start in starts}
        # Kept, since Paddle 2.6 holds bare pointers to them.
        self._parts = {name: listing.excerpt(part) for name, part in parts.items()}
        if self._parts:
            jobs = list(map(core.Job, self._parts))
            for job, part in zip(jobs, parts.values(), strict=True):
                # Nothing is ever freed, but Paddle would look up each tensor's name to learn that.
                job.set_skip_gc_vars({name for s in part for name in (*s.reads, *s.makes)})
            self._executor = core.StandaloneExecutor(place, core.Plan(jobs, self._parts), scope)

    def run(self) -> None:
        if self._parts:
            self._executor.run([], False)


def _is_setting(step: Step, tensors: Mapping[str, TensorSpec]) -> bool:
    """Paddle 3 makes an op of every shape and factor, which needs to run only once.

    A `full_int_array` must not be in the arena, since a sequential run starts it out of turn.
    """
    small = step.kind == "full" and not step.reads and tensors[step.makes[0]].nbytes < CACHE_LINE
    return small or step.kind == "full_int_array"


def _release(executors: list[Any], scope: Any) -> None:
    """Paddle keeps a scope, and with it the arena, until it is told otherwise."""
    executors.clear()
    scope._remove_from_pool()
