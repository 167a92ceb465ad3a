"""The errors that a user can fix. Each message names the cause and the remedy."""

import re
from collections.abc import Iterable

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class PaddleCNNError(Exception):
    """A failure that the command line shows as a short message, with exit status 1."""

    def __reduce__(self) -> tuple[object, ...]:
        # A subclass may take other arguments than its message, and must still cross processes.
        return _rebuild, (type(self), *self.args), vars(self)


class UsageError(PaddleCNNError):
    """A wrong option or argument, with exit status 2."""


def _rebuild(kind: type[Exception], *args: object) -> Exception:
    return kind.__new__(kind, *args)


def printable(text: object) -> str:
    """The text, with any character that could steer a terminal spelt out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest name; empty if none is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(name.lower(), list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""
