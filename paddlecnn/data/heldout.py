"""Which images a trained model may fairly be scored on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from paddlecnn.data import caveats
from paddlecnn.data.dataset import Dataset, listed
from paddlecnn.data.groups import relate, signatures_of
from paddlecnn.data.image_set import ImageSet, Notify, load, report_unreadable
from paddlecnn.data.images.decoding import Preprocessing
from paddlecnn.data.memory import STRAY_SHARE, Mask, Recognized, unpacked
from paddlecnn.data.record import DataRecord
from paddlecnn.data.signatures import Signatures
from paddlecnn.errors import PaddleCNNError
from paddlecnn.plurals import counted


@dataclass(frozen=True)
class HeldOut:
    images: ImageSet
    """They are labelled by the model's classes."""
    is_clean: Mask
    """The images that have no copy or look-alike among the model's training images."""
    caveats: list[str]
    data_name: str = ""
    part: str = ""
    """Which part of that data the images are, in words for a report."""


def reporting_split(dataset: Dataset) -> str | None:
    """The data set's own split to report on. A lone validation split serves."""
    return next((name for name in ("test", "validation") if dataset.splits.get(name)), None)


def held_out(
    dataset: Dataset,
    record: DataRecord,
    classes: Sequence[str],
    preprocessing: Preprocessing,
    notify: Notify,
    *,
    same_place: bool = False,
) -> HeldOut:
    """The images that `eval` scores.

    They are the data's own test split; or those that the run set aside, if the model was trained
    on this data; or else all of it. `same_place` says that the run read its data from here.
    """
    for note in dataset.notes:
        notify(note)
    split = reporting_split(dataset)
    if not dataset.splits.get(split or "train"):
        raise PaddleCNNError(f"Found {dataset.layout}, but no images to score.")
    images = load(dataset, split or "train", preprocessing, notify)
    report_unreadable(images, split or "given", notify)
    if record.as_tested(images.hashes) is not None:
        return _as_the_run_did(_relabelled(images, dataset.classes, classes), record)

    signatures = signatures_of(images)
    seen = record.seen.recognize(images.hashes, signatures)
    chosen = np.ones(len(images), np.bool_)
    if not split:
        chosen = _not_trained_on(images, signatures, record, seen, same_place, notify)
    scored = _relabelled(images.subset(chosen), dataset.classes, classes)
    said = []
    if unknown := _unknown(images, dataset.classes, classes):
        said.append(f"The model does not know {listed(unknown)}, so those images were not scored.")
    if record.as_tested(scored.hashes) is not None:
        return _as_the_run_did(scored, record, said)

    if split and seen.share > STRAY_SHARE and not record.seen.is_whole:
        said.append(
            f"About {seen.share:.0%} of these images were in the training set, so this accuracy is "
            "too high. The model remembers only a sample of that set, and cannot name them all."
        )
    elif seen.related[chosen].any():
        said.append(caveats.already_seen(seen.related[chosen], "the model", "images"))
    groups = relate(dataset, {"test": images}, signatures).groups()
    return HeldOut(replace(scored, groups=groups[chosen]), ~seen.related[chosen], said)


def _as_the_run_did(images: ImageSet, record: DataRecord, said: Sequence[str] = ()) -> HeldOut:
    """The run compared its test images with all the others, and by their names too."""
    rows = record.as_tested(images.hashes)
    assert rows is not None
    images = replace(images, groups=rows["group"].astype(np.int64))
    return HeldOut(images, rows["clean"], [*record.caveats, *said])


def _not_trained_on(
    images: ImageSet,
    signatures: Signatures,
    record: DataRecord,
    seen: Recognized,
    same_place: bool,
    notify: Notify,
) -> Mask:
    """The images to score, of data that has no splits."""
    recorded, expected = _recorded(images, record), len(unpacked(record.held_out))
    whole = 0 < expected == recorded.sum()
    if not whole and record.held_out_memory:  # The files may have been saved again.
        recorded |= (
            record.held_out_memory.recognize(images.hashes, signatures).copies & ~seen.copies
        )
    # A model of format version 1 does not know a file that was saved again.
    unsure = same_place and record.memory is None
    if recorded.any() and (seen.share > STRAY_SHARE or unsure or (whole and seen.copies.any())):
        part = "" if recorded.sum() == expected else f"{recorded.sum():,} of "
        notify(f"Scoring {part}the {counted(expected, 'image')} that the run set aside.")
        return recorded
    if seen.share > STRAY_SHARE:
        raise PaddleCNNError(
            f"The model was trained on about {seen.share:.0%} of these images, and none of its "
            "test images is among them. Give data that has a test split, or new images."
        )
    if unsure:
        raise PaddleCNNError(
            "The model was trained on this folder, and the files have changed since, so its test "
            "images cannot be told from its training images. Give --data a folder of new images."
        )
    if seen.copies.any():
        notify(f"Leaving out {counted(seen.copies.sum(), 'image')} that the model was trained on.")
    return ~seen.copies


def _recorded(images: ImageSet, record: DataRecord) -> Mask:
    """Which images the run tested on. One that has since been copied still counts once."""
    left = Counter(unpacked(record.held_out).tolist())
    found = np.isin(images.hashes, unpacked(record.held_out))
    for index in np.flatnonzero(found):
        content = int(images.hashes[index])
        found[index] = left[content] > 0
        left[content] -= 1
    return found


def _unknown(images: ImageSet, names: Sequence[str], classes: Sequence[str]) -> list[str]:
    known = set(classes)
    return [names[label] for label in images.used_classes if names[label] not in known]


def _relabelled(images: ImageSet, names: Sequence[str], classes: Sequence[str]) -> ImageSet:
    if unknown := _unknown(images, names, classes):
        raise PaddleCNNError(
            f"The data has images of {listed(unknown)}, but the model knows only "
            f"{listed(classes)}. Correct the name, or remove those images."
        )
    index = {name: label for label, name in enumerate(classes)}
    mapping = np.array([index.get(name, -1) for name in names], np.int64)
    if images.tags is None:
        return replace(images, labels=mapping[images.labels])
    tags = np.zeros((len(images), len(classes)), bool)
    tags[:, mapping[mapping >= 0]] = images.tags[:, mapping >= 0]
    return replace(images, labels=np.maximum(mapping[images.labels], 0), tags=tags)
