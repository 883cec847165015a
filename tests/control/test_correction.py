"""A policy as a bounded correction on top of the fallback, in closed loop."""

from math import inf, nan

import numpy as np
import pytest
from onnx import helper

from bumpless.bundle import load_bundle, write_bundle
from bumpless.control.controller import Controller
from bumpless.control.types import Inputs
from bumpless.errors import BumplessError
from bumpless.plant import Plant
from tests.control.loops import PI, Loop, correcting, direct, tank
from tests.support.plants import linear_model, onnx_model

TRACKS = {"external": {"tracks": True}}
FREE = {"max_step": None}


def settled(plant, version):
    loop = Loop(plant, version)
    loop.run(150)
    return loop


def test_no_correction_at_all_is_the_fallback():
    targets = [50] * 5 + [95] * 25 + [5] * 25 + [50] * 10
    alone, corrected = Loop(tank()), Loop(tank(), correcting(0))
    assert [corrected.step(target) for target in targets] == pytest.approx([alone.step(target) for target in targets])


def test_a_position_that_is_not_known_is_no_move_to_answer():
    damping = correcting(0)
    damping.actor.act = lambda state, previous, missing, memory, base: ((base + previous) / 2, memory)
    assert Loop(tank(), damping).step() == 25
    assert Loop(tank(), damping).step(target=60, applied=40) == 46


def test_a_constant_correction_acts_at_once_and_leaves_no_offset():
    assert Loop(tank(), correcting(12)).step() == 25 + 12
    loop = settled(tank(), correcting(12))
    assert (loop.level, loop.action, loop.base) == pytest.approx((50, 50, 38), abs=1e-3)


@pytest.mark.parametrize(("version", "limit"), [(direct(99), 5), (correcting(15), 5), (correcting(15, size=5), None)])
def test_the_action_stays_within_max_correction_of_its_base(version, limit):
    loop = Loop(tank(valve={"max_correction": limit, **FREE}), version)
    for _ in range(150):
        assert loop.step() == pytest.approx(loop.base + 5)
        assert "correction_limit:valve" in loop.reasons
    assert loop.level == pytest.approx(50, abs=1e-3)


def test_neither_rounding_nor_the_deadband_takes_the_action_past_max_correction():
    for limits in ({"resolution": 4}, {"deadband": 8}):
        loop = Loop(tank("external", valve={"max_correction": 3, **FREE, **limits}), direct(99))
        for baseline in np.linspace(60, 20, 33):
            assert abs(loop.step(baseline=baseline) - baseline) <= 3


def test_an_interlock_and_the_rate_limit_outrank_max_correction():
    full = {"name": "full", "when": {"level": {"above": 90}}, "then": {"valve": {"max": 0}}}
    loop = Loop(tank({"constant": 60}, valve={"max_correction": 5}, interlocks=[full]), correcting(3), lag=0)
    assert [loop.step(reading=level) for level in (50, 95, 50)] == [63, 0, 10]


def test_a_correction_against_a_bound_still_lets_the_valve_open_fully():
    loop = Loop(tank(), correcting(-15))
    loop.load = 30
    loop.run(200, target=90)
    assert (loop.action, loop.base) == pytest.approx((100, 115), abs=5)
    assert loop.action == 100 or loop.base + 4 > 115


@pytest.mark.parametrize("correction", [10, lambda error, base: np.minimum(base + 10, 100) - base])
def test_the_pid_stops_integrating_while_a_limit_holds_back_the_sum(correction):
    loop = Loop(tank(), correcting(correction))
    loop.load = 30
    loop.run(300, target=80)
    assert loop.step(target=65) < 100 - 9


@pytest.mark.parametrize(
    "version",
    [correcting(12), correcting(lambda error, base: 0.4 * (70 - base) + error), direct(99), direct(53)],
    ids=["constant", "depends on its base", "direct at the limit", "direct"],
)
@pytest.mark.parametrize("mode", ["fallback", "manual"])
def test_handing_over_and_back_moves_nothing_and_adds_nothing_up(version, mode):
    loop = settled(tank(valve={"max_correction": 15}), version)
    loop.lag, loop.level, before = 0, 50, loop.step(reading=50)
    for _ in range(30):
        assert [*loop.run(2, mode=mode), *loop.run(2)] == pytest.approx([before] * 4, abs=1e-6)


