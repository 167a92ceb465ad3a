"""The workers that one command starts. The first speaks for them all."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from paddlecnn.backend.distributed import store
from paddlecnn.backend.distributed.store import LostContact, Rank
from paddlecnn.errors import PaddleCNNError
from paddlecnn.training.config import TrainOptions
from paddlecnn.training.events import Stopped
from paddlecnn.training.worker import work
from paddlecnn.workers import Worker

POLL_SECONDS = 0.05
LAST_WORDS_SECONDS = 1


class Crew:
    def __init__(self, rank: Rank, workers: Sequence[Worker]) -> None:
        self.rank, self._workers = rank, workers

    def places(self) -> list[str]:
        """Each worker's first message."""
        return [worker.receive() for worker in self._workers]

    def send(self, message: object) -> None:
        for worker in self._workers:
            worker.send(message)

    def receive(self) -> Any:
        """The first worker's next message, or the error of the one that failed."""
        first, *others = self._workers
        # A GPU waits for a dead rank for ever, so the others are watched meanwhile.
        while others and not first.waiting():
            self._check_others()
            time.sleep(POLL_SECONDS)
        try:
            return first.receive()
        except LostContact:
            time.sleep(LAST_WORDS_SECONDS)
            self._check_others()
            raise

    def _check_others(self) -> None:
        for rank, worker in enumerate(self._workers[1:], start=1):
            try:
                with suppress(EOFError, LostContact, Stopped):  # The first will report these.
                    while worker.waiting():
                        worker.receive()
            except PaddleCNNError as error:
                raise PaddleCNNError(f"Rank {rank} failed. {error}") from None


@contextmanager
def hired(options: TrainOptions, out: Path, started: float) -> Iterator[Crew]:
    """One worker; or one for each of --processes, with the store at which they meet."""
    with ExitStack() as stack:
        ranks, environment = [store.launched() or Rank()], {}
        if (size := options.processes) > 1:
            port, environment = stack.enter_context(store.serving()), store.ON_LOOPBACK
            ranks = [Rank(rank, size, size, rank, port) for rank in range(size)]
        how: dict[str, Any] = {"verbose": options.verbose, "environment": environment}
        workers = [
            stack.enter_context(Worker(work, rank, options, out.absolute(), started, **how))
            for rank in ranks
        ]
        yield Crew(ranks[0], workers)
