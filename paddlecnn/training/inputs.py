"""Chooses the channels and size that a network sees, from the model and a look at the data."""

from contextlib import suppress

import numpy as np

from paddlecnn.data.dataset import Dataset
from paddlecnn.data.images.decoding import BadImage, open_image
from paddlecnn.data.parallel import ordered_map
from paddlecnn.graph.ops import ShapeError
from paddlecnn.registry.models import InputShape, LoadedModel

LOOKS = 24
LARGE_SIDE = 64
PRETRAINED_ZOOM = 4


def choose_input(model: LoadedModel, dataset: Dataset, pretrained: bool) -> InputShape:
    """The model's native size in the data's channels, except for small images in a large model.

    Those keep their size, since enlarging them adds work and no detail. Pretrained filters look for
    larger features, so for them the images grow, by up to four times.
    """
    channels, *native = model.info.input
    if not (looks := _looks(dataset)):
        return model.info.input
    channels = 3 if any(coloured for coloured, _ in looks) else 1
    side = max(side for _, side in looks) * (PRETRAINED_ZOOM if pretrained else 1)
    if min(native) > LARGE_SIDE and side < min(*native, 2 * LARGE_SIDE + 1):
        with suppress(ShapeError):
            return model.build((channels, side, side), len(dataset.classes)).input
    return channels, native[0], native[1]


def has_colour(dataset: Dataset) -> bool:
    return any(coloured for coloured, _ in _looks(dataset))


def _looks(dataset: Dataset) -> list[tuple[bool, int]]:
    samples = dataset.splits["train"]
    spread = np.unique(np.linspace(0, len(samples) - 1, LOOKS).astype(int)).tolist()
    return [look for look in ordered_map(lambda row: _look(samples[row].source), spread) if look]


def _look(source: object) -> tuple[bool, int] | None:
    """Whether an image has colour, and its longer side; a large one counts as merely large."""
    with suppress(BadImage):
        image = open_image(source, longest=2 * LARGE_SIDE + 1)  # type: ignore[arg-type]
        return bool(np.ptp(np.asarray(image), axis=2).any()), max(image.size)
    return None
