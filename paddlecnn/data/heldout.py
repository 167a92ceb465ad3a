"""Which pictures a trained model may fairly be scored on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from paddlecnn.data.dataset import Dataset, listed
from paddlecnn.data.decode import Preprocessing
from paddlecnn.data.pictures import Notify, Pictures, load, report_unreadable
from paddlecnn.data.record import TRAINED_SAMPLE, DataRecord, unpacked
from paddlecnn.errors import PaddleCNNError

_STRAY_SHARE = 0.02  # New data often has a few copies of old pictures, and is new all the same.


def reporting_split(dataset: Dataset) -> str | None:
    """The data set's own split to report on. A lone validation split serves."""
    return next((name for name in ("test", "validation") if dataset.splits.get(name)), None)


def held_out(
    dataset: Dataset,
    record: DataRecord,
    classes: Sequence[str],
    preprocessing: Preprocessing,
    notify: Notify,
) -> Pictures:
    """The pictures that `eval` scores, labelled by the model's classes.

    They are the data's own test split; or those that the run set aside, if the model was trained
    on this data; or else all of it.
    """
    for note in dataset.notes:
        notify(note)
    split = reporting_split(dataset)
    if not dataset.splits.get(split or "train"):
        raise PaddleCNNError(f"Found {dataset.layout}, but no pictures to score.")
    pictures = load(dataset, split or "train", preprocessing, notify)
    report_unreadable(pictures, split or "given", notify)
    recorded, expected = _recorded(pictures, record), len(unpacked(record.held_out))
    whole = 0 < expected == recorded.sum()
    seen, share = _trained_on(pictures, record)

    if split and whole and not recorded.all():
        notify(f"Scoring the {expected:,} of {len(pictures):,} {split} pictures that the run used.")
        pictures = pictures.subset(recorded)
    elif split:
        if share > _STRAY_SHARE:
            notify(f"About {share:.0%} of the {split} pictures were trained on, which flatters.")
    elif recorded.any() and (share > _STRAY_SHARE or (whole and seen.any())):
        notify(f"Scoring {recorded.sum():,} of the {expected:,} pictures that the run set aside.")
        pictures = pictures.subset(recorded)
    elif share > _STRAY_SHARE:
        raise PaddleCNNError(
            f"The model was trained on about {share:.0%} of these pictures, and none of its test "
            "pictures is among them. Give data that has a test split, or new pictures."
        )
    elif seen.any():
        notify(f"Leaving out {seen.sum():,} pictures that the model was trained on.")
        pictures = pictures.subset(~seen)
    return _relabelled(pictures, dataset.classes, classes)


def _recorded(pictures: Pictures, record: DataRecord) -> NDArray[np.bool_]:
    """Which pictures the run tested on. One that has since been copied still counts once."""
    left = Counter(unpacked(record.held_out).tolist())
    found = np.isin(pictures.hashes, unpacked(record.held_out))
    for index in np.flatnonzero(found):
        content = int(pictures.hashes[index])
        found[index] = left[content] > 0
        left[content] -= 1
    return found


def _trained_on(pictures: Pictures, record: DataRecord) -> tuple[NDArray[np.bool_], float]:
    """The pictures known to have been trained on, and an estimate of the share that was."""
    trained = unpacked(record.trained)
    seen = np.isin(pictures.hashes, trained)
    # The record has every hash up to its last, so the pictures in that range are a fair sample.
    sampled = len(trained) >= TRAINED_SAMPLE
    checked = (pictures.hashes <= trained[-1]).sum() if sampled else len(pictures)
    return seen, float(seen.sum() / max(checked, 1))


def _relabelled(pictures: Pictures, names: Sequence[str], classes: Sequence[str]) -> Pictures:
    index = {name: label for label, name in enumerate(classes)}
    if unknown := [names[i] for i in np.unique(pictures.labels) if names[i] not in index]:
        raise PaddleCNNError(
            f"The data has pictures of {listed(unknown)}, but the model knows only "
            f"{listed(classes)}. Correct the name, or remove those pictures."
        )
    mapping = np.array([index.get(name, -1) for name in names], np.int64)
    return replace(pictures, labels=mapping[pictures.labels])
