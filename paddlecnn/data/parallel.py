"""Work on many images at once. Threads suffice, since Pillow decodes without the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from paddlecnn.system import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_CHUNK = 8  # Handing over one small image at a time costs as much as decoding it.


def ordered_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, on all cores, and never more than a few chunks ahead of the caller."""
    cores, remaining = usable_cores(), iter(items)
    pending: deque[Future[list[Result]]] = deque()
    pool = ThreadPoolExecutor(cores)
    try:
        while chunk := list(islice(remaining, _CHUNK)):
            pending.append(pool.submit(list, map(function, chunk)))
            if len(pending) > 2 * cores:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
