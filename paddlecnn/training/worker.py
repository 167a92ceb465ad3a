"""The worker's side of a run. The parent imports this too, so Paddle comes in only when it runs."""

import signal
from pathlib import Path

from paddlecnn.backend import settings
from paddlecnn.backend.places import choose_place
from paddlecnn.training.options import TrainOptions
from paddlecnn.workers import Channel


def work(channel: Channel, options: TrainOptions, out: Path, started: float) -> None:
    """Send the place, take the job, and send events and then the outcome; None if stopped.

    Any message after the job asks the run to stop.
    """
    # A service manager signals every process at once. The parent will pass the request on.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    settings.configure(options.threads, options.verbose)
    from paddlecnn.backend.saving import save_inference
    from paddlecnn.training.loop import Stopped
    from paddlecnn.training.trainee import Trainee

    place = choose_place(options.place)
    channel.send(place)
    job = channel.receive()
    try:
        outcome = Trainee(job, place, out, channel.send, started).train(channel.waiting)
    except Stopped:
        channel.send(None)
        return
    channel.send(outcome)
    network = outcome.graph.tempered(outcome.temperature)
    save_inference(network, outcome.weights, out, factory=job.factory)
