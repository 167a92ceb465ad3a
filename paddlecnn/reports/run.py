"""The files of a model directory that are for people."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from paddlecnn.reports.curves import curves_figure
from paddlecnn.reports.page import write_report
from paddlecnn.reports.plots import save_figure
from paddlecnn.reports.tables import csv_file
from paddlecnn.results import EpochMetrics, Evaluation, History, StepMetrics

_COLUMNS = tuple(dict.fromkeys(StepMetrics.__struct_fields__ + EpochMetrics.__struct_fields__))


def write_run_reports(
    folder: Path, history: History, evaluation: Evaluation, facts: Mapping[str, str]
) -> None:
    """Write metrics.csv, curves.png and report.html. `facts` head the page, in their order."""
    _write_metrics(folder / "metrics.csv", history)
    save_figure(curves_figure(history), folder / "curves.png")
    curves = (folder / "curves.png").read_bytes()
    write_report(folder / "report.html", "Training report", evaluation, facts, curves=curves)


def _write_metrics(path: Path, history: History) -> None:
    """A row for each recorded step, and one for each epoch after its last step."""
    rows: list[tuple[str, StepMetrics | EpochMetrics]] = [("step", m) for m in history.steps]
    rows += [("epoch", metrics) for metrics in history.epochs]
    with csv_file(path, ("kind", *_COLUMNS), encoding="ascii") as write_row:
        for kind, metrics in sorted(rows, key=lambda row: row[1].step):
            values = msgspec.structs.asdict(metrics)
            write_row([kind, *map(values.get, _COLUMNS)])
