"""What a callback promises, a function for each promise. The runs are simulated."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from paddlecnn.callbacks import Callback, RunInfo
from paddlecnn.data.dataset import listed
from paddlecnn.errors import did_you_mean
from paddlecnn.registry.callbacks import load_callback
from paddlecnn.results import EpochMetrics, Evaluation, StepMetrics
from paddlecnn.testing.subjects import CheckFailed, Subject

CLASSES = "cat", "a/b", "猫"
STEPS = 4
"""In each epoch."""
MODEL_FILES = "model.json", "report.html"


def overrides_only_known_methods(subject: Subject) -> None:
    """A method such as `on_epoch_end` would never be called."""
    callback, _ = load_callback(subject.source)
    known = [name for name in vars(Callback) if name.startswith("on_")]
    unknown = [name for name in dir(callback) if name.startswith("on_") and name not in known]
    if unknown:
        raise CheckFailed(
            f"paddlecnn never calls {listed(unknown)}.{did_you_mean(unknown[0], known)}"
        )


def follows_a_run(subject: Subject) -> None:
    with _made(subject) as (callback, folder):
        _train(callback, folder, range(2), validation=0.5)
        _finish(callback)


def follows_a_run_with_no_steps_or_validation(subject: Subject) -> None:
    """A head that is fitted on frozen features has one epoch, and takes no steps."""
    with _made(subject) as (callback, folder):
        _train(callback, folder, range(0))
        callback.on_epoch(EpochMetrics(1, 0, 1.0, 0.1, 1.0))
        _finish(callback)


def follows_a_stopped_run_and_its_resumption(subject: Subject) -> None:
    with _made(subject) as (first, folder):
        _train(first, folder, range(2))
        with _made(subject) as (second, _):
            _train(second, folder, range(1, 3))
            _finish(second)


def closes_after_a_run_that_fails_at_once(subject: Subject) -> None:
    with _made(subject) as (callback, folder):
        _train(callback, folder, range(0))


def leaves_the_model_alone(subject: Subject) -> None:
    with _made(subject) as (callback, folder):
        _train(callback, folder, range(1))
        if early := [name for name in MODEL_FILES if (folder / name).exists()]:
            raise CheckFailed(f"It writes {listed(early)}, which paddlecnn's own files replace.")
        for name in MODEL_FILES:
            (folder / name).write_text("{}", encoding="utf-8")
        _finish(callback)
        files = [folder / name for name in MODEL_FILES]
        if changed := [f.name for f in files if not f.exists() or f.read_bytes() != b"{}"]:
            raise CheckFailed(f"It changes {listed(changed)} in the model directory.")


CALLBACK_CHECKS = (
    overrides_only_known_methods,
    follows_a_run,
    follows_a_run_with_no_steps_or_validation,
    follows_a_stopped_run_and_its_resumption,
    closes_after_a_run_that_fails_at_once,
    leaves_the_model_alone,
)


@contextmanager
def _made(subject: Subject) -> Iterator[tuple[Callback, Path]]:
    """A new callback, which is closed afterwards, and an empty model directory."""
    callback, author = load_callback(subject.source)
    with TemporaryDirectory() as folder, author.blamed(), closing(callback):
        yield callback, Path(folder)


def _train(
    callback: Callback, folder: Path, epochs: range, validation: float | None = None
) -> None:
    options = {"model": "speednet", "epochs": 3, "model_options": {"size": "tiny"}}
    callback.on_start(RunInfo(folder, "speednet", CLASSES, options, epochs.start * STEPS))
    for step in range(epochs.start * STEPS + 1, epochs.stop * STEPS + 1):
        callback.on_step(StepMetrics(step, step / STEPS, 1 / step, 0.5, 0.01))
        if step % STEPS == 0:
            callback.on_epoch(EpochMetrics(step // STEPS, step, 0.1 * step, 1.0, 0.5, validation))


def _finish(callback: Callback) -> None:
    # The last class has no test image, as can happen in a small set.
    probabilities = np.array([[0.8, 0.1, 0.1], [0.6, 0.3, 0.1]], np.float32)
    callback.on_end(Evaluation(CLASSES, np.array([0, 1]), probabilities))
