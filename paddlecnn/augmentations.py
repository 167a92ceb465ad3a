"""The built-in augmentation plugins, which `--augmentation NAME` adds to a run."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter


def blur(
    image: NDArray[np.uint8],
    random: np.random.Generator,
    *,
    radius: Annotated[float, "the largest std of the Gaussian, in pixels"] = 1.5,
) -> Image.Image:
    """Blurs each image by a random amount, as a camera does when it is out of focus."""
    whole = Image.fromarray(image if image.shape[2] == 3 else image[:, :, 0])
    return whole.filter(ImageFilter.GaussianBlur(abs(radius) * random.random()))


def noise(
    image: NDArray[np.uint8],
    random: np.random.Generator,
    *,
    std: Annotated[float, "the largest std, where white is 255"] = 12.0,
) -> NDArray[np.uint8]:
    """Adds a random amount of Gaussian noise, as a camera does in poor light."""
    added = random.standard_normal(image.shape, np.float32) * np.float32(std * random.random())
    return np.asarray(np.clip(np.rint(image + added), 0, 255), np.uint8)
