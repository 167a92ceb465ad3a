"""Brings an image to a network's channels, height and width."""

from PIL import Image

from paddlecnn.choices import Fit, Resample

# Shrinking by whole blocks is quick but coarse, so it stops at three times the size wanted.
HEADROOM = 3


def resized(
    image: Image.Image, shape: tuple[int, int, int], fit: Fit, resample: Resample
) -> Image.Image:
    channels, height, width = shape
    if channels == 1 and image.mode != "L":
        image = image.convert("L")
    size, box = (width, height), (0.0, 0.0, float(image.width), float(image.height))
    scales = (width / image.width, height / image.height)
    if fit == "pad":
        size = (max(1, round(image.width * min(scales))), max(1, round(image.height * min(scales))))
    elif fit == "crop":
        left = max(0.0, (image.width - width / max(scales)) / 2)
        top = max(0.0, (image.height - height / max(scales)) / 2)
        box = (left, top, image.width - left, image.height - top)
    image = image.resize(size, Image.Resampling[resample.upper()], box, reducing_gap=HEADROOM)
    if size != (width, height):
        image = image.crop((0, 0, width, height))  # Pillow fills what lies outside with black.
    return image.convert("RGB") if channels == 3 and image.mode != "RGB" else image
