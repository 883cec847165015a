"""Coils that are off at night, through a real service: its monitor, its drift and an automatic rollout."""

import shutil

import numpy as np
import pytest
from onnx import helper

from bumpless.bundle import write_bundle
from bumpless.simulators.coil import FAN_STOPS, FIRST_MINUTE, Coil
from tests.support.plants import onnx_model
from tests.support.response_trials import shipped, watched
from tests.support.waiting import eventually

EVENING = 150  # steps before the fan stops: more than drift needs
NIGHT = 100


class Units:
    def __init__(self, server, count):
        self.server, self.time = server, 1_800_000_000
        self.coils = [Coil() for _ in range(count)]
        self.states = [coil.reset(seed=seed)[0] for seed, coil in enumerate(self.coils)]

    def run(self, steps, change=lambda coil: None):
        """Returns the answers."""
        answers = []
        for _ in range(steps):
            self.time += 60
            requests = [
                {
                    "device": f"unit-{index}",
                    "time": self.time,
                    "state": [*state[:3].tolist(), ("on", "off")[int(state[3])]],
                }
                for index, state in enumerate(self.states)
            ]
            answers += (latest := self.server.post("/act/batch", {"requests": requests})["decisions"])
            for index, (coil, answer) in enumerate(zip(self.coils, latest, strict=True)):
                change(coil)
                self.states[index] = coil.step([answer["action"]["valve"]])[0]
        return answers

    def set_clock(self, minute):
        for coil in self.coils:
            coil.minute = minute

    def status(self):
        """Once its drift takes in the latest decision."""
        self.server.drain()
        latest = self.server.get("/decisions", plant="coil", limit=1)["decisions"][0]["time"]
        eventually(lambda: (self.server.get("/plants/coil")["drift"] or {}).get("until") == latest, timeout_s=90)
        return self.server.get("/plants/coil")


@pytest.fixture
def server(serve, shipped_policies, tmp_path):
    """Two versions that correct nothing, with the monitor and the reference that training gives."""
    (folder := tmp_path / "plants/coil").mkdir(parents=True)
    shutil.copy(shipped_policies / "coil/plant.yaml", folder)
    plant, simulator = shipped("coil")
    version, reference = watched(plant, simulator, 750)
    node = helper.make_node("Identity", ["fallback"], ["action"])
    model = onnx_model([node], {"state": ["n", 4], "fallback": ["n", 1]}, {"action": ["n", 1]})
    for name in ("old", "new"):
        about = {"correction": {"valve": 15}}
        write_bundle(folder / name, plant, model, version.monitor, np.array([[20, 20, 0, 0.0]]), about, reference)
    return serve(folder, "--caller-clock")


def test_a_night_is_no_anomaly_no_drift_and_no_cause_to_roll_back(server):
    units = Units(server, 12)
    server.promote("old")
    server.promote("new", percent=50, auto=True)

    def warmer(coil):
        coil.target = 24  # the simulator never asks for more than 23

    units.set_clock(FAN_STOPS - EVENING)
    answers = units.run(EVENING + NIGHT, warmer)
    night = [each for each in answers if "idle" in each["reasons"]]
    assert len(night) >= 12 * NIGHT
    assert {each["version"] for each in night} == {"old", "new"}
    assert {reason for each in night for reason in each["reasons"]} <= {"idle", "no_history", "rate_limit:valve"}
    assert all(each["anomaly"] is None for each in night)

    drift = units.status()["drift"]
    assert drift["verdict"] == "steady"
    scores = {each["signal"]: each for each in drift["signals"]}
    assert scores["target"]["score"] is None
    assert scores["outdoor"]["bias"] is None
    assert scores["supply"]["bias"] is not None
    assert scores["fan"]["score"] == 0

    units.set_clock(FIRST_MINUTE)
    answers += units.run(45)
    assert {each["source"] for each in answers if "idle" not in each["reasons"]} == {"policy"}
    server.drain()
    eventually(lambda: server.get("/plants/coil")["rollout"]["evidence"]["left_out"] >= len(night))
    assert server.get("/policies/new")["stage"] == "50%"
