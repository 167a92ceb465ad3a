"""A paddlecnn callback that writes a TensorBoard log."""

import time
from pathlib import Path
from typing import Annotated, Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from paddlecnn.plugin import Callback, EpochMetrics, Evaluation, RunInfo, StepMetrics


class TensorBoard(Callback):
    """Writes the run's curves and scores as a TensorBoard log."""

    def __init__(
        self,
        *,
        folder: Annotated[Path | None, "for the logs of all runs; else the model directory"] = None,
    ) -> None:
        self._folder = folder
        self._writer: RecordWriter | None = None

    def on_start(self, run: RunInfo) -> None:
        self._run, self._step = run, run.resumed_step

    def on_step(self, metrics: StepMetrics) -> None:
        self._step = metrics.step
        self._scalars(
            "step", loss=metrics.loss, accuracy=metrics.accuracy, learning_rate=metrics.lr
        )

    def on_epoch(self, metrics: EpochMetrics) -> None:
        self._step = metrics.step
        self._scalars(
            "epoch",
            loss=metrics.train_loss,
            train_accuracy=metrics.train_accuracy,
            validation_accuracy=metrics.validation_accuracy,
            test_accuracy=metrics.test_accuracy,
        )

    def on_end(self, test: Evaluation) -> None:
        self._scalars(
            "test",
            accuracy=test.accuracy,
            balanced_accuracy=test.balanced_accuracy,
            calibration_error=test.calibration_error,
        )

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None

    def _scalars(self, group: str, **values: float | None) -> None:
        # The log opens late, so that a run that fails before its first step leaves no files.
        if self._writer is None:
            self._open()
        known = [
            Summary.Value(tag=f"{group}/{name}", simple_value=value)
            for name, value in values.items()
            if value is not None
        ]
        self._write(step=self._step, summary=Summary(value=known))

    def _open(self) -> None:
        model_dir, resumed = self._run.model_dir.resolve(), self._run.resumed_step
        folder = Path(self._folder, model_dir.name) if self._folder else model_dir / "tensorboard"
        folder.mkdir(parents=True, exist_ok=True)
        # TensorBoard reads the files in the order of their names. Its own writer would add the
        # machine's name, and a thread.
        self._writer = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}").open("xb"))
        self._write(file_version="brain.Event:2")
        # This tells TensorBoard to forget the points from this step on, which will come again.
        self._write(step=resumed and resumed + 1, session_log=SessionLog(status=SessionLog.START))

    def _write(self, **fields: Any) -> None:
        assert self._writer
        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._writer.flush()
