"""What a caller's own envelope does with real actuators, and alone."""

from math import nan

import numpy as np
import pytest

from bumpless.client.watchdog import Decision, Situation, Watchdog
from bumpless.plant import parse_plant
from tests.support.actuators import Valve, call_intervals

TANK = """
plant: tank
period_s: 10
state:
  level: {min: 0, max: 100, frozen: {action: valve, moved: 30, for_s: 120}}
  pump: {values: [off, on]}
active_when: {pump: {is: on}}
action:
  valve: {min: 0, max: 100, max_step: 10, safe: 0, idle: 15}
interlocks:
  - {name: full, when: {level: {above: 90}}, then: {valve: {max: 0}}}
fallback: {valve: external}
"""


class Caller:
    def __init__(self, limits="max_step: 10"):
        self.plant, self.watchdog, self.clock = parse_plant(TANK.replace("max_step: 10", limits)), Watchdog(), 0.0

    def act(self, answer=None, reasons=(), source="policy", after_s=10, level=None, pump="on", local=False, **sent):
        """With no `answer`, the service is gone. The level wanders unless it is given."""
        self.clock += after_s
        state = {"level": level or 50 + np.sin(self.clock), "pump": pump}
        now = Situation(state, {"valve": sent.get("applied")}, {"valve": sent.get("baseline")}, local, 0, self.clock)
        if answer is None:
            self.last = self.watchdog.stand_in(self.plant, "gone", now)
        else:
            answered = Decision({"valve": answer}, source, list(reasons), valid_for_s=30)
            self.last = self.watchdog.check(self.plant, answered, now)
        return self.watchdog.keep(self.plant, self.last, now).action["valve"]


@pytest.mark.parametrize("seed", range(16))
def test_alone_it_holds_still_and_then_gets_to_the_baseline_without_a_jump(seed):
    rng = np.random.default_rng(seed)
    caller, valve = Caller(["max_step: 5", "max_step: 5, resolution: 5"][seed % 2]), Valve.drawn(rng, 40)
    changed_at, last = 0, caller.act(40, after_s=0)
    for elapsed_s in call_intervals(rng, 10, periods=20):
        action = caller.act(after_s=elapsed_s, applied=valve.reading(), baseline=60)
        assert action == 40 or caller.clock >= 30
        assert 0 <= action - last <= 5 * min((caller.clock - changed_at) / 10, 1) + 1e-5
        changed_at, last = caller.clock if action != last else changed_at, action
        valve.follow(action, elapsed_s / 10)
    assert (last, caller.last.source) == (60, "fallback")


def test_a_position_just_past_a_bound_keeps_the_rate_limit():
    assert Caller().act(90, applied=-0.2) == 10


def test_an_offset_within_the_tolerance_corrects_no_answer():
    caller = Caller("max_step: 1")
    assert [caller.act(answer, applied=answer + 1 + 1.5 * (answer < 50)) for answer in (50, 49, 48)] == [50, 49, 48]


@pytest.mark.parametrize(
    ("now", "action", "source", "reasons"),
    [
        ({"baseline": 26}, 26, "fallback", []),
        ({"baseline": 21}, 20, "fallback", []),
        ({"baseline": nan}, 10, "safe", []),
        ({"baseline": 26, "level": 95}, 0, "fallback", []),
        ({"baseline": 26, "pump": "off"}, 15, "fallback", ["idle"]),
        ({"baseline": 26, "applied": 23.5, "local": True}, 23.5, "manual", ["local"]),
    ],
)
def test_what_it_does_once_the_last_answer_has_expired(now, action, source, reasons):
    caller = Caller("max_step: 10, deadband: 2")
    caller.act(20)
    assert caller.act(after_s=30, **now) == action
    assert (caller.last.source, caller.last.reasons) == (source, ["no_answer", *reasons])


def test_a_move_past_the_deadband_is_completed():
    caller = Caller("max_step: 10, deadband: 2")
    caller.act(20)
    caller.act(after_s=30, baseline=20)
    assert [caller.act(after_s=1, baseline=baseline) for baseline in (23, 23, 23, 24)] == [21, 22, 23, 23]


@pytest.mark.parametrize(("source", "answer"), [("safe", 0), ("manual", 20)])
def test_a_stop_or_an_operator_is_not_overruled_by_the_baseline_when_the_service_goes(source, answer):
    caller = Caller()
    caller.act(answer, ["mode"], source)
    assert max(caller.act(baseline=80) for _ in range(9)) == answer
    assert (caller.last.action, caller.last.source) == ({"valve": 0}, "safe")


def test_an_interlock_on_a_reading_that_the_service_found_frozen_passes_at_once_and_outlasts_it():
    caller = Caller()
    caller.act(80, level=30)
    assert caller.act(0, ["frozen:level"], level=30) == 0
    assert [caller.act(after_s=30, baseline=80, level=level) for level in (30, 30, 31)] == [0, 0, 10]


def test_alone_it_notices_a_frozen_reading():
    caller = Caller()
    actions = [caller.act(baseline=baseline, level=30) for baseline in range(20, 100, 5)]
    assert (actions[11], actions[12:]) == (75, [0] * 4)
