"""The rule by which a model says that it is unsure. Training fits it, and it holds no image.

Probabilities cannot show that an image belongs to no class, since they always add up to 1. The
features can: such an image is far from the mean of every class.
"""

from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from paddlecnn.graph.graph import Graph
from paddlecnn.graph.readout import deepest_features, head_blocks
from paddlecnn.tasks import Floats

Indices = NDArray[np.int64]

UNLIKE_SHARE = 0.04
"""The share of new images of the training kind that are marked as unlike the training images."""
CLOSE_RATIO = 0.75
MOST_VALUES = 2_000_000
"""The class means are left out of model.json if they would have more values."""


class UnsureRule(msgspec.Struct, frozen=True):
    close_ratio: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = CLOSE_RATIO
    """It is too close to call if the second class has this share of the first's probability."""
    class_means: bytes = b""
    """The direction of each class's mean features, as rows of little-endian float16."""
    least_similarity: float = -1.0
    """An image is unlike the training images if its cosine to every class mean is lower."""

    def fits(self, graph: Graph) -> bool:
        if not self.class_means:
            return True
        return bool(graph.head) and len(self.class_means) % (2 * _width(graph)) == 0

    def judge(self, graph: Graph, probabilities: Floats, embeddings: Floats | None) -> list[bool]:
        """Whether the model is unsure of each image."""
        unsure = np.zeros(len(probabilities), np.bool_)
        if self.close_ratio and probabilities.shape[1] > 1:
            second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
            unsure |= second >= self.close_ratio * first
        if self.class_means and embeddings is not None:
            means = np.frombuffer(self.class_means, "<f2").reshape(-1, _width(graph))
            features = _unit(deepest_features(graph, embeddings))
            unsure |= (features @ means.T.astype(np.float32)).max(axis=1) < self.least_similarity
        return list(unsure.tolist())


def fit_unsure_rule(
    graph: Graph, embeddings: Floats, labels: Indices, groups: Indices, held_out: Floats | None
) -> UnsureRule:
    """From the embeddings of training images, and of images that the network has not learned.

    Frozen layers have learned no image, so for them `held_out` is None.
    """
    features = _unit(deepest_features(graph, embeddings))
    means = _unit(_sums(features, np.unique(labels, return_inverse=True)[1])).astype("<f2")
    if means.size > MOST_VALUES:
        return UnsureRule()
    if held_out is None:
        similarities = held_out_similarities(features, labels, groups)
    else:
        others = _unit(deepest_features(graph, held_out))
        similarities = (others @ means.T.astype(np.float32)).max(axis=1)
    least = np.quantile(similarities, UNLIKE_SHARE, method="weibull")
    return UnsureRule(CLOSE_RATIO, means.tobytes(), float(least) - 1e-4)  # Allow for rounding.


def held_out_similarities(features: Floats, labels: Indices, groups: Indices) -> Floats:
    """Each image's cosine to the nearest class mean, with its own group left out of its class."""
    features, labels = _unit(features), np.unique(labels, return_inverse=True)[1]
    sums = _sums(features, labels)
    pairs = np.unique(groups * len(sums) + labels, return_inverse=True)[1]
    rest = sums[labels] - _sums(features, pairs)[pairs]
    similarities = features @ _unit(sums).T
    similarities[np.arange(len(labels)), labels] = (features * _unit(rest)).sum(axis=1)
    return np.asarray(similarities.max(axis=1))


def _width(graph: Graph) -> int:
    return graph.shapes[head_blocks(graph)[0]][0]


def _sums(rows: Floats, indices: Indices) -> Floats:
    sums = np.zeros((indices.max() + 1, rows.shape[1]), np.float32)
    np.add.at(sums, indices, rows)
    return sums


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12))
