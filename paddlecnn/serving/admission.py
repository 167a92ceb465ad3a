"""Bounds the time, the bytes and the number of the requests that are in the server at once."""

import asyncio
import io
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from fastapi import HTTPException

MEGABYTE = 1_000_000
_STALLED_SECONDS = 1
_CHECK_SECONDS = 0.1
_BUSY = "The server is busy. Try again in a moment."
_STOPPING = "The server is stopping. Try again when it is back."

Result = TypeVar("Result")


@dataclass(frozen=True)
class Limits:
    upload_bytes: int
    """The size of one request's body."""
    total_bytes: int = 256 * MEGABYTE
    """The size of all bodies together. It is at least twice `upload_bytes`."""
    requests: int = 256
    silent_seconds: float = 10
    """How long a client may send nothing, in the middle of a request."""
    upload_seconds: float = 120
    queue_seconds: float = 30
    """How long an image that has arrived may wait for a decoder."""
    shutdown_seconds: float = 5


@dataclass(eq=False)
class Upload:
    """One request's image, from its first byte to its answer."""

    content: io.BytesIO = field(default_factory=io.BytesIO)
    size: int = 0
    """The bytes that count against `Limits.total_bytes`."""
    stage: Literal["arriving", "queued", "running"] = "arriving"
    began: float = field(default_factory=time.monotonic)
    last_heard: float = field(default_factory=time.monotonic)
    refusal: tuple[int, str] | None = None

    @property
    def silence(self) -> float:
        """The seconds for which the client has kept the server waiting."""
        return time.monotonic() - self.last_heard if self.stage == "arriving" else 0


class Admission:
    """Runs requests within the limits.

    When the server is full, a stalled or large upload is refused in place of the newest one.
    Otherwise a few slow clients could keep everyone else out.
    """

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._tasks: dict[Upload, asyncio.Task[Any]] = {}
        self._bytes = 0
        self._stop_at: float | None = None

    async def run(self, answer: Callable[[Upload], Coroutine[Any, Any, Result]]) -> Result:
        """Answer one request, or raise the `HTTPException` that says why it was cut short."""
        if len(self._tasks) >= self.limits.requests:
            slowest = max(self._tasks, key=lambda upload: upload.silence)
            if slowest.silence < _STALLED_SECONDS:
                raise _http_error(503, _BUSY)
            self._refuse(slowest, 503, _BUSY)
        upload = Upload()
        task = asyncio.create_task(answer(upload))
        self._tasks[upload] = task
        try:
            return await task
        except asyncio.CancelledError:
            if upload.refusal is None:
                raise
            raise _http_error(*upload.refusal) from None
        finally:
            self._release(upload)

    def count(self, upload: Upload, size: int) -> None:
        """Note that more bytes have arrived, and make room for them."""
        if upload not in self._tasks:
            return
        upload.last_heard = time.monotonic()
        upload.size += size
        self._bytes += size
        while self._bytes > max(self.limits.total_bytes, 2 * self.limits.upload_bytes):
            waiting = (other for other in self._tasks if other.stage != "running")
            costliest = max(waiting, key=lambda u: (u.silence > _STALLED_SECONDS, u.size))
            self._refuse(costliest, 503, _BUSY)

    def stop(self) -> None:
        """Give the requests that are in the server a last few seconds."""
        self._stop_at = time.monotonic() + self.limits.shutdown_seconds

    async def enforce_deadlines(self) -> None:
        """Run for as long as the server does."""
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            for upload in list(self._tasks):
                if refusal := self._overdue(upload):
                    self._refuse(upload, *refusal)

    def _overdue(self, upload: Upload) -> tuple[int, str] | None:
        limits, now = self.limits, time.monotonic()
        if self._stop_at and (now > self._stop_at or upload.silence > _STALLED_SECONDS):
            return 503, _STOPPING
        if upload.silence > limits.silent_seconds:
            return 408, f"The upload paused for {limits.silent_seconds:g} seconds. Send it again."
        if upload.stage == "arriving" and now - upload.began > limits.upload_seconds:
            return 408, f"The upload took over {limits.upload_seconds:g} seconds. Scale it down."
        if upload.stage == "queued" and now - upload.last_heard > limits.queue_seconds:
            return 503, _BUSY
        return None

    def _refuse(self, upload: Upload, status: int, detail: str) -> None:
        upload.refusal = status, detail
        self._tasks[upload].cancel()
        self._release(upload)

    def _release(self, upload: Upload) -> None:
        if self._tasks.pop(upload, None):
            self._bytes -= upload.size
        # An exception's traceback can keep the upload alive until the next garbage collection.
        upload.content = io.BytesIO()


def _http_error(status: int, detail: str) -> HTTPException:
    headers = {"Retry-After": "1"} if status == 503 else {"Connection": "close"}
    return HTTPException(status, detail, headers)
