"""From a reader's data set to the train, validation and test images of a run."""

from dataclasses import dataclass, replace

import numpy as np

from paddlecnn.data import caveats
from paddlecnn.data.arrays import ArraySamples
from paddlecnn.data.dataset import Dataset, listed
from paddlecnn.data.division import Divider
from paddlecnn.data.groups import Relations, relate, signatures_of
from paddlecnn.data.hashing import text_hash
from paddlecnn.data.heldout import reporting_split
from paddlecnn.data.image_set import (
    ImageSet,
    Indices,
    Notify,
    class_counts,
    labels_of,
    load,
    load_settled,
    report_unreadable,
)
from paddlecnn.data.images.decoding import Preprocessing
from paddlecnn.data.memory import Mask
from paddlecnn.data.parentage import Parentage
from paddlecnn.data.record import DataRecord, make_record
from paddlecnn.data.splits import choose
from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.plurals import counted
from paddlecnn.tasks import MULTI_LABEL, SINGLE_LABEL, Task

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
    test_is_clean: Mask
    """The test images with no relative in training, in validation or in the parent's training."""
    train_seen_by_parent: Mask
    """The training images that the `--init` model may have been trained on."""

    @property
    def task(self) -> Task:
        return SINGLE_LABEL if self.train.tags is None else MULTI_LABEL

    @property
    def caveats(self) -> list[str]:
        """Whole sentences about what makes the test accuracy doubtful."""
        return list(self.record.caveats)


def prepare(
    dataset: Dataset,
    preprocessing: Preprocessing,
    *,
    validation: float | None = None,
    test: float = SHARE,
    limit: int | None = None,
    seed: int = 0,
    parent: DataRecord | None = None,
    resumed: DataRecord | None = None,
    notify: Notify = lambda message: None,
) -> PreparedData:
    """Decode a data set, and make the splits that it lacks, keeping related images together.

    `validation` is the share to set aside: 0 for none, or None for a tenth, between 100 and 1,000
    images or else none. `test` is the share to set aside if the data has no test split.
    `limit` is the number of training images. `parent` is the record of the model that the run
    starts from. `resumed` is the record in a checkpoint, whose splits are then made again.
    """
    if validation is not None and not 0 <= validation < 1:
        raise UsageError(f"--validation is a share from 0 up to 1, such as 0.1, not {validation}.")
    check_trainable(dataset)
    # The splits of the data set's own that serve this run, by what they serve as.
    own = {"test": name} if (name := reporting_split(dataset)) else {}
    if validation != 0 and name == "test" and dataset.splits.get("validation"):
        own["validation"] = "validation"
    share = 0 if "validation" in own else validation
    test = 0 if "test" in own else test

    limit = limit if limit and limit < len(dataset.splits["train"]) else None
    wanted = _sizes_for_limit(limit, share, test, dataset) if limit else {}
    chosen = shrunk(dataset, "train", limit + sum(wanted.values()), seed) if limit else None
    pool, preprocessing = load_settled(dataset, preprocessing, notify, chosen)
    report_unreadable(pool, "train", notify)
    given = {"train": pool}
    for role, name in own.items():
        given[role] = _load_own(dataset, name, preprocessing, limit, seed, notify)

    # From here on, images are numbered as `relations` numbers them, with the pool first.
    signatures = np.concatenate([signatures_of(images) for images in given.values()])
    relations = relate(dataset, given, signatures)
    parentage = Parentage.find(relations, signatures, parent, resumed)
    groups = relations.groups()
    given = {
        name: replace(given[name], groups=groups[rows]) for name, rows in relations.rows.items()
    }
    divider = Divider(dataset, given["train"], parentage, seed, resumed)
    rows = dict(relations.rows)
    if test:
        count = _test_size(len(pool), test, dataset) if chosen is None else wanted["test"]
        rows["test"] = divider.take("test", count)
        _check_test(rows["test"])
    count = _validation_size(len(divider.left), share) if chosen is None else wanted["validation"]
    if len(aside := divider.take("validation", count, optional=share is None)):
        rows["validation"] = aside
    rows["train"] = divider.left
    if limit and len(divider.left) > limit:
        names = np.arange(len(divider.left), dtype="u8")
        rows["train"] = divider.left[choose(names, pool.labels[divider.left], limit, seed)]

    rows = {role: rows[role] for role in ("train", "validation", "test") if role in rows}
    splits = {
        role: given[role] if role in own else given["train"].subset(rows[role]) for role in rows
    }
    clean, doubts = _judge_test(relations, rows, parentage)
    doubts += caveats.untested(
        dataset.classes, splits["train"].used_classes, splits["test"].used_classes
    )
    record = make_record(
        dataset, splits, {role: signatures[rows[role]] for role in rows},
        set_aside=[role for role in rows if role not in own], limited=bool(limit),
        clean=clean, parent=parentage.memory, caveats=doubts,
    )  # fmt: skip
    if resumed and resumed.memory and resumed.fingerprint == record.fingerprint:
        record = resumed  # It was made with the parent's whole record at hand.
        if (tested := record.as_tested(splits["test"].hashes)) is not None:
            clean = tested["clean"]

    for sentence in (
        *(
            ()
            if dataset.multi_label
            else caveats.label_problems(dataset.classes, pool.hashes, pool.labels)
        ),
        *caveats.grouping(relations, given["train"].groups),
        _sizes(splits, own),
        *_validation_leak(relations, rows),
        *map(caveats.Caveat, record.caveats),
    ):
        notify(sentence)
    return PreparedData(
        list(dataset.classes), preprocessing, dataset.mirror,
        splits["train"], splits.get("validation"), splits["test"], record,
        clean, parentage.seen[rows["train"]],
    )  # fmt: skip


