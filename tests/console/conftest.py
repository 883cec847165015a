import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.using import ZONE
from tests.support.fleet import Fleet
from tests.support.plants import write_plant

PATIENCE_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")  # the first spends nothing on windows
    assert program, "Chromium is not installed: on Debian, `apt-get install chromium`"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture(scope="module")
def context(browser):
    """One for all tests, so that plotly.js is fetched and compiled once."""
    return new_context(browser)


def new_context(browser):
    context = browser.new_context(viewport={"width": 1280, "height": 900}, timezone_id=ZONE, ignore_https_errors=True)
    context.set_default_timeout(PATIENCE_MS)
    return context


@pytest.fixture
def visit(context):
    """`visit(server, path, key)` signs in on the way to a page. With `apart`, that is in a browser of its own.

    The test fails if a script does, or if the page breaks its own security policy or calls another host.
    """
    faults, others = [], []

    def visit(server, path, key=None, *, apart=False):
        others.extend([new_context(context.browser)] if apart else [])
        page = (others[-1] if apart else context).new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        own = (server.url, "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.goto(server.url + path)
        page.get_by_label("Key").fill(key or server.key)
        page.get_by_role("button", name="Sign in").click()
        return page

    yield visit
    for each in (*context.pages, *others):
        each.close()
    context.clear_cookies()
    context.set_offline(False)
    assert faults == []


@pytest.fixture(scope="module")
def site(serve_for_module, tmp_path_factory):
    """A server for `fleet`."""
    return serve_for_module(write_plant(tmp_path_factory.mktemp("site") / "oven").parent, "--caller-clock")


@pytest.fixture
def fleet(site):
    """`fleet(name, more of the plant file)` is a plant of the test's own."""
    return lambda name, extra="": Fleet(site, name, f"valid_for_s: 3600\n{extra}")
