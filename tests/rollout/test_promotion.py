"""Promoting and rolling back by hand."""

from datetime import UTC, datetime

import pytest

from tests.support.fleet import SHORT_BLOCKS
from tests.support.plants import EXPECT, linear_model
from tests.support.waiting import eventually


def test_each_stage_only_adds_devices_and_says_how_many(fleet):
    plant = fleet("stages").with_versions("new").with_devices(400)
    reached = plant.on("new")
    for stage, share in [("shadow", 0), ("5%", 0.05), ("25%", 0.25), ("50%", 0.5), ("live", 1)]:
        step = plant.promote("new")
        before, reached = reached, plant.on("new")
        assert step["stage"] == stage
        assert reached >= before
        assert reached == plant.on("new")
        assert (step["devices_reached"], step["devices_known"]) == (len(reached), 400)
        assert len(reached) / 400 == pytest.approx(share, rel=0.2, abs=0.03)
    assert plant.stage("old") == "retired"
    assert plant.promote("new")["stage"] == "live"
    assert plant.post("new", "promote", percent=50).status_code == 409


def test_from_keeps_a_retry_from_skipping_a_stage(fleet):
    plant = fleet("retry").with_versions("new", live=None)
    for expected, stage in [("registered", "shadow"), ("shadow", "5%"), (5, "25%"), ("25%", "50%")]:
        assert plant.promote("new", **{"from": expected})["stage"] == stage
        assert plant.post("new", "promote", **{"from": expected}).status_code == 409
        assert plant.stage("new") == stage


def test_groups_move_as_one_and_names_reach_devices_or_groups(fleet):
    plant = fleet("groups").with_versions("new").with_devices(100)

    def in_fours(device):
        return {"group": f"line-{int(device[1:]) // 4}"}

    plant.ask(in_fours)
    step = plant.promote("new", devices=["d99", "line-0", "unheard-of"])
    named = plant.on("new", in_fours)
    assert named == {"d0", "d1", "d2", "d3", "d99"}
    assert (step["stage"], step["devices_reached"]) == ("devices", 5)

    plant.promote("new", percent=50)
    reached = plant.on("new", in_fours)
    assert reached > named
    assert {sum(f"d{4 * line + n}" in reached for n in range(4)) for line in range(24)} == {0, 4}


def test_promotion_says_when_a_fleet_is_too_small(fleet):
    plant = fleet("tiny").with_versions("new", "next").with_devices(1)
    plant.ask()
    notes = " ".join(plant.promote("new", percent=5)["notes"])
    assert "reaches none of the known devices" in notes
    assert "rollout: {by: time}" in notes

    plant.with_devices(40).ask()
    notes = " ".join(plant.promote("next", auto=True)["notes"])
    assert "`tiny-new` is no longer the candidate" in notes
    assert "promote to 25% with `auto`" in notes


def test_by_time_a_device_changes_version_only_between_blocks(fleet):
    plant = fleet("turns", f"rollout: {{by: time, {SHORT_BLOCKS}}}").with_versions("new").with_devices(30)
    plant.run(3)
    assert plant.promote("new", percent=25)["devices_reached"] == 30
    blocks = [[plant.on("new") for _ in range(4)] for _ in range(13)]
    assert all(reached == block[0] for block in blocks for reached in block)
    assert sum(len(block[0]) for block in blocks) / (13 * 30) == pytest.approx(0.25, abs=0.05)
    assert len(set().union(*(block[0] for block in blocks))) > 25


def test_rollback_returns_to_the_version_before_and_then_to_the_fallback(fleet):
    plant = fleet("back").with_versions("new", "next").with_devices(50)
    assert plant.post("new", "rollback").status_code == 409
    plant.promote("new", percent=100)
    plant.promote("next", percent=50)
    on_trial = plant.on("next")

    step = plant.roll_back("next", reason="too warm")
    assert (step["stage"], step["devices_reached"]) == ("rolled_back", len(on_trial))
    assert len(plant.on("new")) == 50
    plant.roll_back("new")
    plant.roll_back("new")  # a retry takes nothing more back
    assert len(plant.on("old")) == 50
    plant.roll_back("old")
    assert {(answer["version"], answer["source"]) for answer in plant.ask().values()} == {(None, "fallback")}


def test_the_history_has_who_when_and_why(fleet):
    plant, start = fleet("history").with_versions("new", live=None), datetime.now(UTC)
    plant.promote("new", percent=10, reason="first trial")
    plant.roll_back("new", reason="too warm")
    promoted, rolled_back = plant.steps()
    assert (promoted["action"], promoted["why"], promoted["state"]["percent"]) == ("promote", "first trial", 10)
    assert (rolled_back["action"], rolled_back["why"]) == ("rollback", "too warm")
    assert promoted["who"] == rolled_back["who"] == plant.version("new")["registered_by"]
    assert start < datetime.fromisoformat(promoted["time"]) < datetime.fromisoformat(rolled_back["time"])


def test_a_failed_expectation_stops_each_promotion_unless_it_is_forced(fleet):
    plant = fleet("gate", EXPECT).with_versions("new", live=None)
    refused = plant.post("new", "promote")
    assert refused.status_code == 409
    assert "off-when-hot" in refused.json()["detail"]
    assert plant.promote("new", percent=5, force=True, reason="the interlock covers it")["stage"] == "5%"
    assert plant.post("new", "promote").status_code == 409
    assert [(step["action"], step["why"]) for step in plant.steps()] == [("force", "the interlock covers it")]

    plant.upload("next", linear_model([-1, 0], 90))
    assert plant.promote("next")["stage"] == "shadow"


def test_versions_are_judged_again_when_the_plant_file_changes(fleet):
    plant = fleet("rejudged").with_versions("new").with_devices(1)
    plant.promote("new")
    plant.rewrite(EXPECT)
    eventually(lambda: "`rejudged-old` fails the expectation `off-when-hot`" in plant.status()["problems"])
    assert plant.version("old")["expect"][0]["verdict"] == "violated"
    assert plant.post("new", "promote").status_code == 409
    assert plant.on("old") == {"d0"}


@pytest.mark.parametrize(
    "body",
    [
        {"percent": 0},
        {"percent": 101},
        {"percent": True},
        {"devices": []},
        {"shadow": True, "percent": 5},
        {"force": True},
        {"auto": True, "percent": 100},
        {"stage": 5},
    ],
)
def test_a_promotion_that_makes_no_sense_is_refused(rollout_server, body):
    assert rollout_server.http.post("/policies/any/promote", json=body).status_code == 422
