"""Runs the application on uvicorn, with time limits on idle connections and on stopping."""

import asyncio
import socket

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from paddlecnn.serving.admission import Admission


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI, admission: Admission) -> None:
        config = uvicorn.Config(
            app,
            http=_protocol(admission.limits.silent_seconds),
            ws="none",
            log_level="warning",
            # By then every request has had its answer, so this ends clients that do not read it.
            timeout_graceful_shutdown=round(admission.limits.shutdown_seconds) + 2,
        )
        super().__init__(config)
        self._admission = admission

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._admission.stop()
        await super().shutdown(sockets)


def _protocol(seconds: float) -> type[asyncio.Protocol]:
    class Protocol(H11Protocol):
        """uvicorn alone waits for ever for headers, and for the rest of a body that was refused."""

        _timer: asyncio.TimerHandle

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._timer = self.loop.call_later(seconds, self._close_if_idle)

        def on_response_complete(self) -> None:
            super().on_response_complete()
            self._timer.cancel()
            self._timer = self.loop.call_later(seconds, self._close_if_idle)

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            self._timer.cancel()

        def _close_if_idle(self) -> None:
            if self.cycle is None or self.cycle.response_complete:
                self.transport.close()

    return Protocol
