"""What is in a data set, and what is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from paddlecnn.data.dataset import Dataset, Sample, listed
from paddlecnn.data.hashing import content_hash
from paddlecnn.data.image_set import labels_of
from paddlecnn.data.images.decoding import BadImage, Preprocessing, examine
from paddlecnn.data.parallel import ordered_map

IMBALANCE = 10
"""The ratio of the largest class to the smallest that counts as a problem."""

_THUMBNAIL = Preprocessing((1, 8, 8))  # Every byte is still decoded, but little is resized.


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


class _Copy(NamedTuple):
    split: str
    label: int
    id: str


def audit(dataset: Dataset) -> Audit:
    """Decode every image, bypassing the cache."""
    problems: list[Problem] = []
    sizes: Counter[tuple[int, int]] = Counter()
    copies: dict[int, list[_Copy]] = defaultdict(list)
    class_counts = {}
    for split, samples in dataset.splits.items():
        counts = np.bincount(labels_of(samples, dataset), minlength=len(dataset.classes))
        class_counts[split] = counts.tolist()
        for sample, result in ordered_map(_inspect, samples):
            if isinstance(result, BadImage):
                problems.append(Problem("unreadable", result.reason, [sample.id]))
            else:
                sizes[result[0]] += 1
                copies[result[1]].append(_Copy(split, sample.label, sample.id))
    for same in copies.values():
        problems += _copy_problems(same, dataset.classes)
    problems += _class_problems(dataset.classes, class_counts)
    totals = {split: len(samples) for split, samples in dataset.splits.items()}
    classes = list(dataset.classes)
    return Audit(dataset.layout, classes, totals, class_counts, _typical(sizes), problems)


def _inspect(sample: Sample) -> tuple[Sample, BadImage | tuple[tuple[int, int], int]]:
    result = examine(sample.source, _THUMBNAIL)
    if isinstance(result, BadImage):
        return sample, result
    return sample, (result.size, content_hash(sample.source))


def _copy_problems(same: Sequence[_Copy], classes: Sequence[str]) -> Iterator[Problem]:
    files = [copy.id for copy in same]
    splits = list(dict.fromkeys(copy.split for copy in same))
    names = list(dict.fromkeys(classes[copy.label] for copy in same))
    if len(names) > 1:
        yield Problem("conflict", f"one image is labelled {listed(names)}", files)
    if len(splits) > 1:
        yield Problem("leak", f"one image is in {' and '.join(splits)}", files)
    if len(same) > len(splits):
        yield Problem("duplicate", f"{len(same):,} copies of one image", files)


def _class_problems(classes: Sequence[str], counts: Mapping[str, list[int]]) -> Iterator[Problem]:
    for split, numbers in counts.items():
        if absent := [name for name, count in zip(classes, numbers, strict=True) if not count]:
            yield Problem("classes", f"the {split} split has no images of {listed(absent)}")
    present = sorted(
        pair for pair in zip(counts.get("train", ()), classes, strict=False) if pair[0]
    )
    if "train" in counts and len(present) < 2:
        yield Problem("classes", "training needs at least two classes")
    elif present and present[-1][0] >= IMBALANCE * present[0][0]:
        (least, small), (most, large) = present[0], present[-1]
        yield Problem("classes", f"'{large}' has {most:,} images, and '{small}' only {least:,}")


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
