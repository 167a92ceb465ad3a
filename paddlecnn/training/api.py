"""`train`: oversees a run from the caller's process, which Paddle never enters."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paddlecnn.backend.distributed.store import Rank, launched
from paddlecnn.backend.runtime import settings
from paddlecnn.errors import PaddleCNNError, UsageError, printable
from paddlecnn.results import Evaluation, History
from paddlecnn.store.foreign import resume_command
from paddlecnn.system import quoted
from paddlecnn.training import checkpoint, folder
from paddlecnn.training.config import MACHINE_OPTIONS, TrainOptions, flag, parse_options
from paddlecnn.training.crew import Crew, hired
from paddlecnn.training.events import Diverged, Event, Listener, Progress, Stopped, in_words
from paddlecnn.training.outcome import Outcome
from paddlecnn.training.request import DataArgument, ModelArgument, Problems, Request
from paddlecnn.training.worker import threads_for
from paddlecnn.training.writing import finish_model, write_reports

if TYPE_CHECKING:
    from paddlecnn.inference.classifier import Classifier


@dataclass(frozen=True)
class TrainResult:
    model_dir: Path
    test_accuracy: float
    """With mirrored views, if they were asked for."""
    single_view_accuracy: float
    validation_accuracy: float | None
    """Of the saved weights, which may be an earlier epoch's; with a single view."""
    mirror_views: bool
    train_seconds: float
    evaluation: Evaluation = field(repr=False)
    history: History = field(repr=False)

    @cached_property
    def model(self) -> "Classifier":
        from paddlecnn.inference.classifier import load

        return load(self.model_dir)


def print_events(event: Event) -> None:
    if not isinstance(event, Progress):
        print(printable(in_words(event)), file=sys.stderr)


def train(
    model: ModelArgument = None,
    data: DataArgument = None,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    listener: Listener | None = print_events,
    **options: Any,
) -> TrainResult:
    """Train a network, and write a model directory.

    `model` is a plugin's name, FILE.py:FUNCTION or a function. `data` is a name, a path,
    `(images, labels)`, a dict of such pairs by split, or a Dataset. The other keywords are the
    options of `paddlecnn train`, with underscores. `listener` hears of notes, progress and epochs.
    """
    started = time.time()
    tell = listener or (lambda event: None)
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(model, str):
        given["model"] = model
    chosen = parse_options(given)
    if resume and out is None:
        raise UsageError("--resume needs --out, the folder of the run to continue.")
    leads = _leads(chosen, out)
    path = Path(out).expanduser() if out else folder.new_folder(chosen.model or "model")
    with ExitStack() as stack:
        if leads:
            stack.enter_context(folder.claimed(path, resume, ours=not out))
        saved = checkpoint.read_checkpoint(path) if resume else None
        if saved:
            chosen = _resumed_options(given, saved.options)
        problems, crew = Problems(), None
        with problems.noted():
            settings.require_paddle()
            # Paddle's import takes a second, which the workers spend while the data is read.
            crew = stack.enter_context(hired(chosen, path, started))
        request = Request(model, data, chosen, saved, problems)
        places, advice = [], ""
        if crew and chosen.place.startswith("gpu"):
            with problems.noted():
                places = crew.places()
            advice = "" if places else _cpu_advice(request, data)
        problems.report(advice)
        assert crew

        job = request.job(tell)
        tell(_place_note(places or crew.places(), chosen, crew.rank))
        crew.send(job)
        with _keeping_checkpoint(path), _stopping_on_signals(crew):
            # A core is idle while the program is built. A thread keeps the events flowing.
            threading.Thread(target=import_module, args=["paddlecnn.reports.run"]).start()
            while not isinstance(outcome := crew.receive(), Outcome):
                tell(outcome)
            if leads:
                write_reports(path, job, outcome)
                with suppress(EOFError):  # Meanwhile the worker has written the inference model.
                    crew.receive()
                finish_model(path, job, outcome)
    return TrainResult(
        path,
        outcome.test.accuracy,
        outcome.single_view_accuracy,
        outcome.validation_accuracy,
        chosen.mirror_views,
        outcome.seconds,
        outcome.test,
        outcome.history,
    )


def _leads(options: TrainOptions, out: object) -> bool:
    """Whether this command writes. Under Paddle's launcher, only that of rank 0 does."""
    rank = launched()
    if rank and (options.processes > 1 or not out):
        raise UsageError("Under paddle.distributed.launch, give --out and leave out --processes.")
    return rank is None or rank.index == 0


def _resumed_options(given: Mapping[str, Any], saved: TrainOptions) -> TrainOptions:
    # The launcher, where there is one, says how many processes there are.
    options = parse_options({**given, "processes": 1} if launched() else given, saved)
    for name in sorted(given.keys() - set(MACHINE_OPTIONS)):
        if (new := getattr(options, name)) != (old := getattr(saved, name)):
            absent = old is None or old is False or old == {}
            began = f"without {flag(name)}" if absent else f"with {flag(name)} {old}"
            raise UsageError(f"This run began {began}, and cannot resume with {new}. Leave it out.")
    return options


def _cpu_advice(request: Request, data: DataArgument) -> str:
    if request.checkpoint:
        return "Add --place cpu to resume on the CPU."
    command = (
        f"paddlecnn train --model {quoted((request.model and request.options.model) or 'speednet')}"
    )
    if not request.source or isinstance(data, str | Path):
        command += f" --data {quoted(data if request.source else 'glyphs')}"
    return f"This works here, on the CPU:\n  {command} --place cpu"


def _place_note(places: list[str], options: TrainOptions, rank: Rank) -> str:
    where = ", ".join(places)
    if places[0] == "cpu":
        threads = threads_for(options, rank)
        where = f"cpu, {threads} thread{'s' * (threads > 1)}"
    if rank.size > 1:
        where += f", in {'each' if rank.port else f'rank {rank.index}'} of {rank.size} processes"
    settled = places[0] == "cpu" and options.place == "auto"
    return f"Place: {where}{' (no usable GPU; --place gpu says why)' * settled}."


@contextmanager
def _keeping_checkpoint(out: Path) -> Iterator[None]:
    """End any failure's message with the way to go on from the last checkpoint."""
    try:
        yield
    except (PaddleCNNError, OSError) as error:
        if not (out / checkpoint.FILE).exists():
            raise
        kept = f"{error}\nThe last good checkpoint is kept in {out}."
        if isinstance(error, Diverged):  # The same steps would lead to the same end.
            raise Diverged(kept) from None
        kind = Stopped if isinstance(error, Stopped) else PaddleCNNError
        raise kind(f"{kept} To continue from it:\n  {resume_command(out)}") from None


@contextmanager
def _stopping_on_signals(crew: Crew) -> Iterator[None]:
    """Ctrl-C and SIGTERM ask the workers to save and stop. A second Ctrl-C does not wait."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(number: int, frame: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        crew.send("stop")

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
