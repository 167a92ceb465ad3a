"""Finds the images that look alike, in close to linear time.

No fixed distance would do: two handwritten ones are closer than a photo and its cropped copy. So
a pair counts only if it is much closer than each image's other neighbours would lead us to expect.
Around an image, the number of neighbours within a distance grows as a power of that distance (the
local intrinsic dimension). We measure that growth from the k-th to the 3k-th neighbour, and follow
it inwards to the distance within which hardly any neighbour is expected by chance.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from paddlecnn.data.signatures import Signatures, shifted

Indices = NDArray[np.int64]
Floats = NDArray[np.float32]


class Rule(NamedTuple):
    neighbour: int
    """The k above. A rule cannot see a set of more than k images that all look alike."""
    chance: float
    """How many unrelated images may be expected to pass, for each image."""
    farthest: float
    """The limit on the distance, which is the square root of 1 minus the correlation."""
    least: int = 1
    """How many neighbours must pass together."""


COPY, NEAR, LIKELY, BURST = range(4)
RULES = (
    Rule(3, 0.002, 0.1),  # COPY: the same image, saved again.
    Rule(12, 0.001, 0.55),  # NEAR: moved, cropped or lit differently.
    Rule(12, 0.1, 0.55),  # LIKELY: enough to keep a pair together, but not to call it a leak.
    Rule(48, 0.002, 0.45, least=10),  # BURST: so many versions that they hide each other from NEAR.
)

_ALL_PAIRS = 2048
"""Up to this many images, every pair is compared, and in more positions."""
_SHIFTS = [(0, 0.06), (0.06, 0), (0.06, 0.06), (0.06, -0.06)]
"""Down and across, as shares of the side. Comparing both ways round gives their opposites."""
_LEAF = 512
_TREES = 3
_NOISE = 0.01
"""Distances under this come from the rounding of signatures."""
_LEAST_GROWTH = 1.03


class Pairs(NamedTuple):
    """Look-alikes, as indices into the signatures. A pair may be listed more than once."""

    first: Indices
    second: Indices
    distance: Floats
    passed: NDArray[np.bool_]
    """A column for each of the RULES."""


def similar_pairs(signatures: Signatures) -> Pairs:
    """The pairs that pass any rule. Of images with equal pixels, only the first is in a pair."""
    # This also sorts by content, so the result does not depend on the order of the files.
    _, distinct = np.unique(signatures["digest"], return_index=True)
    distinct = distinct[signatures["pattern"][distinct].any(axis=(1, 2))]
    patterns = signatures["pattern"][distinct]
    vectors = _vectors(patterns)
    if len(vectors) <= _ALL_PAIRS:
        correlations = np.maximum(_correlations(vectors), _shifted_correlations(patterns))
        return _pairs_among(correlations, distinct)
    with threadpool_limits(1, "blas"):  # As in `make_signatures`.
        found = [
            _pairs_among(_correlations(vectors[leaf]), distinct[leaf]) for leaf in _leaves(vectors)
        ]
    return Pairs(*(np.concatenate(column) for column in zip(*found, strict=True)))


def components(count: int, first: Indices, second: Indices) -> Indices:
    """For each of `count` items, the lowest item that a chain of these pairs joins it to."""
    roots = np.arange(count)
    while (apart := roots[first] != roots[second]).any():
        first, second = first[apart], second[apart]
        ends = roots[first], roots[second]
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while (roots != (above := roots[roots])).any():
            roots = above
    return roots


def _vectors(patterns: NDArray[np.int8] | Floats) -> Floats:
    """Unit vectors in four parts: the terms that are even or odd, down and across.

    Flipping an image only changes the sign of the two parts that are odd in that direction.
    """
    parts = [patterns[:, down::2, across::2] for down in (0, 1) for across in (0, 1)]
    vectors = np.stack(parts, axis=1).reshape(len(patterns), 4, 16).astype(np.float32)
    vectors /= np.sqrt(np.einsum("ijk,ijk->i", vectors, vectors))[:, None, None]
    return vectors


def _leaves(vectors: Floats) -> Iterator[Indices]:
    """Small sets of images that are near each other: the leaves of random projection trees."""
    unflipped = np.concatenate([vectors[:, :1], np.abs(vectors[:, 1:])], axis=1)
    points, random = unflipped.reshape(len(vectors), -1), np.random.default_rng(0)
    pending = [np.arange(len(vectors))] * _TREES
    while pending:
        rows = pending.pop()
        if len(rows) <= _LEAF:
            yield rows
            continue
        # A random direction, leaning towards those in which the images differ most.
        sample = points[random.choice(rows, 64)]
        sample -= sample.mean(axis=0)
        direction = random.standard_normal(len(sample), np.float32) @ sample
        direction = sample @ direction @ sample
        half = len(rows) // 2
        pending += np.split(rows[np.argpartition(points[rows] @ direction, half)], [half])


def _pairs_among(correlations: Floats, names: Indices) -> Pairs:
    np.fill_diagonal(correlations, -1)
    descending = np.sort(correlations, axis=1)[:, ::-1]
    reach = np.stack([_reach(descending, rule) for rule in RULES], axis=1)
    # A pair needs the geometric mean of its two reaches, so the longer of them bounds it.
    near = correlations > 1 - reach.max(axis=1, keepdims=True) ** 2
    first, second = np.divmod(np.flatnonzero(near), max(1, len(names)))
    distance = _distance(correlations[first, second])
    passed = distance[:, None] ** 2 < reach[first] * reach[second]
    kept = passed.any(axis=1) & ((first < second) | ~near[second, first])
    return Pairs(names[first[kept]], names[second[kept]], distance[kept], passed[kept])


def _correlations(vectors: Floats) -> Floats:
    """Between every two images, with one of them flipped in whichever way fits best."""
    # A copy of the transpose keeps NumPy from its slower routine for symmetric products.
    even, across, down, both = (part @ part.T.copy() for part in vectors.transpose(1, 0, 2))
    upright = np.abs(across + both)
    upright += down
    across -= both
    upside_down = np.abs(across, out=across)
    upside_down -= down
    even += np.maximum(upright, upside_down, out=upright)
    return np.asarray(even)


def _shifted_correlations(patterns: NDArray[np.int8]) -> Floats:
    """Between every two images, with one of them moved a little, and flipped if that fits."""
    count = len(patterns)
    best = np.full((count, count), -1, np.float32)
    still = _vectors(patterns)
    for shift in _SHIFTS:
        moved = _vectors(shifted(patterns, *shift))
        even, odd = (
            moved[:, across::2].reshape(count, 32) @ still[:, across::2].reshape(count, 32).T
            for across in (0, 1)
        )
        even += np.abs(odd, out=odd)
        np.maximum(best, even, out=best)
    return np.maximum(best, best.T)


def _reach(descending: Floats, rule: Rule) -> Floats:
    """The distance from each image within which a neighbour is unlikely to be there by chance."""
    others = len(descending) - 1
    if others < 2 * rule.neighbour:  # There are too few images to tell what is usual.
        fixed = rule.farthest / 2 if rule is RULES[COPY] else 0
        return np.full(len(descending), fixed, np.float32)
    outer = min(3 * rule.neighbour, others)
    near, far = (_distance(descending[:, rank - 1]) for rank in (rule.neighbour, outer))
    dimension = np.log(outer / rule.neighbour) / np.log(np.maximum(far / near, _LEAST_GROWTH))
    reach = np.minimum(near * (rule.chance / rule.neighbour) ** (1 / dimension), rule.farthest)
    if rule.least > 1:
        reach[_distance(descending[:, rule.least - 1]) > reach] = 0
    return np.asarray(reach, np.float32)


def _distance(correlations: Floats) -> Floats:
    return np.asarray(np.sqrt(np.maximum(1 - correlations, _NOISE**2)))