def test_the_policy_takes_over_from_an_operator_where_the_valve_is():
    loop = settled(tank(), correcting(lambda error, base: 15 - 0.3 * base))
    loop.lag = 0
    loop.run(5, mode="manual", manual=80)
    assert loop.run(3) == pytest.approx([80] * 3, abs=1e-3)


def test_the_offset_of_a_takeover_fades_under_a_pid_with_no_integral_term():
    loop = Loop(tank({"pid": {**PI["pid"], "ki": 0}}), correcting(12), lag=0)
    loop.step(mode="fallback")
    actions = loop.run(150)
    assert (actions[0], actions[-1]) == pytest.approx((25, 37), abs=1e-3)


def test_a_shadow_shows_its_correction_on_the_base_of_whoever_acts():
    for live in (None, correcting(12)):
        loop = settled(tank(valve=FREE), live)
        shadow = Controller(loop.controller.plant, correcting(-4))
        memory = shadow.fresh_memory()
        memory.action, memory.integral = loop.memory.action, loop.memory.integral
        memory.correction = loop.memory.correction if live else memory.correction
        decisions, _ = shadow.decide(Inputs(np.array([[50, 50, 1.0]]), shadow=True), memory)
        assert decisions.action[0, 0] == pytest.approx(34 if live else 46, abs=1e-3)


@pytest.mark.parametrize(("baseline", "reason"), [(nan, "missing"), (inf, "invalid")])
def test_a_bad_baseline_keeps_the_policy_aside(baseline, reason):
    loop = Loop(tank("external"), correcting(5))
    assert loop.step(baseline=40) == 45
    assert (loop.step(baseline=baseline), loop.source) == (35, "safe")
    assert loop.reasons == [f"{reason}:baseline.valve", "rate_limit:valve"]
    assert [(loop.step(baseline=40), loop.source) for _ in range(3)] == [(40, "fallback")] * 2 + [(45, "policy")]


class CallersPI:
    """In velocity form. If it `tracks`, it goes on from the action sent, and otherwise from its own output."""

    def __init__(self, tracks):
        self.tracks, self.output, self.error = tracks, 50.0, 0.0

    def step(self, loop, target=50, noise=0.0, **arguments):
        error = target - loop.level - noise
        start = getattr(loop, "action", 50) if self.tracks else self.output
        self.output, self.error = np.clip(start + error - self.error + 0.2 * error, 0, 100), error
        return loop.step(target, reading=loop.level + noise, baseline=self.output, **arguments)


def test_a_controller_that_tracks_the_valve_is_corrected_as_one_that_does_not():
    version, targets = correcting(lambda error, base: 4 + 0.3 * error), [50] * 10 + [55] * 30 + [48] * 30
    runs = []
    for fallback in (TRACKS, "external"):
        loop, caller = Loop(tank(fallback, valve=FREE), version), CallersPI(fallback == TRACKS)
        runs.append([caller.step(loop, target) for target in targets])
    assert runs[0] == pytest.approx(runs[1])


@pytest.mark.parametrize("limits", [{"max_step": 2}, {"deadband": 3}, {"resolution": 4}])
def test_handovers_and_limits_add_nothing_up_in_a_controller_that_tracks(limits):
    loop, caller = Loop(tank(TRACKS, valve=limits), correcting(10), lag=0), CallersPI(tracks=True)
    actions = [caller.step(loop, applied=getattr(loop, "action", 48)) for _ in range(10)]
    assert 58 <= actions[-1] <= 60
    assert {caller.step(loop, mode=mode) for mode in ["fallback", "auto", "auto"] * 20} == {actions[-1]}


