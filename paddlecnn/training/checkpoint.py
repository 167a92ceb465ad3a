"""A run's checkpoint: one safetensors file, with all but the tensors as JSON in its metadata."""

import json
import zlib
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from paddlecnn.data.images.decoding import Preprocessing
from paddlecnn.data.record import DataRecord
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.results import History
from paddlecnn.store.files import describe_tensors, read_metadata, read_tensors, write_tensors
from paddlecnn.store.limits import check_graph
from paddlecnn.training.config import Positive, TrainOptions
from paddlecnn.training.plan import Plan

FORMAT_VERSION = 1
FOLDER = "checkpoint"
FILE = f"{FOLDER}/state.safetensors"
BEST = "@best"
"""Follows a parameter's name, for its value in the epoch that validated best."""


class Position(msgspec.Struct, kw_only=True):
    """How far a run has come."""

    step: Annotated[int, msgspec.Meta(ge=0)] = 0
    done: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    """The share of the schedule, by steps or by the clock."""
    seconds: float = 0.0
    history: History = msgspec.field(default_factory=History)
    epoch_totals: tuple[float, int, int] = (0.0, 0, 0)
    """This epoch's summed loss, right answers and images so far."""
    best_score: float | None = None
    best_epoch: int = 0
    loss_scale: Positive | None = None
    """Where mixed precision has found it."""


class Checkpoint(msgspec.Struct, frozen=True, kw_only=True):
    options: TrainOptions
    origin: dict[str, Any]
    preprocessing: Preprocessing
    data: DataRecord
    graph: Graph
    plan: Plan
    position: Position


def encode(checkpoint: Checkpoint) -> str:
    return json.dumps(msgspec.to_builtins(checkpoint))  # Unlike msgspec, it can spell any path.


def decode(text: str | bytes) -> Checkpoint:
    return msgspec.convert(json.loads(text), Checkpoint)


def write_checkpoint(out: Path, checkpoint: Checkpoint, tensors: Weights) -> None:
    run = encode(checkpoint)
    metadata = {"format_version": str(FORMAT_VERSION), "run": run, "crc32": _crc(run, tensors)}
    try:
        write_tensors(out / FILE, tensors, metadata)
    except OSError as error:
        raise PaddleCNNError(
            f"Cannot write the checkpoint in {out}: {error.strerror}. Make room on that disk."
        ) from None


def read_checkpoint(out: Path) -> Checkpoint:
    """The record, checked against the tensors' names and shapes."""
    path = out / FILE
    metadata = read_metadata(path)
    try:
        if (version := int(metadata["format_version"])) > FORMAT_VERSION:
            raise PaddleCNNError(
                f"it has format version {version}, and this paddlecnn reads up to "
                f"{FORMAT_VERSION}; upgrade paddlecnn"
            )
        checkpoint = decode(metadata["run"])
        check_graph(checkpoint.graph)
        if describe_tensors(path) != _expected_tensors(checkpoint):
            raise PaddleCNNError("its tensors are not those of its network")
    except (PaddleCNNError, msgspec.DecodeError, KeyError, ValueError, RecursionError) as error:
        raise PaddleCNNError(f"The checkpoint {path} cannot be used: {error}.") from None
    return checkpoint


def read_state(out: Path) -> Weights:
    tensors, metadata = read_tensors(path := out / FILE)
    if _crc(metadata["run"], tensors) != metadata.get("crc32"):
        raise PaddleCNNError(f"The checkpoint {path} is damaged: its checksum is wrong.")
    return tensors


def _crc(run: str, tensors: Weights) -> str:
    crc = zlib.crc32(run.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(np.ascontiguousarray(tensors[name]).data, crc)
    return f"{crc:08x}"


def _expected_tensors(checkpoint: Checkpoint) -> dict[str, tuple[str, tuple[int, ...]]]:
    expected = {}
    for name, parameter in checkpoint.graph.parameters.items():
        slots = checkpoint.plan.objective.rule_for(name).state if parameter.trainable else ()
        best = [BEST] if checkpoint.position.best_score is not None else []
        for suffix in ("", *(f"@{slot}" for slot in slots), *best):
            expected[name + suffix] = ("F32", parameter.shape)
    return expected
