from pathlib import Path

import pytest

from ordain import Trace

QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture(scope="session")
def cases():
    return Path(__file__).parent.parent / "cases"


@pytest.fixture(scope="module")
def browser(tool):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = tool("chromium", "chromium-browser")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET.split())


@pytest.fixture
def open_page(browser, tmp_path):
    """Opens HTML from a file, and fails if it loads anything else or logs an error."""
    context, faults = browser.new_context(offline=True, viewport={"width": 1100, "height": 700}), []

    def opened(text, scheme="light"):
        (path := tmp_path / "page.html").write_text(text, encoding="utf-8")
        page = context.new_page()
        page.emulate_media(color_scheme=scheme)
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.goto(path.as_uri())
        return page

    yield opened
    context.close()
    assert not faults


@pytest.fixture
def long_trace():
    """A write and a read of overlapping boxes that nothing orders, 6,000 steps apart."""
    trace = Trace("long")
    trace.buffer("x", (8, 1000))
    for k in range(3000):
        trace.op("load", "copy", writes=[f"t{k}"])
        trace.record("copy", "loaded")
        trace.wait("compute", "loaded")
        if k == 500:
            trace.op("fill", "compute", writes=[{"buffer": "x", "lower": [0, 0], "upper": [4, 600]}])
        if k == 2500:
            trace.op("peek", "copy", reads=[{"buffer": "x", "lower": [2, 500], "upper": [8, 900]}])
    return trace
