"""A correction, idling, `local` and rewards through the service: its answers, log, shadow and replay."""

import numpy as np
import pytest
from onnx import helper

from bumpless.bundle import write_bundle
from bumpless.plant import load_plant
from tests.support.plants import onnx_model, write_plant
from tests.support.waiting import eventually

COIL = """
plant: coil
period_s: 60
state:
  supply: {min: 0, max: 50, frozen: {action: valve, moved: 30, for_s: 600}}
  target: {min: 15, max: 25, role: target}
  fan: {values: [on, off]}
active_when: {fan: {is: on}}
action:
  valve: {min: 0, max: 100, max_step: 20, safe: 0, idle: 0, max_correction: 15, deadband: 0.5}
fallback:
  valve: {pid: {measure: supply, target: target, kp: 2.5, ki: 0.0125, bias: 25}}
reward:
  tracking: {supply: {target: target}}
  moves: {valve: 0.02}
"""


def adding(correction):
    node = helper.make_node("Add", ["fallback", "correction"], ["action"])
    return onnx_model([node], {"state": ["n", 3], "fallback": ["n", 1]}, {"action": ["n", 1]}, correction=[correction])


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    folder = write_plant(tmp_path_factory.mktemp("coil"), COIL)
    for version, correction in {"up": 10, "down": -5}.items():
        about = {"correction": {"valve": 15}}
        plant, states = load_plant(folder / "plant.yaml"), np.array([[20, 20, 0.0]])
        write_bundle(folder / version, plant, adding(correction), None, states, about)
    server = serve_for_module(folder, "--caller-clock")
    server.promote("up")
    return server


def caller(server, device):
    clock = iter(range(0, 10**6, 60))
    return lambda supply=20, fan="on", **fields: server.act(device, [supply, 20, fan], time=next(clock), **fields)


def logged(server, answer):
    server.drain()
    return server.get(f"/decisions/{answer['id']}")


def test_a_day_of_a_unit_is_answered_rewarded_and_replayed(server):
    act = caller(server, "day")
    answers = [act(), act(18), act(reward=7), *(act(5, "off") for _ in range(4)), act(), act()]
    answers += [act(applied=70, local=True), act(applied=70)]
    assert [(each["action"]["valve"], each["source"]) for each in answers] == [
        *[(35, "policy"), (41.5, "policy"), (36.5, "policy")],
        *[(16.5, "fallback"), (0, "fallback"), (0, "fallback"), (0, "fallback")],
        *[(20, "policy"), (35, "policy"), (70, "manual"), (70, "policy")],
    ]
    assert (answers[4]["reasons"], answers[9]["reasons"]) == (["idle"], ["local"])

    records = [logged(server, each) for each in answers]
    assert [each["reward"] for each in records[:9]] == [-2, 7, -15.1, None, None, None, None, -0.4, -0.3]
    assert not any(each["not_applied"] for each in records)
    replayed = server.get("/log/replay", device="day")
    assert (replayed["replayed"], replayed["different"]) == (len(answers), 0)


def test_a_shadow_shows_its_own_correction_and_a_new_version_takes_over_without_a_jump(server):
    act = caller(server, "handed-on")
    server.promote("down", shadow=True)
    act()
    answer = act()
    shadow = eventually(lambda: logged(server, answer)["shadow"])
    assert shadow["action"] == {"valve": 25 - 5}

    server.promote("down")
    answers = [act(), act()]
    assert [(each["version"], each["action"]["valve"]) for each in answers] == [("down", 35)] * 2
    server.post("/policies/down/rollback")
    assert [(each["version"], each["action"]["valve"]) for each in (act(), act())] == [("up", 35)] * 2
    server.drain()
    assert server.get("/log/replay", device="handed-on")["different"] == 0
