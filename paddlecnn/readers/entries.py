"""What the list and table readers make of each line."""

from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    """A line of a list or table, with its image found."""

    source: str
    label: str
    id: str
    file: Path
    line: int
    group: str | None = None
    tags: tuple[str, ...] | None = None
    """The labels, if the line itself shows that it has several, or none."""
