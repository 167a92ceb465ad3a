"""Images and labels that arrive as arrays, in the forms that NumPy users keep them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from paddlecnn.data.dataset import SPLITS, Sample, check_known
from paddlecnn.data.files import natural_order
from paddlecnn.errors import PaddleCNNError


@dataclass(frozen=True, eq=False)
class ArraySamples(Sequence[Sample]):
    """A whole split in two arrays. The core works on them as they are, with no object for each."""

    images: NDArray[Any]
    """N x C x H x W, of uint8 or uint16."""
    labels: NDArray[np.int64]
    name: str
    numbers: NDArray[np.int64]
    """Each image's place in the arrays that the user gave."""

    def __len__(self) -> int:
        return len(self.labels)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> "ArraySamples": ...
    def __getitem__(self, index: int | slice) -> "Sample | ArraySamples":
        if isinstance(index, slice):
            return self.subset(index)
        image = self.images[index].transpose(1, 2, 0)
        return Sample(image, int(self.labels[index]), f"{self.name}[{self.numbers[index]}]")

    def subset(self, rows: slice | NDArray[np.int64]) -> "ArraySamples":
        return ArraySamples(self.images[rows], self.labels[rows], self.name, self.numbers[rows])


def whole_pixels(values: NDArray[Any]) -> NDArray[Any]:
    """Pixels as uint8, or as uint16 if they need more bits. Floats run from 0 to 1 or to 255."""
    if values.dtype.kind not in "biuf":
        raise ValueError(f"pixels must be numbers, not {values.dtype}")
    if values.dtype == np.uint8:
        return values
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= 65535:
        raise ValueError(
            f"pixels must run from 0 to 1, to 255 or to 65535, not from {low:g} to {high:g} "
            "(the model does its own normalising)"
        )
    if values.dtype.kind in "bf":
        values = np.rint(values * np.float32(255) if high <= 1 else values)
    deep = high > 255 or (values.dtype.kind == "u" and values.dtype.itemsize == 2)
    return values.astype(np.uint16 if deep else np.uint8)


def channels_last(images: NDArray[Any]) -> NDArray[Any]:
    """N x H x W x C, from that, from N x H x W or from N x C x H x W."""
    if images.size and images.ndim == 3:
        return images[..., None]
    if images.size and images.ndim == 4:
        if images.shape[3] in (1, 3, 4):
            return images
        if images.shape[1] in (1, 3, 4):
            return images.transpose(0, 2, 3, 1)
    raise ValueError(
        f"an image must be H x W, H x W x C or C x H x W with 1, 3 or 4 channels, "
        f"not of shape {images.shape[1:]}"
    )


def _flat_labels(labels: NDArray[Any], count: int) -> NDArray[Any]:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.shape != (count,):
        raise ValueError(f"{count:,} images need a label each, not labels of shape {labels.shape}")
    if labels.dtype.kind not in "biuf":
        return labels.astype(str)
    if not (np.isfinite(labels) & (labels == np.floor(labels))).all():
        raise ValueError("labels must be names or whole numbers")
    return labels.astype(np.int64)


def array_splits(
    pairs: Mapping[str, tuple[Any, Any]], classes: Sequence[str] | None
) -> tuple[list[str], dict[str, ArraySamples]]:
    """Check and convert each split's images and labels, and settle the class names."""
    names = None if classes is None else [str(name) for name in classes]
    splits = {}
    for given in sorted(pairs, key=lambda name: name != SPLITS[0]):
        split = "validation" if given in ("val", "valid") else given
        try:
            images, labels = map(np.asarray, pairs[given])
            images = whole_pixels(channels_last(images)).transpose(0, 3, 1, 2)
            values, inverse = np.unique(_flat_labels(labels, len(images)), return_inverse=True)
        except (ValueError, TypeError) as error:
            raise PaddleCNNError(f"The {split} arrays cannot be used: {error}.") from error
        found = [str(value) for value in values]
        numbered = values.dtype == np.int64
        if names is None:
            names = found if numbered else natural_order(found)
        if numbered and classes is not None:
            if not 0 <= values[0] <= values[-1] < len(names):
                raise PaddleCNNError(
                    f"The {split} labels run from {values[0]} to {values[-1]}, but there are "
                    f"{len(names)} class names, numbered from 0."
                )
            labels = values[inverse]
        else:
            check_known(found, names, f"The {split} split")
            index = {name: label for label, name in enumerate(names)}
            labels = np.array([index[name] for name in found], np.int64)[inverse]
        splits[split] = ArraySamples(images, labels, split, np.arange(len(images)))
    return names or [], splits
