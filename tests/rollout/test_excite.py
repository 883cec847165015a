"""Excitation through a real service."""

import csv
import json
import signal
import time

import numpy as np
import pytest

from bumpless.app.excite.progress import assess
from bumpless.control.excitation import level
from bumpless.plant import parse_plant
from tests.support.fleet import SHORT_BLOCKS, Fleet, counted
from tests.support.plants import OVEN, oven
from tests.support.waiting import eventually

WANTED = {"size": {"power": 5}, "for_s": 1000, "hold_s": 20, "seed": 7}


def start(plant, **changes):
    return plant.server.http.post(f"/plants/{plant.name}/excitations", json=WANTED | changes)


def latest(plant):
    return plant.server.get(f"/plants/{plant.name}/excitations")["excitations"][0]


def excited(answers):
    return ["excited" in answer["reasons"] for answer in answers]


@pytest.fixture(scope="module")
def alarmed(rollout_server):
    alarm = "alarms: [{name: warm, when: {temperature: {above: 55}}, for_s: 0}]"
    plant = Fleet(rollout_server, "alarmed", alarm).with_versions().with_devices(1)
    plant.run(4)
    return plant


def test_a_loop_is_excited_until_enough_is_learnt_and_the_log_shows_the_instrument(fleet, tmp_path):
    plant, temperature = fleet("tested").with_devices(1), 50.0

    def run(periods):
        nonlocal temperature
        for _ in range(periods):
            answer = plant.ask(lambda _: {"state": [temperature + plant.rng.normal(0, 0.05), 50]})["d0"]  # noqa: B023
            temperature += 0.1 * (answer["action"]["power"] + 20 - temperature)

    plant.server.set_mode("tested", "manual", action={"power": 30})
    run(1)
    plant.server.set_mode("tested", "auto")
    command = plant.server.run("excite", "tested", "--size", "power=5", "--for", "1h", "--hold", "20s", "--seed", 7)
    assert "d0 is excited by +/- power=5" in command.stdout, command.stderr
    assert "an error of temperature=10" in command.stdout
    run(40)
    assert "too early" in latest(plant)["progress"]["summary"]
    run(90)
    shown = json.loads(plant.server.run("excite", "tested", "--wait", "--json").stdout)["excitations"][0]
    assert (shown["ended"], shown["progress"]["enough"], shown["progress"]["decisions"]) == (None, True, 130)
    (response,) = shown["progress"]["responses"]
    assert (response["after_s"], response["gain"]) == (20, pytest.approx(0.17, abs=0.02))  # 0.1, then 0.07 more
    eventually(lambda: plant.status()["history"][0]["action"] == "enough")

    assert "Stopped on d0" in plant.server.run("excite", "tested", "--stop").stdout
    run(2)
    assert latest(plant)["progress"] == latest(plant)["progress"] == shown["progress"]
    plant.server.run("log", "export", "--plant", "tested", "--out", tmp_path / "log.csv")
    with (tmp_path / "log.csv").open() as file:
        logged = [float(row["excitation.power"] or 0) for row in csv.DictReader(file)]
    assert logged == [0, *(5 * level(7, "power", step // 2) for step in range(130)), 0, 0]
    replay = plant.server.get("/log/replay", plant="tested")
    assert (replay["replayed"], replay["different"], replay["failed"]) == (133, 0, 0)


@pytest.mark.parametrize(
    ("changes", "fields", "why"),
    [
        ({"max_error": {"temperature": 6}}, {"state": [43, 50]}, "max_error:temperature"),
        ({}, {"state": [39, 50]}, "max_error:temperature"),
        ({}, {"state": [None, 50]}, "missing:temperature"),
        ({}, {"state": [56, 50]}, "alarm:warm"),
        ({}, {"local": True, "applied": 50}, "local"),
        ({}, {"time": 1000}, "the clock went back"),
    ],
)
def test_it_ends_by_itself_and_stays_off_within_the_same_batch(alarmed, changes, fields, why):
    assert start(alarmed, **changes).status_code == 201
    common = {"plant": "alarmed", "device": "d0", "state": [45, 50]}
    requests = [common | {"time": alarmed.clock + 10 * step} | (fields if step == 2 else {}) for step in range(1, 8)]
    alarmed.clock += 70
    assert excited(alarmed.server.post("/act/batch", {"requests": requests})["decisions"]) == [True] + [False] * 6
    assert why in latest(alarmed)["ended"]
    assert alarmed.run(2)[-1]["action"] == {"power": 50}


def test_a_change_of_mode_or_of_the_plant_file_ends_it_and_it_is_no_evidence(fleet):
    plant = fleet("changed", f"rollout: {{{SHORT_BLOCKS}}}").with_versions("new").with_devices(1)
    plant.ask()
    plant.promote("new", percent=50)
    start(plant)
    assert all(excited(plant.run(6)))
    assert counted(plant.evidence(lambda evidence: evidence["left_out"] == 6)) == 0
    for mode in ("manual", "auto"):
        plant.server.set_mode("changed", mode, device="d0")
    assert not any(excited(plant.run(2)))
    assert latest(plant)["ended"] == "the mode was changed"
    start(plant)
    plant.rewrite("recover_after: 2")
    assert not any(excited(plant.run(2)))
    assert latest(plant)["ended"] == "the plant file was changed"


def test_what_cannot_be_done_is_refused_with_its_cause(fleet):
    plant = fleet("refusing").with_devices(2)
    assert "has asked for a decision" in start(plant).text
    plant.ask()
    assert "--device" in start(plant).text
    for changes, cause in [
        ({"device": "d9"}, "there are: d0, d1"),
        ({"size": {"fan": 1}}, "no action `fan`"),
        ({"size": {"power": 51}}, "half its range"),
        ({"size": {"power": -1}}, "size.power"),
        ({"for_s": 1e9}, "for_s"),
        ({"hold_s": 1}, "less than the plant's period"),
        ({"max_error": {"target": 1}}, "these have: temperature"),
    ]:
        assert cause in start(plant, **{"device": "d0"} | changes).json()["detail"]
    plant.server.set_mode("refusing", "manual", device="d1")
    assert [start(plant, device=device).status_code for device in ("d1", "d0", "d0")] == [409, 201, 409]
    assert excited(plant.ask().values()) == [True, False]


def test_a_kill_moves_no_deadline_and_revives_nothing(serve, tmp_path):
    server = serve(oven(tmp_path / "oven"), "--caller-clock")

    def act(device, clock=None, temperature=45):
        return "excited" in server.act(device, [temperature, 50], time=clock)["reasons"]

    for device, clock, for_s in [("timed", 0, 30), ("faulty", 0, 1000), ("wall", None, 10)]:
        act(device, clock)
        until = server.post("/plants/oven/excitations", WANTED | {"device": device, "for_s": for_s})["until"]
    deadline = time.time() + 10
    assert [act("wall"), act("timed", 10), act("faulty", 10), act("faulty", 20, 999)] == [True, True, True, False]
    server.restart(signal.SIGKILL)
    assert [act("faulty", 30), act("timed", 20), act("timed", 30), act("timed", 40)] == [False, True, True, False]
    time.sleep(max(deadline - time.time(), 0))
    (shown,) = server.get("/plants/oven/excitations", device="wall")["excitations"]
    assert (shown["until"], shown["ended"], act("wall")) == (until, "it reached its deadline", False)


@pytest.mark.parametrize(("gain", "delay"), [(0, 0), (-0.3, 0), (0.3, 3)])
def test_enough_is_said_of_a_plant_that_responds_and_of_no_other(gain, delay):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        drawn, readings = rng.choice([-5.0, 5.0], (300, 1)), np.full((300, 2), 50.0)
        for hold in range(delay, 299):  # a wandering load, on a plant that integrates
            readings[hold + 1, 0] = readings[hold, 0] + gain * drawn[hold - delay, 0] + rng.normal(0, 0.5)
        found = assess(parse_plant(OVEN), ["power"], readings, drawn, 20)
        assert found.enough == bool(gain)
        assert not gain or found.responses[0].gain == pytest.approx(gain, rel=0.15)
