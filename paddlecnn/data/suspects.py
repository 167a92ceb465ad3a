"""Ranks the images whose labels may be wrong, from predictions of models that never saw them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from paddlecnn.data.dataset import Dataset, Source
from paddlecnn.data.duplicates import COPY, components, similar_pairs
from paddlecnn.data.groups import COPIES, SIMILAR, Relations, signatures_of
from paddlecnn.data.image_set import ImageSet

FENCE = 2.0
"""An outlier is this many interquartile ranges beyond the upper quartile (Tukey's rule)."""


@dataclass(frozen=True, slots=True)
class AuditedImage:
    id: str
    source: Source
    label: str
    split: str
    group: str | None


@dataclass(frozen=True)
class Suspect:
    row: int
    """Its place in `LabelAudit.images`."""
    path: str
    label: str
    suggested: str
    probability: float
    """The probability of the suggested class."""
    score: float
    """The probability that the model gives to all the other classes together."""
    outlier_score: float
    outlier: bool
    look_alike: str | None
    """An image that looks the same, but has another label."""


@dataclass(frozen=True)
class LabelAudit:
    classes: Sequence[str]
    images: Sequence[AuditedImage]
    suspects: Sequence[Suspect]
    """Worst first: doubtful labels, outliers, and look-alikes of an image of another class."""
    look_alikes: Sequence[Sequence[int]]
    """Groups of rows. Those with several labels come first, then the largest."""

    @cached_property
    def doubted(self) -> list[Suspect]:
        return [suspect for suspect in self.suspects if suspect.suggested != suspect.label]

    @cached_property
    def outliers(self) -> list[Suspect]:
        """Those whose label is not in doubt, the most unusual first."""
        found = (s for s in self.suspects if s.outlier and s.suggested == s.label)
        return sorted(found, key=lambda suspect: -suspect.outlier_score)

    @cached_property
    def has_splits(self) -> bool:
        return any(image.split != "train" for image in self.images)


def audit_labels(
    dataset: Dataset,
    places: Sequence[tuple[str, int]],
    probabilities: NDArray[np.float32],
    outlier_scores: NDArray[np.float32],
    look_alike_groups: NDArray[np.int64],
) -> LabelAudit:
    """Each argument after the data set has a row for each image.

    `places` gives its split and its index there. Look-alikes share a number in the last array.
    """
    samples = [dataset.splits[split][index] for split, index in places]
    images = [
        AuditedImage(sample.id, sample.source, dataset.classes[sample.label], split, sample.group)
        for sample, (split, _) in zip(samples, places, strict=True)
    ]
    labels, rows = np.array([sample.label for sample in samples]), np.arange(len(samples))
    own = probabilities[rows, labels].astype(np.float64)
    suggested = np.where(probabilities.max(axis=1) > own, probabilities.argmax(axis=1), labels)
    scores = 1 - own

    groups = _groups(look_alike_groups)
    conflicts = [group for group in groups if len(set(labels[group])) > 1]
    agreeing = [group for group in groups if len(set(labels[group])) == 1]
    lower, upper = np.quantile(outlier_scores, [0.25, 0.75])
    outliers = outlier_scores > upper + FENCE * (upper - lower)
    listed = (suggested != labels) | outliers
    rivals = {row: other for group in conflicts for row, other in _rivals(group, labels).items()}
    listed[list(rivals)] = True
    suspects = [
        Suspect(
            row=row,
            path=images[row].id,
            label=images[row].label,
            suggested=dataset.classes[suggested[row]],
            probability=float(probabilities[row, suggested[row]]),
            score=float(scores[row]),
            outlier_score=float(outlier_scores[row]),
            outlier=bool(outliers[row]),
            look_alike=images[rivals[row]].id if row in rivals else None,
        )
        for row in sorted(rows[listed].tolist(), key=lambda row: -scores[row])
    ]
    return LabelAudit(dataset.classes, images, suspects, conflicts + agreeing)


def find_look_alikes(splits: Mapping[str, ImageSet], relations: Relations) -> NDArray[np.int64]:
    """A number for each image, which its look-alikes share. Names and sources do not count."""
    pairs = [
        (links.first, links.second)
        for links in relations.links
        if links.certain and links.reason in (COPIES, SIMILAR)
    ]
    # A split ignores a copy that was saved again under another label, but an audit must show it.
    similar = similar_pairs(np.concatenate([signatures_of(images) for images in splits.values()]))
    copies = similar.passed[:, COPY]
    pairs.append((similar.first[copies], similar.second[copies]))
    first, second = map(np.concatenate, zip(*pairs, strict=True))
    return components(len(relations.hashes), first, second)


def _rivals(group: list[int], labels: NDArray[np.int64]) -> dict[int, int]:
    """For each row of a group with several labels, a row that has another label."""
    first = group[0]
    second = next(row for row in group if labels[row] != labels[first])
    return {row: second if labels[row] == labels[first] else first for row in group}


def _groups(numbers: NDArray[np.int64]) -> list[list[int]]:
    """The rows of each number that occurs more than once, the largest group first."""
    order = np.argsort(numbers, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
    return sorted((part.tolist() for part in parts if len(part) > 1), key=len, reverse=True)
