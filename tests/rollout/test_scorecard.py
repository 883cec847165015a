"""The scorecard through a real service, and its sample of a large log."""

import numpy as np
import pytest

from bumpless.app.decisions.filters import Filter
from bumpless.app.rollout.stages import Rollout
from bumpless.app.scorecard import reading
from bumpless.app.scorecard.scoring import score
from bumpless.app.scorecard.views import DeviceSample as Sampled
from bumpless.app.settings import Settings
from bumpless.app.store import Store
from tests.support.fleet import SHORT_BLOCKS


def card_of(plant, **window):
    return plant.server.get(f"/plants/{plant.name}/scorecard", **window)


def figures(version):
    return {each["name"]: each for each in version["figures"]}


def test_a_version_that_followed_the_fallback_stands_beside_it_with_no_interval(fleet):
    plant = fleet("after", "active_when: {target: {above: 30}}").with_devices(1)
    assert card_of(plant)["versions"] == []
    plant.run(3, lambda *_: -3, lambda _: {"state": [50, 50]})  # the PID has no error, and stays at 0
    plant.with_versions()
    plant.run(5, lambda *_: -1, lambda _: {"state": [48, 50]})  # 20, 40, 50, 50, 50
    for fields in ({"state": [90, 20]}, {"local": True, "applied": 99}):
        plant.run(2, lambda *_: -100, lambda _: fields)  # noqa: B023
    plant.server.post("/plants/after/excitations", {"size": {"power": 5}, "for_s": 100})
    plant.run(2, lambda *_: -100)

    card = card_of(plant)
    (old,) = card["versions"]
    assert (old["decisions"], card["fallback"]["decisions"], card["left_out"], card["sampled"]) == (5, 3, 6, False)
    assert {name: (each["version"], each["fallback"]) for name, each in figures(old).items()} == {
        "error": (2, 0),
        "travel": (pytest.approx(50 / (50 / 3600)), 0),
        "effort": (42, 0),
        "reward": (-1, -3),
        "time_in_control": (1, None),
    }
    assert (old["by_lot"], {each["low"] for each in old["figures"]}) == (False, {None})
    assert "Not drawn by lot" in old["basis"]
    assert "nothing to compare" in card_of(plant, since=old["since"])["versions"][0]["basis"]
    assert card_of(plant, until=card["fallback"]["since"])["versions"] == []


def test_a_holdout_by_time_keeps_one_device_s_comparison_current(fleet, tmp_path):
    plant = fleet("kept", f"rollout: {{by: time, holdout: 25, {SHORT_BLOCKS}}}").with_versions("new").with_devices(1)
    noisy = plant.earning(old=2)
    answers = plant.run(240, lambda *each: noisy(*each) / 4 + plant.clock / 1000 + 50 * (plant.clock % 40 == 0))
    held = [answer for answer in answers if answer["version"] is None]
    assert len(held) == pytest.approx(60, abs=10)
    assert all(answer["source"] == "fallback" and "holdout" in answer["reasons"] for answer in held)
    (old,) = card_of(plant)["versions"]
    reward = figures(old)["reward"]
    assert (old["by_lot"], reward["verdict"], figures(old)["error"]["verdict"]) == (True, "better", "unclear")
    assert 0 < reward["low"] < 0.5 < reward["high"] < 1

    shown = plant.server.run("scorecard", "kept", "--out", tmp_path / "card.html")
    assert "pairs of blocks" in shown.stdout, shown.stderr
    assert f"{reward['low']:+.3g} to {reward['high']:+.3g}" in shown.stdout
    assert "kept-old" in (tmp_path / "card.html").read_text()

    plant.promote("new", percent=50)  # its control is the live version, all the time
    assert None not in {answer["version"] for answer in plant.run(40)}
    assert [each["by_lot"] for each in card_of(plant)["versions"] if each["version"] == "kept-new"] == [False]


def test_a_holdout_by_device_keeps_the_same_groups_on_the_fallback_until_another_version_is_live(fleet):
    plant = fleet("apart", f"rollout: {{holdout: 25, {SHORT_BLOCKS}}}").with_versions("new").with_devices(120)

    def in_pairs(device):
        return {"group": f"g{int(device[1:]) // 2}"}

    def held_out():
        answers = plant.ask(in_pairs)
        held = {device for device, answer in answers.items() if "holdout" in answer["reasons"]}
        assert held == {device for device, answer in answers.items() if answer["version"] is None}
        return held

    held = held_out()
    assert len(held) == pytest.approx(30, abs=15)
    assert len({in_pairs(device)["group"] for device in held}) == len(held) / 2
    plant.run(8, plant.earning(old=2), in_pairs)
    plant.promote("new", shadow=True)
    assert held_out() == held
    (old,) = card_of(plant)["versions"]
    assert f"{60 - len(held) // 2} devices or groups beside {len(held) // 2} on the fallback" in old["basis"]
    assert 1 < figures(old)["reward"]["low"] < 2 < figures(old)["reward"]["high"] < 3

    plant.promote("new", percent=50)
    assert held_out() == set()
    plant.promote("new", percent=100)
    assert held_out() not in (held, set())
    plant.roll_back("new")
    assert held_out() == held


def test_devices_drawn_by_lot_are_compared_within_each_stage_and_named_ones_not_at_all(fleet):
    plant = fleet("drawn", f"rollout: {{{SHORT_BLOCKS}}}").with_versions("new", live=None).with_devices(60)
    noisy = plant.earning(new=-1)
    for percent, weather in [(25, 0), (75, 100)]:
        plant.promote("new", percent=percent, devices=["d0"])
        plant.run(12, lambda device, answer: noisy(device, answer) + weather + 1e4 * (device == "d0"))  # noqa: B023
    reward = figures(card_of(plant)["versions"][0])["reward"]
    assert (reward["verdict"], reward["overall"] > 100) == ("worse", True)
    assert -1.6 < reward["low"] < -1 < reward["high"] < -0.4


def test_a_sample_of_the_log_gives_about_what_the_whole_does(fleet, monkeypatch):
    plant = fleet("large", "rollout: {by: time, holdout: 50}").with_versions().with_devices(20)
    plant.run(400, plant.earning(old=1))
    whole, server = card_of(plant), plant.server
    monkeypatch.setattr(reading, "MOST_ROWS", 2000)
    url, store = Settings(policies=server.policies, data=server.data).database, Store(server.data / "files")
    history, devices = [(0, Rollout(live="large-old"))], Sampled(plant.devices, 20)
    card = score(url, store, plant.status()["plant_hash"], (), history, devices, Filter(plant="large"))
    assert (whole["sampled"], card.sampled, card.read <= 2000) == (False, True, True)
    assert card.versions[0].decisions + card.fallback.decisions == pytest.approx(8000, rel=0.3)
    reward = figures(card.model_dump()["versions"][0])["reward"]
    assert 0.5 < reward["low"] < 1 < reward["high"] < 1.5


@pytest.mark.parametrize("percent", [5, 25, 50])
def test_blocks_are_drawn_evenly_and_by_a_fair_coin(percent):
    rollout = Rollout(candidate="new", percent=percent)
    pairs = np.array([rollout.assign("d", None, block)[0] == "new" for block in range(8000)]).reshape(-1, 2)
    assert pairs.mean(axis=0) == pytest.approx(percent / 100, rel=0.2)
    assert not pairs.all(axis=1).any()
    assert np.diff(np.flatnonzero(pairs.any(axis=1))).max() <= 2 * 50 / percent