def _load_own(
    dataset: Dataset,
    split: str,
    preprocessing: Preprocessing,
    limit: int | None,
    seed: int,
    notify: Notify,
) -> ImageSet:
    """One of the data's own splits, shrunk as much as `limit` shrinks the training split."""
    total = len(dataset.splits["train"])
    count = round(len(dataset.splits[split]) * (limit or total) / total)
    chosen = shrunk(dataset, split, max(count, len(dataset.classes)), seed)
    images = load(dataset, split, preprocessing, notify, chosen)
    report_unreadable(images, split, notify)
    return images


def _check_test(rows: Indices) -> None:
    if not len(rows):
        raise PaddleCNNError(
            "No image can be set aside for testing, since each class has only one image, or only "
            "one group of related images. Add images from other sources, or a test split. If "
            "the images are not really related, add -D group=none."
        )


def _judge_test(
    relations: Relations, rows: dict[str, Indices], parentage: Parentage
) -> tuple[Mask, list[str]]:
    """Which test images are clean, and the caveats."""
    doubts = list(relations.caveats)
    trained = np.concatenate([rows[role] for role in rows if role != "test"])
    if (leaked := relations.tied(rows["test"], trained)).any():
        doubts.append(caveats.leak(leaked, "test", relations.reasons(rows["test"][leaked])))
    if (seen := relations.tied(rows["test"], np.flatnonzero(parentage.seen))).any():
        certain = not parentage.unsure[rows["test"]].any()
        doubts.append(caveats.already_seen(seen, "the --init model", certain=certain))
    return ~(leaked | seen), doubts


def _validation_leak(relations: Relations, rows: dict[str, Indices]) -> list[str]:
    if "validation" in rows and (leaked := relations.tied(rows["validation"], rows["train"])).any():
        return [caveats.leak(leaked, "validation", relations.reasons(rows["validation"][leaked]))]
    return []


def _sizes(splits: dict[str, ImageSet], own: dict[str, str]) -> str:
    origins = {role: " (set aside)" for role in splits if role not in ("train", *own)}
    if own.get("test") == "validation":
        origins["test"] = " (the validation split)"
    sizes = (f"{len(images):,} {role}{origins.get(role, '')}" for role, images in splits.items())
    return f"Images: {', '.join(sizes)}."


def check_trainable(dataset: Dataset) -> None:
    if not dataset.splits.get("train"):
        raise PaddleCNNError(f"Found {dataset.layout}, but no images to train on.")
    used = np.flatnonzero(class_counts(dataset.splits["train"], dataset))
    if dataset.multi_label and len(used) < 2:
        raise PaddleCNNError(
            f"Found {dataset.layout}, but its training images have fewer than two different "
            "labels. To tell whether one thing is there, use two classes, such as 'yes' and 'no'."
        )
    if len(used) < 2:
        raise PaddleCNNError(
            f"Found {dataset.layout} with only one class, '{dataset.classes[used[0]]}'. "
            "A classifier needs at least two: put each class's images in a folder of its own, "
            "or, if the classes are inside that one, give it as the data."
        )


def describe(dataset: Dataset, notify: Notify) -> None:
    classes = counted(len(dataset.classes), "class", "classes")
    notify(f"Found {dataset.layout}, with {classes}: {listed(dataset.classes)}.")
    for note in dataset.notes:
        notify(note)
    counts = class_counts(dataset.splits.get("train", ()), dataset)
    if dataset.multi_label and (total := len(dataset.splits.get("train", ()))):
        notify(
            f"The data is multi-label. An image has {counts.sum() / total:.1f} labels on average."
        )
    if empty := [name for name, count in zip(dataset.classes, counts, strict=True) if not count]:
        notify(f"There are no training images of {listed(empty)}.")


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
