"""The model directory. One from a stranger is data: it is checked, and nothing in it is run."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from paddlecnn.data.images.decoding import Preprocessing
from paddlecnn.data.record import DataRecord
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.graph.ops import format_shape
from paddlecnn.store.files import (
    atomic_write,
    checksum,
    describe_tensors,
    read_tensors,
    write_tensors,
)
from paddlecnn.store.foreign import why_no_model
from paddlecnn.store.limits import MAX_RECORD_BYTES, check_graph
from paddlecnn.tasks import SINGLE_LABEL, TASKS, Task, TaskName
from paddlecnn.unsure import UnsureRule

FORMAT_VERSION = 2
RECORD = "model.json"
WEIGHTS = "weights.safetensors"
PROGRAMS = ("inference.json", "inference.pdmodel")
PARAMETERS = "inference.pdiparams"


class _Version(msgspec.Struct):
    """The one field that every format version has."""

    format_version: int | None = None


class ModelRecord(msgspec.Struct, frozen=True, kw_only=True):
    """The content of model.json."""

    format_version: int
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    temperature: Annotated[float, msgspec.Meta(ge=1e-6, le=1e6)]
    mirror_views: bool
    data: DataRecord
    provenance: dict[str, Any]
    checksums: dict[str, str]
    unsure: UnsureRule | None = None
    task: TaskName = "single-label"
    thresholds: tuple[Annotated[float, msgspec.Meta(ge=0, le=1)], ...] = ()
    graph: Graph

    @property
    def decision(self) -> Task:
        """How logits become probabilities, and those become labels."""
        return TASKS[self.task].with_thresholds(self.thresholds)

    @property
    def network(self) -> Graph:
        """From images in 0..1 to calibrated logits."""
        return self.graph.tempered(self.temperature)


def write_model(
    folder: Path,
    *,
    graph: Graph,
    weights: Weights,
    classes: Sequence[str],
    preprocessing: Preprocessing,
    temperature: float,
    data: DataRecord,
    provenance: Mapping[str, Any],
    mirror_views: bool = False,
    unsure: UnsureRule | None = None,
    task: Task = SINGLE_LABEL,
) -> ModelRecord:
    """Finish a folder that holds its inference files. model.json comes last, and marks it whole."""
    # As it will be read back (a 1 as 1.0), or its checksum would differ then.
    graph = msgspec.json.decode(msgspec.json.encode(graph), type=Graph)
    stored = {name: np.asarray(weights[name], np.float32) for name in graph.parameters}
    write_tensors(folder / WEIGHTS, stored)
    files = [name for name in (WEIGHTS, *PROGRAMS, PARAMETERS) if (folder / name).exists()]
    for name in files:  # Paddle leaves its files in the system's buffers.
        with (folder / name).open("rb+") as written:
            os.fsync(written.fileno())
    checksums = {name: checksum(folder / name) for name in files}
    record = ModelRecord(
        format_version=FORMAT_VERSION,
        classes=tuple(classes),
        preprocessing=preprocessing,
        temperature=float(temperature),
        mirror_views=mirror_views,
        data=data,
        provenance=dict(provenance),
        checksums=checksums | {"network": _network_checksum(graph, temperature, task.name)},
        unsure=unsure,
        task=task.name,
        thresholds=task.thresholds,
        graph=graph,
    )
    with atomic_write(folder / RECORD) as file:
        file.write(msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n")
    return record


def read_model(folder: Path) -> tuple[ModelRecord, Weights]:
    record = read_record(folder)
    return record, read_weights(folder, record)


def read_record(folder: Path) -> ModelRecord:
    """model.json, checked against the limits and for agreement with itself."""
    path = folder / RECORD
    if not path.is_file():
        raise PaddleCNNError(why_no_model(folder))
    if (size := path.stat().st_size) > MAX_RECORD_BYTES:
        raise _damaged(path, f"it has {size:,} bytes, and the limit is {MAX_RECORD_BYTES:,}")
    try:
        text = path.read_text("utf-8-sig")
        version = msgspec.json.decode(text, type=_Version).format_version
        if version is None:  # Other tools use this file name too.
            raise PaddleCNNError(why_no_model(folder))
        if version > FORMAT_VERSION:
            raise PaddleCNNError(
                f"{folder} has format version {version}, and this paddlecnn reads up to "
                f"{FORMAT_VERSION}. Upgrade paddlecnn to open it."
            )
        record = msgspec.json.decode(text, type=ModelRecord)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise _damaged(path, error) from None
    try:
        _check_record(record)
    except (PaddleCNNError, ValueError) as error:  # Python will not print a huge integer.
        raise _damaged(path, error) from None
    return record


def check_weights(folder: Path, record: ModelRecord) -> None:
    """Refuse a weights file that is not the one which model.json describes."""
    path = folder / WEIGHTS
    found = describe_tensors(path)
    wanted = {name: ("F32", p.shape) for name, p in record.graph.parameters.items()}
    if found != wanted:
        name = min(n for n in found.keys() | wanted.keys() if found.get(n) != wanted.get(n))
        has, needs = (
            f"{side[name][0]} {format_shape(side[name][1])}" if name in side else "nothing"
            for side in (found, wanted)
        )
        raise _damaged(path, f"for '{name}' it has {has}, and {RECORD} asks for {needs}")
    if not _intact(folder, record, WEIGHTS):
        raise _damaged(path, f"its checksum is not the one in {RECORD}")


def read_weights(folder: Path, record: ModelRecord) -> Weights:
    check_weights(folder, record)
    return read_tensors(folder / WEIGHTS)[0]


def saved_program(folder: Path, record: ModelRecord) -> Path | None:
    """The inference model's program, if it and its parameters are the ones saved for this graph."""
    name = next((name for name in PROGRAMS if name in record.checksums), None)
    unedited = record.checksums.get("network") == _network_checksum(
        record.graph, record.temperature, record.task
    )
    if name and unedited and all(_intact(folder, record, file) for file in (name, PARAMETERS)):
        return folder / name
    return None


