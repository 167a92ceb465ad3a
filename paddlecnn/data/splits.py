"""Seeded, stratified choices of images that do not depend on the order they came in."""

import numpy as np
from numpy.typing import NDArray

from paddlecnn.data.hashing import Hashes, scrambled

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


def group_names(hashes: Hashes, groups: Indices) -> Hashes:
    """The lowest content hash in each image's group. Adding other images does not change it."""
    lowest = np.full(groups.max() + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(lowest, groups, hashes)
    return lowest[groups]


def choose(
    names: Hashes,
    labels: Indices,
    count: int,
    seed: int,
    *,
    leave_one: bool = False,
    every_class: bool = False,
    avoid: Mask | None = None,
) -> Mask:
    """Mark about `count` images, from each class in proportion, never dividing a name's group.

    With `leave_one`, every class keeps something unmarked to train on. With `every_class`, each
    class gives a group even if that exceeds the count, provided that the count allows an image for
    each. A group with an image to `avoid` is marked only if its class has no other kind.
    """
    keys, group_of, sizes = np.unique(
        scrambled(names, seed), return_inverse=True, return_counts=True
    )
    classes = np.full(len(keys), labels.max())
    np.minimum.at(classes, group_of, labels)
    totals = np.bincount(classes, sizes)
    avoided = np.zeros(len(keys), np.bool_)
    if avoid is not None:
        avoided[group_of[avoid]] = True
    dominant = every_class & (sizes > totals[classes] / 2)

    # Each class queues its groups, and they are served by how far through its class each stands.
    queue = np.lexsort((avoided, dominant, classes))
    ahead = np.empty(len(keys))
    ahead[queue] = np.cumsum(sizes[queue]) - sizes[queue]
    ahead -= (np.cumsum(totals) - totals)[classes]
    queue = np.lexsort((keys, ahead / totals[classes]))
    if leave_one:
        place, last = np.argsort(queue), np.zeros(labels.max() + 1, np.int64)
        np.maximum.at(last, labels, place[group_of])
        queue = np.delete(queue, last[np.unique(labels)])

    taken = np.zeros(len(keys), np.bool_)
    if every_class and count >= np.count_nonzero(totals):
        taken[queue[ahead[queue] == 0]] = True
    room = count - sizes[taken].sum()
    for group in queue[~taken[queue]]:
        if room <= 0:
            break
        if sizes[group] <= room:
            taken[group] = True
            room -= sizes[group]
    if count and len(queue) and not taken.any():  # Every group is larger than the count.
        taken[queue[sizes[queue].argmin()]] = True
    taken &= ~(avoided & np.isin(classes, classes[taken & ~avoided]))
    return taken[group_of]


def folds(labels: Indices, groups: Indices, count: int, seed: int) -> Indices:
    """Each image's fold for cross-validation, from 0 to `count - 1`.

    No group is divided, and each class is spread as evenly as its groups allow. A fold is empty
    only if there are fewer groups than folds.
    """
    _, group_of, sizes = np.unique(
        scrambled(groups.astype(np.uint64), seed), return_inverse=True, return_counts=True
    )
    members = np.split(labels[np.argsort(group_of, kind="stable")], np.cumsum(sizes)[:-1])
    classes = np.full(len(sizes), labels.max())
    np.minimum.at(classes, group_of, labels)
    held, totals = np.zeros((labels.max() + 1, count), np.int64), np.zeros(count, np.int64)
    fold_of = np.empty(len(sizes), np.int64)
    # Largest first, each group goes to the fold with the fewest images of its classes.
    for group in np.lexsort((classes, -sizes)):
        fold = np.lexsort((totals, held[members[group]].sum(axis=0)))[0]
        fold_of[group] = fold
        np.add.at(held[:, fold], members[group], 1)
        totals[fold] += sizes[group]
    return fold_of[group_of]


def classes_in_turn(labels: Indices) -> Indices:
    """An order in which any start has each class in proportion, and at least once."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    counts = np.bincount(labels)
    place = np.arange(len(labels)) - (np.cumsum(counts) - counts)[labels[by_class]]
    return np.asarray(by_class[np.argsort(place / counts[labels[by_class]], kind="stable")])
