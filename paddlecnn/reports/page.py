"""The HTML report: one file with no script, whose text the browser draws in any language."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from PIL import Image

from paddlecnn.multi_label import MultiLabelEvaluation
from paddlecnn.reports.matrix import confusion_matrix
from paddlecnn.reports.wording import class_share_text, share_text, worst_classes_text
from paddlecnn.results import Evaluation
from paddlecnn.thresholds import DEFAULT_RECALL, coverage_table, two_class_figures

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
    caveats: Sequence[str] = (),
    curves: Mapping[str, Image.Image] | None = None,
    mistakes: Sequence[Mistake] = (),
    recall: float = DEFAULT_RECALL,
) -> None:
    """Write the report on an evaluation.

    `facts` say what was scored, and `caveats` why its figures may mislead. `curves` are plots by
    title. `recall` is the one that a model of two classes is given thresholds for.
    """
    template, figures = "report_multi_label.html", {}
    if not isinstance(evaluation, MultiLabelEvaluation):
        template = "report.html"
        figures = {
            "worst_classes": worst_classes_text(evaluation),
            "matrix": confusion_matrix(evaluation),
            "coverage": coverage_table(evaluation),
            "two_classes": two_class_figures(evaluation, recall),
        }
    write_page(
        path,
        template,
        title=title,
        facts=facts,
        caveats=caveats,
        evaluation=evaluation,
        class_share=class_share_text,
        share=lambda value: share_text(value, evaluation),
        curves={name: image_url(plot, "png") for name, plot in (curves or {}).items()},
        mistakes=[(mistake, image_url(mistake.image)) for mistake in mistakes],
        **figures,
    )


def write_page(path: Path, template: str, **values: object) -> None:
    page = templates.get_template(template).render(values)
    path.write_text(page, "utf-8", errors="backslashreplace")


def image_url(image: Image.Image, format: str = "jpeg") -> str:
    """The image as a `data:` address."""
    buffer = io.BytesIO()
    image.save(buffer, format, quality=85)
    return f"data:image/{format};base64,{base64.b64encode(buffer.getvalue()).decode()}"
