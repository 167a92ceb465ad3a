"""Pair each check with each plugin, and run the pairs."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from unittest import SkipTest

from paddlecnn.backend.runtime import settings
from paddlecnn.errors import PaddleCNNError, UsageError, did_you_mean
from paddlecnn.registry import finder
from paddlecnn.registry.isolation import each_isolated
from paddlecnn.registry.models import InputShape
from paddlecnn.testing.augmentation_checks import AUGMENTATION_CHECKS
from paddlecnn.testing.callback_checks import CALLBACK_CHECKS
from paddlecnn.testing.model_checks import MODEL_CHECKS
from paddlecnn.testing.reader_checks import READER_CHECKS
from paddlecnn.testing.subjects import ModelSubject, ReaderSubject, Subject

CHECK_SECONDS = 900.0


@dataclass(frozen=True)
class Case:
    """One check of one plugin."""

    kind: finder.Kind
    subject: ModelSubject | ReaderSubject | Subject
    check: Callable[[Any], None]

    def __str__(self) -> str:
        return f"{self.kind} {self.subject.name} {self.promise}"

    @property
    def promise(self) -> str:
        return self.check.__name__.replace("_", " ")

    def run(self) -> None:
        """Raises a PaddleCNNError if the promise is broken, or SkipTest if there is no data."""
        # For so few images, a program for more threads costs more to set up than it saves.
        threads, settings.current.threads = settings.current.threads, 1
        try:
            self.check(self.subject)
        finally:
            settings.current.threads = threads


@dataclass(frozen=True)
class Outcome:
    status: Literal["passed", "failed", "skipped"]
    reason: str = ""


def model_cases(
    model: str | Callable[..., Any],
    *,
    options: Mapping[str, object] | None = None,
    input: InputShape | None = None,
) -> list[Case]:
    """The checks of one model: a name, FILE.py:FUNCTION or a function."""
    subject = ModelSubject(model, options or {}, input)
    return [Case("model", subject, check) for check in MODEL_CHECKS]


def reader_cases(
    name: str, data: str | Path | None = None, *, options: Mapping[str, object] | None = None
) -> list[Case]:
    """The checks of one installed reader: on a path, on its named set, or on its example."""
    subject = ReaderSubject(name, options or {}, data)
    return [Case("reader", subject, check) for check in READER_CHECKS]


def augmentation_cases(augmentation: str | Callable[..., Any]) -> list[Case]:
    """The checks of one augmentation, in any form that `train` takes."""
    return [Case("augmentation", Subject(augmentation), check) for check in AUGMENTATION_CHECKS]


def callback_cases(callback: str | Callable[..., Any]) -> list[Case]:
    """The checks of one callback: a name or FILE.py:CLASS, with any options, or a class."""
    return [Case("callback", Subject(callback), check) for check in CALLBACK_CHECKS]


def cases(
    distribution: str,
    *,
    input: InputShape | None = None,
    data: Mapping[str, str | Path] | None = None,
) -> list[Case]:
    """The checks of every plugin in a distribution. `data` has paths by the readers' names."""
    plugins = _plugins_of(distribution)
    if unknown := set(data or {}) - {p.name for _, p in plugins if p.kind == "reader"}:
        raise UsageError(f"{distribution} has no reader '{min(unknown)}'. Give data as NAME:PATH.")
    found: list[Case] = []
    for name, plugin in plugins:
        if plugin.kind == "model":
            found += model_cases(name, input=input)
        elif plugin.kind == "reader":
            found += reader_cases(name, (data or {}).get(plugin.name))
        elif plugin.kind == "augmentation":
            found += augmentation_cases(name)
        else:
            found += callback_cases(name)
    return found


def run_isolated(chosen: Sequence[Case]) -> Iterator[Outcome]:
    """Each case's outcome, from a worker process, so that a native crash is only a failure."""
    for answer in each_isolated(_outcome, chosen, CHECK_SECONDS):
        yield answer if isinstance(answer, Outcome) else Outcome("failed", str(answer))


def _plugins_of(distribution: str) -> list[tuple[str, finder.Plugin]]:
    """A distribution's plugins, each with the name that finds it."""
    every = [pair for kind in finder.KINDS for pair in finder.by_usable_name(kind).items()]
    own = [(name, p) for name, p in every if _canonical(p.distribution) == _canonical(distribution)]
    if not own:
        hint = did_you_mean(distribution, {plugin.distribution for _, plugin in every})
        raise PaddleCNNError(
            f"No installed distribution called '{distribution}' has a paddlecnn plugin.{hint} "
            "Install it first, with `pip install -e FOLDER`, and give the name in its setup.cfg."
        )
    return own


def _outcome(case: Case) -> Outcome:
    try:
        case.run()
    except SkipTest as reason:
        return Outcome("skipped", str(reason))
    except PaddleCNNError as error:
        return Outcome("failed", str(error))
    except Exception as error:  # Paddle refuses a program with many kinds of error.
        return Outcome("failed", f"{type(error).__name__}: {error}")
    return Outcome("passed")


def _canonical(name: str) -> str:
    """The spelling under which pip compares distributions' names."""
    return re.sub(r"[-_.]+", "-", name).lower()
