"""Takes the test and validation splits out of the images that a run may train on."""

import numpy as np

from paddlecnn.data.dataset import Dataset
from paddlecnn.data.groups import version_1_groups
from paddlecnn.data.image_set import ImageSet, Indices
from paddlecnn.data.memory import unpacked
from paddlecnn.data.parentage import Parentage
from paddlecnn.data.record import DataRecord
from paddlecnn.data.splits import choose, group_names


class Divider:
    """Hands out parts of a pool. `left` has the rows that are not yet handed out.

    A resumed run gets the splits that it began with. Its record names them, except in format
    version 1, whose way of choosing is therefore kept.
    """

    def __init__(
        self,
        dataset: Dataset,
        pool: ImageSet,
        parentage: Parentage,
        seed: int,
        resumed: DataRecord | None,
    ) -> None:
        self.pool, self.parentage, self.seed, self.resumed = pool, parentage, seed, resumed
        self.left = np.arange(len(pool))
        self.version_1 = resumed is not None and resumed.memory is None
        groups = version_1_groups(dataset, pool) if self.version_1 else pool.groups
        self.names = group_names(pool.hashes, groups)

    def take(self, role: str, count: int, optional: bool = False) -> Indices:
        """About `count` images that share no group with those that are left.

        An `optional` split stays empty if the groups or the parent would make it a poor one.
        """
        left = self.left
        names, labels, hashes = self.names[left], self.pool.labels[left], self.pool.hashes[left]
        if not count:
            return left[:0]
        if self.version_1:
            aside = choose(names, labels, count, self.seed, leave_one=True)
        elif self.resumed:
            recorded = self.resumed.held_out if role == "test" else self.resumed.validation
            aside = np.isin(hashes, unpacked(recorded))
        else:
            avoid = self.parentage.to_avoid(role, left, names, labels, self.seed)
            aside = choose(
                names, labels, count, self.seed, leave_one=True, every_class=True, avoid=avoid
            )
            if optional and not count / 2 <= (aside & ~avoid).sum() <= count * 2:
                return left[:0]
        self.left = left[~aside]
        return left[aside]
