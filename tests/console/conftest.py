import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 60_000


@pytest.fixture(scope="module")
def context():
    """One for all tests, so that plotly.js is fetched and compiled once."""
    program = shutil.which("chromium")
    assert program, "Chromium is not installed: on Debian, `apt-get install chromium`"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        context = browser.new_context(viewport={"width": 1280, "height": 900})
        context.set_default_timeout(PATIENCE_MS)
        yield context


@pytest.fixture
def visit(context):
    """`visit(server, path, key)` signs in on the way to a page.

    The test fails if a script does, or if the page breaks its own security policy or calls another host.
    """
    faults = []

    def visit(server, path, key=None):
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        own = (server.url, "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.goto(server.url + path)
        page.get_by_label("Key").fill(key or server.key)
        page.get_by_role("button", name="Sign in").click()
        return page

    yield visit
    for page in context.pages:
        page.close()
    context.clear_cookies()
    context.set_offline(False)
    assert faults == []
