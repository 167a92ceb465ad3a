"""A run's checkpoint: one safetensors file of its tensors, and of its record as JSON."""

import json
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from paddlecnn.data.images.decoding import Preprocessing
from paddlecnn.data.record import DataRecord
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.graph.rewrites import freeze
from paddlecnn.store.files import describe_tensors, read_tensors, write_tensors
from paddlecnn.store.limits import check_graph
from paddlecnn.tasks import TaskName
from paddlecnn.training.config import TrainOptions
from paddlecnn.training.schedule import Plan, Position

FORMAT_VERSION = 2
FOLDER = "checkpoint"
FILE = f"{FOLDER}/state.safetensors"
BEST = "@best"
"""Follows a parameter's name, for its value in the epoch that validated best."""
RECORD = "(run)"
"""The record's bytes are a tensor, since a file's header has a limit that a long run can pass."""

CHECKPOINT_SECONDS = 180
LAST_CHECKPOINT_SECONDS = 30
SAVING_SHARE = 0.05
"""An epoch's checkpoint is skipped if saving would take more than this share of the time."""
SAVING_SECONDS_PER_WEIGHT = 4e-8
"""A guess, until the first checkpoint has been timed."""


class Checkpoint(msgspec.Struct, frozen=True, kw_only=True):
    options: TrainOptions
    origin: dict[str, Any]
    preprocessing: Preprocessing
    data: DataRecord
    graph: Graph
    plan: Plan | None
    """None until a run from given weights has fitted its head."""
    position: Position
    own_head_images: int = 0
    """If the given weights include a head for these classes: how many images trained it."""
    task: TaskName = "single-label"

    @property
    def training_graph(self) -> Graph:
        return freeze(self.graph, set(self.plan.frozen)) if self.plan else self.graph


class SaveTimer:
    def __init__(self, graph: Graph) -> None:
        self._saved_at = time.time()
        self._saving_seconds = graph.trainable_count * SAVING_SECONDS_PER_WEIGHT

    def is_due(self, position: Position, epoch_over: bool) -> bool:
        since = time.time() - self._saved_at
        if since < CHECKPOINT_SECONDS and not epoch_over:
            return False
        if position.done >= 1:  # This checkpoint only guards the writing of the model.
            return since > LAST_CHECKPOINT_SECONDS
        return since * SAVING_SHARE > self._saving_seconds

    @contextmanager
    def saving(self) -> Iterator[None]:
        began = time.time()
        yield
        self._saved_at = time.time()
        self._saving_seconds = self._saved_at - began


def encode(checkpoint: Checkpoint) -> bytes:
    return json.dumps(msgspec.to_builtins(checkpoint)).encode()  # msgspec refuses some paths.


def decode(text: bytes) -> Checkpoint:
    return msgspec.convert(json.loads(text), Checkpoint)


def write_checkpoint(out: Path, checkpoint: Checkpoint, tensors: Weights) -> None:
    run = encode(checkpoint)
    metadata = {"format_version": str(FORMAT_VERSION), "crc32": _crc(run, tensors)}
    try:
        write_tensors(out / FILE, tensors | {RECORD: np.frombuffer(run, np.uint8)}, metadata)
    except OSError as error:
        raise PaddleCNNError(
            f"Cannot write the checkpoint in {out}: {error.strerror}. Make room on that disk."
        ) from None


def read_checkpoint(out: Path) -> Checkpoint:
    """The record, checked against the tensors' names and shapes."""
    path = out / FILE
    record, metadata = read_tensors(path, [RECORD])
    try:
        if (version := int(metadata["format_version"])) > FORMAT_VERSION:
            raise PaddleCNNError(
                f"it has format version {version}, and this paddlecnn reads up to "
                f"{FORMAT_VERSION}; upgrade paddlecnn"
            )
        checkpoint = decode(_take_record(record, metadata))
        check_graph(checkpoint.graph)
        found = {name: kind for name, kind in describe_tensors(path).items() if name != RECORD}
        if found != _expected_tensors(checkpoint):
            raise PaddleCNNError("its tensors are not those of its network")
    except (PaddleCNNError, msgspec.DecodeError, KeyError, ValueError, RecursionError) as error:
        raise PaddleCNNError(f"The checkpoint {path} cannot be used: {error}.") from None
    return checkpoint


def read_state(out: Path) -> Weights:
    tensors, metadata = read_tensors(path := out / FILE)
    if _crc(_take_record(tensors, metadata), tensors) != metadata.get("crc32"):
        raise PaddleCNNError(f"The checkpoint {path} is damaged: its checksum is wrong.")
    return tensors


def _take_record(tensors: Weights, metadata: dict[str, str]) -> bytes:
    """Format version 1 has the record in the metadata."""
    return tensors.pop(RECORD).tobytes() if RECORD in tensors else metadata["run"].encode()


def _crc(run: bytes, tensors: Weights) -> str:
    crc = zlib.crc32(run)
    for name in sorted(tensors):
        crc = zlib.crc32(np.ascontiguousarray(tensors[name]).data, crc)
    return f"{crc:08x}"


def _expected_tensors(checkpoint: Checkpoint) -> dict[str, tuple[str, tuple[int, ...]]]:
    expected, plan = {}, checkpoint.plan
    for name, parameter in checkpoint.training_graph.parameters.items():
        slots = plan.objective.rule_for(name).state if plan and parameter.trainable else ()
        best = [BEST] if checkpoint.position.best_score is not None else []
        for suffix in ("", *(f"@{slot}" for slot in slots), *best):
            expected[name + suffix] = ("F32", parameter.shape)
    return expected
