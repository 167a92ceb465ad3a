"""Which images are related, so that one of them in training gives away the answer for another."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from paddlecnn.data import naming
from paddlecnn.data.arrays import ArraySamples
from paddlecnn.data.dataset import Dataset, listed
from paddlecnn.data.duplicates import BURST, LIKELY, NEAR, components, similar_pairs
from paddlecnn.data.hashing import Hashes
from paddlecnn.data.image_set import ImageSet, Indices
from paddlecnn.data.images.decoding import THUMBNAIL_SIDE, Preprocessing
from paddlecnn.data.signatures import Signatures, make_signatures
from paddlecnn.data.splits import Mask, group_names

THUMBNAILS = Preprocessing((1, THUMBNAIL_SIDE, THUMBNAIL_SIDE))
"""For commands that group images but have no network. A JPEG is decoded in enough detail."""
COPIES, SIMILAR = "equal pixels", "similar pixels"
_OFF = ("none", "off", "false", "no")
_MOST_OF_CLASS = 0.75
"""Images that look alike and make up more of a class than this are just how that class looks."""
_LONGEST_CHAIN = 100


class Links(NamedTuple):
    """Pairs of images that are related for one reason."""

    reason: str
    first: Indices
    second: Indices
    certain: bool = True
    """Whether to report such a pair when the user's own splits divide it."""


@dataclass(frozen=True)
class Relations:
    """The links among the images of several splits, which are numbered one split after another."""

    rows: Mapping[str, Indices]
    """The numbers of each split's images."""
    hashes: Hashes
    links: Sequence[Links]
    caveats: Sequence[str] = ()

    def groups(self, certain: bool = False) -> Indices:
        """A number for each image's group. It follows from content, not from the files' order."""
        roots = _joined(len(self.hashes), [x for x in self.links if x.certain or not certain])
        return np.unique(group_names(self.hashes, roots), return_inverse=True)[1]

    def copies(self) -> Indices:
        """A number for each image, which only images with equal pixels share."""
        return _joined(len(self.hashes), [links for links in self.links if links.reason == COPIES])

    def tied(self, chosen: Indices, others: Indices) -> Mask:
        """Which of the chosen images are, for certain, related to one of the others."""
        groups = self.groups(certain=True)
        return np.isin(groups[chosen], groups[others])

    def reasons(self, chosen: Indices) -> list[str]:
        """The reasons that tie any of these images to another, less those that add nothing."""
        found, before = [], np.arange(len(self.hashes))
        for count, links in enumerate(self.links, 1):
            after = _joined(len(self.hashes), self.links[:count])
            if np.isin(after[chosen], after[after != before]).any():
                found.append(links.reason)
            before = after
        return list(dict.fromkeys(found))


def signatures_of(images: ImageSet) -> Signatures:
    if isinstance(images.samples, ArraySamples) and images.samples.images.dtype == np.uint8:
        return make_signatures(images.samples.images, images.rows, images.hashes)
    assert images.thumbnails is not None, "every other image was decoded"
    return make_signatures(images.thumbnails[:, None], images.rows, images.hashes)


