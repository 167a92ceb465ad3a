"""Which images a trained model may fairly be scored on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from paddlecnn.data.dataset import Dataset, listed
from paddlecnn.data.image_set import ImageSet, Notify, load, report_unreadable
from paddlecnn.data.images.decoding import Preprocessing
from paddlecnn.data.record import TRAINED_SAMPLE, DataRecord, unpacked
from paddlecnn.errors import PaddleCNNError

_STRAY_SHARE = 0.02  # New data often has a few copies of old images, and is new all the same.


def reporting_split(dataset: Dataset) -> str | None:
    """The data set's own split to report on. A lone validation split serves."""
    return next((name for name in ("test", "validation") if dataset.splits.get(name)), None)


def held_out(
    dataset: Dataset,
    record: DataRecord,
    classes: Sequence[str],
    preprocessing: Preprocessing,
    notify: Notify,
) -> ImageSet:
    """The images that `eval` scores, labelled by the model's classes.

    They are the data's own test split; or those that the run set aside, if the model was trained
    on this data; or else all of it.
    """
    for note in dataset.notes:
        notify(note)
    split = reporting_split(dataset)
    if not dataset.splits.get(split or "train"):
        raise PaddleCNNError(f"Found {dataset.layout}, but no images to score.")
    images = load(dataset, split or "train", preprocessing, notify)
    report_unreadable(images, split or "given", notify)
    recorded, expected = _recorded(images, record), len(unpacked(record.held_out))
    whole = 0 < expected == recorded.sum()
    seen, share = _trained_on(images, record)

    if split and whole and not recorded.all():
        notify(f"Scoring the {expected:,} of {len(images):,} {split} images that the run used.")
        images = images.subset(recorded)
    elif split:
        if share > _STRAY_SHARE:
            notify(f"About {share:.0%} of the {split} images were trained on, which flatters.")
    elif recorded.any() and (share > _STRAY_SHARE or (whole and seen.any())):
        notify(f"Scoring {recorded.sum():,} of the {expected:,} images that the run set aside.")
        images = images.subset(recorded)
    elif share > _STRAY_SHARE:
        raise PaddleCNNError(
            f"The model was trained on about {share:.0%} of these images, and none of its test "
            "images is among them. Give data that has a test split, or new images."
        )
    elif seen.any():
        notify(f"Leaving out {seen.sum():,} images that the model was trained on.")
        images = images.subset(~seen)
    return _relabelled(images, dataset.classes, classes)


def _recorded(images: ImageSet, record: DataRecord) -> NDArray[np.bool_]:
    """Which images the run tested on. One that has since been copied still counts once."""
    left = Counter(unpacked(record.held_out).tolist())
    found = np.isin(images.hashes, unpacked(record.held_out))
    for index in np.flatnonzero(found):
        content = int(images.hashes[index])
        found[index] = left[content] > 0
        left[content] -= 1
    return found


def _trained_on(images: ImageSet, record: DataRecord) -> tuple[NDArray[np.bool_], float]:
    """The images known to have been trained on, and an estimate of the share that was."""
    trained = unpacked(record.trained)
    seen = np.isin(images.hashes, trained)
    # The record has every hash up to its last, so the images in that range are a fair sample.
    sampled = len(trained) >= TRAINED_SAMPLE
    checked = (images.hashes <= trained[-1]).sum() if sampled else len(images)
    return seen, float(seen.sum() / max(checked, 1))


def _relabelled(images: ImageSet, names: Sequence[str], classes: Sequence[str]) -> ImageSet:
    index = {name: label for label, name in enumerate(classes)}
    if unknown := [names[i] for i in np.unique(images.labels) if names[i] not in index]:
        raise PaddleCNNError(
            f"The data has images of {listed(unknown)}, but the model knows only "
            f"{listed(classes)}. Correct the name, or remove those images."
        )
    mapping = np.array([index.get(name, -1) for name in names], np.int64)
    return replace(images, labels=mapping[images.labels])
