"""Fixtures that open pages in headless Chromium, which can reach nothing but loopback."""

import os
import re
import shutil
from urllib.parse import urljoin

import pytest

OFFLINE = (
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)  # fmt: skip
DESKTOP, PHONE = 1280, 390
BOXES = "all => all.map(element => element.getBoundingClientRect().toJSON())"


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
    """A page that must raise no error, ask no other host, and fit a desktop and a phone.

    PADDLECNN_SCREENSHOTS names a folder for a screenshot of each test's page, at both widths.
    """
    page, errors, requests = browser.new_page(), [], []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    for width in at_each_width(page):
        if folder := os.environ.get("PADDLECNN_SCREENSHOTS"):
            name = re.sub(r"\W", "_", request.node.name)
            page.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not errors
    own = page.url if page.url.startswith("file:") else urljoin(page.url, "/")
    assert all(url.startswith((own, "data:", "blob:")) for url in requests)
    page.close()


def at_each_width(page):
    for width in (DESKTOP, PHONE):
        page.set_viewport_size({"width": width, "height": 800})
        yield width


def boxes(page, selector):
    return page.eval_on_selector_all(selector, BOXES)


def loaded_images(page, selector):
    return page.eval_on_selector_all(selector, "all => all.filter(i => i.naturalWidth).length")
