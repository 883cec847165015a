"""A reviewer's pages in Chromium, on a plant of 20 signals and 6 actions."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlencode, urlsplit
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from playwright.sync_api import expect

from bumpless.bundle.actor import Actor
from tests.console.using import ZONE, card, fits_a_phone, row_with
from tests.support.air_handler import CALM, air_handler, restless
from tests.support.plants import OVEN, oven
from tests.support.waiting import eventually

COARSE = "axis=zone_13:3&axis=zone_14:3"  # drawing is most of the cost
LINE = "axis=zone_14:3"
START = 1_800_000_000


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plants")
    air_handler(folder / "ahu")
    oven(folder / "oven")
    server = serve_for_module(folder, "--caller-clock")
    server.promote("ahu-v1")
    server.promote("ahu-v2", force=True, reason="to compare")
    return server


def act(server, device, minute=0, changes=None, **fields):
    state = CALM | (changes or {})
    return server.act(device, state, plant="ahu", time=START + 60 * minute, baseline={"humidifier": 35}, **fields)


def shown(within):
    """The named values that can be read without opening anything."""
    expect(within).to_be_visible()
    return dict(text.split(" ", 1) for text in within.locator(".value:visible").all_inner_texts())


def first(within):
    return next(iter(shown(within).items()))


def address(page):
    return parse_qs(urlsplit(page.url).query)


def test_a_counterexample_as_shown_gives_its_number(server, visit):
    page = visit(server, f"/console/audit?version=ahu-v2&{LINE}")
    finding = row_with(card(page, "Expectations"), "no-reheat-when-warm")
    lines = {
        label: finding.locator(f"dt:text-is({label!r}) + dd") for label in ("State", "Previous action", "It proposes")
    }
    lines["base"] = finding.locator("dt:has-text('output') + dd")
    assert first(lines["State"])[0] == "zone_14"
    assert (len(shown(lines["State"])), first(lines["It proposes"])[0]) == (6, "reheat")
    finding.get_by_text("14 more").click()
    expect(finding).to_contain_text("Filled inoutdoor")
    expect(finding).to_contain_text("Memory2 cells at 0")

    read = {label: shown(line) for label, line in lines.items()}
    read["State"]["fan"] = ["stopped", "low", "high"].index(read["State"]["fan"])
    actions = list(server.get("/plants/ahu/limits")["action"])
    state, previous, base = (
        np.array([[float(read[label][name]) for name in names]])
        for label, names in (("State", CALM), ("Previous action", actions), ("base", actions))
    )
    missing = np.array([[name == "outdoor" for name in CALM]])
    proposed, _ = Actor(restless(), 6).run(state, previous, missing, fallback=base)
    assert proposed[0] == pytest.approx([float(read["It proposes"][name]) for name in actions], rel=1e-6)
    assert proposed[0, 5] > 12

    trend = row_with(card(page, "Expectations"), "warmer-means-less")
    assert shown(trend.locator("dt:text-is('State, changed') + dd")) == {"zone_13": "40"}
    assert fits_a_phone(page)


def test_versions_that_differ_in_their_last_action_look_different(server, visit):
    page = visit(server, f"/console/audit?version=ahu-v2&against=ahu-v1&{COARSE}&worst=proposal_difference")
    worst = card(page, "Worst states")
    ours, theirs = (worst.locator(f"td[data-label='Proposed by {name}']").first for name in ("ahu-v2", "ahu-v1"))
    assert first(ours) == ("reheat", "18.5")
    assert first(theirs) == ("reheat", "10")
    assert list(shown(worst.locator("td").first).items())[:2] == [("zone_14", "40"), ("zone_13", "40")]
    expect(page.get_by_label("Action")).to_have_value("reheat")
    expect(page.locator(".gtitle", has_text="Correction of reheat (kW)")).to_be_visible()
    expect(row_with(card(page, "would do"), "reheat (kW)").locator("[data-label='Proposed correction']")).to_have_text(
        "2.5 to 8.5"
    )


def test_shadow_evidence_leads_with_what_differs(server, visit):
    decision = act(server, "shadowed")
    page = visit(server, "/console/rollout?plant=ahu")
    disagreement = row_with(card(page, "Evidence"), "shadowed")
    sent, shadow = (disagreement.locator(f"td[data-label='{label}']") for label in ("Sent", "In shadow"))
    assert [first(each) for each in (sent, shadow)] == [("reheat", "10"), ("reheat", "14.55")]
    disagreement.get_by_text(re.compile(r"1\d more")).click()
    page.wait_for_event("requestfinished")  # a refresh must leave it open
    assert len(shown(disagreement.locator("td[data-label='State']"))) == 20
    assert fits_a_phone(page)

    page.goto(f"{server.url}/console/decision?id={decision['id']}")
    expect(card(page, "In shadow").locator("tbody tr").first.locator("td")).to_have_text(
        ["reheat", "10 kW", "14.55 kW", "4.55 kW"]
    )


def test_an_audits_address_opens_the_same_view_after_a_promotion(server, visit):
    server.promote("oven-v1")
    page = visit(server, "/console/audit?plant=oven")
    page.get_by_label("temperature from").fill("30")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("temperature%3A30%3A100"))
    page.get_by_label("Slice at target").fill("16")
    expect(page.get_by_text("At target 30", exact=True)).to_be_visible()
    shared = page.url

    server.promote("oven-v2")
    page.goto(shared)
    expect(page.get_by_text("At target 30", exact=True)).to_be_visible()
    expect(page.get_by_role("heading", name="What oven-v1 would do")).to_be_visible()
    expect(page.get_by_label("temperature from")).to_have_value("30")
    assert (page.url, page.locator(".plot").first.evaluate("plot => plot.data[0].x[0]")) == (shared, 30)

    page.get_by_role("button", name="Whole ranges").click()
    expect(page.get_by_label("temperature from")).to_have_value("0")
    page.go_back()
    expect(page.get_by_label("temperature from")).to_have_value("30")
    page.get_by_label("Version").select_option("the fallback")
    expect(page.get_by_role("heading", name="What the fallback would do")).to_be_visible()


def test_held_values_and_the_action_are_in_the_address_and_keep_their_places(server, visit):
    page = visit(server, f"/console/audit?plant=ahu&{LINE}")
    page.get_by_label("Action").select_option("pump")
    page.get_by_text("Held fixed (19)").click()
    fields = page.locator("details label")
    order = fields.evaluate_all("labels => labels.map((each) => each.firstChild.data)")
    page.get_by_label("co2 (ppm)").fill("1600")
    with page.expect_response(re.compile("co2%3A1600")):
        page.keyboard.press("Enter")
    expect(row_with(card(page, "would do"), "damper").locator("[data-label='Sent']")).to_have_text("100")

    assert fields.evaluate_all("labels => labels.map((each) => each.firstChild.data)") == order
    expect(page.get_by_label("co2 (ppm)")).to_be_focused()
    pins = address(page)
    assert (pins["version"], pins["action"], len(pins["fix"])) == (["ahu-v1"], ["pump"], 19)
    assert {"co2:1600", "fan:high"} <= set(pins["fix"])
    fetched = page.evaluate("performance.getEntriesByType('resource').map((each) => new URL(each.name).pathname)")
    assert fetched.count("/audit") == 2  # neither the action nor a default that is written down costs another


def test_an_audit_that_goes_offline_never_shows_another_versions_verdict(server, visit):
    page = visit(server, f"/console/audit?version=ahu-v1&{LINE}")
    finding = row_with(page, "no-reheat-when-warm")
    expect(finding).to_contain_text(re.compile("proved|sampled"))
    expect(page.get_by_label("Version")).to_have_value("ahu-v1")
    page.context.set_offline(True)
    page.get_by_label("Version").select_option("ahu-v2")
    expect(page.locator("main").get_by_role("alert")).to_contain_text("Trying again")
    expect(finding).to_be_hidden()
    page.context.set_offline(False)
    expect(finding).to_be_visible()
    expect(finding).to_contain_text("violated")


def explain(page, server, decision):
    page.goto(f"{server.url}/console/decision?id={decision['id']}")
    return card(page, "Run the fallback"), card(page, "Choose who acts"), card(page, "Apply the envelope")


@pytest.fixture
def page(server, visit):
    page = visit(server, "/console")
    expect(page.get_by_role("heading", name="Plants")).to_be_visible()
    return page


def test_a_correction_is_explained_down_to_its_terms(server, page):
    fallback, choice, envelope = explain(page, server, act(server, "explained"))
    assert shown(row_with(fallback, "valve")) == {"proportional": "6", "integral": "26.2", "derivative": "0"}
    expect(row_with(fallback, "damper")).to_contain_text("Rule 2 of 3, for when co2 is above 900 and fan is high")
    expect(row_with(fallback, "humidifier")).to_contain_text("sent as the baseline.35 %")
    expect(row_with(choice, "valve").locator("td")).to_have_text(["valve", "25 %", "32.2 %", "33.2 %", "1 %", "33.2 %"])
    expect(envelope).to_contain_text("pump was rounded to a multiple of 10 %")
    expect(row_with(envelope, "pump")).to_contain_text("43 %40 %")
    expect(row_with(card(page, "Screen the readings"), "fan").locator("[data-label='Used']")).to_have_text("high")

    fallback, choice, envelope = explain(page, server, act(server, "explained", 1, {"supply": 17.9}))
    assert shown(row_with(fallback, "valve")) == {"proportional": "6.3", "integral": "28.46", "derivative": "0.05"}
    expect(envelope).to_contain_text("The move of valve was within its deadband of 2 %, so it stayed.")
    assert fits_a_phone(page)

    page.goto(f"{server.url}/console/decisions?device=explained")
    assert shown(page.locator("td[data-label='Previous correction']").first) == {"pump": "3", "valve": "1"}


def test_each_cause_of_standing_aside_is_explained(server, page):
    stale = act(server, "stale", 0, {"supply": {"value": 18, "time": START - 300}})
    fallback, _, _ = explain(page, server, stale)
    expect(row_with(card(page, "Screen the readings"), "supply is stale")).to_contain_text("300 s (at most 120 s)")
    expect(row_with(fallback, "valve")).to_contain_text("Its PID lacked a reading")

    fallback, choice, _ = explain(page, server, server.act("no-baseline", CALM, plant="ahu", time=START))
    expect(choice).to_contain_text("stood aside: the caller's own output for humidifier is missing.")
    expect(fallback.locator("tbody tr").first).to_contain_text("humidifierThe caller sent no good baseline")

    _, choice, _ = explain(page, server, act(server, "unit-off", 0, {"fan": "stopped"}))
    expect(choice).to_contain_text("the unit was idle. It runs when fan is low or high, and fan was stopped")
    expect(row_with(choice, "damper").locator("[data-label='Idle value']")).to_have_text("5 %")

    _, choice, _ = explain(page, server, act(server, "frozen-coil", 0, {"supply": 2}))
    expect(choice).to_contain_text("Alarm frost: raised when supply is below 5. It hands over to the fallback.")

    _, choice, _ = explain(page, server, act(server, "panel", local=True, applied={"valve": 70}))
    expect(choice).to_contain_text("A person at the panel had the actuator")

    server.set_mode("ahu", "manual", device="by-hand", action={"reheat": 7}, reason="balancing the floor")
    decision = act(server, "by-hand")
    server.set_mode("ahu", "stop", device="by-hand", reason="later")
    _, choice, _ = explain(page, server, decision)
    expect(choice).to_contain_text(re.compile(r"This device was set to manual by \S+ at .*: “balancing the floor”"))
    assert fits_a_phone(page)

    page.goto(f"{server.url}/console/decisions?plant=ahu")
    expect(row_with(page, "unit-off")).to_contain_text(re.compile(r"fallback \(idle\).*the unit is idle"))
    expect(row_with(page, "frozen-coil")).to_contain_text("alarm frost; handed over until the alarm is clear")
    expect(row_with(page, "a person at the panel")).to_contain_text("manual (at the panel)")


def test_a_test_signal_is_shown_in_the_log_and_explained(server, page):
    act(server, "tested")
    test = {"device": "tested", "size": {"reheat": 4}, "for_s": 86_400, "reason": "to find the gain"}
    server.post("/plants/ahu/excitations", test)
    decision = act(server, "tested", 1)
    signal = decision["action"]["reheat"] - 10
    assert abs(signal) == 4

    page.goto(f"{server.url}/console/decisions?device=tested")
    logged = row_with(page, "a test signal was added")
    expect(logged).to_contain_text(f"test signal: reheat {signal:g}")
    logged.get_by_role("link").first.click()
    choice = card(page, "Choose who acts")
    expect(row_with(choice, "reheat").locator("td")).to_have_text(
        ["reheat", "10 kW", "10 kW", "10 kW", "0 kW", f"{signal:g} kW", f"{10 + signal:g} kW"]
    )
    expect(choice).to_contain_text("“to find the gain”")


def test_the_log_leads_with_the_action_that_differs_also_on_a_phone(server, page):
    for minute, reheat in enumerate([3, 9]):
        server.set_mode("ahu", "manual", device="logged", action={"reheat": reheat})
        act(server, "logged", minute)
    assert fits_a_phone(page)
    page.goto(f"{server.url}/console/decisions?plant=ahu&device=logged")
    actions = page.locator("td[data-label='Action']")
    assert [first(actions.nth(place)) for place in (0, 1)] == [("reheat", "9"), ("reheat", "3")]
    actions.first.get_by_text("4 more").click()
    assert len(shown(actions.first)) == 6
    expect(page.locator("td[data-label='Why']").first).to_have_text("the mode is manual")
    expect(page.get_by_label("Until")).to_be_hidden()
    page.get_by_text("Filters (1 set)").click()
    expect(page.get_by_label("Until")).to_be_visible()
    assert fits_a_phone(page)


def test_the_logs_times_and_order_mean_what_they_show(server, page):
    ids = [act(server, "timed", minute)["id"] for minute in range(26)]
    moment = datetime.fromisoformat(server.get(f"/decisions/{ids[0]}")["time"])
    oldest = page.locator(f"tr[data-key$='{ids[0]}']")

    page.goto(f"{server.url}/console/decisions?device=timed&order=oldest")
    expect(page.get_by_text("Oldest first; times are in Asia/")).to_be_visible()
    expect(page.locator("tr.leads").first).to_have_attribute("data-key", re.compile(ids[0]))
    on_the_row = oldest.locator("time").inner_text()
    assert on_the_row == f"{moment.astimezone(ZoneInfo(ZONE)):%F %T}"
    page.get_by_role("button", name="Newer").click()
    expect(page.locator("tr.leads")).to_have_count(1)

    page.get_by_label("Until").fill(on_the_row.replace(" ", "T").removesuffix(":00"))
    page.get_by_role("button", name="Filter").click()
    expect(oldest).to_be_visible()
    assert address(page)["order"] == ["oldest"]

    for lead, is_listed in ((timedelta(hours=-1), True), (timedelta(hours=1), False)):
        since = (moment + lead).astimezone(UTC).replace(second=30)
        page.goto(f"{server.url}/console/decisions?{urlencode({'device': 'timed', 'since': f'{since:%FT%T}'})}")
        expect(page.get_by_label("From")).to_have_value(f"{since.astimezone(ZoneInfo(ZONE)):%FT%T}")
        expect(page.get_by_text("No decision matches")).to_have_count(0 if is_listed else 1)
        expect(page.locator("tr.leads")).to_have_count(25 * is_listed)


def test_a_version_that_no_longer_fits_says_so(server, page):
    server.promote("oven-v1")
    (server.policies / "oven/plant.yaml").write_text(OVEN.replace("power", "heat"))
    decision = eventually(
        lambda: "no_policy" in (made := server.act("lab", [45, 50], plant="oven"))["reasons"] and made
    )
    _, choice, _ = explain(page, server, decision)
    expect(choice).to_contain_text("oven-v1 could not be run. oven-v1 sets power, but the plant has heat")
    expect(page.locator("main")).not_to_contain_text("no version is assigned")
