"""What all plots share. They avoid pyplot, so the caller's backend and figures stay as they are."""

import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from PIL import Image

from paddlecnn.errors import UsageError, printable

BLUE, ORANGE, GREEN, GREY = "#2563eb", "#ea580c", "#059669", "#94a3b8"
SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".svg", ".pdf")
_FONT = "DejaVu Sans"  # Matplotlib ships it.

Notify = Callable[[str], None]


def new_figure(width: float, height: float, *, layout: bool = True, dpi: int = 110) -> Figure:
    """A figure of so many inches. Automatic layout costs a second drawing."""
    figure = Figure((width, height), dpi=dpi, layout="constrained" if layout else None)
    FigureCanvasAgg(figure)
    return figure


def check_format(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"Cannot draw {path}: its name must end in one of {', '.join(SUFFIXES)}.")


def save_figure(figure: Figure, path: Path) -> None:
    """Write the figure in the format that the file's extension names."""
    check_format(path)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `user_text` has said it once.
        figure.savefig(path, format=path.suffix[1:].lower())


def user_text(texts: Iterable[str], notify: Notify) -> dict[str, Any]:
    """Arguments for Matplotlib's text calls that draw these texts as they are, `$x$` or Chinese."""
    families = [_FONT]
    wanted = {character for text in texts for character in text if character.isprintable()}
    missing = _lacking(FT2Font(font_manager.findfont(_FONT)), wanted)
    # Not Matplotlib's own list, which is cached and so misses a font installed since.
    for path in sorted(font_manager.findSystemFonts(), key=_plain_first) if missing else ():
        try:
            font = FT2Font(path)
            if (left := _lacking(font, missing)) != missing:
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing = left
        except (OSError, RuntimeError):  # A font that Matplotlib cannot draw with.
            continue
        if not missing:
            break
    if missing:
        notify(
            f"No installed font has {' '.join(sorted(missing)[:5])}, so the plot shows boxes. For "
            "Chinese, Japanese and Korean, install Noto Sans CJK (apt install fonts-noto-cjk)."
        )
    return {"fontfamily": families, "parse_math": False, "usetex": False}


def _lacking(font: FT2Font, characters: set[str]) -> set[str]:
    return {character for character in characters if not font.get_char_index(ord(character))}


def _plain_first(path: str) -> tuple[bool, str]:
    return any(word in path.lower() for word in ("bold", "italic", "serif", "lastresort")), path


def _drawable(text: str, width: int) -> str:
    """The text with control characters spelt out, and long lines wrapped and cut short."""
    lines = printable(text).split("\n")
    return "\n".join(textwrap.fill(line, width, max_lines=2, placeholder="…") for line in lines)


def image_sheet(images: Sequence[Image.Image], captions: Sequence[str], notify: Notify) -> Figure:
    """A grid of images, each under its caption."""
    side = 4.5 if len(images) <= 2 else 2.2
    columns = len(images) if len(images) <= 4 else math.ceil(math.sqrt(len(images)))
    rows = math.ceil(len(images) / columns)
    captions = [_drawable(caption, round(side * 11)) for caption in captions]
    caption_height = 0.18 * max(caption.count("\n") + 1 for caption in captions)
    figure = new_figure(columns * side, rows * (side + caption_height))
    style = user_text(captions, notify)
    for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.imshow(image.convert("RGB"))
        axes.set_title(caption, fontsize=10, pad=4, **style)
        axes.set_anchor("N")
        axes.set_axis_off()
    return figure
