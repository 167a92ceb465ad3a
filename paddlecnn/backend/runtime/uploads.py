"""Sends a program's feed to a GPU, without waiting for the work that the card already has."""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from paddlecnn.backend.runtime.replicas import Feed
from paddlecnn.backend.runtime.startup import paddle

RUNS_IN_FLIGHT = 2
"""The host prepares one run while the card works on another."""


class Uploader:
    """Paddle's own feed is a blocking copy, which waits until the card is idle.

    A copy from pinned memory only joins the card's queue. Its source must then stay unchanged
    until the card has read it, so each run in flight has pinned tensors of its own.
    """

    def __init__(self, place: Any) -> None:
        self._place = place
        self._in_flight: deque[tuple[Any, dict[str, Any]]] = deque()

    @contextmanager
    def uploaded(self, feed: Feed) -> Iterator[dict[str, Any]]:
        """The feed as tensors on the card, for the one run that the block starts."""
        new_tensor = paddle.base.core.LoDTensor
        pinned: dict[str, Any] = defaultdict(new_tensor)
        if len(self._in_flight) == RUNS_IN_FLIGHT:
            finished, pinned = self._in_flight.popleft()
            finished.synchronize()
        on_card = {name: new_tensor() for name in feed}
        try:
            for name, array in feed.items():
                pinned[name].set(np.ascontiguousarray(array), paddle.CUDAPinnedPlace())
                on_card[name]._copy_from(pinned[name], self._place)
            yield on_card
        finally:
            finished = paddle.device.current_stream(self._place).record_event()
            self._in_flight.append((finished, pinned))
