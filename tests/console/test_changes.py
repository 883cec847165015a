"""Each control does what it said that it would, also when two people act at once."""

import pytest
from playwright.sync_api import expect

from tests.console.using import ask, card, drawn, fits_a_phone, press, row_with
from tests.support.fleet import SHORT_BLOCKS, STATE
from tests.support.plants import EXPECT, linear_model


@pytest.fixture(scope="module")
def colleague(site):
    return site.post("/keys", {"name": "bea", "role": "admin"})["key"]


def version_row(page, name):
    return row_with(card(page, "Versions"), name)


def test_a_stop_is_never_refused_and_never_lifted_by_accident(site, fleet, visit, colleague):
    plant = fleet("pair").with_devices(3)
    plant.ask()
    mine, theirs = (
        visit(site, "/console/plant?plant=pair"),
        visit(site, "/console/plant?plant=pair", colleague, apart=True),
    )
    dialog = ask(mine, "Set plant mode")
    dialog.get_by_label("Mode").select_option("fallback")
    place = theirs.get_by_role("button", name="Stop plant").bounding_box()
    ask(theirs, "Stop plant").get_by_label("Reason").fill("smoke")
    press(theirs, "Stop")
    expect(theirs.get_by_text("This plant is stopped")).to_contain_text("Set by bea")
    assert theirs.get_by_role("button", name="Stop plant").bounding_box() == place

    press(dialog, "Set mode")
    expect(dialog).to_contain_text("The mode has changed meanwhile: bea set pair to stop (smoke). Nothing was changed.")
    assert plant.status()["mode"] == "stop"

    dialog.get_by_label("Mode").select_option("manual")
    dialog.get_by_role("spinbutton").fill("500")
    dialog.get_by_label("Mode").select_option("stop")
    resuming = ask(theirs, "Resume plant")
    expect(resuming).to_contain_text("This lifts a stop")
    press(dialog, "Set mode")
    expect(mine.get_by_role("status")).to_have_text("The mode of pair is now stop.")
    press(resuming, "Resume")  # against the first stop, and not the second
    expect(resuming).to_contain_text("changed meanwhile")
    assert plant.status()["mode"] == "stop"


def test_a_device_s_manual_value_is_kept_and_a_mistyped_name_is_noticed(site, fleet, visit):
    plant = fleet("labs")
    site.act("lab-2", STATE, plant="labs")
    site.set_mode("labs", "manual", device="lab-2", action={"power": 12.5})
    page = visit(site, "/console/device?plant=labs&device=lab-2")
    dialog = ask(page, "Set device mode")
    expect(dialog.get_by_role("spinbutton")).to_have_value("12.5")
    dialog.get_by_label("Reason").fill("still cleaning")
    press(dialog, "Set mode")
    expect(page.get_by_text("This device is in manual mode")).to_contain_text("still cleaning")
    assert plant.status()["history"][0]["state"]["action"] == {"power": 12.5}

    page.goto(f"{site.url}/console/device?plant=labs&device=Lab-2")
    dialog = ask(page, "Stop device")
    expect(dialog).to_contain_text("No device named Lab-2 has called. These have: lab-2")
    press(dialog, "Stop")
    expect(page.get_by_role("status")).to_contain_text("lab-2 has, and is not affected")
    page.get_by_role("link", name="Devices", exact=True).click()
    expect(page.get_by_text("A mode is set for Lab-2, but no device has called by that name")).to_be_visible()


def test_a_promotion_says_whom_it_will_reach_and_keeps_the_named_devices(site, fleet, visit):
    plant = fleet("rack").with_versions("new").with_devices(100)
    plant.promote("new", percent=25)
    quarter = plant.on("new")
    first, second, third = sorted(set(plant.devices) - quarter)[:3]
    page = visit(site, "/console/rollout?plant=rack")
    dialog = ask(page, "Promote")
    dialog.get_by_label("To").first.select_option("25")
    dialog.get_by_label("Devices or groups").fill(f"{first}\n {second} \nnobody")
    expect(dialog).to_contain_text(
        f"will reach {len(quarter) + 2} of 100 known devices. No device or group has called as nobody"
    )
    dialog.get_by_label("To").first.select_option("devices")
    dialog.get_by_label("Devices or groups").fill(f"{first}\n{second}")
    expect(dialog).to_contain_text("will reach 2 of 100 known devices")
    assert plant.stage("new") == "25%"
    press(dialog, "Promote")
    expect(page.locator(".stages [aria-current]")).to_have_text("named devices")
    assert plant.on("new") == {first, second}

    dialog = ask(page, "Promote")
    dialog.get_by_label("To").first.select_option("devices")
    expect(dialog.get_by_label("Devices or groups")).to_have_value(f"{first}\n{second}")
    dialog.get_by_label("Devices or groups").fill(f"{first}\n{second}\n{third}")
    assert fits_a_phone(page)
    press(dialog, "Promote")
    expect(page.get_by_role("status")).to_contain_text("reaches 3 of 100")

    for verb, record in (
        ("Go on by evidence", "set to go on by evidence"),
        ("Hold at this stage", "held at its stage"),
    ):
        press(ask(page, verb), verb)
        expect(row_with(page, f"rack-new {record}")).to_be_visible()
    assert [step["action"] for step in plant.steps()[-2:]] == ["auto", "hold"]


