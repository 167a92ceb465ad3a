"""Replicas are programs that run side by side in one process, each on a part of the batch."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import count
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.backend.runtime.versions import call_python

Feed = Mapping[str, NDArray[Any]]
running = threading.local()
"""Holds the `barrier` of the replica that this thread is running."""


def parts(count: int, ways: int) -> list[slice]:
    """So many rows, divided evenly. Joining neighbours in pairs gives half as many ways."""
    return [slice(count * index // ways, count * (index + 1) // ways) for index in range(ways)]


def sizes(count: int, ways: int) -> list[int]:
    return [part.stop - part.start for part in parts(count, ways)]


def total(terms: Sequence[Variable]) -> Variable:
    return reduce(paddle.add, terms)


class Barrier:
    """Where replicas meet, up to a hundred times in a step. `threading.Barrier` is slower."""

    def __init__(self, replicas: int) -> None:
        self._others, self._arrivals, self._broken = replicas - 1, count(), False
        # Meetings take the two queues in turn, so a quick replica cannot take a slow one's token.
        self._tokens: list[SimpleQueue[None]] = [SimpleQueue(), SimpleQueue()]

    def wait(self) -> None:
        meeting, earlier = divmod(next(self._arrivals), self._others + 1)
        if earlier == self._others:
            self._release(self._tokens[meeting % 2])
        elif not self._broken:
            self._tokens[meeting % 2].get()

    def abort(self) -> None:
        """Let every replica run to its end. The one that calls this raises the cause."""
        self._broken = True
        for tokens in self._tokens:
            self._release(tokens)

    def _release(self, tokens: SimpleQueue[None]) -> None:
        for _ in range(self._others):
            tokens.put(None)


class Division(NamedTuple):
    """How a batch is divided among the cores."""

    images: int
    replicas: int = 1
    threads_each: int = 1
    """For the matrix products within a replica."""

    @property
    def shares(self) -> list[int]:
        return sizes(self.images, self.replicas)

    def split(self, feed: Feed) -> list[dict[str, NDArray[Any]]]:
        """Each replica's rows of each array."""
        return [
            {name: array[part] for name, array in feed.items()}
            for part in parts(self.images, self.replicas)
        ]


class _Variables(Protocol):
    def variable(self, name: str, shape: Sequence[int]) -> Variable: ...
    def constant(self, array: NDArray[Any]) -> Variable: ...


@dataclass(frozen=True)
class Replica:
    """One replica, while its program is built. All must make the same calls in the same order."""

    session: _Variables
    division: Division
    index: int = 0

    @property
    def count(self) -> int:
        return self.division.replicas

    @property
    def images(self) -> int:
        return self.division.shares[self.index]

    def gather(self, name: str, x: Variable) -> list[Variable]:
        """Every replica's x."""
        if self.count == 1:
            return [x]
        self._post(name, x)
        self._wait()
        return self._posted(name, x)

    def add_up(
        self, tensors: Mapping[str, Variable], owners: Mapping[str, int]
    ) -> dict[str, Variable]:
        """The sums over the replicas, of the tensors that this replica owns."""
        if self.count == 1:
            return dict(tensors)
        for name, x in tensors.items():
            if owners[name] != self.index:
                self._post(name, x)
        self._wait()
        mine = (name for name in tensors if owners[name] == self.index)
        return {name: total(self._posted(name, tensors[name])) for name in mine}

    def _post(self, name: str, x: Variable) -> None:
        paddle.assign(x, self._box(name, x, self.index))

    def _posted(self, name: str, own: Variable) -> list[Variable]:
        return [own if i == self.index else self._box(name, own, i) for i in range(self.count)]

    def _box(self, name: str, like: Variable, replica: int) -> Variable:
        return self.session.variable(f"{name} {list(like.shape)} of replica {replica}", like.shape)

    def _wait(self) -> None:
        call_python(_wait_for_all, self.session.constant(np.zeros(1)))


def _wait_for_all(token: Any) -> None:
    running.barrier.wait()