@pytest.mark.parametrize("lag", [0, 0.02, 0.1, 0.15])
@pytest.mark.parametrize("correction", [0.5, -3, 8])
def test_a_controller_that_tracks_undeclared_gets_the_valve_back(lag, correction):
    loop, caller = Loop(tank("external"), correcting(correction), lag=lag), CallersPI(tracks=True)
    actions = [caller.step(loop) for _ in range(200)]
    assert max(abs(action - 50) for action in actions) <= min(6 * abs(correction), 25)
    assert (loop.source, loop.reasons) == ("fallback", ["baseline_tracks"])


@pytest.mark.parametrize("seed", range(3))
def test_a_controller_that_does_not_track_is_left_alone(seed):
    rng = np.random.default_rng(seed)
    loop, caller = Loop(tank("external"), correcting(lambda error, base: 0.5 + 0.3 * error)), CallersPI(tracks=False)
    sources = [
        (caller.step(loop, target, noise=rng.normal(0, 0.2 * seed)), loop.source)[1]
        for target in rng.uniform(20, 80, 12).repeat(40)
    ]
    assert sources.count("fallback") <= 0.02 * len(sources)


def test_a_noisy_baseline_is_not_taken_for_one_that_tracks():
    rng, controller = np.random.default_rng(0), Controller(tank("external", valve=FREE), correcting(2))
    memory, states = controller.fresh_memory(200), np.tile([50, 50, 1.0], (200, 1))
    baseline, aside = np.full((200, 1), 50.0), []
    for _ in range(400):
        baseline = baseline + 0.05 * (50 - baseline) + rng.normal(0, 1, baseline.shape)
        decisions, memory = controller.decide(Inputs(states, baseline=baseline), memory)
        aside.append(decisions.source > 0)
    assert np.mean(aside) < 0.05


def test_a_baseline_that_only_ramps_as_fast_as_the_correction_is_let_off():
    loop = Loop(tank("external"), correcting(2))
    for baseline in [*range(20, 60, 2), *[58] * 5]:
        loop.step(baseline=baseline)
    assert loop.source == "policy"


def test_an_action_without_max_correction_is_free_beside_one_with_it():
    keys = tank(valve={"max_correction": 5}).model_dump(by_alias=True)
    keys["action"]["drain"], keys["fallback"]["drain"] = {"min": 0, "max": 9, "safe": 0, "resolution": 1}, "external"
    version = direct(lambda error: np.hstack([error + 7.2, error + 99]))
    version.actions = ("drain", "valve")
    controller = Controller(Plant.model_validate(keys), version)
    decisions, _ = controller.decide(Inputs(np.array([[50, 50, 1.0]])), controller.fresh_memory())
    assert decisions.action.tolist() == [[30, 7]]


def write(folder, model, **about):
    write_bundle(folder / "v1", tank(), model, None, np.array([[50, 50, 1.0]]), about, beat_fallback=True)
    return load_bundle(folder / "v1")


ADDS_30 = onnx_model(
    [helper.make_node("Add", ["fallback", "more"], ["action"])],
    {"state": ["n", 3], "fallback": ["n", 1]},
    {"action": ["n", 1]},
    more=[30],
)


@pytest.mark.parametrize(("about", "action"), [({}, 55), ({"correction": {"valve": 20}}, 45)])
def test_a_bundle_that_takes_fallback_is_a_correction_as_large_as_its_manifest_says(tmp_path, about, action):
    bundle = write(tmp_path, ADDS_30, **about)
    assert bundle.manifest.beat_fallback
    assert Loop(tank(), bundle).step() == action
    assert settled(tank(), bundle).level == pytest.approx(50, abs=1e-3)
    with pytest.raises(BumplessError, match="`hold` would add each correction to the last"):
        Loop(tank("hold"), bundle)


def test_a_manifest_cannot_call_a_direct_policy_a_correction(tmp_path):
    with pytest.raises(BumplessError, match="does not take `fallback`"):
        write(tmp_path, linear_model([0, 0, 0], 5), correction={"valve": 20})
