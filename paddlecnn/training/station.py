"""Where one worker stands: its folder, its device, its team, and its line to the parent."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from paddlecnn.backend.team import Team
from paddlecnn.training.events import Listener


@dataclass(frozen=True)
class Station:
    out: Path
    place: str
    team: Team
    neighbours: int
    """How many ranks share this machine's memory, counting this one."""
    tell: Listener
    asked_to_stop: Callable[[], bool]
    started: float
    """When this command began, by `time.time`."""
