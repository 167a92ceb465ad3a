"""What is in a data set, and what is wrong with it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from paddlecnn.data.cache import FACTS
from paddlecnn.data.caveats import imbalance
from paddlecnn.data.dataset import SPLITS, Dataset, Sample, label_text, listed
from paddlecnn.data.groups import THUMBNAILS, relate, signatures_of
from paddlecnn.data.hashing import content_hash
from paddlecnn.data.image_set import ImageSet, Indices, class_counts, labels_of, tags_of
from paddlecnn.data.images.decoding import BadImage, Decoded, examine
from paddlecnn.data.parallel import ordered_map


class Problem(msgspec.Struct):
    kind: str
    """unreadable, duplicate, conflict (copies with different labels), leak, or classes."""
    message: str
    files: list[str] = []


class Audit(msgspec.Struct):
    layout: str
    classes: list[str]
    counts: dict[str, int]
    class_counts: dict[str, list[int]]
    sizes: dict[str, tuple[int, int]]
    """The width and height of the smallest, median, largest and commonest image."""
    problems: list[Problem]


class _Entry(NamedTuple):
    split: str
    label: str
    id: str


def audit(dataset: Dataset) -> Audit:
    """Decode every image, bypassing the cache."""
    problems: list[Problem] = []
    sizes: Counter[tuple[int, int]] = Counter()
    counts, splits = {}, {}
    for split, samples in dataset.splits.items():
        labels, tags = labels_of(samples, dataset), tags_of(samples, dataset)
        counts[split] = class_counts(samples, dataset).tolist()
        facts = np.zeros(len(samples), FACTS)
        for row, (result, content) in enumerate(ordered_map(_inspect, samples)):
            if isinstance(result, BadImage):
                problems.append(Problem("unreadable", result.reason, [samples[row].id]))
            else:
                sizes[result.size] += 1
                facts["readable"][row], facts["hash"][row] = True, content
                facts["thumbnail"][row] = result.thumbnail
        pixels, rows = facts["thumbnail"][:, None], np.arange(len(samples))
        images = ImageSet(pixels, samples, rows, labels, facts["hash"], facts=facts, tags=tags)
        if facts["readable"].any():
            splits[split] = images.subset(facts["readable"])
    if splits:
        problems += _related_problems(dataset, {s: splits[s] for s in SPLITS if s in splits})
    problems += _class_problems(dataset.classes, counts)
    totals = {split: len(samples) for split, samples in dataset.splits.items()}
    classes = list(dataset.classes)
    return Audit(dataset.layout, classes, totals, counts, _typical(sizes), problems)


def _inspect(sample: Sample) -> tuple[Decoded | BadImage, int]:
    result = examine(sample.source, THUMBNAILS, thumbnail=True)
    return result, 0 if isinstance(result, BadImage) else content_hash(sample.source)


def _related_problems(dataset: Dataset, splits: Mapping[str, ImageSet]) -> Iterator[Problem]:
    signatures = np.concatenate([signatures_of(images) for images in splits.values()])
    relations = relate(dataset, splits, signatures)
    entries = [
        _Entry(split, label_text(dataset.classes, images.classes_of(row)), name)
        for split, images in splits.items()
        for row, name in enumerate(images.ids)
    ]
    for rows in _sets(relations.groups(certain=True)):
        yield from _leaks([entries[row] for row in rows], signatures["digest"][rows].tolist())
    for rows in _sets(relations.copies()):
        same = [entries[row] for row in rows]
        files = [entry.id for entry in same]
        if len(names := list(dict.fromkeys(entry.label for entry in same))) > 1:
            yield Problem("conflict", f"one image is labelled {listed(names)}", files)
        if len(same) > len({entry.split for entry in same}):
            yield Problem("duplicate", f"{len(same):,} copies of one image", files)


def _sets(groups: Indices) -> list[Indices]:
    """The members of each group that has more than one, in the order of their first members."""
    rows = np.flatnonzero(np.bincount(groups)[groups] > 1)
    rows = rows[np.argsort(groups[rows], kind="stable")]
    sets = np.split(rows, np.flatnonzero(np.diff(groups[rows])) + 1) if len(rows) else []
    return sorted(sets, key=lambda members: members[0])


def _leaks(related: Sequence[_Entry], digests: Sequence[int]) -> Iterator[Problem]:
    """A problem for each image of a group that is not in the same split as the group's first."""
    firsts: dict[int, _Entry] = {}
    for entry, digest in zip(related, digests, strict=True):
        copy, first = firsts.setdefault(digest, entry), related[0]
        if copy.split != entry.split:
            message = f"one image is in {copy.split} and {entry.split}"
            yield Problem("leak", message, [copy.id, entry.id])
        elif first.split != entry.split:
            message = f"look-alikes or images of one source are in {first.split} and {entry.split}"
            yield Problem("leak", message, [first.id, entry.id])


def _class_problems(classes: Sequence[str], counts: Mapping[str, list[int]]) -> Iterator[Problem]:
    for split, numbers in counts.items():
        if absent := [name for name, count in zip(classes, numbers, strict=True) if not count]:
            yield Problem("classes", f"the {split} split has no images of {listed(absent)}")
    if "train" in counts and np.count_nonzero(counts["train"]) < 2:
        yield Problem("classes", "training needs at least two classes")
    elif problem := imbalance(classes, counts.get("train", ())):
        yield Problem("classes", problem)


def _typical(sizes: Counter[tuple[int, int]]) -> dict[str, tuple[int, int]]:
    if not sizes:
        return {}
    by_area = sorted(sizes.elements(), key=lambda size: size[0] * size[1])
    return {
        "smallest": by_area[0],
        "median": by_area[len(by_area) // 2],
        "largest": by_area[-1],
        "commonest": sizes.most_common(1)[0][0],
    }
