"""The worker processes: how the caller starts them, and what each one does."""

import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from paddlecnn.backend.distributed import store
from paddlecnn.backend.distributed.store import LostContact, Rank
from paddlecnn.backend.runtime import settings
from paddlecnn.backend.runtime.devices import choose_place
from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.system import usable_cores
from paddlecnn.training.config import TrainOptions
from paddlecnn.training.events import Stopped
from paddlecnn.training.job import WorkerContext
from paddlecnn.workers import Channel, Worker

POLL_SECONDS = 0.05
ERROR_WAIT_SECONDS = 1


class WorkerPool:
    """The workers that one command starts. The first one speaks for them all."""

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
            time.sleep(ERROR_WAIT_SECONDS)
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
def start_workers(options: TrainOptions, out: Path, started: float) -> Iterator[WorkerPool]:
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
        yield WorkerPool(ranks[0], workers)


def threads_for(options: TrainOptions, rank: Rank) -> int:
    return options.threads or max(1, usable_cores() // rank.neighbours)


def work(channel: Channel, rank: Rank, options: TrainOptions, out: Path, started: float) -> None:
    """Send the place, take the job, and send events and then the trained model.

    Any message after the job asks the run to stop.
    """
    # A service manager signals every process at once. The parent will pass the request on.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    settings.configure(threads_for(options, rank), options.verbose)
    # The caller imports this module too, and Paddle must stay out of its process.
    from paddlecnn.backend.distributed.process_group import ProcessGroup
    from paddlecnn.backend.inference.saving import save_inference
    from paddlecnn.training.trainer import Trainer

    place = choose_place(options.place, rank.card)
    if place == "cpu" and options.precision == "float16":
        raise UsageError("--precision float16 needs a GPU. On the CPU, give --precision auto.")
    if place != "cpu" and options.precision == "bfloat16":
        raise UsageError("--precision bfloat16 is for the CPU. On a GPU, give --precision auto.")
    channel.send(place)
    job, group = channel.receive(), ProcessGroup(rank, place)
    context = WorkerContext(
        out, place, group, rank.neighbours, channel.send, channel.waiting, started
    )
    try:
        trained = Trainer(job, context).train()
    except MemoryError:
        raise PaddleCNNError(f"Memory ran out on {place}. Try a smaller --batch-size.") from None
    channel.send(trained)
    if group.leads:
        network = trained.graph.tempered(trained.temperature)
        save_inference(network, trained.weights, out, factory=job.factory, task=job.task)
