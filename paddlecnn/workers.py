"""Runs a function in a process of its own, which ends with its parent and may crash alone.

Unlike `multiprocessing`, this never imports the caller's script, so that needs no `__main__` guard.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, TypeVar, cast

from paddlecnn.errors import PaddleCNNError
from paddlecnn.system import allow_large_images

Result = TypeVar("Result")

_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; import paddlecnn.workers as w; w._serve()"


class Crash(PaddleCNNError):
    """The worker's process ended before its function did."""


@dataclass(frozen=True)
class _End:
    error: Exception | None = None


class Channel:
    """One end of a conversation in pickles, between two processes of ours."""

    def __init__(
        self, incoming: IO[bytes], outgoing: IO[bytes], on_end: Callable[[], None]
    ) -> None:
        self._outgoing = outgoing
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=(incoming, on_end), daemon=True).start()

    def send(self, message: object) -> None:
        pickle.dump(message, self._outgoing, pickle.HIGHEST_PROTOCOL)
        self._outgoing.flush()

    def waiting(self) -> bool:
        """Whether `receive` would return at once."""
        return not self._inbox.empty()

    def receive(self) -> Any:
        while True:
            with suppress(queue.Empty):  # On Windows, a wait with no end would not notice Ctrl-C.
                message = self._inbox.get(timeout=0.2)
                break
        if isinstance(message, _End):
            self._inbox.put(message)
            raise message.error or EOFError
        return message

    def _listen(self, incoming: IO[bytes], on_end: Callable[[], None]) -> None:
        with incoming:
            try:
                while True:
                    self._inbox.put(pickle.load(incoming))
            except (EOFError, pickle.UnpicklingError):  # The second is a message cut short.
                on_end()
            except Exception as error:
                self._inbox.put(_End(error))


class Worker(Channel):
    """Calls `function(channel, *arguments)` in a new process; a `with` block bounds its life.

    `receive` raises what the function raised, EOFError once it has returned, or Crash. What the
    process prints is kept for a crash's message, unless `verbose` passes it on.
    """

    def __init__(
        self,
        function: Callable[..., None],
        *arguments: object,
        verbose: bool = False,
        environment: Mapping[str, str] = {},
    ) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if verbose else self._log,
            env={**os.environ, **environment},
        )
        assert self.process.stdin and self.process.stdout
        if sys.platform == "linux":  # A data set passes through a wide pipe in half the time.
            import fcntl

            with suppress(OSError):
                fcntl.fcntl(self.process.stdin, fcntl.F_SETPIPE_SZ, 2**20)
        super().__init__(self.process.stdout, self.process.stdin, self._note_end)
        self.send((function, arguments))

    def send(self, message: object) -> None:
        with suppress(OSError):  # The process is gone, and `receive` will say why.
            super().send(message)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            self._outgoing.close()
        self._log.close()

    def _note_end(self) -> None:
        status = self.process.wait()
        how = f"ended with status {status}"
        if -status in set(signal.Signals):
            how = f"was ended by {signal.Signals(-status).name}"
            if status == -9:
                how += ", which often means that memory ran out"
        with suppress(ValueError):  # The log is closed once nobody is listening.
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 2000))
            last = self._log.read().decode(errors="replace").strip().splitlines()[-6:]
            output = "".join(f"\n  {line}" for line in last)
            message = f"The worker process {how}." + (output and f" Its last output:{output}")
            self._inbox.put(_End(Crash(message)))


def call(function: Callable[..., Result], *arguments: object) -> Result:
    """What `function(*arguments)` returns, in a process of its own."""
    with Worker(_reply, function, arguments) as worker:
        return cast(Result, worker.receive())


def _reply(channel: Channel, function: Callable[..., object], arguments: tuple[object]) -> None:
    channel.send(function(*arguments))


def _serve() -> None:
    # Ctrl-C reaches every process of a terminal, and it is the parent's to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    allow_large_images()
    channel = Channel(incoming, outgoing, on_end=lambda: os._exit(1))
    try:
        function, arguments = channel.receive()
        function(channel, *arguments)
        channel.send(_End())
    except PaddleCNNError as error:
        channel.send(_End(error))
    except (OSError, MemoryError) as error:
        channel.send(_End(PaddleCNNError(str(error) or "Memory ran out.")))
    except Exception:
        channel.send(_End(RuntimeError(f"The worker process failed:\n{traceback.format_exc()}")))
    sys.stderr.flush()
    os._exit(0)  # Paddle's own teardown is slow, and has nothing to save.
