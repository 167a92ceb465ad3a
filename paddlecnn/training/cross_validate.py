"""Judges every image of a data set by a head that was fitted without it, for `data audit`."""

from typing import NamedTuple

import numpy as np

from paddlecnn.backend.runtime.devices import choose_place
from paddlecnn.data.appearance import appearance
from paddlecnn.data.dataset import Dataset
from paddlecnn.data.groups import Relations, relate, signatures_of
from paddlecnn.data.image_set import ImageSet, Notify, load, load_settled, report_unreadable
from paddlecnn.data.images.decoding import Preprocessing
from paddlecnn.data.prepare import check_trainable
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.readout import add_readout
from paddlecnn.plurals import counted
from paddlecnn.registry.models import load_model
from paddlecnn.store.pretrained import load_pretrained, pixel_statistics
from paddlecnn.tasks import Floats, softmax
from paddlecnn.training.config import TrainOptions
from paddlecnn.training.defaults import PHOTO_MODEL, choose_input
from paddlecnn.training.features import FeatureExtractor
from paddlecnn.training.head import MOST_IMAGES_FOR_GRIDS, HeadFitter
from paddlecnn.unsure import held_out_similarities


class CrossValidation(NamedTuple):
    splits: dict[str, ImageSet]
    """The readable images. The arrays have a row for each, one split after another."""
    relations: Relations
    probabilities: Floats
    similarities: Floats
    """The cosine of each image's features to the nearest class mean."""


def cross_validate(dataset: Dataset, place: str, notify: Notify) -> CrossValidation:
    """This uses the network and the cached features of `train` with no options."""
    if dataset.multi_label:
        raise PaddleCNNError(
            "`data audit` needs one label for each image, and this data is multi-label. Train on "
            "it, and `paddlecnn eval MODEL_DIR --report FILE` shows the most confident mistakes."
        )
    check_trainable(dataset)
    model, classes = load_model(PHOTO_MODEL), len(dataset.classes)
    shape = choose_input(model, dataset, appearance(dataset), pretrained=True)
    graph = model.build(shape, classes)
    weights = load_pretrained(model.info.pretrained, None, graph, notify)
    graph = graph.normalized(*pixel_statistics(model.info.pretrained, shape[0]))
    place = choose_place(place)

    train, preprocessing = load_settled(dataset, Preprocessing(shape), notify)
    others = (name for name, samples in dataset.splits.items() if samples and name != "train")
    splits = {"train": train} | {n: load(dataset, n, preprocessing, notify) for n in others}
    for name, images in splits.items():
        report_unreadable(images, name, notify)
    relations = relate(dataset, splits, np.concatenate([*map(signatures_of, splits.values())]))
    labels = np.concatenate([images.labels for images in splits.values()])

    readout = add_readout(graph, grids=len(labels) <= MOST_IMAGES_FOR_GRIDS)
    extractor = FeatureExtractor(readout.graph, weights, TrainOptions(), place, notify)
    parts = [extractor.look_up(images) for images in splits.values()]
    if missing := sum(part.missing for part in parts):
        notify(f"Computing the features of {counted(missing, 'image')}, which go into the cache.")
    for part in parts:
        list(part.compute())
    features, groups = np.concatenate([part.values for part in parts]), relations.groups()
    fitter = HeadFitter(readout, features, labels, groups, classes, balanced=True)
    head = fitter.fit(np.ones(len(labels), np.bool_))
    deepest = features[:, next(iter(readout.columns.values()))]
    similarities = held_out_similarities(deepest, labels, groups)
    return CrossValidation(splits, relations, softmax(head.held_out), similarities)
