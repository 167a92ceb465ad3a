"""A grid of pictures as a network receives them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from paddlecnn.reports.plots import Notify, picture_sheet, save_figure


def write_grid(
    path: Path, pixels: NDArray[np.uint8], captions: Sequence[str], notify: Notify
) -> None:
    """Draw an N x C x H x W batch, each picture under its caption."""
    rows = pixels.transpose(0, 2, 3, 1)
    pictures = [Image.fromarray(row[..., 0] if row.shape[2] == 1 else row) for row in rows]
    save_figure(picture_sheet(pictures, captions, notify), path)
