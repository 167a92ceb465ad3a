"""The sentences that tell a user what was grouped, and why a figure may mislead."""

from collections.abc import Iterator, Sequence

import numpy as np

from paddlecnn.data.dataset import listed
from paddlecnn.data.groups import Relations
from paddlecnn.data.hashing import Hashes
from paddlecnn.data.image_set import Indices
from paddlecnn.data.memory import Mask
from paddlecnn.plurals import agreeing, counted

IMBALANCE = 10
"""The ratio of the largest class to the smallest that counts as a problem."""


class Caveat(str):
    """A note about what makes the test accuracy doubtful, which a run's result holds too."""


def some_of(chosen: Mask, noun: str) -> str:
    """Such as "3 of the 20 test images"."""
    if len(chosen) == 1:
        return f"The one {noun.removesuffix('s')}"
    total = f"{len(chosen):,} {noun}"
    return f"All {total}" if chosen.all() else f"{chosen.sum():,} of the {total}"


def in_words(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def leak(leaked: Mask, split: str, reasons: Sequence[str]) -> str:
    are_copies = agreeing(
        int(leaked.sum()),
        "is a copy or close relative of a training image",
        "are copies or close relatives of training images",
    )
    return (
        f"{some_of(leaked, f'{split} images')} {are_copies} "
        f"(going by {in_words(reasons)}), so the {split} accuracy {_too_high(leaked)}. "
        "`paddlecnn data check` lists them."
    )


def already_seen(seen: Mask, model: str, noun: str = "test images", certain: bool = True) -> str:
    if not certain:
        return (
            f"{some_of(seen, noun)} may have been in the training set of {model}, so this accuracy "
            "may be too high. That model remembers only a sample of its images."
        )
    were_seen = agreeing(
        int(seen.sum()),
        f"was in the training set of {model}, or looks like an image that was",
        f"were in the training set of {model}, or look like images that were",
    )
    return f"{some_of(seen, noun)} {were_seen}, so this accuracy {_too_high(seen)}."


def untested(classes: Sequence[str], trained: Indices, tested: Indices) -> Iterator[str]:
    if missing := [classes[label] for label in np.setdiff1d(trained, tested)]:
        yield f"There are no test images of {listed(missing)}, so the accuracy leaves them out."


def grouping(relations: Relations, groups: Indices) -> Iterator[str]:
    """What ties together the images that a run divides into splits."""
    sizes = np.bincount(groups)
    if (grouped := sizes[groups] > 1).any():
        reasons = in_words(relations.reasons(relations.rows["train"]))
        count = (sizes > 1).sum()
        kept = f"{count:,} groups of up to {sizes.max():,}" if count > 1 else "one group"
        yield (
            f"{some_of(grouped, 'images')} are related to others, going by {reasons}. They form "
            f"{kept}, and a group is never divided."
        )


def label_problems(classes: Sequence[str], hashes: Hashes, labels: Indices) -> Iterator[str]:
    """What `data check` would say of the training images' labels."""
    order = np.lexsort((labels, hashes))
    clash = (np.diff(hashes[order]) == 0) & (np.diff(labels[order]) != 0)
    if conflicts := len(np.unique(hashes[order][1:][clash])):
        yield (
            f"Copies of one image have different labels, in {counted(conflicts, 'case')}. "
            "`paddlecnn data check` lists them."
        )
    if problem := imbalance(classes, np.bincount(labels).tolist()):
        yield f"The classes are unbalanced: {problem}."


def imbalance(classes: Sequence[str], counts: Sequence[int]) -> str | None:
    present = sorted(pair for pair in zip(counts, classes, strict=False) if pair[0])
    if not present or present[-1][0] < IMBALANCE * present[0][0]:
        return None
    (least, small), (most, large) = present[0], present[-1]
    return f"'{large}' has {most:,} images, and '{small}' only {least:,}"


def _too_high(leaked: Mask) -> str:
    return "is too high" if leaked.mean() > 0.1 else "may be a little too high"
