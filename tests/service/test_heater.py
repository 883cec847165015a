"""The shipped heater, in closed loop over HTTP."""

import itertools
import math

import gymnasium
import httpx
import numpy as np
import pytest

import bumpless.simulators  # noqa: F401
from bumpless.client import Client
from tests.support.postgres import query


@pytest.fixture(scope="module")
def url(postgres):
    return postgres.new_database()


@pytest.fixture(scope="module")
def server(serve_for_module, shipped_policies, url):
    server = serve_for_module(shipped_policies, "--caller-clock", database_url=url)
    server.promote("heater-v1")
    return server


class Board:
    """The simulator, held at one target."""

    def __init__(self, device, target):
        self.device, self.target, self.clock = device, target, itertools.count(0, 10)
        self.simulator = gymnasium.make("tclab-heater").unwrapped
        self.temperatures, self.decisions = [self.simulator.reset(seed=0)[0][0]], []

    def run(self, steps, reading=None, deadline_s=20):
        for _ in range(steps):
            state = {"temperature": reading or self.temperatures[-1], "target": self.target}
            self.decisions.append(self.device.act(state, time=next(self.clock), deadline_s=deadline_s))
            self.temperatures.append(self.simulator.step(np.array([self.powers[-1]]))[0][0])
        return [decision.source for decision in self.decisions[-steps:]]

    @property
    def powers(self):
        return [decision.action["power"] for decision in self.decisions]


def test_the_policy_holds_the_target_through_a_dead_sensor_and_postgres_has_every_decision(server, url):
    with Client(server.url, server.key) as client:
        board = Board(client.device("heater", "lab-1"), target=50)
        assert set(board.run(100)) == {"policy"}
        assert board.temperatures[-30:] == pytest.approx([50] * 30, abs=1)
        assert board.run(6, reading=math.nan) == ["safe"] * 6
        assert board.run(3) == ["fallback", "fallback", "policy"]
        assert set(board.run(70)) == {"policy"}
        assert board.temperatures[-20:] == pytest.approx([50] * 20, abs=1)

    # Only the interlock, which cannot see the temperature, may cut the power faster than the rate limit.
    assert board.powers[100:106] == [0] * 6
    assert set(np.flatnonzero(np.abs(np.diff(board.powers)) > 20)) <= {99}
    assert not any("corrected:power" in decision.reasons for decision in board.decisions)
    server.drain()
    stored = query(url, "SELECT replace(id::text, '-', ''), action FROM decisions WHERE device = 'lab-1' ORDER BY seq")
    assert stored == [(decision.id, decision.action) for decision in board.decisions]


def test_the_examples_in_the_api_docs_work(server):
    assert httpx.get(f"{server.url}/docs").status_code == 200
    tried = []
    for path, methods in httpx.get(f"{server.url}/openapi.json").json()["paths"].items():
        body = methods.get("post", {}).get("requestBody", {}).get("content", {}).get("application/json", {})
        if path.startswith("/act"):
            reply = server.post(path, body["example"])
            tried += [answer["source"] for answer in reply.get("decisions", [reply])]
    assert tried == ["policy"] * 3


def test_the_heater_stays_within_its_limits_when_the_service_is_killed_at_full_power(server):
    with Client(server.url, server.key) as client:
        board = Board(client.device("heater", "lab-2"), target=70)
        board.run(12)
        assert board.powers[-1] > 95
        server.kill()
        assert board.run(100, deadline_s=0.01) == ["hold"] * 2 + ["safe"] * 98
        assert board.powers[18:] == [0] * 94
        server.start()
        assert board.run(100)[-1] == "policy"

    assert max(board.temperatures) < 75
    assert np.abs(np.diff(board.powers)).max() <= 20
    assert board.temperatures[-1] == pytest.approx(70, abs=1.5)
