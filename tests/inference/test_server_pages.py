"""The server's pages, in headless Chromium."""

import shlex
import shutil
import subprocess

import pytest
from inference.browsing import at_each_width, boxes

import paddlecnn

DROP = """files => {
    const dataTransfer = new DataTransfer();
    for (const [name, bytes] of files)
        dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""
SETTLED = "count => document.querySelectorAll('.status.error, .status[hidden]').length == count"


def settle(page, count):
    """Wait until so many images have an answer or an error, and return their cards."""
    page.wait_for_function(SETTLED, arg=count)
    return page.locator("article").all()


def test_every_dropped_image_gets_its_own_answer(page, server, model_dir, photos):
    page.goto(server)
    files = {"<i>first.png": "1.png", "long" * 50 + ".jpg": "2.jpg", "notes.txt": "notes.txt"}
    page.evaluate(DROP, [(name, list((photos / f).read_bytes())) for name, f in files.items()])
    *good, bad = settle(page, 3)
    assert page.locator(".file").all_inner_texts() == list(files)
    assert "Cannot read" in bad.inner_text()
    predictions = paddlecnn.load(model_dir).predict([photos / "1.png", photos / "2.jpg"])
    for card, wanted in zip(good, predictions, strict=True):
        assert card.locator(".name").all_text_contents() == [g.label for g in wanted.top()]
        assert f"{wanted.probability:.1%}" in card.inner_text()
        assert card.locator("img").evaluate("image => image.decode().then(() => image.width)")
        assert card.locator(".unsure").is_hidden()


def test_the_same_file_can_be_chosen_again(page, server, photos):
    page.goto(server)
    for count in (1, 2):
        page.set_input_files("#file", photos / "1.png")
        assert len(settle(page, count)) == count
        assert page.input_value("#file") == ""  # A browser reports only a choice that differs.
    page.set_input_files("#file", {"name": "big", "mimeType": "", "buffer": bytes(100_001)})
    assert "over 0.1 MB" in settle(page, 3)[0].inner_text()


def test_an_old_error_stays_on_its_own_image(page, server, photos):
    page.goto(server)
    held = []
    page.route("**/predict*", lambda route: held.append(route))
    for name in ("1.png", "2.jpg"):
        with page.expect_request("**/predict*"):
            page.set_input_files("#file", photos / name)
    while len(held) < 2:
        page.wait_for_timeout(10)
    top = [{"label": "W" * 120, "probability": 0.6}, {"label": "short", "probability": 0.4}]
    held[1].fulfill(json={"top": top, "unsure": True})
    settle(page, 1)
    held[0].abort()  # As when the server has stopped.
    new, old = settle(page, 2)
    assert "Cannot reach the server" in old.inner_text()
    assert new.locator(".status").is_hidden() and "Unsure" in new.inner_text()
    for _ in at_each_width(page):
        assert min(box["width"] for box in boxes(page, "td.name")) > 90


def test_a_frozen_server_is_reported_and_a_slow_one_is_waited_for(page, server, photos):
    page.clock.install()
    page.goto(server)
    page.route("**/predict*", lambda route: None)
    with page.expect_request("**/predict*"):
        page.set_input_files("#file", [photos / "1.png"])
    for _ in range(5):
        with page.expect_request_finished(lambda request: "health" in request.url):
            page.clock.run_for(3500)
        page.wait_for_timeout(20)
    assert page.inner_text(".status") == "Classifying…"
    page.route("**/health", lambda route: None)
    page.clock.run_for(15_000)
    assert "not answering" in settle(page, 1)[0].inner_text()


def test_the_api_page_needs_no_internet_and_its_example_runs(page, server, photos):
    page.goto(server)
    page.click("text=API")
    assert "unsure" in page.inner_text("#fields") and "408" in page.inner_text("#errors")
    command = shlex.split(page.inner_text("#curl"))
    assert command[-1].startswith(f"{server}/predict")
    if not shutil.which("curl"):
        pytest.skip("needs curl on PATH")
    shutil.copy(photos / "2.jpg", photos / "photo.jpg")
    assert b'"label"' in subprocess.check_output([*command, "-s", "--noproxy", "*"], cwd=photos)
