"""The HTML report: one file with no script, whose text the browser draws in any language."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from PIL import Image

from paddlecnn.reports.matrix import confusion_matrix
from paddlecnn.results import Evaluation

templates = jinja2.Environment(
    loader=jinja2.PackageLoader("paddlecnn.reports"),
    autoescape=jinja2.select_autoescape(),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
templates.filters["percent"] = "{:.1%}".format
templates.filters["thousands"] = "{:,}".format


@dataclass(frozen=True)
class Mistake:
    name: str
    truth: str
    predicted: str
    probability: float
    image: Image.Image


def write_report(
    path: Path,
    title: str,
    evaluation: Evaluation,
    facts: Mapping[str, str],
    *,
    curves: bytes | None = None,
    mistakes: Sequence[Mistake] = (),
) -> None:
    page = templates.get_template("report.html").render(
        title=title,
        facts=facts,
        evaluation=evaluation,
        matrix=confusion_matrix(evaluation),
        curves=curves and _data_url(curves, "png"),
        mistakes=[(mistake, image_url(mistake.image)) for mistake in mistakes],
    )
    path.write_text(page, "utf-8", errors="backslashreplace")


def image_url(image: Image.Image) -> str:
    """The image as a `data:` address."""
    buffer = io.BytesIO()
    image.save(buffer, "jpeg", quality=90)
    return _data_url(buffer.getvalue(), "jpeg")


def _data_url(content: bytes, format: str) -> str:
    return f"data:image/{format};base64,{base64.b64encode(content).decode()}"
