"""Seeded, stratified choices of images that do not depend on the order they came in."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from paddlecnn.data.hashing import Hashes, scrambled

Indices = NDArray[np.int64]


def bundles(hashes: Hashes, groups: Sequence[str | None]) -> Hashes:
    """A name for each image, shared by all those that copies or groups tie together."""
    if not any(group is not None for group in groups):
        return hashes
    parent: dict[int, int] = {}

    def root(item: int) -> int:
        while (above := parent.get(item, item)) != item:
            parent[item] = parent.get(above, above)
            item = above
        return item

    first: dict[str, int] = {}
    for content, group in zip(hashes.tolist(), groups, strict=True):
        if group is not None:
            low, high = sorted((root(content), root(first.setdefault(group, content))))
            parent[high] = low
    return np.array([root(content) for content in hashes.tolist()], np.uint64)


def choose(
    names: Hashes, labels: Indices, count: int, seed: int, *, leave_one: bool = False
) -> NDArray[np.bool_]:
    """Mark about `count` images, from each class in proportion, never dividing a name.

    With `leave_one`, every class keeps something unmarked to train on.
    """
    keys, bundle_of, sizes = np.unique(
        scrambled(names, seed), return_inverse=True, return_counts=True
    )
    classes = np.full(len(keys), labels.max())
    np.minimum.at(classes, bundle_of, labels)
    # Each class queues its bundles, and they are served by how far through its class each stands.
    queue = np.argsort(classes, kind="stable")
    totals = np.bincount(classes, sizes)
    ahead = np.cumsum(sizes[queue]) - sizes[queue] - (np.cumsum(totals) - totals)[classes[queue]]
    queue = queue[np.lexsort((keys[queue], ahead / totals[classes[queue]]))]
    if leave_one:
        place, last = np.argsort(queue), np.zeros(labels.max() + 1, np.int64)
        np.maximum.at(last, labels, place[bundle_of])
        queue = np.delete(queue, last[np.unique(labels)])

    taken, room = np.zeros(len(keys), np.bool_), count
    for bundle in queue:
        if room == 0:
            break
        if sizes[bundle] <= room:
            taken[bundle] = True
            room -= sizes[bundle]
    if room == count > 0 and len(queue):  # Every group is larger than the share asked for.
        taken[queue[sizes[queue].argmin()]] = True
    return taken[bundle_of]
