"""Finding the devices that need a person among 5,000, and seeing what happened to one."""

import pytest
from playwright.sync_api import expect

from tests.console.using import ask, drawn, fits_a_phone, listed, press, row_with
from tests.support.plants import oven, write_plant, write_version
from tests.support.policies import Graph
from tests.support.server import BUMPLESS, bumpless_after
from tests.support.watched import CHILLY, WATCHED, WELL

SILENT = [f"zulu-{number:02}" for number in range(28)]
PUMPS = [f"site/building-12/floor-3/room-301/heating-circuit-2/pump-{letter}" for letter in "AB"]
UNITS = [f"unit-{number:04}" for number in range(5000 - 28 - 2)]
STUCK = UNITS[-10:]
SIGNALS, ACTIONS = [f"zone_{number}" for number in range(20)], [f"damper_{number}" for number in range(6)]
HALL = (
    "plant: hall\nperiod_s: 10\nvalid_for_s: 3600\nactive_when: {zone_0: {above: 1}}\nstate:\n"
    + "".join(f"  {name}: {{unit: degC, min: 0, max: 50}}\n" for name in SIGNALS)
    + "action:\n"
    + "".join(f"  {name}: {{min: 0, max: 100, safe: 0, idle: 0, max_correction: 15}}\n" for name in ACTIONS)
    + "fallback:\n"
    + "".join(f"  {name}: {{constant: 30}}\n" for name in ACTIONS)
)


def call(server, devices, state=WELL, **fields):
    server.post(
        "/act/batch", {"requests": [{"plant": "oven", "device": each, "state": state, **fields} for each in devices]}
    )


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    """The silent devices last called two hours ago."""
    folder, graph = tmp_path_factory.mktemp("plants"), Graph(state=20, fallback=6)
    oven(folder / "oven", WATCHED + "valid_for_s: 3600\n")
    write_version(write_plant(folder / "hall", HALL), "hall-v1", graph.model(action=graph.Add("fallback", 4)))
    earlier = bumpless_after("import time; time.time = lambda real=time.time: real() - 7200")
    server = serve_for_module(folder, "--caller-clock", command=earlier)
    server.promote("oven-v1")
    server.promote("hall-v1")
    call(server, SILENT)
    call(server, ["unit-0500"], [None, 50])  # too long ago to count
    server.command = BUMPLESS
    server.restart()

    call(server, ["unit-4000"], [None, 50])
    for _ in range(5):
        call(server, ["unit-0500", "unit-4000"])
    call(server, UNITS + PUMPS)
    call(server, ["unit-4500"], [500, 50])
    call(server, ["unit-4600"], CHILLY)
    return server


def names(server, **query):
    return [each["device"] for each in server.get("/plants/oven", **query)["devices"]]


def test_those_that_need_a_person_lead_and_each_count_is_of_its_filter(server):
    needy = ["unit-4600", *SILENT, "unit-4500", "unit-4000"]
    assert names(server, limit=34) == [*needy, *PUMPS, "unit-0000"]
    assert names(server, limit=3, offset=29) == ["unit-4500", "unit-4000", PUMPS[0]]
    assert names(server, state="attention") == needy
    counts = server.get("/plants/oven")["device_counts"]
    sources, versions, known = counts.pop("by_source"), counts.pop("by_version"), counts.pop("known")
    assert (known, versions, sum(sources.values())) == (5000, {"oven-v1": 5000}, 5000 - 28)
    for state, count in (counts | sources).items():
        assert server.get("/plants/oven", state=state, limit=0)["devices_matching"] == count, state
    assert names(server, device=" PUMP-b  floor-3") == PUMPS[1:]
    assert names(server, assigned="oven-v2") == []


