"""Decodes images in the background, while Paddle computes."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count, islice, takewhile
from math import prod

import numpy as np
from numpy.typing import NDArray

from paddlecnn.data.dataset import Source
from paddlecnn.data.images.decoding import BadImage, Preprocessing, decode_many
from paddlecnn.data.parallel import prefetched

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
    left, size = threading.Event(), batch_size(preprocessing)
    decoded = decode_many(takewhile(lambda _: not left.is_set(), sources), preprocessing)
    batches = prefetched(lambda _: list(islice(decoded, size)), count(), _BATCHES_AHEAD)
    try:
        yield takewhile(bool, batches)
    finally:
        left.set()  # Or Ctrl-C would wait for a whole batch of large photos.
        batches.close()
