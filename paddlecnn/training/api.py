"""`train`: oversees a run from the caller's process, which Paddle never enters."""

import inspect
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, cast

import msgspec

from paddlecnn.backend.distributed.store import Rank, launched
from paddlecnn.backend.runtime import settings
from paddlecnn.callbacks import RunInfo
from paddlecnn.errors import PaddleCNNError, UsageError, printable
from paddlecnn.multi_label import MultiLabelEvaluation
from paddlecnn.plurals import counted
from paddlecnn.registry.augmentations import AugmentationArgument, Packed
from paddlecnn.registry.callbacks import CallbackArgument
from paddlecnn.registry.loading import recorded_name
from paddlecnn.results import Accuracy, Evaluation, History
from paddlecnn.store.foreign import resume_command
from paddlecnn.system import quoted
from paddlecnn.training import checkpoint, folder
from paddlecnn.training.augmenting import pack_augmentations
from paddlecnn.training.callback_runner import CallbackRunner
from paddlecnn.training.config import CHANGEABLE_OPTIONS, TrainOptions, flag, parse_options
from paddlecnn.training.config_file import with_config
from paddlecnn.training.events import Diverged, Event, Listener, Progress, Stopped, in_words
from paddlecnn.training.job import TrainedModel
from paddlecnn.training.request import DataArgument, ModelArgument, Problems, Request
from paddlecnn.training.worker import WorkerPool, start_workers, threads_for
from paddlecnn.training.writing import finish_model, write_reports

if TYPE_CHECKING:
    from paddlecnn.inference.classifier import Classifier

Parameters = ParamSpec("Parameters")


@dataclass(frozen=True)
class TrainResult:
    """What `train` returns. `model` is the saved model, ready to predict."""

    model_dir: Path
    test_accuracy: float
    """With flipped views, if they were asked for."""
    single_view_accuracy: float
    validation_accuracy: float | None
    """Of the saved weights, which may be an earlier epoch's; with a single view."""
    mirror_views: bool
    train_seconds: float
    evaluation: Evaluation = field(repr=False)
    history: History = field(repr=False)
    cross_validation: Accuracy | None = None
    """On the training images. Only a head on frozen features has it."""
    without_look_alikes: Accuracy | None = None
    """On the test images that have no relative among the training images, if others do."""
    caveats: tuple[str, ...] = ()
    """Sentences about what makes these figures doubtful."""
    cv_score: float | None = None
    """The cross-validated accuracy, or mean average precision if the model is multi-label."""

    @property
    def mean_average_precision(self) -> float | None:
        """On the test images, if the model is multi-label."""
        test = self.evaluation
        return test.mean_average_precision if isinstance(test, MultiLabelEvaluation) else None

    @property
    def test_count(self) -> int:
        return self.evaluation.count

    @property
    def test_interval(self) -> tuple[float, float]:
        """The 95% bounds of the test accuracy."""
        return self.evaluation.interval

    @property
    def cv_accuracy(self) -> float | None:
        return self.cross_validation.value if self.cross_validation else None

    @cached_property
    def model(self) -> "Classifier":
        from paddlecnn.inference.classifier import load

        return load(self.model_dir)


def print_events(event: Event) -> None:
    if not isinstance(event, Progress):
        print(printable(in_words(event)), file=sys.stderr)


class _Arguments(TrainOptions, frozen=True):
    """The options, and the further forms that they may take in Python."""

    model: ModelArgument = None  # type: ignore[assignment]
    data: DataArgument = None  # type: ignore[assignment]
    out: str | os.PathLike[str] | None = None
    resume: bool = False
    listener: Listener | None = None
    config: str | os.PathLike[str] | None = None
    augmentations: Sequence[AugmentationArgument] = ()  # type: ignore[assignment]
    callbacks: Sequence[CallbackArgument] = ()  # type: ignore[assignment]
    time: float | str | None = None  # type: ignore[assignment]
    init: str | Path | None = None  # type: ignore[assignment]
    pretrained: bool | str | Path = False  # type: ignore[assignment]


def _with_keywords_of(
    arguments: Callable[Parameters, object],
) -> Callable[[Callable[..., TrainResult]], Callable[Parameters, TrainResult]]:
    """Show type checkers, editors and `help` each option as a typed keyword."""

    def declare(function: Callable[..., TrainResult]) -> Callable[Parameters, TrainResult]:
        signature = inspect.signature(function)
        own = {n: p for n, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD}
        others = (p for n, p in inspect.signature(arguments).parameters.items() if n not in own)
        every = [*own.values(), *(p.replace(kind=p.KEYWORD_ONLY) for p in others)]
        vars(function)["__signature__"] = signature.replace(parameters=every)
        return cast(Callable[Parameters, TrainResult], function)

    return declare