def test_a_step_is_refused_if_someone_has_moved_the_rollout(site, fleet, visit):
    plant = fleet("duel").with_versions("new", "next").with_devices(5)
    plant.ask()
    page = visit(site, "/console/rollout?plant=duel")
    dialog = ask(page, "Promote", version_row(page, "duel-next"))
    expect(dialog).to_contain_text("will be in shadow")
    plant.promote("new", percent=25, reason="my trial")
    press(dialog, "Promote")
    expect(dialog).to_contain_text("changed meanwhile: duel-new is now at the stage 25%, by environment (my trial)")
    press(dialog, "Cancel")

    expect(page.get_by_text("Rolling out duel-new")).to_be_visible()
    dialog = ask(page, "Roll back")
    expect(dialog).to_contain_text("will return to duel-old")
    plant.roll_back("new")
    press(dialog, "Roll back")
    expect(dialog).to_contain_text("changed meanwhile")
    assert [step["action"] for step in plant.steps()] == ["promote", "promote", "rollback"]


def test_the_retired_version_in_shadow_is_still_what_a_rollback_returns_to(site, fleet, visit):
    plant = fleet("relay").with_versions("new").with_devices(5)
    plant.promote("new", percent=100)
    assert plant.promote("old", shadow=True)["rollout"]["previous"] == "relay-old"
    plant.ask()
    page = visit(site, "/console/rollout?plant=relay")
    dialog = ask(page, "Roll back", version_row(page, "relay-old"))
    expect(dialog).to_contain_text("A rollback of relay-new would then return to the fallback")
    press(dialog, "Cancel")
    dialog = ask(page, "Roll back", version_row(page, "relay-new"))
    expect(dialog).to_contain_text("5 of 5 known devices will return to relay-old")
    press(dialog, "Roll back")
    expect(page.get_by_text("No rollout is under way")).to_be_visible()
    assert plant.on("old") == set(plant.devices)


def test_on_harm_by_time_nothing_is_preselected_and_a_rollback_by_hand_keeps_the_evidence(site, fleet, visit):
    plant = fleet("kiln", f"rollout: {{by: time, {SHORT_BLOCKS}}}").with_versions("new").with_devices(8)
    plant.promote("new", percent=25)
    plant.run(80, plant.earning(new=-20))
    plant.evidence(lambda evidence: evidence["verdict"] == "roll_back")
    page = visit(site, "/console/rollout?plant=kiln")
    dialog = ask(page, "Promote")
    expect(dialog).to_contain_text("The evidence shows harm")
    expect(dialog.get_by_role("combobox")).to_have_value("")
    dialog.get_by_role("combobox").select_option(label="50% of the time")
    expect(dialog).to_contain_text("Each device gets it for 50% of the time")
    press(dialog, "Cancel")
    press(ask(page, "Roll back"), "Roll back")
    expect(page.locator(".card", has_text="The evidence that ended the rollout of kiln-new")).to_contain_text("harm")
    assert fits_a_phone(page)
    expect(ask(page, "Promote", version_row(page, "kiln-new"))).to_contain_text("It has been rolled back before")


def test_a_version_that_violates_a_rule_is_marked_and_refused_in_plain_words(site, fleet, visit):
    plant = fleet("rules", EXPECT)
    plant.upload("new")
    plant.upload("off", linear_model([0, 0], 0))
    page = visit(site, "/console/rollout?plant=rules")
    expect(version_row(page, "rules-new")).to_contain_text("violates off-when-hot")
    expect(version_row(page, "rules-off")).to_contain_text("none violated")
    dialog = ask(page, "Promote", version_row(page, "rules-new"))
    expect(dialog).to_contain_text("It violates off-when-hot")
    press(dialog, "Promote")
    expect(dialog).to_contain_text("To overrule, force it with a reason")
    dialog.get_by_label("Overrule").check()
    dialog.get_by_label("Reason, for").fill("  ")
    press(dialog, "Promote")
    expect(dialog.locator("input:invalid")).to_have_attribute("name", "reason")
    dialog.get_by_label("Reason, for").fill("a trial")
    dialog.get_by_label("Go on by evidence from there").check()
    press(dialog, "Promote")
    expect(row_with(page, "a trial")).to_contain_text("rules-new in shadow forced automatic")

    dialog = ask(page, "Sign off", version_row(page, "rules-off"))
    dialog.get_by_label("What you reviewed").fill(" ")
    press(dialog, "Sign off")
    expect(dialog.locator("textarea:invalid")).to_be_focused()
    dialog.get_by_label("What you reviewed").fill("read the audit")
    press(dialog, "Sign off")
    expect(version_row(page, "rules-off")).to_contain_text("signed off")


def test_a_test_signal_is_shown_and_can_be_ended(site, fleet, visit):
    plant = fleet("shaken").with_devices(1)
    plant.ask()
    site.post("/plants/shaken/excitations", {"size": {"power": 5}, "for_s": 36_000})
    plant.run(4)
    page = visit(site, "/console/device?plant=shaken&device=d0")
    assert {abs(each) for each in drawn(page, "test signal on power")[1:]} == {5}
    expect(page.locator(".card", has_text="Test signals")).to_contain_text("running")
    dialog = ask(page, "End the test")
    expect(dialog).to_contain_text("1 device will go on under ordinary control")
    press(dialog, "End")
    expect(page.locator(".card", has_text="Test signals")).to_contain_text("stopped by environment")
    assert "excited" not in plant.ask()["d0"]["reasons"]
