"""Lets one thread at a time into Paddle, whose modes and flags belong to the whole process."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

PADDLE_LOCK = threading.RLock()

if sys.platform != "win32":  # A fork waits for the lock, which no thread of the child would free.
    os.register_at_fork(
        before=PADDLE_LOCK.acquire,
        after_in_parent=PADDLE_LOCK.release,
        after_in_child=PADDLE_LOCK.release,
    )


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold the lock, and put off Ctrl-C. Paddle turns it into other errors, or aborts on it."""
    with PADDLE_LOCK:
        handler = signal.getsignal(signal.SIGINT)
        if not callable(handler) or threading.current_thread() is not threading.main_thread():
            yield
            return
        received = []
        signal.signal(signal.SIGINT, lambda *arguments: received.append(arguments))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, handler)
            if received:
                handler(*received[0])
