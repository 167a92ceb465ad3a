"""Work on many images at once. Threads suffice, since Pillow decodes without the GIL."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from paddlecnn.system import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_CHUNK = 8  # Handing over one small image at a time costs as much as decoding it.


def prefetched(
    make: Callable[[Item], Result], items: Iterable[Item], ahead: int = 2, threads: int = 1
) -> Generator[Result, None, None]:
    """Like `map`, in background threads that start at once and stay `ahead` of the caller."""
    pool = ThreadPoolExecutor(threads)
    futures = (pool.submit(make, item) for item in items)
    pending = deque(islice(futures, ahead))

    def results() -> Generator[Result, None, None]:
        try:
            while pending:
                pending.extend(islice(futures, 1))
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    return results()


def ordered_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, on all cores, and never more than a few chunks ahead of the caller."""
    cores, remaining = usable_cores(), iter(items)
    chunks = iter(lambda: list(islice(remaining, _CHUNK)), [])
    for results in prefetched(lambda chunk: list(map(function, chunk)), chunks, 2 * cores, cores):
        yield from results
