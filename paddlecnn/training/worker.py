"""The worker's side of a run. The parent imports this too, so Paddle comes in only when it runs."""

import signal
from pathlib import Path

from paddlecnn.backend.distributed.store import Rank
from paddlecnn.backend.runtime import settings
from paddlecnn.backend.runtime.devices import choose_place
from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.system import usable_cores
from paddlecnn.training.config import TrainOptions
from paddlecnn.workers import Channel


def threads_for(options: TrainOptions, rank: Rank) -> int:
    return options.threads or max(1, usable_cores() // rank.neighbours)


def work(channel: Channel, rank: Rank, options: TrainOptions, out: Path, started: float) -> None:
    """Send the place, take the job, and send events and then the outcome.

    Any message after the job asks the run to stop.
    """
    # A service manager signals every process at once. The parent will pass the request on.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    settings.configure(threads_for(options, rank), options.verbose)
    from paddlecnn.backend.distributed.process_group import ProcessGroup
    from paddlecnn.backend.inference.saving import save_inference
    from paddlecnn.training.station import Station
    from paddlecnn.training.trainee import Trainee

    place = choose_place(options.place, rank.card)
    if place == "cpu" and options.precision == "float16":
        raise UsageError("--precision float16 needs a GPU. On the CPU, give --precision auto.")
    channel.send(place)
    job, group = channel.receive(), ProcessGroup(rank, place)
    station = Station(out, place, group, rank.neighbours, channel.send, channel.waiting, started)
    try:
        outcome = Trainee(job, station).train()
    except MemoryError:
        raise PaddleCNNError(f"Memory ran out on {place}. Try a smaller --batch-size.") from None
    channel.send(outcome)
    if group.leads:
        network = outcome.graph.tempered(outcome.temperature)
        save_inference(network, outcome.weights, out, factory=job.factory)
