import os
import shutil
from pathlib import Path

import pytest

CHROMIUM = shutil.which(os.environ.get("HLOSIM_CHROMIUM", "chromium")) or shutil.which(
    "chromium-browser"
)


# Not for the session: Playwright's event loop would then be running under every later test.
@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium (on the PATH, or in $HLOSIM_CHROMIUM)")
    driver = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    with driver.sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def opened(browser):
    """Opens a page, by default on a phone. It must fit, log nothing and request nothing."""
    tabs, problems = [], []

    def open_(path, width=390, **options):
        address = Path(path).absolute().as_uri()
        tab = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
        tabs.append(tab)
        tab.on("console", lambda message: problems.append(message.text))
        tab.on("pageerror", problems.append)
        tab.on("request", lambda request: request.url != address and problems.append(request.url))
        tab.goto(address)
        if tab.locator("#timeline").count():
            tab.wait_for_selector("#timeline rect")
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        return tab

    yield open_
    for tab in tabs:
        tab.close()
    assert problems == []
