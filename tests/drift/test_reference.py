"""The reference, on a tank whose level can be worked out by hand, and on the shipped plants."""

import json

import numpy as np
import pytest

from bumpless.app.drift.measure import summarize
from bumpless.drift import Operation, Reference
from bumpless.errors import BumplessError
from bumpless.trainer.evaluation.normal import operations_in
from bumpless.trainer.evaluation.simulate import Guarded, simulate
from bumpless.trainer.evaluation.target import load_target

SIGNALS, ACTIONS = ("level", "weather"), ("valve",)


def tank(seed, target=None, gain=0.1, steps=256, reward=0.0):
    """It loses a twentieth of its level each step. The weather wanders slowly, and has no effect."""
    rng = np.random.default_rng(seed)
    target = rng.uniform(10, 90) if target is None else target
    level, weather, rows = target + rng.normal(0, 3), rng.normal(), []
    for _ in range(steps):
        valve = target / 2 + (target - level) + rng.normal()
        rows.append((level, weather, valve, reward + rng.normal()))
        level += gain * valve - 0.05 * level + rng.normal(0, 0.1)
        weather = 0.99 * weather + rng.normal(0, 0.14)
    states, actions, rewards = np.split(np.array(rows), [2, 3], axis=1)
    return Operation(states, actions, rewards[:, 0])


@pytest.fixture(scope="module")
def reference():
    return Reference.from_json(Reference.fit([tank(seed) for seed in range(40)], SIGNALS, ACTIONS).to_json())


def drift_of(reference, *operations):
    return summarize("v1", reference, [reference.compare(each) for each in operations])


@pytest.mark.parametrize("target", [15, 50, 85])
def test_no_healthy_device_is_flagged_in_any_corner(reference, target):
    assert {drift_of(reference, tank(seed, target)).verdict for seed in range(100, 120)} == {"steady"}


def test_a_weaker_valve_is_blamed_on_the_level_and_measured(reference):
    weak = tank(100, 60, gain=0.09)
    drift = drift_of(reference, weak)
    assert (drift.drifted, drift.signals[0].cause) == (["level"], "response")
    assert drift.signals[0].bias == pytest.approx(-0.01 * weak.actions.mean(), abs=0.05)


def test_readings_beyond_the_training_range_flag_that_signal_alone(reference):
    moved = tank(100, 50)
    moved.states[128:, 1] += 20
    drift = drift_of(reference, moved)
    assert (drift.drifted, drift.signals[1].cause, drift.signals[1].outside) == (["weather"], "range", 0.5)


@pytest.mark.parametrize(("role", "drifted"), [("target", []), ("disturbance", ["weather"])])
def test_a_target_may_be_anywhere_and_a_disturbance_is_judged_by_its_range_alone(reference, role, drifted):
    far, ramping = tank(100, 50), tank(100, 50)
    far.states[:, 1] += 20
    ramping.states[:, 1] = np.arange(256) % 32 * 0.15 - 2.4
    found = [summarize("v1", reference, [reference.compare(each, {"weather": role})]) for each in (far, ramping)]
    assert [each.drifted for each in found] == [drifted, []]
    assert found[1].signals[1].bias is None


def test_a_change_that_the_controller_hides_beyond_its_usual_actions_is_flagged(reference):
    hidden = tank(100, 50)
    hidden.actions[:] *= 3
    assert drift_of(reference, hidden).drifted == ["action.valve"]


def test_only_a_fall_in_reward_is_drift(reference):
    assert drift_of(reference, tank(100, reward=-1)).drifted == ["reward"]
    assert drift_of(reference, tank(100, reward=1)).drifted == []


def test_a_restart_a_glitch_and_a_gap_are_not_drift(reference):
    restarted = Operation(*(np.concatenate(parts) for parts in zip(tank(1, 85)[:3], tank(2, 15)[:3], strict=True)))
    restarted.rewards[9], restarted.states[20:30] = -1e30, np.nan
    assert drift_of(reference, restarted).verdict == "steady"


def test_a_quarter_of_the_devices_flag_the_plant_and_opposites_do_not_cancel(reference):
    odd, healthy = [tank(1, 60, gain=0.09), tank(2, 60, gain=0.11)], [tank(seed) for seed in range(100, 107)]
    assert drift_of(reference, *odd, *healthy[:6]).drifted == ["level"]
    few = drift_of(reference, *odd, *healthy)
    assert (few.verdict, few.signals[0].devices_drifted) == ("steady", 2)


def test_too_few_readings_give_no_verdict(reference):
    assert drift_of(reference, tank(1, gain=0.5, steps=127)).verdict == "too_little_data"
    assert drift_of(reference).verdict == "too_little_data"


def test_a_short_table_of_states_gives_ranges_and_the_values_seen():
    states = np.column_stack([np.linspace(0, 1, 60), np.full(60, 7.0), np.arange(60) % 2 * 2])
    fitted = Reference.fit([Operation.of_states(states)], ("x", "constant", "grade"), (), ["grade"])
    reference = Reference.from_json(fitted.to_json())
    assert (reference.response, reference.earnings) == (None, None)
    for row, drifted in (([0.9, 7, 2], []), ([0.9, 8, 0], ["constant"]), ([0.9, 7, 1], ["grade"])):
        assert drift_of(reference, Operation.of_states(np.tile(row, (200, 1)))).drifted == drifted


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.update(format=2), "format 2"),
        (lambda file: file["arrays"]["weights"].pop(), "weights must be"),
        (lambda file: file["arrays"].update(tolerance=[0, 0]), "tolerance must be"),
        (lambda file: file["earnings"].update(tolerance=0), "reward's tolerance"),
        (lambda file: file["seen"].update(other=[1]), "unknown signal"),
    ],
)
def test_a_damaged_file_is_refused(reference, damage, cause):
    file = json.loads(reference.to_json())
    damage(file)
    with pytest.raises(BumplessError, match=cause):
        Reference.from_json(json.dumps(file).encode())


@pytest.mark.parametrize(
    ("plant", "change", "drifted"),
    [
        ("heater", "hold_s=900", []),
        ("heater", "hold_s=1000000000", []),
        ("heater", "strength=0.8", ["temperature"]),
        ("heater", "ambient_c=15", ["temperature"]),
        ("setpoint", "friction_bar=3", []),
        ("setpoint", "friction_bar=3.6", ["reward"]),
    ],
)
def test_the_shipped_plants_are_flagged_once_changed(shipped_policies, plant, change, drifted):
    subject = load_target(shipped_policies / plant / f"{plant}-v1", None, None, [change])
    simulator = subject.simulator.model_copy(update={"episode_steps": 200})
    trace = simulate(simulator, range(4), Guarded(subject.plant, subject.bundle, 4))
    drift = drift_of(subject.bundle.reference, *operations_in(trace))
    assert (drift.verdict, drift.drifted) == ("drifted" if drifted else "steady", drifted)
