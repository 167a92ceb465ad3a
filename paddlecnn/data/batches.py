"""The training batches. Each is a function of the seed and its step, so a run resumes anywhere."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Annotated

import msgspec
import numpy as np

from paddlecnn.data.augmentation import Augmentation, Images, Targets, Transform, augment, mix_up
from paddlecnn.data.image_set import ImageSet, Indices

Batch = tuple[Images, Indices | Targets]
"""The images and their labels. With mixup, each image has a row of targets in place of a label."""

# Each use of the seed has a stream of its own; the dropout masks have 1.
ORDER, FLIPPING, AUGMENTING = 2, 3, 4


class Batching(msgspec.Struct, frozen=True):
    size: Annotated[int, msgspec.Meta(ge=1)]
    augmentation: Augmentation = Augmentation()
    balance: bool = False
    """Draw each class equally often."""
    fill: bool = True
    """Fill an epoch's last batch from its first images, where it would be short."""

    def steps_per_epoch(self, images: int) -> int:
        # A batch of one has no statistics to normalise by, so a lone last image joins the rest.
        return max(1, -(-(images - 1) // self.size))


class Batches:
    def __init__(
        self,
        images: ImageSet,
        batching: Batching,
        seed: int,
        transforms: Sequence[Transform] = (),
        targets: Callable[[Indices], Targets] | None = None,
    ) -> None:
        """Mixup needs `targets`, which turns labels into rows that can be blended."""
        self.images = images
        self.transforms, self.targets = transforms, targets
        self.batching = batching
        self.seed = seed
        self.steps_per_epoch = batching.steps_per_epoch(len(images))
        self._flipped_first = self._random(FLIPPING).random(len(images)) < 0.5
        # Several threads may make batches at once, on both sides of an epoch's end.
        self._order = lru_cache(maxsize=2)(self._shuffled)

    def __getitem__(self, step: int) -> Batch:
        epoch, index = divmod(step, self.steps_per_epoch)
        last = index == self.steps_per_epoch - 1
        start = index * self.batching.size
        rows = self._order(epoch)[start : None if last else start + self.batching.size]
        # Alternating by epoch shows both sides of an image sooner than chance would (airbench).
        flipped = self._flipped_first[rows] ^ bool(epoch % 2)
        augmentation, random = self.batching.augmentation, self._random(AUGMENTING, step)
        images = augment(self.images.take(rows), augmentation, flipped, random, self.transforms)
        labels = self.images.truth[rows]
        if not augmentation.mixup:
            return images, labels
        assert self.targets
        return mix_up(images, self.targets(labels), augmentation.mixup, random)

    def _shuffled(self, epoch: int) -> Indices:
        random, labels = self._random(ORDER, epoch), self.images.labels
        order = random.permutation(len(labels))
        if self.batching.balance:
            order = random.permutation(balanced(order, labels))
        if self.batching.fill:
            return np.resize(order, self.steps_per_epoch * self.batching.size)
        return order

    def _random(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])


def balanced(order: Indices, labels: Indices) -> Indices:
    """About as many rows, with a large class cut short and a small one repeated."""
    by_class = order[np.argsort(labels[order], kind="stable")]
    classes = np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1)
    share = -(-len(order) // len(classes))
    return np.concatenate([np.resize(rows, share) for rows in classes])
