"""The report and the server's page, in headless Chromium."""

import os
import shutil

import numpy as np
import pytest

import paddlecnn
from paddlecnn.reports.page import write_report
from paddlecnn.results import Evaluation

OFFLINE = (
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
)  # fmt: skip


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def page(browser, request):
    """A page that must raise no error, ask no other host, and never scroll sideways."""
    page, errors, requests = browser.new_page(), [], []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    if folder := os.environ.get("PADDLECNN_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{request.node.name}.png", full_page=True)
    assert not errors
    assert all(url.startswith((page.url, "data:", "blob:")) for url in requests)
    page.set_viewport_size({"width": 420, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 420
    page.close()


def loaded_images(page, selector):
    return page.eval_on_selector_all(selector, "all => all.filter(i => i.naturalWidth).length")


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


def test_an_image_on_the_servers_page_gets_classes_and_a_heat_map(page, server, model_dir, photos):
    page.goto(server)
    page.set_input_files("#file", photos / "notes.txt")
    page.wait_for_selector("#status.error")
    assert "Cannot read" in page.inner_text("#status")

    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "<i>dropped.png"));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    page.evaluate(drop, list((photos / "1.png").read_bytes()))
    page.wait_for_function("document.getElementById('heatmap').naturalWidth > 0")
    wanted = paddlecnn.load(model_dir).predict(photos / "1.png")
    assert page.locator("#top .name").all_text_contents() == [g.label for g in wanted.top()]
    assert f"{wanted.probability:.1%}" in page.inner_text("#top")
    assert page.is_visible("#heatmap") and page.is_hidden("#status")
    assert page.inner_text("#name") == "<i>dropped.png"
