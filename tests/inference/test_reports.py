import csv

import numpy as np
import pytest
from matplotlib import font_manager
from PIL import Image

from paddlecnn.reports.curves import curves_figure
from paddlecnn.reports.plots import image_sheet
from paddlecnn.reports.run import write_run_reports
from paddlecnn.reports.tables import csv_file
from paddlecnn.results import EpochMetrics, Evaluation, History, StepMetrics

IMAGE = Image.new("L", (8, 8))


def history(steps, epochs):
    return History(
        [StepMetrics(n, n / 3, 1 / n, 0.5, 0.01) for n in range(1, steps + 1)],
        [EpochMetrics(n, 3 * n, 1.5, 0.4, 0.6, None, 0.7) for n in range(1, epochs + 1)],
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("steps", "epochs"), [(0, 0), (1, 0), (6, 2)])
def test_a_run_of_any_length_is_reported(tmp_path, steps, epochs):
    evaluation = Evaluation(("a", "b"), np.array([0]), np.array([[1, 0]], "f4"))
    write_run_reports(tmp_path, history(steps, epochs), evaluation, {})
    rows = list(csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines()))
    assert [row["test_accuracy"] for row in rows if row["kind"] == "epoch"] == ["0.7"] * epochs
    assert len(rows) == steps + epochs
    assert "every image is right" in (tmp_path / "report.html").read_text("utf-8")


def test_curves_draw_only_the_splits_that_a_run_has():
    loss, _, by_epoch = curves_figure(history(600, 2)).axes
    assert [line.get_label() for line in by_epoch.lines] == ["train", "test"]
    assert [len(line.get_xdata()) for line in loss.lines] == [600, 60]


def test_no_cell_is_a_formula(tmp_path):
    with csv_file(tmp_path / "t.csv", ["x"]) as write_row:
        write_row(["=1+1", "+a", "-a", "@a", "\t=a", "a\r=1", 'a,"b"\nc', "\udcff", -1.5])
    with (tmp_path / "t.csv").open(encoding="utf-8-sig", newline="") as file:
        (_, row) = csv.reader(file)
    assert row == ["'=1+1", "'+a", "'-a", "'@a", "'\t=a", "a\\r=1", 'a,"b"\nc', "\\udcff", "-1.5"]


@pytest.mark.filterwarnings("error")
def test_a_caption_is_not_read_as_mathematics():
    figure = image_sheet([IMAGE], ["$\\oops$ \udcff\x1b"], pytest.fail)
    figure.canvas.draw()
    assert figure.axes[0].get_title() == "$\\oops$ \\udcff\\x1b"


def test_a_missing_font_is_named(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    notes = []
    image_sheet([IMAGE] * 2, ["猫", "狗"], notes.append)
    assert len(notes) == 1 and "Noto Sans CJK" in notes[0]


@pytest.mark.filterwarnings("error")  # Matplotlib warns of each glyph that it lacks.
def test_chinese_names_are_drawn():
    figure = image_sheet([IMAGE], ["猫 é"], pytest.skip)
    figure.canvas.draw()
    assert len(figure.axes[0].title.get_fontfamily()) == 2
