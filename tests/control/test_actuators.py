"""With a real actuator and any call rate, the action never runs away, never jumps, and gets where it is asked to go."""

from math import nan

import numpy as np
import pytest
from onnx import ModelProto, helper

from bumpless.bundle import Actor
from tests.control.loops import PERIOD_S, Loop, correcting, direct, tank
from tests.support.actuators import Valve, call_intervals
from tests.support.plants import onnx_model

SEEDS = range(24)


def drive(loop, valve, intervals, **arguments):
    """The actions. Each is checked against the one before, and against where the valve said that it was."""
    actions, limits = [], loop.controller.plant.action["valve"]
    since_change_s = np.inf
    for elapsed_s in intervals:
        last, applied = getattr(loop, "action", None), valve.reading()
        action = loop.step(applied=applied, elapsed_s=elapsed_s, **arguments)
        since_change_s += elapsed_s
        if last is not None and action != last:
            allowed = limits.max_step * min((since_change_s if limits.resolution else elapsed_s) / PERIOD_S, 1)
            assert abs(action - last) <= allowed + 1e-5
            since_change_s = 0
        assert abs(action - applied) <= limits.max_step + 3 * limits.follows_within
        assert action % (limits.resolution or np.inf) in (0, action if not limits.resolution else 0)
        valve.follow(action, elapsed_s / PERIOD_S)
        actions.append(action)
    return actions


def drawn(seed):
    rng = np.random.default_rng(seed)
    max_step, resolution = [(10, None), (2, None), (10, 1), (5, 5)][seed % 4]
    return rng, {"max_step": max_step, "resolution": resolution}, Valve.drawn(rng, position=40)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_action_that_is_to_stay_stays(seed):
    rng, limits, valve = drawn(seed)
    version, arguments = [(direct(40), {}), (direct(90), {"mode": "manual"}), (direct(90), {"reading": nan})][seed % 3]
    loop = Loop(tank("hold", valve=limits), version, lag=0)
    actions = drive(loop, valve, call_intervals(rng, PERIOD_S, periods=8), **arguments)
    assert max(abs(action - 40) for action in actions) <= 2
    assert len(set(actions[1:])) == 1


@pytest.mark.parametrize("seed", SEEDS)
def test_an_action_gets_where_it_is_asked_to_go(seed):
    rng, limits, valve = drawn(seed)
    goal = [20, 60, 25][seed % 3]
    loop = Loop(tank({"constant": goal}, valve=limits), lag=0)
    actions = drive(loop, valve, call_intervals(rng, PERIOD_S, periods=4 + 3 * 20 / limits["max_step"]))
    assert actions[-1] == goal
    assert actions == sorted(actions, reverse=goal < 40)


@pytest.mark.parametrize("seed", range(8))
def test_a_pid_with_a_correction_settles_on_a_real_valve(seed):
    rng, _, valve = drawn(seed)
    loop = Loop(tank(), correcting(lambda error, base: 3 + 0.3 * error), level=40, lag=0)
    for elapsed_s in call_intervals(rng, PERIOD_S, periods=60, quickest=0.25):
        drive(loop, valve, [elapsed_s], target=60)
        loop.level += 0.2 * elapsed_s / PERIOD_S * (valve.position - loop.level)
    assert loop.level == pytest.approx(60, abs=1.5)


@pytest.mark.parametrize("offset", [-5, 5])
@pytest.mark.parametrize("max_step", [None, 10])
def test_an_offset_beyond_the_tolerance_is_reported_and_still_moves_nothing(offset, max_step):
    loop = Loop(tank("hold", valve={"max_step": max_step}))
    loop.step(applied=40)
    assert {loop.step(applied=loop.action + offset, elapsed_s=1) for _ in range(50)} == {40}
    assert "not_applied:valve" in loop.reasons


@pytest.mark.parametrize("elapsed_s", [1, 10])
def test_the_action_waits_one_step_ahead_of_a_stuck_valve_and_the_pid_does_not_wind_up(elapsed_s):
    loop = Loop(tank(), level=40, lag=0)
    assert loop.run(100, applied=40, elapsed_s=elapsed_s)[-1] == 50
    assert loop.run(10, applied=40, target=40, elapsed_s=elapsed_s)[-1] <= 42


def test_a_valve_that_something_else_has_moved_is_taken_up_where_it_is():
    loop = Loop(tank(), direct(90))
    loop.step(applied=90)
    assert loop.step(applied=-0.2, elapsed_s=5) == 5
    assert loop.reasons == ["not_applied:valve", "rate_limit:valve"]


@pytest.mark.parametrize(("applied", "wanted", "sent"), [(-0.2, 90, 10), (-4.9, 90, 10), (100.3, 0, 90)])
def test_a_position_just_past_a_bound_keeps_the_rate_limit(applied, wanted, sent):
    loop = Loop(tank(), direct(wanted))
    assert (loop.step(applied=applied), loop.reasons) == (sent, ["rate_limit:valve"])


@pytest.mark.parametrize("declared", [1, None])
@pytest.mark.parametrize("whole", [round, np.floor, np.ceil])
@pytest.mark.parametrize(("start", "goal"), [(3, 0), (0, 3)])
def test_a_quick_caller_moves_an_actuator_of_whole_steps_at_its_rate(declared, whole, start, goal):
    loop = Loop(tank({"constant": goal}, valve={"max": 3, "max_step": 1, "resolution": declared}))
    stages = [loop.step(applied=start, mode="manual")]
    for _ in range(24):
        stages.append(whole(loop.step(applied=stages[-1], elapsed_s=PERIOD_S / 8)))
    assert stages[::8] == list(np.linspace(start, goal, 4))


def test_a_device_whose_memory_was_lost_has_one_decision_of_the_fallback():
    for applied, sent in ((nan, 25 + 10 + 2), (70, 70 + 2)):
        loop = Loop(tank(), direct(90), level=40, lag=0)
        loop.memory = loop.controller.lost_memory()
        assert (loop.step(applied=applied), loop.source, loop.reasons) == (sent, "fallback", ["no_history"])
        assert (loop.step(), loop.source) == (sent + 10, "policy")


def integrating(marked):
    """valve = 50 + 2 x error + its sum, kept as the trainer keeps it."""
    nodes = [
        helper.make_node("MatMul", ["state", "difference"], ["error"]),
        helper.make_node("Mul", ["error", "trim.1"], ["step"]),
        helper.make_node("Add", ["memory", "step"], [summed := "sum" if marked else "next_trim"]),
        helper.make_node("Identity", [summed], ["next_memory"]),
        helper.make_node("Sum", ["error", "error", "memory", "bias"], ["action"]),
    ]
    shapes = {"state": ["n", 2], "memory": ["n", 1]}, {"action": ["n", 1], "next_memory": ["n", 1]}
    model = ModelProto.FromString(onnx_model(nodes, *shapes, difference=[[-1], [1]], bias=[50], **{"trim.1": [0.1]}))
    helper.set_model_props(model, {"integrators": "1"} if marked else {})
    version = direct(0)
    version.actor = Actor(model.SerializeToString(), 1)
    return version


@pytest.mark.parametrize("marked", [True, False], ids=["by metadata", "as released"])
@pytest.mark.parametrize("mode", ["manual", "fallback"])
def test_a_policys_integrator_stands_still_while_another_acts(marked, mode):
    loop = Loop(tank({"constant": 45}), integrating(marked))
    loop.run(100, mode=mode, manual=45)
    assert max((loop.step(), loop.level)[1] for _ in range(60)) < 50.5
    loop.load = 5
    loop.run(200)
    assert loop.level == pytest.approx(50, abs=0.05)
