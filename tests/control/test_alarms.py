"""Alarms in the decision function: their timers, and who acts under them."""

from math import nan

import pytest
from pydantic import ValidationError

from tests.control.loops import PERIOD_S, Loop, correcting, direct, tank

OFF_TARGET = {"name": "off", "error": {"level": 4}, "for_s": 5 * PERIOD_S, "then": "fallback"}
HIGH = {"name": "high", "when": {"level": {"above": 80}}, "for_s": 2 * PERIOD_S, "then": "safe"}
PUMPED = {"active_when": {"pump": {"is": "on"}}}


def watched(alarm, version=None, lag=0, **keys):
    loop = Loop(tank(alarms=[alarm], **keys), version or direct(50), lag=lag)
    loop.attended = True
    return loop


def raised(loop, steps, **arguments):
    """For each step, whether an alarm stands."""
    return [(loop.step(**arguments), any(each.startswith("alarm:") for each in loop.reasons))[1] for _ in range(steps)]


def acknowledge(loop):
    loop.controller.alarms.cells(loop.memory.alarms).unacknowledged[:] = 0


def test_an_alarm_is_raised_when_it_has_lasted_and_not_before():
    loop = watched(OFF_TARGET)
    assert not any(raised(loop, 5, reading=40) + raised(loop, 1, reading=46))
    assert raised(loop, 6, reading=60) == [False] * 5 + [True]
    assert (loop.source, loop.reasons) == ("fallback", ["alarm:off", "handover"])


def test_a_bad_reading_neither_starts_nor_clears_the_timer():
    loop = watched(OFF_TARGET)
    assert not any(raised(loop, 10, reading=nan))
    assert raised(loop, 2, reading=40) + raised(loop, 3, reading=nan) + raised(loop, 1, reading=40) == [0] * 5 + [1]
    acknowledge(loop)
    assert all(raised(loop, 10, reading=nan))


def test_a_step_of_the_target_restarts_the_timer_and_a_drifting_target_does_not():
    loop = watched(OFF_TARGET)
    assert raised(loop, 4, reading=40) + raised(loop, 6, reading=40, target=55) == [False] * 9 + [True]
    assert all(raised(loop, 2, reading=40, target=60))  # it clears none
    loop = watched(OFF_TARGET)
    assert [raised(loop, 1, reading=40, target=50 + step / 10)[0] for step in range(6)] == [False] * 5 + [True]


@pytest.mark.parametrize(("idle_steps", "steps_left"), [(1, 2), (20, 6)])
def test_idling_pauses_an_error_timer_and_a_start_up_restarts_it(idle_steps, steps_left):
    loop = watched(OFF_TARGET, **PUMPED)
    assert not any(raised(loop, 4, reading=40) + raised(loop, idle_steps, reading=40, pump=0))
    assert raised(loop, steps_left, reading=40) == [False] * (steps_left - 1) + [True]


@pytest.mark.parametrize("first", ["clear", "acknowledge"])
def test_a_handover_ends_once_it_is_both_clear_and_acknowledged(first):
    loop = watched(OFF_TARGET)
    loop.run(6, reading=40)
    if first == "acknowledge":
        acknowledge(loop)
    loop.run(20, reading=50 if first == "clear" else 40)
    assert loop.source == "fallback"
    acknowledge(loop)
    loop.step(reading=50)
    assert loop.source == "policy"
    assert "alarm:off" not in loop.reasons


def test_a_correction_hands_over_and_back_without_a_jump():
    loop = watched(HIGH | {"then": "fallback", "when": {"pump": {"is": "off"}}}, correcting(15), lag=0.2)
    actions = loop.run(200)[-1:] + loop.run(5, pump=0)
    assert loop.source == "fallback"
    acknowledge(loop)
    actions += loop.run(5)
    assert loop.source == "policy"
    assert actions == pytest.approx([50] * 11, abs=0.1)


def test_notify_leaves_the_policy_acting():
    loop = watched(OFF_TARGET | {"then": "notify"})
    assert (raised(loop, 6, reading=40)[-1], loop.source) == (True, "policy")
    assert raised(loop, 1, reading=50) == [False]


@pytest.mark.parametrize(
    "other", [{}, {"local": True}, {"mode": "manual", "manual": 70}, {"mode": "fallback"}, {"pump": 0}]
)
def test_safe_outranks_all_but_a_stop_and_keeps_to_the_rate_limit(other):
    loop = watched(HIGH, **PUMPED)
    assert loop.run(2, reading=90) == [50, 50]
    assert (loop.run(2, reading=90, **other), loop.source) == ([40, 30], "safe")
    assert loop.step(reading=90, mode="stop") == 0


def test_a_person_outranks_a_handover_to_the_fallback_and_the_version_is_not_blamed_for_them():
    loop = watched(OFF_TARGET)
    assert (loop.run(6, reading=40, mode="manual", manual=20)[-1], loop.source) == (20, "manual")
    loop.step(reading=40)
    assert (loop.source, loop.reasons[:2]) == ("fallback", ["alarm:off", "inherited_handover"])


def test_when_narrows_an_error_alarm():
    loop = watched(OFF_TARGET | {"when": {"pump": {"is": "on"}}})
    assert raised(loop, 10, reading=40, pump=0) + raised(loop, 6, reading=40) == [False] * 15 + [True]


def test_none_is_raised_where_nobody_could_acknowledge_it():
    assert not any(raised(Loop(tank(alarms=[OFF_TARGET]), direct(50), lag=0), 10, reading=40))


@pytest.mark.parametrize(
    ("alarms", "message"),
    [
        ([{"name": "a"}], "needs `when` or `error`"),
        ([OFF_TARGET | {"then": "safe"}], "`safe` goes with `when` alone"),
        ([OFF_TARGET | {"error": {"lvel": 1}}], "there is no signal `lvel`"),
        ([OFF_TARGET | {"error": {"target": 1}}], "`target` has no target"),
        ([OFF_TARGET | {"error": {"pump": 1}}], "a number is needed"),
        ([HIGH | {"when": {"level": {"above": 500}}}], "can never hold"),
        ([HIGH, HIGH], "used twice"),
    ],
)
def test_an_alarm_that_cannot_work_is_refused(alarms, message):
    with pytest.raises(ValidationError, match=message):
        tank(alarms=alarms)
