"""`deadband`, `active_when`, `frozen`, `role`, `reward` and `local`, each in its loop."""

from math import isnan, nan

import numpy as np
import pytest

from bumpless.control.controller import Controller
from bumpless.control.monitor import Monitor
from bumpless.control.screen import is_idle
from bumpless.control.types import Inputs
from bumpless.plant import Plant
from tests.control.loops import Loop, correcting, direct, tank

PUMPING = {"active_when": {"pump": {"is": "on"}}}
FROZEN = {"frozen": {"action": "valve", "moved": 30, "for_s": 120}}
FULL = [{"name": "full", "when": {"level": {"above": 90}}, "then": {"valve": {"max": 0}}}]


def follow(limits, baselines, **arguments):
    loop = Loop(tank("external", valve=limits))
    return [loop.step(baseline=baseline, **arguments) for baseline in baselines]


def test_nothing_moves_within_the_deadband_except_to_a_bound():
    assert follow({"deadband": 2}, [50, 52, 48, 52.1, 51]) == [50, 50, 50, 52.1, 52.1]
    assert follow({"deadband": 2}, [1.5, 0.5, 0, 1, 3]) == [1.5, 1.5, 0, 0, 3]
    assert follow({"deadband": 2}, [99, 130]) == [99, 100]


def test_a_move_once_begun_is_completed_however_quick_the_calls():
    assert follow({"deadband": 2}, [50, *[53] * 4, 54], elapsed_s=1) == [50, 51, 52, 53, 53, 53]
    assert follow({"deadband": 2}, [50, 53, 50], elapsed_s=1) == [50, 51, 51]


def test_the_deadband_holds_back_neither_an_operator_nor_idle_nor_safe():
    plant = tank("external", valve={"deadband": 5, "idle": 22, "safe": 24}, **PUMPING)
    loop = Loop(plant)
    loop.step(baseline=20)
    assert [loop.step(mode="manual", manual=21), loop.step(pump=0), loop.step(baseline=nan)] == [21, 22, 24]


@pytest.mark.parametrize("version", [None, correcting(3)])
def test_a_deadband_spares_the_valve_and_the_integral_still_removes_the_error(version):
    def run(deadband):
        rng, loop = np.random.default_rng(0), Loop(tank(valve={"deadband": deadband}), version)
        steps = [(loop.step(reading=loop.level + rng.normal(0, 0.3)), loop.level) for _ in range(400)]
        actions, levels = np.array(steps[100:]).T
        return np.count_nonzero(np.diff(actions)), levels.mean()

    (moves, level), (free_moves, _) = run(1.5), run(0)
    assert moves < free_moves / 5
    assert level == pytest.approx(50, abs=0.1)


def idling(version=None, **valve):
    loop = Loop(tank(valve=valve, **PUMPING), version)
    loop.run(150)
    loop.lag, loop.level = 0, 50
    return loop


def test_an_idle_unit_parks_its_valve_at_the_rate_limit_whatever_it_reads():
    loop = idling(correcting(5), idle=25)
    assert loop.run(4, pump=0, reading=nan) == pytest.approx([40, 30, 25, 25], abs=1e-3)
    assert (loop.source, loop.reasons) == ("fallback", ["invalid:level", "idle"])
    assert (loop.step(), loop.source) == (30, "policy")  # no count was started


def test_with_no_idle_value_the_fallback_goes_on_without_integrating():
    assert idling().run(50, pump=0, reading=45) == pytest.approx([55] * 50, abs=1e-3)


@pytest.mark.parametrize(("periods", "action", "steps_remembered"), [(2, 50, 151), (3, 25, 1), (400, 25, 1)])
def test_a_start_up_begins_afresh_unless_the_pause_was_short(periods, action, steps_remembered):
    pid, policy = idling(idle=0, max_step=None), idling(direct(50), idle=0)
    for loop in (pid, policy):
        loop.run(periods, pump=0, reading=20)
        loop.step()
    assert pid.action == pytest.approx(action, abs=1e-3)
    assert policy.memory.learned.tolist() == [[steps_remembered]]


def test_a_correction_counts_at_start_up_and_is_no_jump_after_a_short_pause():
    for periods, action in ((5, 25 + 8), (1, 50)):
        loop = idling(correcting(8), idle=0, max_step=None)
        loop.run(periods, pump=0)
        assert loop.run(2) == pytest.approx([action] * 2, abs=1e-3)


def test_a_device_first_seen_idle_starts_from_its_bias():
    loop = Loop(tank(valve={"idle": 0, "max_step": None}, **PUMPING), lag=0)
    assert [loop.step(pump=0, applied=70), loop.step()] == [0, 25]


def test_a_bad_reading_of_whether_it_runs_means_active_under_the_fallback():
    loop = idling(direct(50), idle=0)
    assert (loop.step(pump=nan), loop.source, loop.reasons) == (pytest.approx(50), "fallback", ["invalid:pump"])
    states = np.array([[50, 50, 0], [50, 50, 1], [50, 50, nan]])
    assert is_idle(loop.controller.plant, states).tolist() == [True, False, False]
    assert is_idle(tank(), states).tolist() == [False] * 3


