"""What a reader promises, a function for each promise."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from paddlecnn.data.dataset import Dataset, Sample, listed
from paddlecnn.data.image_set import class_counts, labels_of, tags_of
from paddlecnn.data.images.decoding import BadImage, Preprocessing, decode
from paddlecnn.data.prepare import check_trainable
from paddlecnn.testing.subjects import CheckFailed, ReaderSubject

MOST_DECODED = 100
"""How many images of each split are decoded, at even steps through it."""
THUMBNAIL = Preprocessing((3, 16, 16))


def gives_valid_images(subject: ReaderSubject) -> None:
    with subject.opened() as reader:
        for sample in _spread(reader.read()):
            _pixels(sample)


def gives_valid_labels(subject: ReaderSubject) -> None:
    with subject.opened() as reader:
        dataset = reader.read()
        check_trainable(dataset)
        for samples in dataset.splits.values():
            labels_of(samples, dataset)
            tags_of(samples, dataset)


def repeats_itself(subject: ReaderSubject) -> None:
    with subject.opened() as reader:
        first, second = _contents(reader.read()), _contents(reader.read())
    if changed := [part for part in first if first[part] != second[part]]:
        raise CheckFailed(
            f"Two readings gave different {' and '.join(changed)}. Sort what is listed, seed what "
            "is drawn, and leave shuffling to paddlecnn."
        )


def has_the_same_classes_in_all_splits(subject: ReaderSubject) -> None:
    with subject.opened() as reader:
        dataset = reader.read()
        counts = {name: class_counts(part, dataset) for name, part in dataset.splits.items()}
    used = {name: set(numbers.nonzero()[0].tolist()) for name, numbers in counts.items()}
    for split, labels in used.items():
        if unseen := sorted(labels - used.get("train", set())):
            raise CheckFailed(
                f"The {split} split has {listed([dataset.classes[n] for n in unseen])}, which the "
                "train split lacks. Dataset.from_names matches splits by name."
            )


def recognises_its_own_data(subject: ReaderSubject) -> None:
    """A reader that recognises paths at all knows the data it reads, and no empty folder."""
    with subject.opened() as reader, TemporaryDirectory() as empty:
        recognises = reader.info.recognises
        with reader.plugin.author.blamed():
            missed = recognises and reader.path and not recognises(reader.path)
            greedy = recognises and recognises(Path(empty))
    if missed or greedy:
        answer = f"no to {reader.path}" if missed else "yes to an empty folder"
        raise CheckFailed(f"Its `recognises` says {answer}.")


READER_CHECKS = (
    gives_valid_images,
    gives_valid_labels,
    repeats_itself,
    has_the_same_classes_in_all_splits,
    recognises_its_own_data,
)


def _spread(dataset: Dataset) -> Iterator[Sample]:
    for samples in dataset.splits.values():
        for index in np.linspace(0, len(samples) - 1, min(len(samples), MOST_DECODED), dtype=int):
            if not isinstance(sample := samples[int(index)], Sample):
                raise CheckFailed(f"A split must hold Samples, not {type(sample).__name__}.")
            yield sample


def _pixels(sample: Sample) -> bytes:
    try:
        return decode(sample.source, THUMBNAIL).tobytes()
    except BadImage as error:
        raise CheckFailed(f"Sample {sample.id} is no image: {error.reason}.") from None


def _contents(dataset: Dataset) -> dict[str, object]:
    splits = dataset.splits.items()
    return {
        "classes": list(dataset.classes),
        "samples": {
            name: [(s.id, s.label, s.tags, s.group) for s in part] for name, part in splits
        },
        "images": [_pixels(sample) for sample in _spread(dataset)],
    }
