"""Alarms on the console, as an operator and as a viewer."""

from playwright.sync_api import expect

from tests.support.plants import oven
from tests.support.watched import CHILLY, OFF, WATCHED, WELL, Oven, flood


def test_an_operator_acknowledges_and_cannot_promote(serve, visit, context, tmp_path):
    server = serve(oven(tmp_path / "oven", WATCHED), "--caller-clock")
    server.promote("oven-v1")
    keys = {role: server.post("/keys", {"name": role, "role": role})["key"] for role in ("operator", "view")}
    flood(server, 3, CHILLY)
    device = Oven(server, "<b>seized</b>")
    device.run(OFF, 3)

    page = visit(server, "/console/plant", keys["operator"])
    expect(page.get_by_text("1 active, 1 unacknowledged, 1 device handed over")).to_be_visible()
    page.get_by_role("row").filter(has_text=device.name).get_by_role("button", name="Acknowledge").click()
    page.get_by_label("Reason").fill("freeing the valve")
    page.get_by_role("dialog").get_by_role("button", name="Acknowledge").click()
    expect(page.get_by_text("The handover lasts until the alarm is clear")).to_be_visible()
    assert device.run(WELL)["source"] == "policy"
    page.get_by_role("button", name="History").click()
    ended = page.get_by_role("row").filter(has_text="freeing the valve").first
    expect(ended).to_contain_text("clear")

    page.get_by_role("link", name="Rollout").first.click()
    expect(page.get_by_role("button", name="Roll back").first).to_be_visible()
    expect(page.get_by_role("button", name="Stop plant")).to_be_visible()
    expect(page.get_by_role("button", name="Promote")).to_have_count(0)

    page.get_by_role("link", name="Alarm chilly").click()
    page.get_by_role("button", name="Acknowledge all").click()
    page.get_by_role("dialog").get_by_role("button", name="Acknowledge").click()
    expect(page.get_by_role("status").filter(has_text="3 alarms acknowledged")).to_be_visible()

    device.run(OFF, 3)
    context.clear_cookies()
    page = visit(server, f"/console/device?device={device.name}", keys["view"])
    expect(page.get_by_text("not yet")).to_be_visible()
    expect(page.get_by_role("button", name="Acknowledge")).to_have_count(0)
