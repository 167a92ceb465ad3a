"""What a run tells its listener, besides notes as plain strings."""

from collections.abc import Callable
from dataclasses import dataclass

from paddlecnn.results import EpochMetrics


@dataclass(frozen=True)
class Progress:
    done: float
    """The share of the run, from 0 to 1."""
    epoch: int
    loss: float
    accuracy: float
    speed: float
    """Pictures a second."""
    seconds_left: float


Event = str | Progress | EpochMetrics
Listener = Callable[[Event], None]


def in_words(event: Event) -> str:
    if isinstance(event, Progress):
        return (
            f"epoch {event.epoch}  loss {event.loss:.3f}  accuracy {event.accuracy:.1%}  "
            f"{event.speed:,.0f} images/s  {duration(event.seconds_left)} left"
        )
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
