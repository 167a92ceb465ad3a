"""Generated images, on which two ways of running a model are compared."""

import numpy as np
from numpy.typing import NDArray


def sample_images(input: tuple[int, int, int], count: int = 3) -> NDArray[np.uint8]:
    """Waves that differ by channel and direction, so that a swap or a flip changes the answer."""
    channels, height, width = input
    random = np.random.default_rng(0)
    rows, columns = np.mgrid[:height, :width] / max(height, width)
    down, across, phase = random.uniform(-14, 14, (3, count, channels, 1, 1))
    waves = np.sin(down * rows + across * columns + phase)
    pixels = 128 + 100 * waves + random.uniform(-20, 20, waves.shape)
    return np.asarray(pixels, np.uint8)
