"""A program whose tensors are all views of NumPy arrays, so that running it allocates nothing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.lanes import Feed
from paddlecnn.backend.planned.listing import list_program
from paddlecnn.backend.planned.memory import ARENA, CACHE_LINE, Plan, Step, Tensor
from paddlecnn.backend.session import Program
from paddlecnn.backend.startup import Variable, paddle

EXCERPT_STEPS = 150
"""Paddle takes the square of a program's length to prepare it, so a long one runs in parts."""
PREPARING = {
    "FLAGS_new_executor_sequential_run": True,  # The plan holds only for the steps in their order.
    "FLAGS_eager_delete_tensor_gb": -1.0,
    "FLAGS_pir_apply_inplace_pass": False,
    "FLAGS_new_executor_use_inplace": False,
}
"""Paddle's flags while a program is made and first run."""


def aligned(tensor: Tensor) -> NDArray[Any]:
    """Zeros that start on a cache line."""
    memory = np.zeros(tensor.nbytes + CACHE_LINE, np.uint8)
    return np.ndarray(tensor.shape, tensor.dtype, memory, -memory.ctypes.data % CACHE_LINE)


def _is_setting(step: Step, tensors: Mapping[str, Tensor]) -> bool:
    """Paddle 3 makes an op of every shape and factor, which needs to run only once.

    A `full_int_array` must not be in the arena, since a sequential run starts it out of turn.
    """
    return step.kind == "full_int_array" or (
        step.kind == "full" and tensors[step.makes[0]].nbytes < CACHE_LINE
    )


class PlannedProgram:
    def __init__(
        self,
        program: Program,
        fetch: Sequence[Variable],
        parameter: Callable[[str, Tensor], NDArray[Any]],
        arena: Callable[[int], NDArray[Any]],
    ) -> None:
        """`parameter` and `arena` supply the memory that outlives a run, and that which need not."""
        listing = list_program(program)
        tensors, results = listing.tensors, [listing.name(variable) for variable in fetch]
        once = [step for step in listing.steps if _is_setting(step, tensors)]
        constants = {step.makes[0] for step in once}
        memory = {name: parameter(name, tensors[name]) for name in listing.parameters}
        memory |= {name: aligned(tensors[name]) for name in listing.feeds | constants}
        steps = [step for step in listing.steps if constants.isdisjoint(step.makes)]
        plan = Plan(steps, tensors, set(memory), results)
        memory[ARENA] = arena(plan.arena_bytes)

        made = {name for step in once + plan.steps for name in step.makes}
        given = {name for step in plan.steps for name in (*step.reads, *step.updates)}
        given = (given | listing.feeds | set(results)) - made
        self._views = {}
        for name in made | given:
            within, offset = plan.place(name)
            self._views[name] = np.ndarray(*tensors[name], memory[within], offset)
        self._feeds, self._results = listing.feeds, results
        self._scope = paddle.static.Scope()
        self._excerpts: list[Any] = []
        self._bind(given)
        set_constants, self._run = (self._executor(listing.excerpt, s) for s in (once, plan.steps))
        self._bind(made)  # An executor must create its results' variables itself.
        set_constants()
        self._checked = False

    def __call__(self, feed: Feed) -> list[NDArray[Any]]:
        for name in self._feeds:
            self._views[name][...] = feed[name]
        self._run()
        if not self._checked:
            self._check_places()
        return [self._views[name].copy() for name in self._results]

    def _bind(self, names: Iterable[str]) -> None:
        for name in names:
            self._scope.var(name).get_tensor().set(self._views[name], paddle.CPUPlace(), True)

    def _executor(self, excerpt: Callable[[Sequence[Step]], Any], steps: Sequence[Step]) -> Callable[[], object]:
        if not steps:
            return lambda: None
        core, place = paddle.base.core, paddle.base.core.Place()
        place.set_place(paddle.CPUPlace())
        starts = range(0, len(steps), EXCERPT_STEPS)
        parts: Mapping[str, Any] = {str(i): excerpt(steps[i : i + EXCERPT_STEPS]) for i in starts}
        self._excerpts += parts.values()  # Paddle 2.6 does not keep them alive.
        jobs = core.Plan(list(map(core.Job, parts)), parts)
        return partial(core.StandaloneExecutor(place, jobs, self._scope).run, [], False)

    def _check_places(self) -> None:
        """A kernel that swapped its result's memory for other memory would corrupt the views."""
        for name, view in self._views.items():
            if self._scope.find_var(name).get_tensor()._ptr() != view.ctypes.data:
                raise RuntimeError(f"Paddle {paddle.__version__} moved the tensor {name}.")
        self._checked = True
