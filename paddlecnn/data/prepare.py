"""From a reader's data set to the train, validation and test images of a run."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from paddlecnn.data.arrays import ArraySamples
from paddlecnn.data.dataset import Dataset, listed
from paddlecnn.data.hashing import text_hash
from paddlecnn.data.heldout import reporting_split
from paddlecnn.data.image_set import ImageSet, Indices, Notify, labels_of, load, report_unreadable
from paddlecnn.data.images.decoding import Preprocessing
from paddlecnn.data.images.formats import depth_for
from paddlecnn.data.record import DataRecord, make_record
from paddlecnn.data.splits import bundles, choose
from paddlecnn.errors import PaddleCNNError, UsageError

SHARE = 0.1
LEAST_VALIDATION = 100
"""Fewer images than this are too few to choose anything by."""
MOST_VALIDATION = 1000


@dataclass(frozen=True)
class PreparedData:
    classes: list[str]
    preprocessing: Preprocessing
    mirror: bool
    train: ImageSet
    validation: ImageSet | None
    test: ImageSet
    record: DataRecord


def prepare(
    dataset: Dataset,
    preprocessing: Preprocessing,
    *,
    validation: float | None = None,
    test: float = SHARE,
    limit: int | None = None,
    seed: int = 0,
    notify: Notify = lambda message: None,
) -> PreparedData:
    """Decode a data set, and make the splits that it lacks.

    `validation` is the share to set aside: 0 for none, or None for a tenth, between 100 and 1,000
    images or else none. `test` is the share to set aside if the data has no test split.
    `limit` is the number of training images.
    """
    if validation is not None and not 0 <= validation < 1:
        raise UsageError(f"--validation is a share from 0 up to 1, such as 0.1, not {validation}.")
    check_trainable(dataset)
    describe(dataset, notify)
    # The splits of the data set's own that serve this run, by what they serve as.
    own = {"test": name} if (name := reporting_split(dataset)) else {}
    if validation != 0 and name == "test" and dataset.splits.get("validation"):
        own["validation"] = "validation"
    share = 0 if "validation" in own else validation

    total = len(dataset.splits["train"])
    limit = limit if limit and limit < total else None
    wanted = _sizes_for_limit(limit, share, 0 if "test" in own else test, dataset) if limit else {}
    chosen = shrunk(dataset, "train", limit + sum(wanted.values()), seed) if limit else None
    train, preprocessing = load_settled(dataset, preprocessing, notify, chosen)
    report_unreadable(train, "train", notify)

    held = {}
    for role, name in own.items():
        count = round(len(dataset.splits[name]) * (limit or total) / total)
        part = shrunk(dataset, name, max(count, len(dataset.classes)), seed)
        held[role] = load(dataset, name, preprocessing, notify, part)
        report_unreadable(held[role], name, notify)
        _report_leak(train, held[role], name, notify)
    if chosen is None:
        wanted = {} if "test" in own else {"test": _test_size(len(train), test, dataset)}
        wanted["validation"] = _validation_size(len(train) - sum(wanted.values()), share)
    for role, count in wanted.items():
        train, aside = set_aside(train, count, seed)
        if len(aside):
            held[role] = aside
    if "test" not in held:
        raise PaddleCNNError(
            "No image can be set aside for testing, since each class needs all that it has. "
            "Add more images that are not copies of each other, or a test split."
        )
    if limit and len(train) > limit:
        train = train.subset(choose(np.arange(len(train), dtype="u8"), train.labels, limit, seed))

    splits = {"train": train, **dict(sorted(held.items(), reverse=True))}
    origins = {role: "" if own.get(role) == role else " (set aside)" for role in held}
    if own.get("test") == "validation":
        origins["test"] = " (the validation split)"
    sizes = (f"{len(part):,} {role}{origins.get(role, '')}" for role, part in splits.items())
    notify(f"Images: {', '.join(sizes)}.")
    contents = {role: (part.hashes, part.labels) for role, part in splits.items()}
    record = make_record(dataset, contents, own_test_split="test" in own and not limit)
    return PreparedData(
        list(dataset.classes), preprocessing, dataset.mirror,
        train, held.get("validation"), held["test"], record,
    )  # fmt: skip


def check_trainable(dataset: Dataset) -> None:
    if not dataset.splits.get("train"):
        raise PaddleCNNError(f"Found {dataset.layout}, but no images to train on.")
    used = np.unique(labels_of(dataset.splits["train"], dataset))
    if len(used) < 2:
        raise PaddleCNNError(
            f"Found {dataset.layout} with only one class, '{dataset.classes[used[0]]}'. "
            "A classifier needs at least two: put each class's images in a folder of its own, "
            "or, if the classes are inside that one, give it as the data."
        )


def describe(dataset: Dataset, notify: Notify) -> None:
    notify(
        f"Found {dataset.layout}, with {len(dataset.classes):,} classes: {listed(dataset.classes)}."
    )
    for note in dataset.notes:
        notify(note)
    used = set(labels_of(dataset.splits.get("train", ()), dataset).tolist())
    if empty := [name for label, name in enumerate(dataset.classes) if label not in used]:
        notify(f"There are no training images of {listed(empty)}.")


def load_settled(
    dataset: Dataset, preprocessing: Preprocessing, notify: Notify, chosen: Indices | None = None
) -> tuple[ImageSet, Preprocessing]:
    """The training images, and the preprocessing with the depth that they need."""
    images = load(dataset, "train", preprocessing, notify, chosen)
    if not images.peak or preprocessing.depth:
        return images, preprocessing
    preprocessing = replace(preprocessing, depth=depth_for(images.peak))
    notify(f"The 16-bit images reach {images.peak:,}: read as {preprocessing.depth}-bit data.")
    return load(dataset, "train", preprocessing, notify, chosen), preprocessing


def set_aside(images: ImageSet, count: int, seed: int) -> tuple[ImageSet, ImageSet]:
    """The rest, and about `count` images that share no copy or group with the rest."""
    if not count:
        return images, images.subset(np.arange(0))
    names = bundles(images.hashes, images.groups)
    aside = choose(names, images.labels, count, seed, leave_one=True)
    return images.subset(~aside), images.subset(aside)


def _test_size(total: int, share: float, dataset: Dataset) -> int:
    """The share, or up to twice that if it gives each class an image."""
    return max(1, round(total * share), min(len(dataset.classes), int(total * share * 2)))


def _validation_size(total: int, share: float | None) -> int:
    if share is not None:
        return max(1, round(total * share)) if share else 0
    count = min(round(total * SHARE), MOST_VALIDATION)
    return count if count >= LEAST_VALIDATION else 0


def _sizes_for_limit(
    limit: int, share: float | None, test: float, dataset: Dataset
) -> dict[str, int]:
    """How many images to take besides the `limit`, so that the usual shares leave that many."""
    validation = _validation_size(round(limit / (1 - (SHARE if share is None else share))), share)
    sizes = (
        {"test": _test_size(round((limit + validation) / (1 - test)), test, dataset)}
        if test
        else {}
    )
    return sizes | {"validation": validation}


def shrunk(dataset: Dataset, split: str, count: int, seed: int) -> Indices | None:
    """Which samples of a split to keep, or None for all. No file is read to decide."""
    samples = dataset.splits[split]
    if count >= len(samples):
        return None
    if isinstance(samples, ArraySamples):
        names = np.arange(len(samples), dtype=np.uint64)
    else:
        names = np.array([text_hash(sample.id) for sample in samples], np.uint64)
    return np.flatnonzero(choose(names, labels_of(samples, dataset), count, seed))


def _report_leak(train: ImageSet, other: ImageSet, split: str, notify: Notify) -> None:
    if shared := int(np.isin(other.hashes, train.hashes).sum()):
        notify(
            f"{shared:,} of the {len(other):,} {split} images are copies of training images, "
            "which flatters the score. `paddlecnn data check` lists them."
        )
