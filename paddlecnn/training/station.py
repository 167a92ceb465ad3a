"""Where one worker stands: its folder, its device, its group, and its line to the parent."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from paddlecnn.backend.distributed.process_group import ProcessGroup
from paddlecnn.training.events import Listener


@dataclass(frozen=True)
class Station:
    out: Path
    place: str
    group: ProcessGroup
    neighbours: int
    """How many ranks share this machine's memory, counting this one."""
    tell: Listener
    asked_to_stop: Callable[[], bool]
    started: float
    """When this command began, by `time.time`."""
