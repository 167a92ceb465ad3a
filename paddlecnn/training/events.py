"""What a run tells its listener, besides notes as plain strings, and how it may end early."""

from collections.abc import Callable
from dataclasses import dataclass

from paddlecnn.errors import PaddleCNNError
from paddlecnn.results import EpochMetrics


class Stopped(PaddleCNNError):
    """Ctrl-C or SIGTERM ended the run."""


class Diverged(PaddleCNNError):
    """The loss or a weight is no longer a number."""


@dataclass(frozen=True)
class Progress:
    done: float
    """The share of the run, from 0 to 1."""
    speed: float
    """Images a second."""
    seconds_left: float
    epoch: int = 0
    """0 while frozen layers compute their features, when there is no loss or accuracy yet."""
    loss: float = 0.0
    accuracy: float = 0.0


Event = str | Progress | EpochMetrics
Listener = Callable[[Event], None]


def in_words(event: Event) -> str:
    if isinstance(event, Progress):
        stage = f"epoch {event.epoch}  loss {event.loss:.3f}  accuracy {event.accuracy:.1%}"
        pace = f"{event.speed:,.0f} images/s  {duration(event.seconds_left)} left"
        return f"{stage if event.epoch else 'features'}  {pace}"
    if isinstance(event, EpochMetrics):
        scores = {
            "train": event.train_accuracy,
            "validation": event.validation_accuracy,
            "test": event.test_accuracy,
        }
        known = "".join(f"  {name} {v:.1%}" for name, v in scores.items() if v is not None)
        return f"Epoch {event.epoch}: loss {event.train_loss:.3f}{known}  {duration(event.seconds)}"
    return event


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
