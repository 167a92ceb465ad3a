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
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paddlecnn import __version__
from paddlecnn.backend import settings
from paddlecnn.data import locations
from paddlecnn.errors import PaddleCNNError, UsageError, printable
from paddlecnn.results import Evaluation, History
from paddlecnn.store.model_dir import write_model
from paddlecnn.system import quoted, usable_cores
from paddlecnn.training import checkpoint, folder
from paddlecnn.training.events import Event, Listener, Progress, duration, in_words
from paddlecnn.training.job import Job
from paddlecnn.training.options import MACHINE_OPTIONS, TrainOptions, flag, parse_options
from paddlecnn.training.outcome import Outcome
from paddlecnn.training.request import DataArgument, ModelArgument, Problems, Request
from paddlecnn.training.worker import work
from paddlecnn.workers import Worker

if TYPE_CHECKING:
    from paddlecnn.inference.classifier import Classifier


@dataclass(frozen=True)
class TrainResult:
    model_dir: Path
    test_accuracy: float
    """With mirrored views, if they were asked for."""
    single_view_accuracy: float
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
    path = Path(out).expanduser() if out else folder.new_folder(chosen.model or "model")
    with folder.claimed(path, resume, ours=not out), ExitStack() as stack:
        saved = checkpoint.read_checkpoint(path) if resume else None
        if saved:
            chosen = _resumed_options(given, saved.options)
        problems, worker = Problems(), None
        with problems.noted():
            settings.require_paddle()
            # Paddle's import takes a second, which the worker spends while the data is read.
            arguments = chosen, path.absolute(), started
            worker = stack.enter_context(Worker(work, *arguments, verbose=chosen.verbose))
        request = Request(model, data, chosen, saved, problems)
        place, advice = None, ""
        if worker and chosen.place.startswith("gpu"):
            with problems.noted():
                place = worker.receive()
            advice = "" if place else _cpu_advice(request, data)
        problems.report(advice)
        assert worker

        job = request.job(tell)
        tell(_place_note(place or worker.receive(), chosen))
        with _keeping_checkpoint(path):
            outcome = _oversee(worker, job, tell)
            seconds = _write(path, job, outcome, worker)
    return TrainResult(
        path,
        outcome.test.accuracy,
        outcome.single_view_accuracy,
        chosen.mirror_views,
        seconds,
        outcome.test,
        outcome.history,
    )


def _resumed_options(given: Mapping[str, Any], saved: TrainOptions) -> TrainOptions:
    options = parse_options(given, saved)
    for name in given.keys() - set(MACHINE_OPTIONS):
        if (new := getattr(options, name)) != (old := getattr(saved, name)):
            began = f"without {flag(name)}" if old is None else f"with {flag(name)} {old}"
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


def _place_note(place: str, options: TrainOptions) -> str:
    if place != "cpu":
        return f"Place: {place}."
    threads = options.threads or usable_cores()
    why = " (no usable GPU; --place gpu says why)" if options.place == "auto" else ""
    return f"Place: cpu, {threads} thread{'s' * (threads > 1)}{why}."


@contextmanager
def _keeping_checkpoint(out: Path) -> Iterator[None]:
    """End any failure's message with the way to go on from the last checkpoint."""
    try:
        yield
    except (PaddleCNNError, OSError) as error:
        if not (out / checkpoint.FILE).exists():
            raise
        raise PaddleCNNError(
            f"{error}\nThe last good checkpoint is kept. To continue from it:\n"
            f"  {folder.resume_command(out)}"
        ) from None


def _oversee(worker: Worker, job: Job, tell: Listener) -> Outcome:
    worker.send(job)
    with _stopping_on_signals(worker):
        while not isinstance(message := worker.receive(), Outcome):
            if message is None:
                raise PaddleCNNError("Stopped on request.")
            tell(message)
    return message


@contextmanager
def _stopping_on_signals(worker: Worker) -> Iterator[None]:
    """Ctrl-C and SIGTERM ask the worker to save and stop. A second Ctrl-C does not wait."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(number: int, frame: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        worker.send("stop")

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _write(out: Path, job: Job, outcome: Outcome, worker: Worker) -> float:
    """Write the reports while the worker writes the inference model, and then model.json."""
    from paddlecnn.reports.run import write_run_reports

    data, options, seconds = job.data, job.options, outcome.history.epochs[-1].seconds
    facts = {
        "Model": f"{job.origin['model']}, {outcome.graph.trainable_count:,} parameters",
        "Data": f"{data.record.reader}, {len(data.train):,} training pictures",
        "Recipe": f"{options.recipe}, seed {options.seed}",
        **{name.capitalize(): text for name, text in outcome.choices.items()},
        "Training": f"{duration(seconds)} on {outcome.environment['place']}",
    }
    if options.mirror_views:
        facts["Views"] = f"mirrored too; {outcome.single_view_accuracy:.1%} with a single view"
    write_run_reports(out, outcome.history, outcome.test, facts)
    with suppress(EOFError):
        worker.receive()
    provenance = {
        **job.origin,
        "recipe": options.recipe,
        "choices": outcome.choices,
        "seed": options.seed,
        "start": "init" if options.init else "pretrained" if options.pretrained else "scratch",
        "test_accuracy": outcome.test.accuracy,
        "paddlecnn": __version__,
        **outcome.environment,
    }
    write_model(
        out,
        graph=outcome.graph,
        weights=outcome.weights,
        classes=data.classes,
        preprocessing=data.preprocessing,
        temperature=outcome.temperature,
        data=data.record,
        provenance=provenance,
        mirror_views=options.mirror_views,
    )
    if options.data:
        locations.remember(data.record, options.data)
    return seconds
