"""A grid of images as a network receives them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from paddlecnn.reports.plots import Notify, image_sheet, save_figure


def write_grid(
    path: Path, pixels: NDArray[np.uint8], captions: Sequence[str], notify: Notify
) -> None:
    """Draw an N x C x H x W batch, each image under its caption."""
    rows = pixels.transpose(0, 2, 3, 1)
    images = [Image.fromarray(row[..., 0] if row.shape[2] == 1 else row) for row in rows]
    save_figure(image_sheet(images, captions, notify), path)
