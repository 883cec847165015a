"""A page says so whenever what it shows may not be so, and comes back by itself."""

import itertools
import re

import pytest
from playwright.sync_api import expect

from tests.console.using import ask, card, drawn, listed, press, row_with
from tests.support.server import paused

_numbers = itertools.count()


@pytest.fixture
def plant(fleet):
    plant = fleet(f"plant-{next(_numbers)}").with_versions().with_devices(2)
    plant.run(3)
    return plant


def is_steady(page, selector):
    """Whether it stays on the page for two turns of asking."""
    return page.locator(selector).evaluate(
        """element => new Promise((resolve) => {
            new MutationObserver(() => element.hidden && resolve(false)).observe(element, {attributes: true});
            setTimeout(resolve, 3200, !element.hidden);
        })"""
    )


def test_a_paused_page_warns_steadily_while_the_service_hangs_and_a_stop_tells_its_outcome(site, plant, visit):
    page = visit(site, f"/console/device?plant={plant.name}&device=d0")
    drawn(page, "power sent")
    page.get_by_label("Pause").check()
    expect(page).to_have_url(re.compile("until="))
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    stop = page.get_by_role("button", name="Stop device")
    place = stop.bounding_box()
    with paused(site.process):
        dialog = ask(page, "Stop device")
        press(dialog, "Stop")
        expect(dialog).to_contain_text("has not answered yet")
        press(dialog, "Close")
        expect(page.get_by_role("status")).to_contain_text("Stop d0: The service has not answered yet")
        expect(page.locator("#trouble")).to_contain_text("may be out of date")
        assert is_steady(page, "#trouble")
        expect(page.locator(".facts")).not_to_contain_text(re.compile("seen[0-4] s ago"))
        assert stop.bounding_box() == place
    expect(page.get_by_role("status")).to_have_text("The mode of d0 is now stop.")
    expect(page.locator("#trouble")).to_be_hidden()


def test_a_promotion_sent_while_the_service_hangs_is_made_once_and_tells_its_outcome(site, plant, visit):
    plant.upload("new")
    page = visit(site, f"/console/rollout?plant={plant.name}")
    row = row_with(card(page, "Versions"), plant["new"])
    expect(row).to_be_visible()
    with paused(site.process):
        dialog = ask(page, "Promote", row)
        press(dialog, "Promote")
        expect(dialog).to_contain_text("has not answered yet")
    expect(page.get_by_role("status")).to_contain_text("is in shadow")
    assert [step["subject"] for step in plant.steps()] == [plant["old"], plant["new"]]


def test_a_killed_service_leaves_a_steady_warning_and_no_old_answer_under_a_new_name(site, plant, visit):
    page = visit(site, f"/console/plant?plant={plant.name}")
    expect(listed(page)).to_have_text(["d0", "d1"])
    site.kill()
    try:
        page.get_by_label("Find a device").fill("d1")
        expect(page.locator("main").get_by_role("alert")).to_have_text("The service does not answer. Trying again…")
        expect(listed(page).first).to_be_hidden()
        expect(page.locator("#trouble")).to_be_visible()
        assert is_steady(page, "#trouble")
        dialog = ask(page, "Stop plant")
        press(dialog, "Stop")
        expect(dialog).to_contain_text("it is not known whether this took effect")
    finally:
        site.start()
    expect(listed(page)).to_have_text(["d1"])
    press(dialog, "Stop")
    expect(page.get_by_text("This plant is stopped")).to_be_visible()


def test_whichever_first_request_fails_is_made_again(site, plant, visit):
    page = visit(site, "/console")
    expect(page.get_by_role("link", name=plant.name, exact=True)).to_be_visible()
    for path in ("parts/words.js", "console/session", f"plants/{plant.name}[?]", "scorecard$"):
        page.route(re.compile(path), lambda route: route.abort(), times=1)
    page.goto(f"{site.url}/console/scorecard?plant={plant.name}")
    expect(page.locator(".scorecard section")).to_contain_text(plant["old"])
    expect(page.get_by_role("alert")).to_have_count(0)

    page.goto(f"{site.url}/console/rollout?plant=nowhere")
    expect(page.get_by_role("alert")).to_contain_text("There is no plant nowhere")


def test_an_answer_that_was_overtaken_is_dropped(site, plant, visit):
    page, held = visit(site, f"/console/plant?plant={plant.name}"), []
    expect(listed(page)).to_have_text(["d0", "d1"])
    page.route(re.compile("device=d0"), lambda route: held.append(route))
    with page.expect_request(re.compile("device=d0")) as first:
        page.get_by_label("Find a device").fill("d0")
    expect(page.locator("[aria-busy=true]")).to_have_css("opacity", "0")
    with page.expect_event("requestfailed", lambda request: request == first.value):
        page.get_by_label("Find a device").fill("d1")
    for route in held:
        route.continue_()
    expect(listed(page)).to_have_text(["d1"])


def test_limits_that_change_are_redrawn_and_a_version_that_no_longer_fits_is_named(site, plant, visit):
    page = visit(site, f"/console/device?plant={plant.name}&device=d0")
    drawn(page, "power sent")
    path = plant.folder / "plant.yaml"
    path.write_text(path.read_text().replace("max: 100, max_step", "max: 80, max_step"))
    page.wait_for_function("() => document.querySelector('.plot').layout.shapes.some((each) => each.y0 === 80)")

    path.write_text(path.read_text().replace('"%"', "kW"))
    expect(page.get_by_text("was made for another scale")).to_be_visible()
    plant.ask()
    expect(page.locator(".facts")).to_contain_text(f"{plant['old']} cannot be run")


def test_a_tab_follows_the_session_of_another_and_says_why_one_has_ended(site, plant, visit):
    key = site.post("/keys", {"name": "night-shift", "role": "operator"})["key"]
    first = visit(site, f"/console/plant?plant={plant.name}")
    ask(first, "Stop plant")
    second = visit(site, "/console/sign-in", key)
    expect(first.locator("#user")).to_have_text("Signed in as night-shift (operator)")
    expect(first.get_by_role("dialog")).to_have_count(0)

    site.call("DELETE", "/keys/night-shift")
    expect(first.get_by_role("status")).to_have_text("You were signed out: the key has been revoked.")
    expect(second.get_by_role("status")).to_contain_text("revoked")
    second.get_by_label("Key").fill(site.key)
    press(second, "Sign in")
    expect(listed(first)).to_have_text(["d0", "d1"])
    first.context.clear_cookies()  # as when they expire
    expect(first.get_by_role("status")).to_contain_text("the session has expired")
