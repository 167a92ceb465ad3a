"""Random changes to a batch of uint8 images, N x C x H x W.

The changes for photos are Pillow's, which releases the GIL, so several threads can make batches.
"""

import math
from collections.abc import Callable, Sequence
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

Images = NDArray[np.uint8]
Targets = NDArray[np.float32]
Transform = Callable[[Images, np.random.Generator], Images]
"""A plugin's or a user's augmentation. It takes and returns one image, H x W x C."""

Pixels = Annotated[int, msgspec.Meta(ge=0, le=9999)]
LUMA = (0.299, 0.587, 0.114)
"""The share of red, green and blue in the brightness of a pixel (ITU-R BT.601)."""


class Augmentation(msgspec.Struct, frozen=True):
    """The default of each field changes nothing."""

    mirror: bool = False
    shift: Pixels = 0
    """The farthest that an image moves along each axis."""
    erase: Pixels = 0
    """The side of a square that is painted over."""
    flip_vertical: bool = False
    crop: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    """The least share of an image's area that a scaled crop keeps."""
    rotate: Annotated[float, msgspec.Meta(ge=0, le=180)] = 0.0
    """The largest angle in either direction, in degrees."""
    colour: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    """Brightness, contrast and saturation each change by up to this share."""
    mixup: Annotated[float, msgspec.Meta(ge=0, le=100)] = 0.0
    """The alpha of the beta distribution from which each blend is drawn."""
    plugins: tuple[str, ...] = ()
    """The names of the run's own transforms, for the description."""

    def describe(self) -> str:
        used = {
            "horizontal flips": self.mirror,
            "vertical flips": self.flip_vertical,
            f"crops of at least {self.crop:.0%} of the area": self.crop < 1,
            f"rotations of up to {self.rotate:g} degrees": self.rotate,
            f"shifts of up to {self.shift} pixels": self.shift,
            f"colour changes of up to {self.colour:.0%}": self.colour,
            **dict.fromkeys(self.plugins, True),
            f"erased squares of {self.erase} pixels": self.erase,
            f"mixup {self.mixup:g}": self.mixup,
        }
        return ", ".join(words for words, amount in used.items() if amount) or "none"


def augment(
    images: Images,
    augmentation: Augmentation,
    to_flip: NDArray[np.bool_],
    random: np.random.Generator,
    transforms: Sequence[Transform] = (),
) -> Images:
    """Augment the batch in place, and return it. `to_flip` says which images to flip.

    A change that is turned off draws nothing, so it does not alter the draws of the others.
    """
    count, _, height, width = images.shape
    if augmentation.mirror:
        images[to_flip] = images[to_flip, :, :, ::-1]
    if augmentation.flip_vertical:
        flipped = random.random(count) < 0.5
        images[flipped] = images[flipped, :, ::-1]
    if augmentation.crop < 1 or augmentation.rotate or augmentation.colour:
        for image in images:
            image[:] = _vary_photo(image, augmentation, random)
    if shift := augmentation.shift:
        padded = np.pad(images, [(0, 0), (0, 0), (shift, shift), (shift, shift)], mode="reflect")
        for index, (top, left) in enumerate(random.integers(0, 2 * shift + 1, (count, 2)).tolist()):
            images[index] = padded[index, :, top : top + height, left : left + width]
    for transform in transforms:
        for image in images.transpose(0, 2, 3, 1):
            image[:] = transform(image.copy(), random)
    if side := augmentation.erase:
        corners = random.integers(0, (height, width), (count, 2)) - side // 2
        for index, (top, left) in enumerate(corners.tolist()):
            images[index, :, max(top, 0) : top + side, max(left, 0) : left + side] = 127
    return images


def mix_up(
    images: Images, targets: Targets, alpha: float, random: np.random.Generator
) -> tuple[Images, Targets]:
    """Blend each image and its targets with the one before it (Zhang et al., 2018)."""
    shares = random.beta(alpha, alpha, len(images))
    # Whole 256ths keep the arithmetic in 16 bits, and the targets get exactly the same shares.
    other = np.rint(np.minimum(shares, 1 - shares) * 256).astype(np.uint16)
    own, mixed = 256 - other, np.empty_like(images)
    for index, image in enumerate(images):
        blend = np.multiply(image, own[index], dtype=np.uint16)
        blend += np.multiply(images[index - 1], other[index], dtype=np.uint16)
        mixed[index] = (blend + 128) >> 8
    blended = (own[:, None] * targets + other[:, None] * np.roll(targets, 1, axis=0)) / 256
    return mixed, blended.astype(np.float32)


def _vary_photo(planes: Images, augmentation: Augmentation, random: np.random.Generator) -> Images:
    """One image, C x H x W, after its crop, rotation and colour change."""
    _, height, width = planes.shape
    box = (0.0, 0.0, float(width), float(height))
    if augmentation.crop < 1:
        # The crop keeps the aspect ratio, because a circle must not become an ellipse.
        scale = math.sqrt(random.uniform(augmentation.crop, 1))
        left, top = (random.random(2) * (1 - scale) * (width, height)).tolist()
        box = (left, top, min(left + scale * width, width), min(top + scale * height, height))
    if augmentation.rotate:
        image = _rotated_crop(planes, box, random.uniform(-1, 1) * augmentation.rotate)
    else:
        image = _as_image(planes).resize((width, height), Image.Resampling.BICUBIC, box)
    if augmentation.colour:
        factors = (1 + random.uniform(-1, 1, 3) * augmentation.colour).tolist()
        image = _recoloured(image, float(planes[:, ::4, ::4].mean()), *factors)
    return np.stack([np.asarray(band) for band in image.split()])


def _as_image(planes: Images) -> Image.Image:
    return Image.merge("RGB" if len(planes) == 3 else "L", [Image.fromarray(p) for p in planes])


def _rotated_crop(
    planes: Images, box: tuple[float, float, float, float], degrees: float
) -> Image.Image:
    """The box, rotated about its centre and scaled to the image's size, in one resampling."""
    _, height, width = planes.shape
    left, top, right, bottom = box
    scale, angle = (right - left) / width, math.radians(degrees)
    cos, sin = scale * math.cos(angle), scale * math.sin(angle)
    # The corners reach outside the image. A reflection there looks more like a photo than a fill.
    reach_x = (abs(cos) * width + abs(sin) * height - (right - left)) / 2
    reach_y = (abs(sin) * width + abs(cos) * height - (bottom - top)) / 2
    pad_x, pad_y = (max(0, math.ceil(reach)) + 1 for reach in (reach_x, reach_y))
    padded = np.pad(planes, [(0, 0), (pad_y, pad_y), (pad_x, pad_x)], mode="reflect")
    x = pad_x + (left + right) / 2 - (cos * width - sin * height) / 2
    y = pad_y + (top + bottom) / 2 - (sin * width + cos * height) / 2
    return _as_image(padded).transform(
        (width, height),
        Image.Transform.AFFINE,
        (cos, -sin, x, sin, cos, y),
        Image.Resampling.BILINEAR,
    )


def _recoloured(
    image: Image.Image, mean: float, brightness: float, contrast: float, saturation: float
) -> Image.Image:
    """All three changes are linear in a pixel's channels, so one matrix makes them. Hue stays."""
    mixing = saturation * np.eye(3) + (1 - saturation) * np.array(LUMA)
    matrix = brightness * np.column_stack([contrast * mixing, np.full(3, (1 - contrast) * mean)])
    return image.convert("RGB").convert("RGB", tuple(matrix.flat)).convert(image.mode)
