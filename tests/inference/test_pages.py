"""The reports, in headless Chromium."""

import re
import shutil

import numpy as np
import pytest
from inference.browsing import at_each_width, boxes, loaded_images

from paddlecnn.reports.page import write_report
from paddlecnn.results import Evaluation


def test_the_training_report_stands_alone(page, training, trained, tmp_path):
    page.goto(shutil.copyfile(trained / "report.html", tmp_path / "report.html").as_uri())
    assert loaded_images(page, "#curves img") == 3
    for _ in at_each_width(page):
        assert min(box["width"] for box in boxes(page, "#curves img")) > 300
    tile = page.locator(".tile").first.inner_text()
    assert tile.startswith(f"{training.test_accuracy:.0%}")
    assert "95% interval" in tile and "60 images" in tile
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
    facts = page.locator(".facts div").all_inner_texts()
    assert {"Start\nrandom weights", "Data\ndata", "Scored\nall its images"} <= set(facts)


def test_the_gallery_says_how_many_mistakes_it_leaves_out(page, run, trained, shapes, tmp_path):
    for split in ("train", "test"):
        for name, wrong in (("cross", "disc"), ("disc", "frame"), ("frame", "cross")):
            shutil.copytree(shapes / "test" / name, tmp_path / "wrong" / split / wrong)
    run("eval", trained, "--data", tmp_path / "wrong", "--report", tmp_path / "eval.html")
    page.goto((tmp_path / "eval.html").as_uri())
    assert loaded_images(page, "#mistakes img") == 48
    assert re.search("48 of the (5.|60) mistakes", page.inner_text("#shown"))
    assert "its test split" in page.inner_text(".facts")


@pytest.mark.parametrize("count", [2, 10, 30, 100, 300])
def test_the_report_is_readable_and_keeps_names_as_text(page, tmp_path, count):
    classes = ("<script>oops()</script>", "猫 & $x$", *(f"Warbler_{n}" for n in range(2, count)))
    random, labels = np.random.default_rng(0), np.arange(3000) % count
    scores = np.exp(
        2 * random.normal(size=(3000, count)) + 1.4 * np.log(count) * np.eye(count)[labels]
    )
    evaluation = Evaluation(classes, labels, (scores / scores.sum(1, keepdims=True)).astype("f4"))
    facts, caveats = {"Data": "<i>mine</i>" + "long" * 40}, ["Some <i>test</i> images are copies."]
    write_report(tmp_path / "report.html", "Report", evaluation, facts, caveats=caveats)
    page.goto((tmp_path / "report.html").as_uri())
    assert set(page.locator("#classes td.name").all_inner_texts()) == set(classes)
    assert page.locator("script, i").count() == 0
    assert page.locator("#caveats li").all_inner_texts() == caveats

    for _ in at_each_width(page):
        assert min(box["width"] for box in boxes(page, "td.name")) > 90
        (frame,), names = boxes(page, "#confusion"), boxes(page, "#confusion > text")
        assert len(names) == 2 * min(count, 100)
        for box in names:
            assert frame["left"] <= box["left"] and box["right"] <= frame["right"]
            assert frame["top"] <= box["top"]
        assert np.diff([box["top"] for box in names[::2]]).min() >= 9
