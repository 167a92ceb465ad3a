"""Images and labels that arrive as arrays, in the forms that NumPy users keep them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from paddlecnn.data.dataset import SPLITS, Sample, check_known
from paddlecnn.data.files import natural_order
from paddlecnn.data.images.scale import (
    BYTE,
    UNIT,
    Window,
    array_window,
    extent_of,
    window_for,
    windowed,
)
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
    window: Window | None = None
    """The values that became black and white, if the user gave floats."""
    tags: NDArray[np.bool_] | None = None
    """In multi-label data, a column for each class."""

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
        name = f"{self.name}[{self.numbers[index]}]"
        tags = None if self.tags is None else tuple(np.flatnonzero(self.tags[index]).tolist())
        return Sample(image, int(self.labels[index]), name, tags=tags)

    def subset(self, rows: slice | NDArray[np.int64]) -> "ArraySamples":
        return replace(
            self,
            images=self.images[rows],
            labels=self.labels[rows],
            numbers=self.numbers[rows],
            tags=None if self.tags is None else self.tags[rows],
        )


def _set_window(images: NDArray[Any]) -> Window | None:
    """The window for the training images, unless they are whole numbers, which need none."""
    array_window(images, None)  # This refuses what cannot be pixels.
    if images.dtype.kind != "f":
        return UNIT if images.dtype == bool else None
    extent = extent_of(images)
    return window_for(np.array([extent.low]), np.array([extent.high]))


def whole_pixels(images: NDArray[Any], window: Window | None) -> NDArray[Any]:
    """The pixels as uint8, or as uint16 if they are whole numbers that need more bits."""
    if images.dtype in (np.uint8, np.uint16):
        return images
    window = array_window(images, window)
    if images.dtype.kind in "iu" and 255 < images.max() < 65536 and images.min() >= 0:
        return images.astype(np.uint16)
    return windowed(images, window or BYTE)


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


def is_batch(array: NDArray[Any], channels: int) -> bool:
    """Whether an array holds several images, for a network with so many input channels.

    3 x H x W is one colour image, but to a grey network it is three grey ones, as in training.
    """
    if array.ndim != 3:
        return array.ndim == 4
    one_image = (1,) if channels == 1 else (1, 3, 4)
    return array.shape[2] not in (1, 3, 4) and array.shape[0] not in one_image


def _has_several_labels(labels: NDArray[Any]) -> bool:
    """Whether these are rows of 0s and 1s that are not one-hot."""
    if labels.ndim != 2 or labels.shape[1] < 2 or labels.dtype.kind not in "biuf":
        return False
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) != 1).any())


def _tagged(
    images: NDArray[Any], labels: NDArray[Any], classes: int, split: str, window: Window | None
) -> ArraySamples:
    if labels.shape != (len(images), classes) or not np.isin(labels, (0, 1)).all():
        raise ValueError(
            f"{len(images):,} images with {classes} classes need 0s and 1s of shape "
            f"{len(images), classes}, not labels of shape {labels.shape}"
        )
    tags = labels.astype(bool)
    by_rarity = np.argsort(tags.sum(axis=0), kind="stable")
    rarest = np.where(tags.any(axis=1), by_rarity[tags[:, by_rarity].argmax(axis=1)], by_rarity[-1])
    return ArraySamples(images, rarest, split, np.arange(len(images)), window, tags)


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
    splits: dict[str, ArraySamples] = {}
    window, multi_label = None, False
    with suppress(ValueError, TypeError):  # The loop below says what is wrong with such data.
        multi_label = any(_has_several_labels(np.asarray(labels)) for _, labels in pairs.values())
    for given in sorted(pairs, key=lambda name: name != SPLITS[0]):
        split = "validation" if given in ("val", "valid") else given
        try:
            images, labels = map(np.asarray, pairs[given])
            images = channels_last(images)
            window = window if splits else _set_window(images)
            images = whole_pixels(images, window).transpose(0, 3, 1, 2)
            if multi_label:
                names = names or [str(column) for column in range(np.atleast_2d(labels).shape[1])]
                splits[split] = _tagged(images, labels, len(names), split, window)
                continue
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
        splits[split] = ArraySamples(images, labels, split, np.arange(len(images)), window)
    return names or [], splits
