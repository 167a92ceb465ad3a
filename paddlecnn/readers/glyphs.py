"""A synthetic data set that needs no download, drawn from the fonts that Matplotlib ships."""

from importlib.metadata import distribution

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from paddlecnn.plugin import Dataset, PaddleCNNError, dataset_from_arrays

CHARACTERS = "0123456789ABCDEFGHJKLMNPQRSTUVWXYZ"  # As on number plates, no I or O.
TRAIN_FONTS = (
    "DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSans-BoldOblique",
    "DejaVuSansMono", "DejaVuSansMono-Bold", "DejaVuSansMono-Oblique",
    "DejaVuSerif", "DejaVuSerif-Bold", "DejaVuSerif-Italic",
    "STIXGeneral", "STIXGeneralBol", "STIXGeneralItalic", "STIXGeneralBolIta",
)  # fmt: skip
TEST_FONTS = ("cmr10", "cmb10", "cmss10", "cmtt10", "cmti10")  # Another family: Computer Modern.
SIZE = 32
_DRAWN = 44  # Glyphs are drawn a little large, and shrink as they are distorted.
_CAPITAL = 31


def glyphs(*, copies: int = 24, seed: int = 0) -> Dataset:
    """Synthetic digits and capitals, grey and 32x32, tested on unseen fonts. No download.

    Each character is drawn `copies` times in each training font, and half as often in each test
    font, with distortions that follow from `seed`.
    """
    if not 1 <= copies <= 1000 or seed < 0:
        raise PaddleCNNError(f"copies must be 1 to 1000 and seed 0 or more, not {copies}, {seed}.")
    random = np.random.default_rng(seed)
    splits = {
        "train": _draw(TRAIN_FONTS, copies, random),
        "test": _draw(TEST_FONTS, (copies + 1) // 2, random),
    }
    return dataset_from_arrays(splits, classes=list(CHARACTERS), layout="synthetic glyphs")


def _draw(
    fonts: tuple[str, ...], copies: int, random: np.random.Generator
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    matplotlib = distribution("matplotlib")  # Its files, without the cost of importing it.
    images, labels = [], []
    for name in fonts:
        file = matplotlib.locate_file(f"matplotlib/mpl-data/fonts/ttf/{name}.ttf")
        font = ImageFont.truetype(str(file), _DRAWN, layout_engine=ImageFont.Layout.BASIC)
        _, top, _, bottom = font.getbbox("H")  # At one point size, capitals differ by a fifth.
        font = font.font_variant(size=_DRAWN * _CAPITAL / (bottom - top))
        for label, character in enumerate(CHARACTERS):
            glyph = _centred(character, font)
            for warp in _warps(copies, glyph.width / 2, random).tolist():
                shown = glyph.transform(
                    (SIZE, SIZE), Image.Transform.AFFINE, warp, Image.Resampling.BILINEAR
                )
                images.append(shown.tobytes())
            labels += [label] * copies
    ink = np.frombuffer(b"".join(images), np.uint8).reshape(-1, SIZE, SIZE)
    return _weathered(ink, random), np.array(labels)


def _centred(character: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    canvas = Image.new("L", (2 * _DRAWN, 2 * _DRAWN))
    left, top, right, bottom = font.getbbox(character)
    corner = (_DRAWN - (left + right) // 2, _DRAWN - (top + bottom) // 2)
    ImageDraw.Draw(canvas).text(corner, character, 255, font)
    return canvas


def _warps(count: int, centre: float, random: np.random.Generator) -> NDArray[np.float64]:
    """Random turns, slants, stretches and shifts, as Pillow's maps from output to input."""
    angle, slant = random.uniform(-0.2, 0.2, (2, count))
    across, down = random.uniform(1.3, 1.75, (2, count))
    x, y = SIZE / 2 + random.uniform(-2, 2, (2, count))
    a, b = across * np.cos(angle), across * (np.sin(angle) + slant)
    d, e = -down * np.sin(angle), down * np.cos(angle)
    return np.stack([a, b, centre - a * x - b * y, d, e, centre - d * x - e * y], axis=1)


def _weathered(ink: NDArray[np.uint8], random: np.random.Generator) -> NDArray[np.uint8]:
    """Dark ink on light, grainy paper, with a contrast of its own for each image."""
    paper = random.integers(190, 232, (len(ink), 1, 1), np.uint8)
    strength = random.integers(130, 190, (len(ink), 1, 1), np.uint16)
    grain = random.integers(0, 24, ink.shape, np.uint8)
    return np.asarray(paper + grain - (ink * strength >> 8), np.uint8)
