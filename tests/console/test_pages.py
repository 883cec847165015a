"""The console in Chromium, used as a person would use it."""

import re
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.console.using import ask, fits_a_phone, press, row_with
from tests.support.plants import EXPECT, OVEN, linear_model, oven, write_plant, write_version

MARKUP = '<a href="/x"><b id="injected">%{y}</b></a><img src=x onerror=alert(1)>'
ODD_SIGNAL = "<b>flow</b>: %{y}"
WIDE_SIGNALS = [ODD_SIGNAL, *(f"s{number}" for number in range(499))]
WIDE = (
    "plant: wide\nperiod_s: 1\nvalid_for_s: 1\nstate:\n"
    + "".join(f"  '{name}': {{min: 0, max: 1}}\n" for name in WIDE_SIGNALS)
    + "action: {valve: {min: 0, max: 1, safe: 0}}\nfallback: {valve: hold}\n"
)
CALM = {"temperature": 45, "target": 50}


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plants")
    oven(folder / "oven", OVEN + "valid_for_s: 3600\n" + EXPECT)
    write_version(write_plant(folder / "wide", WIDE), "wide-v1", linear_model([0.001] * 500, 0))
    write_plant(folder / "bare", OVEN.replace("plant: oven", "plant: bare"))
    server = serve_for_module(folder, "--caller-clock")
    server.promote("oven-v1")
    server.promote("wide-v1")
    for step, temperature in enumerate([45, 45, 20, None, 45, 45, 45, 45]):
        server.act("lab", {**CALM, "temperature": temperature}, plant="oven", time=1_800_000_000 + 10 * step)
    for _ in range(2):
        server.act(MARKUP, {**CALM, MARKUP: 1}, plant="oven", applied={"power": 0}, group=MARKUP)
        server.act("w", [None] + [0.5] * 499, plant="wide")
    requests = [{"plant": "oven", "device": f"unit-{number:04}", "state": CALM} for number in range(2000)]
    server.post("/act/batch", {"requests": requests})
    return server


def plotted(page, plot=0):
    """The traces that a plot has drawn."""
    expect(page.locator(".plot").nth(plot).locator(".main-svg").first).to_be_visible()
    return page.locator(".plot").nth(plot).evaluate("plot => plot.data")


def test_signing_in_and_out(server, visit):
    page = visit(server, "/console/sign-in?next=/docs", "wrong")
    expect(page.get_by_role("alert")).to_contain_text("unknown")
    page.get_by_label("Key").fill(server.post("/keys", {"name": "plc", "role": "act"})["key"])
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("act key")
    page.get_by_label("Key").fill(f" {server.key} ")
    page.keyboard.press("Enter")

    expect(page).to_have_url(f"{server.url}/console")
    expect(page.locator(".card", has_text="oven-v1")).to_contain_text("2,002 policy")
    expect(page.locator(".card", has_text="wide-v1")).to_contain_text("1 silent")
    expect(page.locator(".card", has_text="bare")).to_contain_text("No device has called yet")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Key")).to_be_visible()


def test_a_view_key_sees_no_controls_and_is_out_once_revoked(server, visit):
    key = server.post("/keys", {"name": "auditor", "role": "view"})["key"]
    page = visit(server, "/console/rollout?plant=oven", key)
    expect(row_with(page, "oven-v2").first).to_be_visible()
    expect(page.get_by_role("button")).to_have_text(["Sign out"])
    server.call("DELETE", "/keys/auditor")
    expect(page.get_by_label("Key")).to_be_visible()


def test_a_name_is_only_ever_text(server, visit):
    page = visit(server, "/console/plant?plant=oven")
    expect(page.get_by_role("row").nth(1)).to_contain_text(f"{MARKUP}policynot following")  # first of two thousand
    assert fits_a_phone(page)
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
    sent = {"curveNumber": [trace["name"] for trace in plotted(page)].index("power sent"), "pointNumber": 0}
    page.locator(".plot").evaluate("(plot, point) => Plotly.Fx.hover(plot, [point])", sent)
    expect(page.locator(".hoverlayer")).to_contain_text(MARKUP)
    expect(page.locator("#injected, main img, .plot a")).to_have_count(0)
    assert fits_a_phone(page)


def test_from_a_device_to_one_decision(server, visit):
    page = visit(server, "/console/plant?plant=oven")
    page.get_by_label("Find a device").fill("lab")
    expect(page.locator("tr.leads")).to_have_count(1)
    page.get_by_role("link", name="lab", exact=True).click()

    traces = {trace["name"]: trace["y"] for trace in plotted(page)}
    assert traces["temperature"] == [45, 45, 20, None, 45, 45, 45, 45]
    assert traces["power sent"][:4] == [55, 55, 75, 0]
    for mark in ("safe in control", "fallback in control", "interlock overheat", "limited by the envelope"):
        expect(page.locator(".plot")).to_contain_text(mark)
    page.locator(".plot .nsewdrag").first.dblclick(force=True)  # zooms out, and must open no decision
    server.act("lab", {**CALM, "temperature": 46}, plant="oven", time=1_800_000_080)
    page.wait_for_function("() => document.querySelector('.plot').data.some((trace) => trace.y[8] === 46)")

    page.wait_for_timeout(600)
    expect(row_with(page, "temperature is missing")).to_contain_text("safe")
    page.locator(".plot .point").nth(1).click(force=True)  # the second that the envelope limited
    expect(page.locator(".card", has_text="Screen the readings")).to_contain_text("1 of 2 readings cannot be used")
    expect(page.locator(".card", has_text="Choose who acts")).to_contain_text("the action is the safe one")


