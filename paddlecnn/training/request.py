"""Turns the arguments of `train` into a job: the data, the network and the given weights."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from paddlecnn.data.appearance import appearance
from paddlecnn.data.dataset import Dataset, with_multi_label
from paddlecnn.data.from_arrays import dataset_from_arrays
from paddlecnn.data.image_set import Notify
from paddlecnn.data.images.decoding import Preprocessing
from paddlecnn.data.prepare import PreparedData, check_trainable, describe, prepare
from paddlecnn.data.record import DataRecord
from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.graph import ops
from paddlecnn.graph.declarations import ModelInfo
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.registry.datasets import LoadedReader, find_reader
from paddlecnn.registry.models import LoadedModel, factory_for, load_model
from paddlecnn.store.limits import check_graph
from paddlecnn.store.model_dir import ModelRecord, read_model
from paddlecnn.store.pretrained import (
    DownloadError,
    find_pretrained,
    load_pretrained,
    pixel_statistics,
)
from paddlecnn.system import quoted
from paddlecnn.training import defaults
from paddlecnn.training.checkpoint import Checkpoint
from paddlecnn.training.config import TrainOptions
from paddlecnn.training.job import Job, training_sample

ModelArgument = str | Callable[..., Any] | None
DataArgument = str | Path | Dataset | tuple[Any, Any] | Mapping[str, tuple[Any, Any]] | None


class Problems:
    """Collects what would stop a run, so that the user can fix it all in one go."""

    def __init__(self) -> None:
        self.found: list[PaddleCNNError] = []

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except PaddleCNNError as error:
            self.found.append(error)

    def report(self, advice: str = "") -> None:
        if len(self.found) == 1 and not advice:
            raise self.found[0]
        if self.found:
            kind = (
                UsageError if all(isinstance(e, UsageError) for e in self.found) else PaddleCNNError
            )
            raise kind("\n\n".join([*map(str, self.found), *filter(None, [advice])]))


class Request:
    """A call to `train`, checked as far as can be without reading data or downloading."""

    def __init__(
        self,
        model: ModelArgument,
        data: DataArgument,
        options: TrainOptions,
        checkpoint: Checkpoint | None,
        problems: Problems,
    ) -> None:
        self.options, self.checkpoint = options, checkpoint
        self.model: LoadedModel | None = None
        self.source: LoadedReader | Dataset | None = None
        if not checkpoint:
            with problems.noted():
                self.model = self._load_model(model)
        with problems.noted():
            self.start = read_model(Path(options.init)) if options.init and not checkpoint else None
        with problems.noted():
            self.source = self._find_data(data)

    def job(self, notify: Notify) -> Job:
        dataset, options, name = self.source, self.options, "arrays"
        if isinstance(dataset, LoadedReader):
            options = replace(options, data=dataset.spec)
            name = dataset.path.resolve().name if dataset.path else dataset.name
            reader, dataset = dataset, dataset.read()
            if dataset.multi_label and self.checkpoint and self.checkpoint.task == "single-label":
                # A checkpoint of format version 1 took `scab rust` for one class.
                dataset = reader.with_multi_label(False).read()
        assert dataset
        check_trainable(dataset)
        describe(dataset, notify)
        if self.checkpoint:
            job = _job_from_checkpoint(self.checkpoint, dataset, options, notify)
        elif self.start:
            job = _job_from_directory(*self.start, dataset, options, notify)
        else:
            job = _job_for_model(self.model, dataset, options, notify)
        return dataclasses.replace(job, data_name=name)

    def _load_model(self, model: ModelArgument) -> LoadedModel | None:
        """None if the network comes from --init, or will be chosen once the data is read."""
        options = self.options
        if options.init:
            return None
        if model is None:
            if options.model_options or options.recipe == "tutorial":
                raise UsageError("-M and --recipe tutorial need a network. Name it with --model.")
            if options.weights_file:
                find_pretrained(None, options.weights_file)
            return None
        if options.fine_tune and not options.pretrained:
            raise UsageError("--fine-tune needs weights to start from: add --pretrained or --init.")
        loaded = load_model(model, self.options.model_options)
        if self.options.recipe == "tutorial" and not loaded.info.tutorial:
            raise UsageError(f"{loaded.name} comes from no tutorial, so leave out --recipe.")
        declared, file = loaded.info.pretrained, self.options.weights_file
        if self.options.pretrained and (file or not declared):  # Neither case downloads.
            find_pretrained(declared, file)
        return loaded

    def _find_data(self, data: DataArgument) -> LoadedReader | Dataset:
        if data is None and self.checkpoint:
            data = self.checkpoint.options.data
            if data is None:
                raise UsageError("This run began on arrays, so give the same `data` to resume it.")
        if data is None and self.options.init:
            raise UsageError("--init needs --data, the images to go on training with.")
        if data is None and not self.model and not self.options.model:
            raise UsageError("Give --data, a folder of images or a name from `paddlecnn datasets`.")
        if data is None:
            data = self.model.info.data if self.model else ModelInfo.data
        if isinstance(data, str | Path):
            return find_reader(data, self.options.data_options).with_multi_label(
                self.options.multi_label
            )
        dataset = data if isinstance(data, Dataset) else dataset_from_arrays(data)
        dataset = with_multi_label(dataset, self.options.multi_label)
        if given := self.options.data_options:
            if given.keys() != {"group"}:
                raise UsageError("For data in memory, the only data option is 'group'.")
            origin = dataclasses.replace(
                dataset.origin, options={**dataset.origin.options, **given}
            )
            return dataclasses.replace(dataset, origin=origin)
        return dataset


def _job_for_model(
    model: LoadedModel | None, dataset: Dataset, options: TrainOptions, notify: Notify
) -> Job:
    looks, chosen = appearance(dataset), model is None
    if model is None:
        options = defaults.choose_model(dataset, looks, options, notify)
        model = load_model(options.model or "")
    options = replace(options, validation=defaults.choose_validation(dataset, options))
    tutorial = model.info.tutorial if options.recipe == "tutorial" else None
    shape = options.input or defaults.choose_input(model, dataset, looks, bool(options.pretrained))
    if options.pretrained and not options.input:
        shape = defaults.shrink_to_time(model, shape, dataset, options, notify)
    model = defaults.size_to_time(model, shape, dataset, options, notify)
    graph = model.build(shape, len(dataset.classes))
    check_graph(graph)
    weights = {}
    if options.pretrained:
        try:
            weights = load_pretrained(model.info.pretrained, options.weights_file, graph, notify)
        except DownloadError as error:
            if not chosen:
                raise
            raise DownloadError(
                f"{error}\nThis command needs no download, but its model is less accurate:\n"
                f"  {_offline_command(options)}"
            ) from None
        if graph.head:  # It was made for other classes, even if there are as many.
            weights = _without_head(weights, graph)

    fit = options.fit or (tutorial.fit if tutorial else "stretch")
    resample = tutorial.resample if tutorial else "bicubic"
    data = _prepare(dataset, Preprocessing(shape, fit, resample), options, notify)
    if tutorial:
        black, white = tutorial.pixels
        mean, std = [-black / (white - black)], [1 / (white - black)]
    elif options.pretrained:
        mean, std = pixel_statistics(model.info.pretrained, shape[0])
    else:
        sample = training_sample(data).transpose(1, 0, 2, 3).reshape(shape[0], -1)
        mean = (sample.mean(axis=1) / 255).tolist()
        std = np.maximum(sample.std(axis=1) / 255, 0.01).tolist()
    origin = {"model": model.name, "model_options": model.options, "plugin": model.distribution}
    graph = graph.normalized(mean, std)
    return Job(options, data, graph, origin, weights, tutorial, model.factory)


def _offline_command(options: TrainOptions) -> str:
    words = ["--model", defaults.SMALL_IMAGE_MODEL, "--data", options.data or "DATA"]
    for name, value in options.data_options.items():
        words += ["-D", f"{name}={value}"]
    if options.multi_label is not None:
        words.append("--multi-label" if options.multi_label else "--no-multi-label")
    return f"paddlecnn train {' '.join(map(quoted, words))}"


def _job_from_directory(
    record: ModelRecord, weights: Weights, dataset: Dataset, options: TrainOptions, notify: Notify
) -> Job:
    """Start from one of the user's own models, with a new head if the classes differ."""
    origin = {key: record.provenance.get(key) for key in ("model", "model_options", "plugin")}
    if options.model and Path(options.model).name != origin["model"]:
        raise UsageError(f"{options.init} holds a {origin['model']}, not a {options.model}.")
    graph, learned = record.graph, record.provenance.get("head_images")
    if not isinstance(learned, int) or not 0 < learned < 2**48:
        learned = record.data.counts.get("train", 1)
    same_classes = tuple(dataset.classes) == record.classes
    if graph.head is graph.nodes[-1] and sorted(dataset.classes) == sorted(record.classes):
        # The head takes the data's order of classes, and the calibration that was found for it.
        order, same_classes = [record.classes.index(name) for name in dataset.classes], True
        names = [parameter.name for parameter in graph.parameters_of(graph.nodes[-1])]
        weights = weights | {n: weights[n][order] / np.float32(record.temperature) for n in names}
    if same_classes and record.task == "multi-label" and options.multi_label is None:
        dataset, options = with_multi_label(dataset, True), replace(options, multi_label=True)
    if not same_classes or dataset.multi_label != (record.task == "multi-label"):
        weights, graph = _without_head(weights, graph), _with_classes(graph, len(dataset.classes))
        learned = 0
        change = "The task differs from that" if same_classes else "The classes differ from those"
        notify(f"{change} of {options.init}, so the head is new.")
    preprocessing = replace(record.preprocessing, fit=options.fit or record.preprocessing.fit)
    data = _prepare(dataset, preprocessing, options, notify, parent=record.data)
    if preprocessing.input[0] == 1 and (looks := appearance(dataset)) and looks.has_colour:
        notify(
            f"{options.init} takes grey images, so these lose their colour. "
            "To use it, train with --model in place of --init."
        )
    return Job(
        options, data, graph, origin, weights, factory=factory_for(graph), own_head_images=learned
    )


