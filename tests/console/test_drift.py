"""Drift through a real service: the API, the metrics, `bumpless status` and the console."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.support.boards import Boards
from tests.support.plants import oven
from tests.support.waiting import eventually

SCORE = 'bumpless_drift_score{plant="heater",signal="temperature",version="heater-v1"}'


@pytest.fixture
def server(serve, shipped_policies, tmp_path):
    shutil.copytree(shipped_policies / "heater", tmp_path / "plants" / "heater")
    oven(tmp_path / "plants" / "oven")
    return serve(tmp_path / "plants", "--caller-clock")


def drift_after_all(server, plant="heater"):
    """Once it takes in the latest decision."""
    latest = next((each["time"] for each in server.get("/decisions", plant=plant, limit=1)["decisions"]), None)
    eventually(lambda: (server.get(f"/plants/{plant}")["drift"] or {}).get("until", "") == latest, timeout_s=90)
    return server.get(f"/plants/{plant}")["drift"]


def test_a_heater_that_weakens_is_flagged_everywhere(server, visit):
    assert server.get("/plants/heater")["drift"] is None
    server.promote("oven-v1")
    server.promote("heater-v1")
    assert drift_after_all(server, "oven")["verdict"] == "no_reference"
    assert drift_after_all(server)["verdict"] == "too_little_data"
    assert server.metric(SCORE) is None

    boards = Boards(server)
    boards.run(140)
    drift = drift_after_all(server)
    assert (drift["verdict"], drift["devices"], drift["decisions"]) == ("steady", 2, 280)
    assert server.metric('bumpless_reward_drift_score{plant="heater",version="heater-v1"}') < 1

    # An actuator that falls short, and says so, is no change in how the plant answers to it.
    boards.run(140, 0.7, reports=True)
    assert drift_after_all(server)["verdict"] == "steady"
    assert server.metric(SCORE) < 1

    boards.run(140, 0.7)
    temperature, target, _ = drift_after_all(server)["signals"]
    assert (temperature["cause"], temperature["devices_drifted"], target["devices_drifted"]) == ("response", 2, 0)
    assert temperature["bias"] < 0
    assert server.metric(SCORE) == temperature["score"] > 1
    assert {each["plant"]: each["drifted"] for each in server.get("/plants")["plants"]} == {
        "heater": ["temperature"],
        "oven": [],
    }
    shown = server.run("status", "heater").stdout
    assert "Drift from the training data of heater-v1: drifted" in shown
    assert "too low" in shown

    page = visit(server, "/console/plant?plant=heater")
    expect(page.get_by_text("Drift from the training data: temperature.")).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="too low")).to_contain_text("temperature")
