"""The worker's side of a run. The parent imports this too, so Paddle comes in only when it runs."""

import signal
from pathlib import Path

from paddlecnn.backend import settings
from paddlecnn.backend.places import choose_place
from paddlecnn.backend.rendezvous import Seat
from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.system import usable_cores
from paddlecnn.training.options import TrainOptions
from paddlecnn.workers import Channel


def threads_for(options: TrainOptions, seat: Seat) -> int:
    return options.threads or max(1, usable_cores() // seat.neighbours)


def work(channel: Channel, seat: Seat, options: TrainOptions, out: Path, started: float) -> None:
    """Send the place, take the job, and send events and then the outcome.

    Any message after the job asks the run to stop.
    """
    # A service manager signals every process at once. The parent will pass the request on.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    settings.configure(threads_for(options, seat), options.verbose)
    from paddlecnn.backend.saving import save_inference
    from paddlecnn.backend.team import Team
    from paddlecnn.training.station import Station
    from paddlecnn.training.trainee import Trainee

    place = choose_place(options.place, seat.card)
    if place == "cpu" and options.precision == "float16":
        raise UsageError("--precision float16 needs a GPU. On the CPU, give --precision auto.")
    channel.send(place)
    job, team = channel.receive(), Team(seat, place)
    station = Station(out, place, team, seat.neighbours, channel.send, channel.waiting, started)
    try:
        outcome = Trainee(job, station).train()
    except MemoryError:
        raise PaddleCNNError(f"Memory ran out on {place}. Try a smaller --batch-size.") from None
    channel.send(outcome)
    if team.leads:
        network = outcome.graph.tempered(outcome.temperature)
        save_inference(network, outcome.weights, out, factory=job.factory)