def _network_checksum(graph: Graph, temperature: float, task: TaskName) -> str:
    named = [] if task == SINGLE_LABEL.name else [task]  # Format version 1 had only that task.
    return hashlib.sha256(msgspec.json.encode([graph, float(temperature), *named])).hexdigest()


def _intact(folder: Path, record: ModelRecord, name: str) -> bool:
    return (folder / name).is_file() and checksum(folder / name) == record.checksums.get(name)


def _check_record(record: ModelRecord) -> None:
    network = record.network
    check_graph(network)
    if record.format_version < 1:
        raise PaddleCNNError(f"there is no format version {record.format_version}")
    if network.input != record.preprocessing.input or network.input[0] not in (1, 3):
        raise PaddleCNNError(
            f"its graph takes {format_shape(network.input)} and its preprocessing gives "
            f"{format_shape(record.preprocessing.input)}; they must agree, with 1 or 3 channels"
        )
    if record.unsure and not record.unsure.fits(record.graph):
        raise PaddleCNNError("its class means are not those of its graph")
    if len(record.thresholds) != (
        needed := 0 if record.decision.exclusive else len(record.classes)
    ):
        raise PaddleCNNError(f"it has {len(record.thresholds)} thresholds, and needs {needed}")
    if len(set(record.classes)) != len(record.classes):
        raise PaddleCNNError("two of its classes have one name")
    if (logits := network.shapes[network.output]) != (len(record.classes),):
        raise PaddleCNNError(
            f"it names {len(record.classes)} classes, and its graph gives {format_shape(logits)}"
        )


def _damaged(path: Path, reason: object) -> PaddleCNNError:
    return PaddleCNNError(
        f"{path} is damaged, or belongs to another model: {str(reason)[:400].rstrip('.')}. "
        "Get a fresh copy of the whole model directory."
    )
