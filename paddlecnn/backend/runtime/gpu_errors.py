"""Turns what Paddle raises on a GPU into a short message. No Paddle here."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from paddlecnn.backend.runtime import settings
from paddlecnn.errors import PaddleCNNError

_NO_MEMORY = re.compile("out of memory|ResourceExhausted|ALLOC_FAILED", re.IGNORECASE)
_CAUSE = re.compile(r"^\s*(?:\(\w+\)|\w+Error:) +(\S.*)", re.MULTILINE)
_OPERATOR = re.compile(r"\[operator < (\S+) > error\]")


class GPUFailure(PaddleCNNError):
    """An op or a copy failed on a card."""

    def __init__(self, place: str, cause: str) -> None:
        super().__init__(
            f"Paddle failed on {place}: {cause}\nRun `paddlecnn doctor`, or use --place cpu. "
            "With --verbose, Paddle's whole report is shown."
        )
        self.cause = cause


class GPUOutOfMemory(PaddleCNNError):
    """A card has too little free memory for the work."""


@contextmanager
def explained(place: str) -> Iterator[None]:
    """For calls into Paddle, which raises these built-in types with long stacks as their text."""
    try:
        yield
    except (MemoryError, OSError, RuntimeError, SystemError, ValueError) as error:
        report = str(error)
        if isinstance(error, MemoryError) or _NO_MEMORY.search(report):
            raise GPUOutOfMemory(
                f"Memory ran out on {place}. Close other programs that use the card, "
                "or use --place cpu."
            ) from None
        raise GPUFailure(place, report if settings.current.verbose else _cause(report)) from None


def cause_of(error: PaddleCNNError | RuntimeError) -> str:
    """What went wrong in a worker, with no advice and no stack."""
    if isinstance(error, GPUFailure):
        return error.cause
    return str(error) if isinstance(error, PaddleCNNError) else _cause(str(error))


def _cause(report: str) -> str:
    lines = _CAUSE.findall(report) or report.strip().splitlines() or ["no reason was given"]
    cause = re.sub(r" *\(at \S+\)$", "", lines[-1].strip()).rstrip(". ")
    operator = _OPERATOR.search(report)
    return f"{cause}, in the op {operator[1]}." if operator else f"{cause}."
