"""Makes a data set of arrays that are in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

from paddlecnn.data.dataset import Dataset


def dataset_from_arrays(
    data: tuple[Any, Any] | Mapping[str, tuple[Any, Any]],
    *,
    classes: Sequence[str] | None = None,
    mirror: bool = False,
    layout: str = "arrays",
) -> Dataset:
    """A data set from `(images, labels)`, or from a dict of such pairs by split.

    Images are N x H x W, N x H x W x C or N x C x H x W. Labels are names, whole numbers or
    one-hot rows; numbers index `classes` if that is given. An N x classes array of 0s and 1s that
    is not one-hot makes multi-label data.
    """
    from paddlecnn.data.arrays import array_splits  # NumPy stays out of `import paddlecnn.plugin`.

    names, splits = array_splits(data if isinstance(data, Mapping) else {"train": data}, classes)
    multi_label = any(samples.tags is not None for samples in splits.values())
    return Dataset(names, splits, mirror, layout, multi_label=multi_label)
