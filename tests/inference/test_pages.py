"""The reports, in headless Chromium."""

import shutil

import numpy as np
import pytest
from inference.browsing import loaded_images

from paddlecnn.reports.page import write_report
from paddlecnn.results import Evaluation


def test_the_training_report_stands_alone(page, training, trained, tmp_path):
    page.goto(shutil.copyfile(trained / "report.html", tmp_path / "report.html").as_uri())
    assert loaded_images(page, "#curves") == 1
    assert page.locator(".tile strong").first.inner_text() == f"{training.test_accuracy:.1%}"
    assert sum(map(int, page.locator("#confusion g text").all_text_contents())) == 60
    assert page.locator("#classes tr").count() == 4
    assert page.locator("#calibration circle").count() > 0


def test_the_eval_report_shows_a_wrong_label(page, run, trained, shapes, tmp_path):
    data = shutil.copytree(shapes / "test", tmp_path / "data")
    (data / "disc" / "1.png").rename(data / "frame" / "slip & é.png")
    run("eval", trained, "--data", data, "--report", tmp_path / "eval.html")
    page.goto((tmp_path / "eval.html").as_uri())
    first = page.locator("#mistakes figure").first.inner_text()
    assert all(text in first for text in ("predicted disc", "labelled frame", "slip & é.png"))
    assert loaded_images(page, "#mistakes img") == page.locator("#mistakes figure").count()


@pytest.mark.parametrize("count", [2, 10, 30, 100, 300])
def test_the_report_is_readable_and_keeps_names_as_text(page, tmp_path, count):
    classes = ("<script>oops()</script>", "猫 & $x$", *(f"class {n}" for n in range(2, count)))
    random, labels = np.random.default_rng(0), np.arange(3000) % count
    scores = np.exp(
        2 * random.normal(size=(3000, count)) + 1.4 * np.log(count) * np.eye(count)[labels]
    )
    evaluation = Evaluation(classes, labels, (scores / scores.sum(1, keepdims=True)).astype("f4"))
    write_report(tmp_path / "report.html", "Report", evaluation, {"Data": "<i>mine</i>"})
    page.goto((tmp_path / "report.html").as_uri())
    assert set(page.locator("#classes td.name").all_inner_texts()) == set(classes)
    assert page.locator("script, i").count() == 0

    boxes = "all => all.map(element => element.getBoundingClientRect().toJSON())"
    (frame,) = page.eval_on_selector_all("#confusion", boxes)
    names = page.eval_on_selector_all("#confusion > text", boxes)
    assert len(names) == 2 * min(count, 100)
    for box in names:
        assert frame["left"] <= box["left"] and box["right"] <= frame["right"]
        assert frame["top"] <= box["top"]
    assert np.diff([box["top"] for box in names[::2]]).min() >= 9