@_with_keywords_of(_Arguments)
def train(
    model: ModelArgument = None,
    data: DataArgument = None,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    listener: Listener | None = print_events,
    config: str | os.PathLike[str] | None = None,
    **options: Any,
) -> TrainResult:
    """Train a network, and write a model directory.

    Args:
        model: An installed model's name, "FILE.py:FUNCTION", or a builder function. By default,
            the run chooses a network that suits the data.
        data: A path, a data set's name, `(images, labels)`, a dict of such pairs by split, or a
            `Dataset`.
        out: The model directory. By default, it is a new folder under `runs/`.
        resume: Continue the unfinished run in `out`.
        listener: A function that is called with each note, progress report and epoch. None
            makes the run silent.
        config: A TOML file of options. The other arguments win over it.
        **options: The options of `paddlecnn train`, with underscores. `augmentations` is a list
            of names or functions, and `callbacks` a list of names or `Callback` objects.

    Example:
        result = paddlecnn.train(data="photos", out="model_dir")
        print(result.test_accuracy, result.model.predict("cat.jpg").label)
    """
    started = time.time()
    tell = listener or (lambda event: None)
    given = with_config(config, {"model": model, "data": data, "out": out, **options})
    model, data, out = (given.pop(name, None) for name in ("model", "data", "out"))
    resume = given.pop("resume", False) or resume
    if isinstance(model, str):
        given["model"] = model
    code = {name: _as_list(given[name]) for name in ("augmentations", "callbacks") if name in given}
    given |= {name: list(map(recorded_name, items)) for name, items in code.items()}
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
        problems, pool = Problems(), None
        with problems.noted():
            settings.require_paddle()
            # Paddle's import takes a second, which the workers spend while the data is read.
            pool = stack.enter_context(start_workers(chosen, path, started))
        request = Request(model, data, chosen, saved, problems)
        callbacks = stack.enter_context(CallbackRunner(tell))
        augmentations: tuple[Packed, ...] = ()
        with problems.noted():
            augmentations = pack_augmentations(code.get("augmentations", ()), chosen)
        if leads:
            with problems.noted():
                callbacks.load(code.get("callbacks"), chosen.callbacks)
        places, advice = [], ""
        if pool and chosen.place.startswith("gpu"):
            with problems.noted():
                places = pool.places()
            advice = "" if places else _cpu_advice(request, data)
        problems.report(advice)
        assert pool

        job = replace(request.job(tell), augmentations=augmentations)
        tell(_place_note(places or pool.places(), chosen, pool.rank))
        pool.send(job)
        with _keeping_checkpoint(path), _stopping_on_signals(pool):
            known, step = msgspec.to_builtins(job.options), saved.position.step if saved else 0
            callbacks.start(RunInfo(path, job.origin["model"], job.data.classes, known, step))
            # A core is idle while the program is built. A thread keeps the events flowing.
            threading.Thread(target=import_module, args=["paddlecnn.reports.run"]).start()
            while not isinstance(trained := pool.receive(), TrainedModel):
                callbacks.tell(trained)
            if leads:
                write_reports(path, job, trained)
                with suppress(EOFError):  # Meanwhile the worker has written the inference model.
                    pool.receive()
                finish_model(path, job, trained)
        callbacks.end(trained.history, trained.test)
    return TrainResult(
        path,
        trained.test.accuracy,
        trained.single_view_accuracy,
        trained.validation_accuracy,
        chosen.mirror_views,
        trained.seconds,
        trained.test,
        trained.history,
        trained.cross_validation,
        trained.without_look_alikes,
        tuple(trained.caveats),
        trained.cv_score,
    )


def _as_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _leads(options: TrainOptions, out: object) -> bool:
    """Whether this command writes. Under Paddle's launcher, only that of rank 0 does."""
    rank = launched()
    if rank and (options.processes > 1 or not out):
        raise UsageError("Under paddle.distributed.launch, give --out and leave out --processes.")
    return rank is None or rank.index == 0


def _resumed_options(given: Mapping[str, Any], saved: TrainOptions) -> TrainOptions:
    # The launcher, where there is one, says how many processes there are.
    options = parse_options({**given, "processes": 1} if launched() else given, saved)
    for name in sorted(given.keys() - CHANGEABLE_OPTIONS):
        if (new := getattr(options, name)) != (old := getattr(saved, name)):
            absent = old is None or old is False or old in ({}, ())
            began = f"without {flag(name)}" if absent else f"with {flag(name)} {old}"
            raise UsageError(f"This run began {began}, and cannot resume with {new}. Leave it out.")
    return options


def _cpu_advice(request: Request, data: DataArgument) -> str:
    if request.checkpoint:
        return "Add --place cpu to resume on the CPU."
    command, named = "paddlecnn train", request.options.model
    if named or not request.source:
        command += f" --model {quoted((request.model and named) or 'speednet')}"
    if not request.source or isinstance(data, str | Path):
        command += f" --data {quoted(data if request.source else 'glyphs')}"
    return f"This works here, on the CPU:\n  {command} --place cpu"


def _place_note(places: list[str], options: TrainOptions, rank: Rank) -> str:
    where = ", ".join(places)
    if places[0] == "cpu":
        threads = threads_for(options, rank)
        where = f"cpu, {counted(threads, 'thread')}"
    if rank.size > 1:
        where += f", in {'each' if rank.port else f'rank {rank.index}'} of {rank.size} processes"
    if places[0] == "cpu" and options.place == "auto":
        where += " (no usable GPU; --place gpu says why)"
    return f"Place: {where}."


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
def _stopping_on_signals(pool: WorkerPool) -> Iterator[None]:
    """Ctrl-C and SIGTERM ask the workers to save and stop. A second Ctrl-C does not wait."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(number: int, frame: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pool.send("stop")

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