def test_from_a_count_to_the_devices_and_back(server, visit):
    page = visit(server, "/console")
    page.get_by_role("link", name="28 silent").click()
    expect(listed(page)).to_have_text(SILENT[:20])
    page.get_by_role("link", name="Next").click()
    expect(listed(page)).to_have_text(SILENT[20:])
    expect(row_with(page, SILENT[-1])).to_contain_text("2 h ago")

    page.get_by_role("link", name="1 with a recent fault").click()
    expect(row_with(page, "unit-4000")).to_contain_text("temperature is missing")
    page.get_by_label("Find a device").fill("UNIT-0138 ")
    expect(listed(page)).to_have_text(["unit-0138"])
    page.get_by_role("link", name="unit-0138").click()
    expect(page.get_by_role("heading", name="unit-0138")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Find a device")).to_have_value("UNIT-0138 ")
    expect(listed(page)).to_have_text(["unit-0138"])

    page.get_by_label("Find a device").fill("pump")
    expect(listed(page)).to_have_text(PUMPS)
    assert fits_a_phone(page)
    assert page.get_by_role("link", name=PUMPS[0]).evaluate("link => link.scrollWidth <= link.clientWidth")

    page.get_by_role("link", name="1 unacknowledged").click()
    expect(row_with(page.locator(".card", has_text="chilly, unacknowledged"), "unit-4600")).to_be_visible()


def test_a_silent_device_s_traces_end_in_a_gap_and_its_age_is_by_the_service_s_clock(server, visit):
    page = visit(server, "/console", apart=True)
    expect(page.get_by_role("link", name="28 silent")).to_be_visible()
    page.clock.set_system_time("2020-01-01")
    page.goto(f"{server.url}/console/device?plant=oven&device={SILENT[0]}")
    expect(page.locator(".facts")).to_contain_text("Last seen2 h ago")
    expect(page.locator(".plot")).to_contain_text("silent: nobody in control")


def time_axis(page):
    return page.locator(".plot").evaluate("plot => plot.layout.xaxis.range")


def test_traces_show_gaps_the_actuator_corrections_and_idle_time_at_20_signals_and_6_actions(server, visit):
    def step(time, others=34, last=34, **readings):
        state, applied = dict.fromkeys(SIGNALS, 20) | readings, dict.fromkeys(ACTIONS, others) | {"damper_5": last}
        server.act("east", state, plant="hall", time=1_800_000_000 + time, applied=applied)

    step(0)
    step(10)
    step(9000)
    step(9010, zone_0=0)
    step(9020, others=0, last=80, zone_17=None)
    page = visit(server, "/console/device?plant=hall&device=east")
    assert drawn(page, "damper_5 sent")[:6] == [34, 34, 34, None, 34, 0]  # held until the answer expired
    assert drawn(page, "where the actuator is") == [34, 34, None, None, 34, 34, 80]
    assert drawn(page, "correction of damper_5")[:5] == [4, 4, 4, None, 4]
    for mark in ("silent: nobody in control", "idle", "not following", "zone_17", "largest correction"):
        expect(page.locator(".plot")).to_contain_text(mark)

    expect(page.locator(".facts")).to_contain_text("Actiondamper_5 30")  # the one that did not follow leads
    assert time_axis(page) == ["2027-01-15 13:30:00.000", "2027-01-15 16:00:30.000"]

    page.get_by_label("Add a signal").select_option("zone_9")
    drawn(page, "zone_9")
    panel = page.locator(".nsewdrag").first
    panel.drag_to(panel, source_position={"x": 100, "y": 50}, target_position={"x": 300, "y": 50}, force=True)
    expect(page.get_by_label("Pause")).to_be_checked()
    start, end = (moment[:16] for moment in time_axis(page))
    assert "2027-01-15 13:40" < start < end < "2027-01-15 14:30"
    page.reload()
    assert drawn(page, "zone_9")[0] == 20
    assert [moment[:16] for moment in time_axis(page)] == [start, end]
    assert fits_a_phone(page)
    dialog = ask(page, "Set device mode")
    dialog.get_by_label("Mode").select_option("manual")
    expect(dialog.get_by_role("spinbutton")).to_have_count(6)
    assert fits_a_phone(page)


def test_those_that_ignore_a_stop_lead_and_the_focus_stays_with_its_device(server, visit):
    page = visit(server, "/console/plant?plant=oven")
    dialog = ask(page, "Stop plant")
    expect(dialog).to_contain_text("5,000 devices, and any that is new, will get the safe action")
    press(dialog, "Stop")
    expect(page.get_by_text("This plant is stopped")).to_be_visible()
    page.get_by_role("link", name=SILENT[0]).focus()
    for _ in range(2):
        call(server, STUCK, applied=80)
        call(server, UNITS[:50], applied=0)
    expect(page.get_by_text("Stopped, but not at the safe action: 10 devices")).to_be_visible()
    expect(listed(page)).to_have_text([*STUCK, "unit-4600", *SILENT[:9]])
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name=SILENT[0])).to_be_visible()
