"""Scores a trained model on images that it was not trained on."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from paddlecnn.data.dataset import Dataset
from paddlecnn.data.heldout import HeldOut, held_out, reporting_split
from paddlecnn.data.image_set import ImageSet, Notify
from paddlecnn.data.locations import recall
from paddlecnn.errors import PaddleCNNError
from paddlecnn.inference.classifier import Classifier
from paddlecnn.inference.streaming import batch_size
from paddlecnn.registry import finder
from paddlecnn.registry.datasets import LoadedReader, find_reader, takes_path
from paddlecnn.results import Evaluation


def images_to_score(
    model: Classifier, data: str | Path | None, options: Mapping[str, object], notify: Notify
) -> HeldOut:
    """The held-out images of `data`, or else of the data that the model was trained on."""
    record = model.record.data
    reader = reader_for(model, data, options)
    same_place = reader.path is not None and reader.spec == recall(record)
    dataset = reader.read_for(model.classes, model.multi_label)
    held = held_out(
        dataset, record, model.classes, model.preprocessing, notify, same_place=same_place
    )
    name = reader.path.resolve().name if reader.path else dataset.origin.reader
    return replace(held, data_name=name, part=_part_in_words(dataset, held.images))


def reader_for(
    model: Classifier, data: str | Path | None, options: Mapping[str, object]
) -> LoadedReader:
    """The reader of `data`, or else of the data that the model was trained on."""
    record = model.record.data
    if data is None:
        data, options = recall(record) or _named_set(record.reader), {**record.options, **options}
    if data is None:
        raise PaddleCNNError(
            f"This machine has no note of where the data of {model.folder} is (it was read by "
            f"'{record.reader}'). Name the labelled images with --data NAME_OR_PATH."
        )
    return find_reader(data, options)


def _part_in_words(dataset: Dataset, scored: ImageSet) -> str:
    if split := reporting_split(dataset):
        return f"its {split} split"
    total = len(dataset.splits["train"]) - len(scored.unreadable)
    if len(scored) == total:
        return "all its images"
    return f"{len(scored):,} of its {total:,} images, which were not trained on"


def _named_set(reader: str) -> str | None:
    """The name may come from a stranger's model.json, so it must never be taken for a path."""
    plugins = finder.named("reader", reader)
    return reader if plugins and not takes_path(plugins[0].load()) else None


def evaluate(model: Classifier, image_set: ImageSet) -> Evaluation:
    size, total = batch_size(model.preprocessing), len(image_set)
    batches = (image_set.take(slice(start, start + size)) for start in range(0, total, size))
    rows = np.concatenate([model.probabilities(images, total) for images in batches])
    return model.record.decision.evaluate(model.classes, image_set.truth, rows, image_set.groups)
