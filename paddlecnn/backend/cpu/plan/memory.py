"""Gives each tensor of a program a place in one arena. Plain records: no Paddle here."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

ARENA = "(arena)"
CACHE_LINE = 64
IN_PLACE = frozenset({
    "add", "subtract", "multiply", "maximum", "heaviside", "scale", "affine_channel", "square",
    "relu", "relu6", "hardswish", "clip", "exp", "erf", "tanh",
    "onednn multiply", "onednn subtract", "onednn gelu", "onednn swish",
    "onednn gelu_grad", "onednn swish_grad", "onednn hardswish_grad", "onednn relu_grad",
})  # fmt: skip
"""Kernels whose result may overwrite an operand of its own size."""


class TensorSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Step:
    """One op. It makes the tensors in `makes`, or runs for its effect, as on `updates`."""

    kind: str
    reads: Sequence[str]
    makes: Sequence[str]
    updates: Sequence[str] = ()
    source: Any = None


class Place(NamedTuple):
    """So many bytes into another tensor, or into the ARENA."""

    within: str
    offset: int = 0


class MemoryPlan:
    """The steps that must still run, in their order, and where each tensor lies.

    A reshape, or a split or a join along the first axis, needs no step if its tensors lie within
    each other. Nor does an assignment, if its value is made where it is to be stored.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        tensors: Mapping[str, TensorSpec],
        stored: Collection[str],
        results: Collection[str],
    ) -> None:
        """`stored` tensors have memory of their own. `results` are read after the last step."""
        self._tensors, self._stored = tensors, stored
        steps = _useful(steps, results)
        self._places: dict[str, Place] = {}
        self._last_update = {name: i for i, step in enumerate(steps) for name in step.updates}
        self._filled = {step.makes[0] for step in steps if step.kind == "full"}
        self._last_use: dict[str, int] = {}
        self._made: dict[str, int] = {}
        self.steps = [step for index, step in enumerate(steps) if self._must_run(index, step)]
        self.arena_bytes = 0
        self._allocate(results)

    def place(self, name: str) -> Place:
        """Where a tensor lies: in the ARENA, or in a stored tensor."""
        offset = 0
        while name in self._places:
            name, further = self._places[name]
            offset += further
        return Place(name, offset)

    def _must_run(self, index: int, step: Step) -> bool:
        needless = self._nest(index, step)
        for name in *step.reads, *step.updates:
            self._last_use[self.place(name).within] = index
        if not needless:
            self._made |= dict.fromkeys(step.makes, index)
        return not needless

    def _nest(self, index: int, step: Step) -> bool:
        """Put a step's tensors within each other, if that does its work."""
        if step.kind in ("reshape", "split"):
            whole, parts = step.reads[0], step.makes
            steady = self._last_update.get(self.place(whole).within, -1) < index
            if steady and (step.kind == "reshape" or self._are_row_ranges(parts, whole)):
                return self._lay_out(parts, whole)
        elif step.kind == "concat":
            whole, parts = step.makes[0], step.reads
            parts = [n for n in parts if self._tensors[n].dtype == self._tensors[whole].dtype]
            blocks = [self.place(name).within for name in parts if self._fills_its_block(name)]
            if len(set(blocks)) == len(parts) and self._are_row_ranges(parts, whole):
                self._made[whole] = min(self._made[name] for name in blocks)
                return self._lay_out(blocks, whole)
        elif step.kind == "assign" and step.updates and self._fills_its_block(step.reads[0]):
            block, (target,) = self.place(step.reads[0]).within, step.updates
            idle = self._last_use.get(target, -1) < self._made[block]
            if idle and self._last_update[target] == index:
                return self._lay_out([block], target)
        return False

    def _are_row_ranges(self, parts: Sequence[str], whole: str) -> bool:
        return all(self._tensors[n].shape[1:] == self._tensors[whole].shape[1:] for n in parts)

    def _fills_its_block(self, name: str) -> bool:
        block = self.place(name).within
        return block in self._made and self._tensors[name].nbytes == self._tensors[block].nbytes

    def _lay_out(self, parts: Sequence[str], whole: str) -> bool:
        offset = 0
        for name in parts:
            self._places[name] = Place(whole, offset)
            offset += self._tensors[name].nbytes
        return True

    def _allocate(self, results: Collection[str]) -> None:
        """Give each block the lowest free place, which keeps a step's work in few cache lines."""
        blocks = {name: self.place(name).within for name in self._tensors}
        ends = {
            blocks[n]: i for i, step in enumerate(self.steps) for n in (*step.reads, *step.makes)
        }
        ends |= {blocks[name]: len(self.steps) for name in results}
        ending: defaultdict[int, dict[str, None]] = defaultdict(dict)
        for block, index in ends.items():
            if block not in self._stored:
                ending[index][block] = None
        space = _FreeSpace()
        spans: dict[str, tuple[int, int]] = {}
        for index, step in enumerate(self.steps):
            for name in step.makes:
                if (block := blocks[name]) in self._stored or block in spans:
                    continue
                size = self._tensors[block].nbytes
                spent = [b for b in ending[index] if self._may_overwrite(step, b, blocks)]
                if spent and self._tensors[name].nbytes == size:
                    spans[block] = spans[spent[0]]
                    del ending[index][spent[0]]
                else:
                    spans[block] = space.take(size)
            for block in ending[index]:
                space.release(*spans[block])
        self._places |= {block: Place(ARENA, start) for block, (start, _) in spans.items()}
        self.arena_bytes = max((stop for _, stop in spans.values()), default=0)

    def _may_overwrite(self, step: Step, block: str, blocks: Mapping[str, str]) -> bool:
        """Whether a step's result may take the place of a block that it is the last to read."""
        operands = [self._tensors[name] for name in step.reads if blocks[name] == block]
        result = self._tensors[step.makes[0]]
        if set(operands) != {result} or self._tensors[block].nbytes != result.nbytes:
            return False
        # A scatter may overwrite the zeros that it adds to, but never what it adds.
        return step.kind in IN_PLACE or (step.kind == "scatter_nd_add" and block in self._filled)


def _useful(steps: Sequence[Step], results: Collection[str]) -> list[Step]:
    wanted, kept = set(results), []
    for step in reversed(steps):
        if step.updates or not step.makes or wanted.intersection(step.makes):
            wanted.update(step.reads)
            kept.append(step)
    return kept[::-1]


class _FreeSpace:
    def __init__(self) -> None:
        self._holes = [(0, 2**62)]

    def take(self, size: int) -> tuple[int, int]:
        # The spare line keeps tensors of equal size from competing for the same cache sets.
        size += -size % CACHE_LINE + CACHE_LINE
        index = next(i for i, (start, stop) in enumerate(self._holes) if stop - start >= size)
        start, stop = self._holes[index]
        self._holes[index : index + 1] = [(start + size, stop)] if start + size < stop else []
        return start, start + size

    def release(self, start: int, stop: int) -> None:
        first = last = bisect(self._holes, (start, stop))
        if first and self._holes[first - 1][1] == start:
            first -= 1
            start = self._holes[first][0]
        if self._holes[last][0] == stop:
            stop = self._holes[last][1]
            last += 1
        self._holes[first:last] = [(start, stop)]
