"""Gathers what a worker needs, in the parent and without Paddle: pictures, network and weights."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from paddlecnn.data.dataset import Dataset
from paddlecnn.data.decode import Preprocessing
from paddlecnn.data.pictures import Notify
from paddlecnn.data.prepare import PreparedData, check_trainable, prepare
from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.graph import ops
from paddlecnn.graph.declarations import Pretrained, Tutorial
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.registry.models import LayerFactory, LoadedModel, factory_for
from paddlecnn.store.limits import check_graph
from paddlecnn.store.model_dir import ModelRecord
from paddlecnn.store.pretrained import load_pretrained
from paddlecnn.training.checkpoint import Checkpoint
from paddlecnn.training.inputs import choose_input
from paddlecnn.training.options import TrainOptions

SAMPLE_VALUES = 3_000_000
"""This many pixel values are plenty for the data's mean, deviation and whitening."""


@dataclass(frozen=True)
class Job:
    options: TrainOptions
    data: PreparedData
    graph: Graph
    origin: dict[str, Any]
    """Where the network came from, for the model's provenance."""
    weights: Weights
    """The weights that are given. Any others are drawn."""
    tutorial: Tutorial | None = None
    factory: LayerFactory | None = None
    resumed: bool = False


def job_for_model(
    model: LoadedModel, dataset: Dataset, options: TrainOptions, notify: Notify
) -> Job:
    tutorial = model.info.tutorial if options.recipe == "tutorial" else None
    check_trainable(dataset)
    shape = options.input or choose_input(model, dataset, bool(options.pretrained))
    graph = model.build(shape, len(dataset.classes))
    check_graph(graph)
    weights = {}
    if options.pretrained:
        source = Path(options.pretrained) if isinstance(options.pretrained, str) else None
        weights = load_pretrained(model.info.pretrained, source, graph)
        if graph.head:  # It was made for other classes, even if there are as many.
            weights = _without(weights, graph, graph.head.name)

    fit = options.fit or (tutorial.fit if tutorial else "stretch")
    resample = tutorial.resample if tutorial else "bicubic"
    data = _prepare(dataset, Preprocessing(shape, fit, resample), options, notify)
    if tutorial:
        black, white = tutorial.pixels
        mean, deviation = [-black / (white - black)], [1 / (white - black)]
    elif options.pretrained:
        declared = model.info.pretrained or Pretrained("")
        mean, deviation = (
            list(values) if shape[0] == 3 else [sum(values) / 3]
            for values in (declared.mean, declared.deviation)
        )
    else:
        sample = sample_pictures(data).transpose(1, 0, 2, 3).reshape(shape[0], -1)
        mean = (sample.mean(axis=1) / 255).tolist()
        deviation = np.maximum(sample.std(axis=1) / 255, 0.01).tolist()
    origin = {"model": model.name, "model_options": model.options, "plugin": model.distribution}
    graph = graph.normalized(mean, deviation)
    return Job(options, data, graph, origin, weights, tutorial, model.factory)


def job_from_directory(
    record: ModelRecord, weights: Weights, dataset: Dataset, options: TrainOptions, notify: Notify
) -> Job:
    """Start from one of the user's own models, with a new head if the classes differ."""
    origin = {key: record.provenance.get(key) for key in ("model", "model_options", "plugin")}
    if options.model not in (None, origin["model"]):
        raise UsageError(f"{options.init} holds a {origin['model']}, not a {options.model}.")
    graph = record.graph
    if tuple(dataset.classes) != record.classes:
        head = graph.head or graph.nodes[-1]
        weights = _without(weights, graph, head.name) if graph.head else weights
        size = "classes" if isinstance(head.op, ops.Layer) else "features"
        resized = replace(head, op=replace(head.op, **{size: len(dataset.classes)}))
        graph = Graph(graph.input, tuple(resized if n is head else n for n in graph.nodes))
        notify(f"The classes differ from those of {options.init}, so the head is new.")
    preprocessing = replace(record.preprocessing, fit=options.fit or record.preprocessing.fit)
    data = _prepare(dataset, preprocessing, options, notify)
    return Job(options, data, graph, origin, weights, factory=factory_for(graph))


def job_from_checkpoint(
    checkpoint: Checkpoint, dataset: Dataset, options: TrainOptions, notify: Notify
) -> Job:
    data = _prepare(dataset, checkpoint.preprocessing, options, notify)
    if data.record.fingerprint != checkpoint.data.fingerprint:
        then, now = (
            ", ".join(f"{count:,} {split}" for split, count in record.counts.items())
            for record in (checkpoint.data, data.record)
        )
        how = (
            f"It had {then} pictures, and has {now}"
            if then != now
            else "A picture or label differs"
        )
        raise PaddleCNNError(
            f"The data, {options.data or 'the arrays'}, has changed since the run began. {how}. "
            "Put it back as it was, or start a new run."
        )
    graph = checkpoint.graph
    return Job(
        options, data, graph, checkpoint.origin, {}, factory=factory_for(graph), resumed=True
    )


def sample_pictures(data: PreparedData) -> np.ndarray[Any, np.dtype[np.uint8]]:
    """Training pictures from all over the set, in an order that mixes its classes."""
    count = max(32, SAMPLE_VALUES // int(np.prod(data.preprocessing.input)))
    return data.train.take(np.random.default_rng(0).permutation(len(data.train))[:count])


def _prepare(
    dataset: Dataset,
    preprocessing: Preprocessing,
    options: TrainOptions,
    notify: Callable[[str], None],
) -> PreparedData:
    validation = options.validation
    if validation is None and options.recipe == "tutorial" and not options.patience:
        validation = 0
    data = prepare(
        dataset, preprocessing, validation=validation, limit=options.limit, seed=options.seed,
        notify=notify,
    )  # fmt: skip
    if options.patience and not data.validation:
        raise UsageError("--patience needs a validation split: add --validation 0.2.")
    return data


def _without(weights: Weights, graph: Graph, node: str) -> Weights:
    return {n: value for n, value in weights.items() if graph.parameters[n].node.name != node}
