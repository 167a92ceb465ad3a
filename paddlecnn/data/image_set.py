"""A split that is ready for a network: in memory, in the cache, or decoded batch by batch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from paddlecnn.data import cache
from paddlecnn.data.arrays import ArraySamples
from paddlecnn.data.dataset import Dataset, Sample, Source
from paddlecnn.data.hashing import Hashes, row_hashes
from paddlecnn.data.images.decoding import BadImage, Preprocessing, decode, examine
from paddlecnn.data.images.scale import depth_for, window_for
from paddlecnn.data.parallel import ordered_map
from paddlecnn.errors import PaddleCNNError
from paddlecnn.plurals import agreeing
from paddlecnn.system import cache_folder

Indices = NDArray[np.int64]
Notify = Callable[[str], None]

_MOST_ENLARGEMENT = 8  # Past this, resizing arrays for each batch beats filling the disk.


@dataclass(frozen=True)
class StreamedPixels:
    samples: Sequence[Sample]
    preprocessing: Preprocessing

    def __getitem__(self, rows: Indices) -> NDArray[np.uint8]:
        pixels = np.empty((len(rows), *self.preprocessing.input), np.uint8)
        decoded = ordered_map(
            lambda row: decode(self.samples[row].source, self.preprocessing), rows
        )
        for index, image in enumerate(decoded):
            pixels[index] = image
        return pixels


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Labelled images. A pickled copy has pixels and labels, but no ids or sources."""

    pixels: NDArray[np.uint8] | cache.CachedPixels | StreamedPixels
    samples: Sequence[Sample]
    rows: Indices
    """Where each image is in `pixels` and `samples`."""
    labels: Indices
    hashes: Hashes
    groups: Indices = field(default_factory=lambda: np.arange(0))
    """A number for each image, which related images share. By default, each has its own."""
    facts: cache.Facts | None = None
    """What decoding found, by row. Arrays that needed no decoding have none."""
    unreadable: Sequence[BadImage] = ()
    """The samples that were left out."""
    tags: NDArray[np.bool_] | None = None
    """In multi-label data, a column for each class. `labels` then only balances the splits."""

    def __post_init__(self) -> None:
        if not len(self.groups):
            object.__setattr__(self, "groups", np.arange(len(self.rows)))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def truth(self) -> NDArray[Any]:
        """What a model should answer, in the form that its task takes."""
        return self.labels if self.tags is None else self.tags

    def classes_of(self, index: int) -> list[int]:
        if self.tags is None:
            return [int(self.labels[index])]
        return [int(label) for label in np.flatnonzero(self.tags[index])]

    @property
    def used_classes(self) -> Indices:
        return np.unique(self.labels) if self.tags is None else np.flatnonzero(self.tags.any(0))

    def take(self, indices: ArrayLike | slice) -> NDArray[np.uint8]:
        """A new uint8 N x C x H x W array of these images."""
        chosen = indices if isinstance(indices, slice) else np.asarray(indices, np.int64)
        return np.ascontiguousarray(self.pixels[self.rows[chosen]])

    def source(self, index: int) -> Source:
        return self.samples[int(self.rows[index])].source

    @property
    def ids(self) -> list[str]:
        return [self.samples[row].id for row in self.rows]

    @property
    def thumbnails(self) -> NDArray[np.uint8] | None:
        """A small grey copy of each whole image, by row."""
        return None if self.facts is None else cast(NDArray[np.uint8], self.facts["thumbnail"])

    def subset(self, chosen: Indices | NDArray[np.bool_]) -> "ImageSet":
        return replace(
            self,
            rows=self.rows[chosen],
            labels=self.labels[chosen],
            hashes=self.hashes[chosen],
            groups=self.groups[chosen],
            tags=None if self.tags is None else self.tags[chosen],
        )

    def __reduce__(self) -> tuple[Any, ...]:
        pixels, rows = self.pixels, self.rows
        # Pickle would make two more copies of an array that is not contiguous.
        if isinstance(pixels, np.ndarray) and (
            len(rows) < len(pixels) / 2 or not pixels.flags.c_contiguous
        ):
            pixels, rows = self.take(slice(None)), np.arange(len(rows))
        return ImageSet, (
            pixels,
            (),
            rows,
            self.labels,
            self.hashes,
            self.groups,
            None,
            (),
            self.tags,
        )


def labels_of(samples: Sequence[Sample], dataset: Dataset) -> Indices:
    if isinstance(samples, ArraySamples):
        return samples.labels
    valid = range(len(dataset.classes))
    for sample in samples:
        if not isinstance(sample.label, int | np.integer) or int(sample.label) not in valid:
            raise PaddleCNNError(
                f"The reader '{dataset.origin.reader}' gave {sample.id} the label {sample.label!r},"
                f" which is not an index into its {len(valid)} classes."
            )
    return np.fromiter((sample.label for sample in samples), np.int64, len(samples))


def tags_of(samples: Sequence[Sample], dataset: Dataset) -> NDArray[np.bool_] | None:
    """A row for each sample and a column for each class, if the data is multi-label."""
    if not dataset.multi_label:
        return None
    if isinstance(samples, ArraySamples) and samples.tags is not None:
        return samples.tags
    tags, valid = np.zeros((len(samples), len(dataset.classes)), bool), range(len(dataset.classes))
    for row, sample in enumerate(samples):
        own = [sample.label] if sample.tags is None else list(sample.tags)
        if not all(isinstance(tag, int | np.integer) and int(tag) in valid for tag in own):
            raise PaddleCNNError(
                f"The reader '{dataset.origin.reader}' gave {sample.id} the tags {own!r}, which "
                f"are not indices into its {len(valid)} classes."
            )
        tags[row, own] = True
    return tags


