"""Lets one thread at a time into Paddle, whose modes and flags belong to the whole process."""

import gc
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PADDLE_LOCK = threading.RLock()
_owners: weakref.WeakSet[object] = weakref.WeakSet()
_inherited: list[object] = []


def _after_fork() -> None:
    """A child must not free an inherited executor or engine, which would join missing threads."""
    _inherited.extend(_owners)
    if _inherited:
        gc.freeze()  # Paddle's own garbage may hold executors too.
    PADDLE_LOCK.release()


if sys.platform != "win32":  # A fork waits for the lock, which no thread of the child would free.
    os.register_at_fork(
        before=PADDLE_LOCK.acquire,
        after_in_parent=PADDLE_LOCK.release,
        after_in_child=_after_fork,
    )


def free_with(owner: object, free: Callable[..., None], *resources: object) -> None:
    """Call `free(*resources)` when the owner is gone."""
    _owners.add(owner)
    weakref.finalize(owner, free, *resources).atexit = False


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