def test_precedence_is_stop_local_manual_idle_and_interlocks_always_apply():
    def decide(**arguments):
        loop = Loop(tank(valve={"idle": 5, "max_step": None}, interlocks=FULL, **PUMPING), direct(80))
        return loop.step(applied=33, manual=60, pump=0, **arguments), loop.source

    assert decide(mode="stop", local=True) == (0, "safe")
    assert decide(mode="manual", local=True) == (33, "manual")
    assert decide(mode="manual") == (60, "manual")
    assert decide(mode="fallback") == (5, "fallback")
    assert decide(local=True, reading=95) == (0, "manual")


@pytest.mark.parametrize("version", [None, correcting(8)])
def test_the_answer_follows_a_person_at_the_panel_and_control_returns_without_a_jump(version):
    loop = idling(version)
    for applied in (50.5, 55, 90):
        assert loop.step(applied=applied, local=True, elapsed_s=1) == applied
        assert [reason for reason in loop.reasons if reason != "no_policy"] == ["local"]
    assert loop.run(2, applied=90) == pytest.approx([90, 90])


def test_a_frozen_reading_is_bad_for_the_fallback_and_the_interlocks_until_it_changes():
    loop = Loop(tank(level=FROZEN, interlocks=FULL))
    loop.run(100)
    actions = loop.run(30, reading=30)
    assert (actions[11], actions[12:]) == (100, [0] * 18)
    assert loop.reasons == ["frozen:level", "no_policy", "interlock:full"]
    loop.step(reading=30.1)
    assert (loop.source, "frozen:level" in loop.reasons) == ("fallback", False)


def test_a_steady_reading_has_time_to_respond_to_a_step():
    loop = Loop(tank("external", level=FROZEN, valve={"max_step": None}))
    loop.run(100, reading=20, baseline=0)
    frozen = [(loop.step(reading=20, baseline=60), "frozen:level" in loop.reasons)[1] for _ in range(8)]
    assert frozen.index(True) == 6


def test_a_reading_is_not_frozen_if_the_valve_never_moved_or_the_unit_is_off():
    def reasons(baselines, **arguments):
        loop = Loop(tank("external", level=FROZEN, valve={"max_step": None}, **PUMPING))
        return {
            reason
            for each in baselines
            for reason in (loop.step(reading=20, baseline=each, **arguments), loop.reasons)[1]
        }

    assert "frozen:level" in reasons([0, 60] * 20)
    assert "frozen:level" not in reasons([0, 29] * 20) | reasons([0, 60] * 20, applied=0) | reasons(
        [0, 60] * 20, pump=0
    )


def test_a_target_may_take_any_value_in_its_range():
    rng, version = np.random.default_rng(0), direct(50)
    version.monitor = Monitor.fit([rng.normal([50, 50], [5, 0.5], (2000, 2))], ["level", "target"])
    keys = tank().model_dump(by_alias=True)
    keys["state"]["target"]["role"] = "target"

    def sources(plant, **arguments):
        loop = Loop(plant, version)
        return {(loop.step(reading=rng.normal(arguments["level"], 3), target=95), loop.source)[1] for _ in range(80)}

    assert sources(tank(), level=50) == sources(Plant.model_validate(keys), level=140) == {"fallback"}
    assert sources(Plant.model_validate(keys), level=50) == {"policy"}


def test_the_next_request_gives_each_decision_its_reward():
    terms = {"tracking": {"level": {"target": "target"}}, "moves": {"valve": 0.1}}
    loop = Loop(tank("external", reward=terms, **PUMPING))

    def earned(**arguments):
        loop.step(**{"baseline": 44, "reading": 50, **arguments})
        return loop.decisions.reward[0]

    assert isnan(earned(baseline=40, target=60))
    assert earned(reading=57, target=20) == -3
    assert earned(reading=25) == pytest.approx(-5 - 0.4)
    assert isnan(earned(reading=nan))
    assert isnan(earned(elapsed_s=31))
    assert earned(pump=0) == 0
    assert isnan(earned())


def test_devices_in_every_condition_are_decided_alike_alone_and_together():
    plant = tank(
        level=FROZEN,
        valve={"deadband": 1, "idle": 0, "resolution": 0.5},
        interlocks=FULL,
        reward={"tracking": {"level": {"target": "target"}}},
        **PUMPING,
    )
    controller, rng = Controller(plant, correcting(lambda error, base: error - 0.1 * base)), np.random.default_rng(0)
    together = controller.fresh_memory(6)
    alone = together.take([0])
    for _ in range(150):
        state = np.column_stack([rng.choice([45, 45, 45, 60, 95, nan], 6), np.full(6, 50), rng.random(6) < 0.7])
        sent = {"state": state, "applied": together.action + rng.normal(0, 4, (6, 1)), "local": rng.random(6) < 0.1}
        all_six, together = controller.decide(Inputs(**sent), together)
        one, alone = controller.decide(Inputs(**{name: table[:1] for name, table in sent.items()}), alone)
        assert one.reasons.lists()[0] == all_six.reasons.lists()[0]
        np.testing.assert_array_equal(alone.plant_part(), together.plant_part()[:1])
    together.put([1, 2], controller.fresh_memory(2))
    assert np.isnan(together.action[:, 0]).tolist() == [False, True, True, False, False, False]
