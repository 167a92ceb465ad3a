"""What a data set's images are like, judged from some images of every class."""

from dataclasses import dataclass

import numpy as np

from paddlecnn.data.arrays import ArraySamples
from paddlecnn.data.dataset import Dataset
from paddlecnn.data.image_set import labels_of
from paddlecnn.data.images.decoding import Decoded, Preprocessing, examine
from paddlecnn.data.parallel import ordered_map

_LOOKS = 96
_LEAST_LOOKS_PER_CLASS = 4
_SMALL = Preprocessing((3, 32, 32))


@dataclass(frozen=True)
class Appearance:
    has_colour: bool
    """Whether any class has colour."""
    size: tuple[int, int]
    """The width and height of the median image, by area."""
    longest_side: int
    """The longest side of any image that was looked at."""


def appearance(dataset: Dataset) -> Appearance | None:
    """The colour and size of the training images, or None if none of them can be read."""
    samples = dataset.splits["train"]
    labels = labels_of(samples, dataset)
    classes = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    count = max(_LEAST_LOOKS_PER_CLASS, _LOOKS // len(classes))
    rows = [row for rows in classes for row in rows[:: max(1, len(rows) // count)].tolist()]
    if isinstance(samples, ArraySamples) and samples.images.shape[1] == 1:
        rows = rows[:1]
    results = ordered_map(lambda row: examine(samples[row].source, _SMALL), rows)
    looks = [
        (result.size, bool(np.ptp(result.pixels, axis=0).any()))
        for result in results
        if isinstance(result, Decoded)
    ]
    if not looks:
        return None
    sizes = sorted((size for size, _ in looks), key=lambda size: size[0] * size[1])
    has_colour = any(coloured for _, coloured in looks)
    return Appearance(has_colour, sizes[len(sizes) // 2], max(map(max, sizes)))
