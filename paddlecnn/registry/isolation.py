"""Run plugins' code in a worker process, where a crash, an exit or a hang is only an answer."""

import faulthandler
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from paddlecnn.errors import PaddleCNNError
from paddlecnn.registry.blame import PluginError
from paddlecnn.registry.finder import Plugin
from paddlecnn.workers import Channel, Crash, Worker

Item = TypeVar("Item")
Answer = TypeVar("Answer")

IMPORT_SECONDS = 30.0
"""How long a plugin that nobody has asked for may take to import."""


def each_isolated(
    function: Callable[[Item], Answer], items: Sequence[Item], seconds: float
) -> Iterator[Answer | PaddleCNNError]:
    """`function(item)`, or why it failed, for each item. They share a process until one ends it."""
    done = 0
    while done < len(items):
        with Worker(_answer_each, function, items[done:], seconds) as worker:
            for _ in items[done:]:
                done += 1
                start = time.monotonic()
                try:
                    yield worker.receive()
                except (Crash, EOFError) as crash:
                    late = time.monotonic() - start >= seconds
                    yield PluginError(f"It took more than {seconds:g} seconds." if late else crash)
                    break


def import_problems(plugins: Sequence[Plugin]) -> dict[Plugin, str]:
    """Why each of the plugins that do not import does not."""
    answers = each_isolated(_import, plugins, IMPORT_SECONDS)
    return {plugin: str(error) for plugin, error in zip(plugins, answers, strict=True) if error}


def _import(plugin: Plugin) -> None:
    plugin.load()


def _answer_each(
    channel: Channel, function: Callable[[Item], object], items: Sequence[Item], seconds: float
) -> None:
    with Path(os.devnull).open("w") as nowhere:
        for item in items:
            # Unlike a Python timer, this one also ends native code that never returns.
            faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
            try:
                channel.send(function(item))
            except PaddleCNNError as error:
                channel.send(PluginError(str(error)))
        faulthandler.cancel_dump_traceback_later()
