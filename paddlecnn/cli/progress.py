"""Shows a run's progress: a bar on a terminal, and a plain line now and then anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from paddlecnn.cli.console import note
from paddlecnn.errors import printable
from paddlecnn.training.events import Event, Listener, Progress, in_words

LINE_SECONDS = 15


@contextmanager
def progress_display() -> Iterator[Listener]:
    if sys.stderr.isatty():
        with _bar() as listener:
            yield listener
    else:
        yield _lines()


def _lines() -> Listener:
    last = time.monotonic()

    def show(event: Event) -> None:
        nonlocal last
        if not isinstance(event, Progress):
            note(in_words(event))
        elif time.monotonic() - last > LINE_SECONDS:
            last = time.monotonic()
            note(f"{event.done:4.0%}  {in_words(event)}")

    return show


@contextmanager
def _bar() -> Iterator[Listener]:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    columns = progress.BarColumn(20), progress.TaskProgressColumn(), "{task.description}"
    with progress.Progress(*columns, console=console, transient=True, auto_refresh=False) as bar:
        task = bar.add_task("", total=1, visible=False)

        def show(event: Event) -> None:
            if isinstance(event, Progress):
                words = in_words(event)
                bar.update(
                    task, completed=event.done, description=words, visible=True, refresh=True
                )
            else:
                console.print(printable(in_words(event)))

        yield show
