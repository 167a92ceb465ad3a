"""Make a callback from its name, from FILE.py:CLASS or from a Python class or object."""

from collections.abc import Callable
from typing import NamedTuple

from paddlecnn.callbacks import Callback
from paddlecnn.errors import UsageError
from paddlecnn.registry.blame import Author
from paddlecnn.registry.loading import author_of, load_function, name_of, split_options

CallbackArgument = str | Callback | Callable[..., Callback]
ADVICE = "Make it a subclass of paddlecnn.plugin.Callback."


class LoadedCallback(NamedTuple):
    callback: Callback
    author: Author


def load_callback(argument: CallbackArgument) -> LoadedCallback:
    """Text may end with options, as in `tensorboard:folder=logs`."""
    if isinstance(argument, Callback):
        return LoadedCallback(argument, author_of("callback", argument))
    if not (isinstance(argument, str) or callable(argument)):
        raise UsageError(f"The callback '{name_of(argument)}' is not a Callback. {ADVICE}")
    source, options = split_options(argument) if isinstance(argument, str) else (argument, {})
    loaded = load_function("callback", source)
    arguments = loaded.arguments(options)
    with loaded.author.blamed(hint="" if isinstance(loaded.function, type) else f"\n{ADVICE}"):
        callback = loaded.function(**arguments)
    if not isinstance(callback, Callback):
        raise UsageError(f"The {loaded.author.title} is not a Callback. {ADVICE}")
    return LoadedCallback(callback, loaded.author)
