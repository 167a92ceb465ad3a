"""Where the processes of one machine find each other, on loopback alone. No Paddle here.

Paddle's own TCPStore server always listens on every interface. Its clients need only a key-value
store with four commands (phi/core/distributed/store/tcp_store.cc), so we serve them ourselves.
"""

import os
import socketserver
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from paddlecnn.errors import PaddleCNNError

HOST = "127.0.0.1"
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
"""The environment that keeps the processes' own connections there too."""

ADD, GET, SET, WAIT = 0, 1, 3, 4
STOP_WAIT = 1
LONGEST = 1 << 16


class LostContact(PaddleCNNError):
    """Another rank has ended, and its own error says why."""


@dataclass(frozen=True)
class Rank:
    """One process's place among those that train together."""

    index: int = 0
    size: int = 1
    neighbours: int = 1
    """How many of the ranks share this machine, counting this one."""
    card: int = 0
    """Its GPU, counted from the one that --place names."""
    port: int | None = None
    """Of our own store; None for the one that Paddle's launcher arranges."""


def launched() -> Rank | None:
    """The rank that `python -m paddle.distributed.launch` gave this process, if it has peers."""
    if (size := int(os.environ.get("PADDLE_TRAINERS_NUM", 1))) < 2:
        return None
    card = os.environ.get("FLAGS_selected_gpus", "0").partition(",")[0]  # noqa: SIM112
    neighbours = int(os.environ.get("PADDLE_LOCAL_SIZE", 1))
    return Rank(int(os.environ.get("PADDLE_TRAINER_ID", 0)), size, neighbours, int(card))


class _Store(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self) -> None:
        super().__init__((HOST, 0), _Client)
        self.values: dict[bytes, bytes] = {}
        self.changed = threading.Condition()
        self.closed = False


class _Client(socketserver.StreamRequestHandler):
    server: _Store
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(struct.error, OSError, KeyError, ValueError):  # The client has gone.
            while True:
                command, key = self._number("i"), self._bytes()
                self.wfile.write(self._answer(command, key))

    def _answer(self, command: int, key: bytes) -> bytes:
        store = self.server
        given: Any = self._number("q") if command == ADD else command == SET and self._bytes()
        with store.changed:
            store.changed.notify_all()  # Those who wait wake once this block has ended.
            if command == ADD:
                store.values[key] = b"%d" % (total := int(store.values.get(key, 0)) + given)
                return struct.pack("q", total)
            if command == SET:
                store.values[key] = given
                return b""
            if command == WAIT:
                store.changed.wait_for(lambda: key in store.values or store.closed)
                return struct.pack("i", STOP_WAIT)
            if command == GET:
                return struct.pack("N", len(store.values[key])) + store.values[key]
        raise ValueError(command)

    def _number(self, kind: str) -> Any:
        return struct.unpack(kind, self.rfile.read(struct.calcsize(kind)))[0]

    def _bytes(self) -> bytes:
        return self.rfile.read(min(self._number("N"), LONGEST))


@contextmanager
def serving() -> Iterator[int]:
    """Run a store, and give its port."""
    with _Store() as store:
        threading.Thread(target=store.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield store.server_address[1]
        finally:
            with store.changed:
                store.closed = True
                store.changed.notify_all()
            store.shutdown()