def class_counts(samples: Sequence[Sample], dataset: Dataset) -> Indices:
    """How many of the samples have each class."""
    if (tags := tags_of(samples, dataset)) is not None:
        return np.asarray(tags.sum(axis=0))
    return np.bincount(labels_of(samples, dataset), minlength=len(dataset.classes))


def load(
    dataset: Dataset,
    split: str,
    preprocessing: Preprocessing,
    notify: Notify,
    chosen: Indices | None = None,
) -> ImageSet:
    """The readable images of a split, or of the chosen part of it."""
    images = _load_labelled(dataset, split, preprocessing, notify, chosen)
    if (tags := tags_of(images.samples, dataset)) is None:
        return images
    # A file that was copied into two class folders has both classes.
    _, content = np.unique(images.hashes, return_inverse=True)
    joined = np.zeros_like(tags)
    np.logical_or.at(joined, content, tags[images.rows])
    return replace(images, tags=joined[content])


def _load_labelled(
    dataset: Dataset,
    split: str,
    preprocessing: Preprocessing,
    notify: Notify,
    chosen: Indices | None,
) -> ImageSet:
    samples = dataset.splits[split]
    if chosen is not None and isinstance(samples, ArraySamples):
        samples = samples.subset(chosen)
    elif chosen is not None:
        samples = [samples[row] for row in chosen]
    labels, rows = labels_of(samples, dataset), np.arange(len(samples))
    if isinstance(samples, ArraySamples) and samples.images.dtype == np.uint8:
        images, shape = samples.images, preprocessing.input
        if images.shape[1:] in (shape, (1, *shape[1:])):
            ready = np.broadcast_to(images, (len(images), *shape))
            return ImageSet(ready, samples, rows, labels, row_hashes(images))
        if math.prod(shape) > _MOST_ENLARGEMENT * images[0].size:
            streamed = StreamedPixels(samples, preprocessing)
            return ImageSet(streamed, samples, rows, labels, row_hashes(images))

    key = ascii(
        (
            dataset.origin.reader,
            dataset.origin.version,
            split,
            None if chosen is None else len(chosen),
        )
    )
    pixels, facts = _decoded(samples, preprocessing, key, notify)
    hashes = row_hashes(samples.images) if isinstance(samples, ArraySamples) else facts["hash"]
    unreadable = [_fault(samples[row], preprocessing) for row in rows[~facts["readable"]]]
    image_set = ImageSet(pixels, samples, rows, labels, hashes, facts=facts, unreadable=unreadable)
    return image_set.subset(facts["readable"])


def load_settled(
    dataset: Dataset, preprocessing: Preprocessing, notify: Notify, chosen: Indices | None = None
) -> tuple[ImageSet, Preprocessing]:
    """The training images, and the preprocessing with the pixel scale that they need."""
    images = load(dataset, "train", preprocessing, notify, chosen)
    depth, window = preprocessing.depth, preprocessing.window
    if images.facts is not None:
        facts = images.facts
        if not depth and (peak := int(facts["peak"].max())):
            depth = depth_for(peak)
            notify(f"The 16-bit images reach {peak:,}, so they are read as {depth}-bit data.")
        if not window and (wide := ~np.isnan(facts["high"])).any():
            window = window_for(facts["low"][wide], facts["high"][wide])
            notify(f"Values are scaled so that {window[0]:g} is black and {window[1]:g} is white.")
    settled = msgspec.structs.replace(preprocessing, depth=depth, window=window)
    if settled != preprocessing:
        images = load(dataset, "train", settled, notify, chosen)
    if isinstance(images.samples, ArraySamples) and images.samples.window:
        settled = msgspec.structs.replace(settled, window=images.samples.window)
    _check_not_blank(images)
    return images, settled


def _check_not_blank(images: ImageSet) -> None:
    if len(images) < 2:
        return
    level = images.take([0]).min()
    if all((images.take([row]) == level).all() for row in range(len(images))):
        raise PaddleCNNError(
            f"All {len(images):,} training images are blank: every pixel is read as {level}. "
            "Open a few in an image viewer, and save them again as ordinary PNG or JPEG files."
        )


def report_unreadable(images: ImageSet, split: str, notify: Notify) -> None:
    """Name the images that were left out, and stop if they are many."""
    bad = images.unreadable
    if not bad:
        return
    total = len(images) + len(bad)
    lines = [f"  {fault.name}: {fault.reason}" for fault in bad[:10]]
    if len(bad) > 10:
        lines.append("  `paddlecnn data check` lists the rest.")
    summary = f"{len(bad):,} of the {total:,} {split} images cannot be read"
    if not len(images) or len(bad) > max(3, total / 10):
        raise PaddleCNNError("\n".join([f"{summary}. Fix or remove them:", *lines]))
    notify("\n".join([f"{summary}, and {agreeing(len(bad), 'is', 'are')} skipped:", *lines]))


def _decoded(
    samples: Sequence[Sample], preprocessing: Preprocessing, key: str, notify: Notify
) -> tuple[cache.CachedPixels | StreamedPixels, cache.Facts]:
    try:
        return cache.cached(samples, preprocessing, key, notify)
    except OSError as error:
        notify(
            f"The cache in {cache_folder()} cannot be used ({error.strerror}), so images are "
            "decoded for every batch. Set PADDLECNN_CACHE to another folder for more speed."
        )
    rows = ordered_map(lambda sample: cache.decode_row(sample.source, preprocessing), samples)
    facts = ((0, *about) for _, about in rows)
    return StreamedPixels(samples, preprocessing), np.fromiter(facts, cache.FACTS, len(samples))


def _fault(sample: Sample, preprocessing: Preprocessing) -> BadImage:
    result = examine(sample.source, preprocessing)
    return BadImage(sample.id, result.reason if isinstance(result, BadImage) else "it just changed")