def test_the_log_filters_pages_and_explains(server, visit):
    page = visit(server, "/console/decisions")
    newest = page.locator("tr.leads").first.text_content()
    page.get_by_role("button", name="Older").click()
    expect(page.locator("tr.leads").first).not_to_have_text(newest)
    page.get_by_label("Device").fill("lab")
    page.get_by_label("Who acted").select_option("manual")
    expect(page.get_by_text("No decision matches")).to_be_visible()
    page.get_by_label("Who acted").select_option("policy")
    assert fits_a_phone(page)

    page.get_by_role("cell", name="power rate-limited").last.click()
    envelope = page.locator(".card", has_text="Apply the envelope")
    expect(envelope.get_by_role("cell")).to_have_text(["power", "130 %", "55 ± 20 %", "0 to 100 %", "75 %"])
    page.goto(f"{server.url}/console/decision?id={'0' * 32}")
    expect(page.locator("main").get_by_role("alert")).to_contain_text("There is no decision")


def test_an_audit_link_survives_signing_in_and_shows_what_the_api_says(server, visit):
    query = [("version", "oven-v1"), ("axis", "temperature:20:80:4"), ("axis", "target:40:60:3")]
    page = visit(server, f"/audit?{urlencode(query)}")
    expect(row_with(page, "off-when-hot")).to_contain_text("proved")
    proposed, sent = plotted(page, 0)[0], plotted(page, 1)[0]
    assert (proposed["x"], proposed["y"]) == ([20, 40, 60, 80], [40, 50, 60])
    assert (proposed["z"][1], sent["z"][1]) == ([130, 70, 10, -50], [100, 70, 10, 0])

    page.locator(".plot .nsewdrag").first.click(position={"x": 5, "y": 5}, force=True)
    expect(page.get_by_text("At target 60")).to_be_visible()
    expect(page.get_by_text("At temperature 20")).to_be_visible()

    page.get_by_label("Version").select_option("oven-v2")
    expect(row_with(page, "off-when-hot")).to_contain_text("violated")
    page.get_by_label("Compare with").select_option("oven-v1")
    expect(page.get_by_text("Sent power, less that of oven-v1")).to_be_visible()
    assert plotted(page, 3)[0]["z"][1] == [-30, 0, 60, 0]
    assert fits_a_phone(page)

    page.get_by_label("Up", exact=False).first.select_option("")
    page.get_by_label("target (degC)").fill("60")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("fix=target%3A60"))
    page.wait_for_function("() => document.querySelector('.plot').data.at(-1).y.join() === '100,100,40,0'")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 5

    page.get_by_label("States").select_option("visited")
    expect(page.get_by_role("heading", name="The states")).to_be_visible()


def test_a_plant_of_500_signals(server, visit):
    page = visit(server, "/console/device?plant=wide&device=w")
    expect(page.locator(".plot")).to_contain_text(ODD_SIGNAL)
    page.get_by_label("Add a signal").select_option("s400")
    expect(page.locator(".plot")).to_contain_text("s400")
    page.get_by_role("link", name="Audit").click()
    expect(page.locator(".plot").first).to_contain_text(ODD_SIGNAL)
    expect(page.get_by_text("Held fixed (498)")).to_be_visible()


def test_a_device_can_be_stopped_while_the_database_is_down(serve, visit, tmp_path):
    server = serve(oven(tmp_path), database_url=f"sqlite:///{tmp_path}")  # a folder, which cannot be opened
    server.act("lab", CALM)
    page = visit(server, "/console/device?plant=oven&device=lab")
    expect(page.get_by_text("The log cannot be read")).to_be_visible()
    press(ask(page, "Stop device"), "Stop")
    expect(page.get_by_role("button", name="Resume device")).to_be_visible()
    assert [server.act(device, CALM)["source"] for device in ("lab", "other")] == ["safe", "fallback"]


@pytest.fixture
def another_site(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        Thread(target=site.serve_forever).start()
        yield f"http://127.0.0.1:{site.server_port}"
        site.shutdown()


def test_a_form_on_another_origin_changes_nothing(server, another_site, visit):
    page = visit(server, "/console")
    expect(page.get_by_role("heading", name="Plants")).to_be_visible()
    before, target = server.get("/plants/oven")["history"], f"{server.url}/policies/oven-v1/rollback"
    other = page.context.new_page()
    # Another port of the same host: the browser counts that as the same site, and sends the cookie along.
    other.goto(another_site)
    other.set_content(f'<form method="post" action="{target}"><button>Go</button></form>')
    with other.expect_response(target) as reply:
        other.get_by_role("button").click()
    assert "bumpless_" in reply.value.request.header_value("cookie")
    assert reply.value.status == 401
    assert server.get("/plants/oven")["history"] == before
