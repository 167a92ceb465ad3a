"""Finds model directories, and reads what each says about the run that made it."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import msgspec
import numpy as np
from msgspec.structs import replace

from paddlecnn.data.files import list_folder
from paddlecnn.results import Accuracy
from paddlecnn.store.model_dir import RECORD, read_record

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
_MOST_IMAGES = 10_000_000


class Run(msgspec.Struct, frozen=True, kw_only=True):
    """A fact that a directory does not hold is None."""

    path: str
    finished: datetime
    """The time at which model.json was last written."""
    classes: int
    input: tuple[int, int, int]
    parameters: int
    data_fingerprint: str
    """Two runs with equal fingerprints had the same images in the same splits."""
    train_count: int | None = None
    model: str | None = None
    start: str | None = None
    data_name: str | None = None
    test_accuracy: Share | None = None
    test_count: int | None = None
    test_interval: tuple[Share, Share] | None = None
    cv_accuracy: Share | None = None
    mean_average_precision: Share | None = None
    """On the test images, for a multi-label model."""
    train_seconds: Annotated[float, msgspec.Meta(ge=0)] | None = None
    caveats: tuple[str, ...] = ()

    @property
    def test(self) -> Accuracy | None:
        return _accuracy(self.test_accuracy, self.test_count, self.test_interval)

    @property
    def cross_validated(self) -> Accuracy | None:
        return _accuracy(self.cv_accuracy, self.train_count)


def _accuracy(
    value: float | None, count: int | None, interval: tuple[float, float] | None = None
) -> Accuracy | None:
    """Without a saved interval, as in format version 1, the images count as independent."""
    if value is None or count is None or not 0 < count <= _MOST_IMAGES:
        return None
    if interval:
        return Accuracy(value, *interval, count, count)
    return Accuracy.of(np.arange(count) < round(value * count))


_FROM_PROVENANCE = (
    "model", "start", "data_name", "test_accuracy", "test_count", "test_interval", "cv_accuracy",
    "mean_average_precision", "train_seconds", "caveats",
)  # fmt: skip


def run_folders(folder: Path) -> list[Path]:
    """The finished and unfinished runs directly inside a folder, or else the folder itself."""
    if not folder.is_dir() or is_run(folder):
        return [folder]
    inner = (folder / name for name in list_folder(folder)[0])
    return list(filter(is_run, inner)) or [folder]


def is_run(folder: Path) -> bool:
    return (folder / RECORD).is_file() or (folder / "checkpoint").is_dir()


def read_run(folder: Path) -> Run:
    record = read_record(folder)
    facts: dict[str, Any] = {
        "test_count": record.data.counts.get("test"),
        "caveats": tuple(record.data.caveats),
    }
    types = get_type_hints(Run, include_extras=True)
    for name in _FROM_PROVENANCE:
        try:
            facts[name] = msgspec.convert(record.provenance[name], types[name])
        except (KeyError, msgspec.ValidationError):  # Provenance is free-form, and may be edited.
            continue
    written = datetime.fromtimestamp((folder / RECORD).stat().st_mtime).astimezone()
    run = Run(
        path=str(folder),
        finished=written,
        classes=len(record.classes),
        input=record.preprocessing.input,
        parameters=record.graph.trainable_count,
        data_fingerprint=record.data.fingerprint,
        train_count=record.data.counts.get("train"),
        **facts,
    )
    return replace(run, test_interval=(run.test.low, run.test.high)) if run.test else run
