import csv

import numpy as np
import pytest
from matplotlib import font_manager
from PIL import Image

from paddlecnn.reports.curves import curves_figure
from paddlecnn.reports.plots import image_sheet
from paddlecnn.reports.run import write_run_reports
from paddlecnn.reports.tables import csv_file
from paddlecnn.reports.wording import worst_classes_text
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


def test_no_axis_passes_100_percent():
    perfect = History(
        [StepMetrics(n, n, 0.1, 1.0, 0.01) for n in (1, 2)],
        [EpochMetrics(n, n, 1.0, 0.1, 1.0, None, 1.0) for n in (1, 2)],
    )
    assert [axes.get_ylim()[1] for axes in curves_figure(perfect).axes[1:]] == [1, 1]


def test_a_run_without_steps_gets_bars_and_no_empty_curves(tmp_path):
    (axes,) = curves_figure(history(0, 1)).axes
    assert [bar.get_height() for bar in axes.patches] == [0.6, 0.7]
    evaluation = Evaluation(("a", "b"), np.arange(2), np.eye(2, dtype="f4"))
    write_run_reports(tmp_path, history(0, 1), evaluation, {}, ["Few <images>."])
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<img" not in page and "Few &lt;images&gt;." in page


@pytest.mark.parametrize(
    ("predicted", "text"),
    [([1, 1, 2], "a"), ([2, 2, 2], "2 classes tie: a, b"), ([0, 1, 2], "all 3 classes tie")],
)
def test_ties_for_the_lowest_recall_are_shown(predicted, text):
    evaluation = Evaluation(tuple("abcd"), np.arange(3), np.eye(4, dtype="f4")[predicted])
    assert worst_classes_text(evaluation) == text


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
