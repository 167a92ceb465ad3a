"""Decodes images in the background, while Paddle computes."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice, takewhile
from math import prod

import numpy as np
from numpy.typing import NDArray

from paddlecnn.data.dataset import Source
from paddlecnn.data.images.decoding import BadImage, Preprocessing, decode_many

_BATCH_BYTES = 8 << 20
_MOST_IN_BATCH = 512
_BATCHES_AHEAD = 16

Batch = list[NDArray[np.uint8] | BadImage]


def batch_size(preprocessing: Preprocessing) -> int:
    """How many images to hand over at once: a power of two, as the backend's batches are."""
    fitting = min(_BATCH_BYTES // prod(preprocessing.input), _MOST_IN_BATCH)
    return 1 << max(fitting.bit_length() - 1, 0)


@contextmanager
def decoding(sources: Iterable[Source], preprocessing: Preprocessing) -> Iterator[Iterator[Batch]]:
    """Batches in order. Decoding starts at once, and stays a bounded way ahead of their reader."""
    pool, left, size = ThreadPoolExecutor(1), threading.Event(), batch_size(preprocessing)
    decoded = decode_many(takewhile(lambda _: not left.is_set(), sources), preprocessing)

    def next_batch() -> Batch:
        return list(islice(decoded, size))

    def batches() -> Iterator[Batch]:
        while batch := pending.popleft().result():
            pending.append(pool.submit(next_batch))
            yield batch

    pending = deque(pool.submit(next_batch) for _ in range(_BATCHES_AHEAD))
    try:
        yield batches()
    finally:
        left.set()  # Or Ctrl-C would wait for a whole batch of large photos.
        pool.shutdown(cancel_futures=True)
