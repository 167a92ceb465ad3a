"""Changes to a batch of uint8 images that keep their labels."""

from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

Pixels = Annotated[int, msgspec.Meta(ge=0, le=9999)]


class Augmentation(msgspec.Struct, frozen=True):
    mirror: bool = False
    shift: Pixels = 0
    """The farthest that an image moves along each axis."""
    erase: Pixels = 0
    """The side of a square that is painted over."""

    def describe(self) -> str:
        parts = ["mirroring"] * self.mirror
        parts += [f"shifts of up to {self.shift} pixels"] * bool(self.shift)
        parts += [f"erased squares of {self.erase} pixels"] * bool(self.erase)
        return ", ".join(parts) or "none"


def augment(
    images: NDArray[np.uint8],
    augmentation: Augmentation,
    mirrored: NDArray[np.bool_],
    random: np.random.Generator,
) -> NDArray[np.uint8]:
    """The batch, augmented; `images` itself may change. `mirrored` says which to mirror."""
    count, _, height, width = images.shape
    if augmentation.mirror:
        images[mirrored] = images[mirrored, :, :, ::-1]
    if shift := augmentation.shift:
        padded = np.pad(images, [(0, 0), (0, 0), (shift, shift), (shift, shift)], mode="reflect")
        for index, (top, left) in enumerate(random.integers(0, 2 * shift + 1, (count, 2)).tolist()):
            images[index] = padded[index, :, top : top + height, left : left + width]
    if side := augmentation.erase:
        corners = random.integers(0, (height, width), (count, 2)) - side // 2
        for index, (top, left) in enumerate(corners.tolist()):
            images[index, :, max(top, 0) : top + side, max(left, 0) : left + side] = 127
    return images