def relate(dataset: Dataset, splits: Mapping[str, ImageSet], signatures: Signatures) -> Relations:
    """Link the images by their pixels, the reader's groups, their names and `-D group=`."""
    ends = np.cumsum([len(images) for images in splits.values()])
    rows = dict(zip(splits, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    hashes = np.concatenate([images.hashes for images in splits.values()])
    labels = np.concatenate([images.labels for images in splits.values()])
    links = [_equal(COPIES, hashes)]
    option = dataset.origin.options.get("group")
    if str(option).lower() in _OFF and option is not None:
        return Relations(rows, hashes, links)

    links.append(_equal(COPIES, signatures["digest"]))
    caveats = []
    for reason, keys, least in _keys(dataset, splits, None if option is None else str(option)):
        numbers = _numbered(keys)
        sizes = _groups_in_each_class(_joined(len(labels), [*links, _equal("", numbers)]), labels)
        tied = np.bincount(numbers)[numbers] > 1
        if few := [label for label in np.unique(labels[tied]) if sizes[label] < least]:
            numbers = np.where(np.isin(labels, few), -1 - np.arange(len(labels)), numbers)
            caveats.append(
                f"Going by {reason}, the images of {listed([dataset.classes[i] for i in few])} "
                f"come from fewer than {least} sources, which is too few to test on a source of "
                "its own. The accuracy on a new source may be lower."
            )
        links.append(_equal(reason, numbers))
    links += _look_alikes(signatures, labels)
    return Relations(rows, hashes, links, caveats)


def version_1_groups(dataset: Dataset, images: ImageSet) -> Indices:
    """The groups of a run whose checkpoint has format version 1: equal files, a plugin's groups."""
    links = [_equal(COPIES, images.hashes)]
    if dataset.origin.reader != "csv" and not isinstance(images.samples, ArraySamples):
        links.append(_equal("", _numbered([images.samples[row].group for row in images.rows])))
    return _joined(len(images), links)


def _keys(
    dataset: Dataset, splits: Mapping[str, ImageSet], option: str | None
) -> Iterator[tuple[str, naming.Keys, int]]:
    """Each reason, the images' keys, and how many groups a class needs for a guess to be used."""
    if option is None and all(isinstance(part.samples, ArraySamples) for part in splits.values()):
        return
    rows = [
        (images.samples[row], dataset.classes[label], split)
        for split, images in splits.items()
        for row, label in zip(images.rows.tolist(), images.labels.tolist(), strict=True)
    ]
    given: naming.Keys = [sample.group for sample, _, _ in rows]
    if any(key is not None for key in given):
        yield "the data's own groups", given, 0
    elif option is not None:
        yield f"-D group={option}", naming.pattern_keys(option, [row[0].id for row in rows]), 0
    if option is None:
        places = [naming.place_of(*row) for row in rows]
        yield "file names", naming.source_keys(places), 2
        yield "sub-folders", naming.folder_keys(places), naming.LEAST_FOLDERS


def _look_alikes(signatures: Signatures, labels: Indices) -> list[Links]:
    first, second, _, passed = similar_pairs(signatures)
    # A look-alike with another label gives nothing away, and is often a flip, as b is of d.
    passed[labels[first] != labels[second]] = False
    limits = np.maximum(np.bincount(labels) * _MOST_OF_CLASS, 3)[labels]
    for rule in (LIKELY, BURST, NEAR):  # A group that is too large is made again, more strictly.
        kept = passed.any(axis=1)
        roots = components(len(labels), first[kept], second[kept])
        limit = np.minimum(limits, _LONGEST_CHAIN) if rule == LIKELY else limits
        passed[(np.bincount(roots)[roots] > limit)[first], rule] = False
    certain = np.delete(passed, LIKELY, axis=1).any(axis=1)
    likely = passed[:, LIKELY] & ~certain
    return [
        Links(SIMILAR, first[certain], second[certain]),
        Links(SIMILAR, first[likely], second[likely], certain=False),
    ]


def _equal(reason: str, values: Hashes | Indices) -> Links:
    _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
    repeats = np.flatnonzero(firsts[inverse] != np.arange(len(values)))
    return Links(reason, firsts[inverse[repeats]], repeats)


def _numbered(keys: naming.Keys) -> Indices:
    """Each key as the place where it first occurs. An image without one stands alone."""
    firsts: dict[object, int] = {}
    places = (i if key is None else firsts.setdefault(key, i) for i, key in enumerate(keys))
    return np.fromiter(places, np.int64, len(keys))


def _joined(count: int, links: Sequence[Links]) -> Indices:
    first, second = ([link.first for link in links], [link.second for link in links])
    return components(count, np.concatenate(first), np.concatenate(second))


def _groups_in_each_class(groups: Indices, labels: Indices) -> Indices:
    return np.bincount(np.unique(labels * len(groups) + groups) // len(groups))
