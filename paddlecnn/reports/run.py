"""The files of a model directory that are for people."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from PIL import Image

from paddlecnn.reports.curves import curves_figure, has_curves
from paddlecnn.reports.page import write_report
from paddlecnn.reports.plots import save_figure
from paddlecnn.reports.tables import csv_file
from paddlecnn.results import EpochMetrics, Evaluation, History, StepMetrics

_COLUMNS = tuple(dict.fromkeys(StepMetrics.__struct_fields__ + EpochMetrics.__struct_fields__))


def write_run_reports(
    folder: Path,
    history: History,
    evaluation: Evaluation,
    facts: Mapping[str, str],
    caveats: Sequence[str] = (),
) -> None:
    """Write metrics.csv, curves.png and report.html. `facts` and `caveats` head the page."""
    _write_metrics(folder / "metrics.csv", history)
    figure = curves_figure(history)
    save_figure(figure, folder / "curves.png")
    titles = [axes.get_title("left") for axes in figure.axes]
    curves = _panels(folder / "curves.png", titles) if has_curves(history) else {}
    write_report(
        folder / "report.html", "Training report", evaluation, facts, caveats=caveats, curves=curves
    )


def _panels(path: Path, titles: Sequence[str]) -> dict[str, Image.Image]:
    """The plot, cut into its panels, so that a narrow screen can show them in a column."""
    with Image.open(path) as plot:
        width = plot.width // len(titles)
        return {
            title: plot.crop((index * width, 0, (index + 1) * width, plot.height))
            for index, title in enumerate(titles)
        }


def _write_metrics(path: Path, history: History) -> None:
    """A row for each recorded step, and one for each epoch after its last step."""
    rows: list[tuple[str, StepMetrics | EpochMetrics]] = [("step", m) for m in history.steps]
    rows += [("epoch", metrics) for metrics in history.epochs]
    with csv_file(path, ("kind", *_COLUMNS), encoding="ascii") as write_row:
        for kind, metrics in sorted(rows, key=lambda row: row[1].step):
            values = msgspec.structs.asdict(metrics)
            write_row([kind, *map(values.get, _COLUMNS)])