def _job_from_checkpoint(
    checkpoint: Checkpoint, dataset: Dataset, options: TrainOptions, notify: Notify
) -> Job:
    data = _prepare(dataset, checkpoint.preprocessing, options, notify, resumed=checkpoint.data)
    if data.record.fingerprint != checkpoint.data.fingerprint:
        then, now = (
            ", ".join(f"{count:,} {split}" for split, count in record.counts.items())
            for record in (checkpoint.data, data.record)
        )
        how = f"It had {then} images, and has {now}" if then != now else "An image or label differs"
        raise PaddleCNNError(
            f"The data, {options.data or 'the arrays'}, has changed since the run began. {how}. "
            "Put it back as it was, or start a new run."
        )
    graph = checkpoint.graph
    return Job(
        options, data, graph, checkpoint.origin, {}, factory=factory_for(graph), resumed=True,
        own_head_images=checkpoint.own_head_images,
    )  # fmt: skip


def _prepare(
    dataset: Dataset,
    preprocessing: Preprocessing,
    options: TrainOptions,
    notify: Notify,
    *,
    parent: DataRecord | None = None,
    resumed: DataRecord | None = None,
) -> PreparedData:
    validation = options.validation
    if validation is None and options.recipe == "tutorial" and not options.patience:
        validation = 0
    data = prepare(
        dataset, preprocessing, validation=validation, limit=options.limit, seed=options.seed,
        parent=parent, resumed=resumed, notify=notify,
    )  # fmt: skip
    if options.patience and not data.validation:
        raise UsageError("--patience needs a validation split: add --validation 0.2.")
    return data


