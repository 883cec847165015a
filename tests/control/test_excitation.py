"""A test signal in the decision function: where it goes, and what it must never get into."""

import numpy as np
import pytest

from bumpless.control.excitation import level
from bumpless.control.types import Excitation
from tests.control.loops import PI, Loop, correcting, direct, tank

SIGNAL = [4.0 * level(1, "valve", step // 3) for step in range(60)]
KEYS = {"active_when": {"pump": {"is": "on"}}, "reward": {"tracking": {"level": {"target": "target"}}}}


class Excited(Loop):
    """Carries what the service does from one decision to the next."""

    added, waiting = 0.0, False

    def excite(self, signal, max_error=np.inf, **arguments):
        limits = np.array([[max_error, np.inf, np.inf]])
        test = Excitation(np.array([[signal]], float), limits, np.array([[self.added]]), np.array([self.waiting]))
        action = self.step(excitation=test, **arguments)
        self.added, self.waiting, self.ended = (each.item() for each in self.decisions.excited)
        return action


def creeping():
    """A policy that goes on from its last action."""
    version = direct(0)
    version.actor.act = lambda state, previous, missing, memory: (previous + 0.1, memory)
    return version


CONTROLLERS = {
    "pid": (PI, None),
    "hold": ("hold", None),
    "direct": (PI, direct(lambda error: 40 + error)),
    "previous": (PI, creeping()),
    "correction": (PI, correcting(lambda error, base: 2 * error)),
    "tracking caller": ({"external": {"tracks": True}}, None),
    "corrected tracking caller": ({"external": {"tracks": True}}, correcting(3)),
}


@pytest.mark.parametrize("max_step", [3, 100])
@pytest.mark.parametrize("name", CONTROLLERS)
def test_with_the_loop_open_the_signal_leaves_no_trace(name, max_step):
    fallback, version = CONTROLLERS[name]
    plain, tested = (Excited(tank(fallback, valve={"max_step": max_step}), version, 49.5, lag=0) for _ in range(2))
    for loop in (plain, tested):
        loop.step(mode="manual", manual=40)
        for _ in range(5):
            loop.step(baseline=loop.action)
    for signal in [*SIGNAL, *[np.nan] * 4]:
        before = tested.action
        gap = tested.excite(signal, baseline=tested.action) - plain.step(baseline=plain.action)
        assert gap == pytest.approx(tested.added)
        assert abs(gap) <= 4 + 1e-9
        assert abs(tested.action - before) <= max_step
        assert max_step == 3 or gap == pytest.approx(np.nan_to_num(signal))
    assert tested.added == 0


@pytest.mark.parametrize("version", [direct(40), correcting(3)], ids=["direct", "correction"])
def test_the_fallback_takes_over_without_the_signal(version):
    loop = Excited(tank(), version, lag=0)
    settled = loop.run(10)[-1]
    assert loop.excite(4) == settled + 4
    assert loop.excite(np.nan, mode="fallback") == pytest.approx(settled)


def test_a_correction_and_the_signal_share_their_limit():
    loop = Excited(tank(valve={"max_correction": 5}), correcting(3), lag=0)
    loop.step()
    assert (loop.excite(4) - loop.base, loop.reasons) == (5, ["excited", "correction_limit:valve"])
    assert (loop.excite(-4) - loop.base, loop.reasons) == (-1, ["excited"])


def test_bounds_and_interlocks_outrank_it():
    locked = [{"name": "low", "when": {"target": {"above": 60}}, "then": {"valve": {"max": 95}}}]
    loop = Excited(tank({"constant": 98}, interlocks=locked), lag=0)
    assert [loop.excite(4), loop.excite(-4), loop.excite(4, target=70)] == [100, 94, 95]


@pytest.mark.parametrize(
    ("event", "action"),
    [
        ({"mode": "manual", "manual": 33}, 33),
        ({"mode": "stop"}, 0),
        ({"local": True, "applied": 60}, 60),
        ({"reading": 999}, 30),
        ({"reading": 56}, 30),
        ({"applied": 25}, 30),
    ],
    ids=["manual", "stop", "local", "bad reading", "error", "not applied"],
)
def test_it_ends_with_the_decision_that_finds_a_cause(event, action):
    loop = Excited(tank({"constant": 30}, **KEYS), lag=0)
    assert (loop.excite(4, max_error=5), loop.ended) == (34, False)
    assert (loop.excite(4, max_error=5, **event), loop.ended, loop.added) == (action, True, 0)
    assert "excited" not in loop.reasons


def test_it_rests_while_idle_and_until_the_unit_has_settled():
    loop = Excited(tank({"constant": 30}, valve={"idle": 22, "max_step": 50}, **KEYS), lag=0)
    steps = [(1, 50), (0, 10), (0, 999), (1, 10), (1, 40), (1, 47)]
    assert [loop.excite(4, max_error=5, pump=pump, reading=at) for pump, at in steps] == [34, 22, 22, 30, 30, 34]
    assert (loop.excite(4, max_error=5, reading=40), loop.ended) == (30, True)