def _without_head(weights: Weights, graph: Graph) -> Weights:
    """All but those that belong to the classes: the head's, and those of any layer after it."""
    if graph.head:
        owners = [node.name for node in graph.nodes[graph.nodes.index(graph.head) :]]
    else:  # An nn.Layer's head is its last part whose weight has a side for the classes.
        (classes,) = graph.shapes[graph.output]
        fitting = [
            n for n, p in graph.parameters.items() if len(p.shape) > 1 and classes in p.shape
        ]
        owners = [name.rpartition(".")[0] for name in fitting[-1:]]
    return {n: value for n, value in weights.items() if n.rpartition(".")[0] not in owners}


def _with_classes(graph: Graph, classes: int) -> Graph:
    head = graph.head or graph.nodes[-1]
    if isinstance(head.op, ops.Linear | ops.Layer):
        size = "classes" if isinstance(head.op, ops.Layer) else "features"
        resized = replace(head, op=replace(head.op, **{size: classes}))
        graph = Graph(graph.input, tuple(resized if n is head else n for n in graph.nodes))
        with suppress(ops.ShapeError):
            if graph.shapes[graph.output] == (classes,):
                return graph
    raise UsageError(
        "The classes differ from those of the --init model, and it does not end in a linear layer "
        "that could be replaced. Train it anew with --model."
    )
