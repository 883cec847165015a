"""A reading that does not respond to the action, in closed loop and with no key in the plant file."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from bumpless.control.controller import Controller
from bumpless.control.monitor import Monitor
from bumpless.control.types import Inputs
from bumpless.drift import Operation, Reference
from bumpless.errors import BumplessError
from bumpless.plant import Plant
from bumpless.trainer.evaluation.normal import with_response_check
from bumpless.trainer.evaluation.simulate import under_fallback
from tests.support.response_trials import run, shipped, steps_until, watched

FAULT = range(100, 330)


@cache
def trained(name):
    """The plant, its simulator, and a version whose monitor has been through its file."""
    plant, simulator = shipped(name)
    version, _ = watched(plant, simulator, {"heater": 360, "coil": 750}[name])
    return plant, simulator, replace(version, monitor=Monitor.from_json(version.monitor.to_json()))


@pytest.mark.parametrize(
    ("name", "fault", "applied", "reason"),
    [
        ("heater", "frozen", None, "no_response:temperature"),
        ("heater", "frozen", "true", "no_response:temperature"),
        ("coil", "seized", None, "no_response:supply"),
        ("coil", "seized", "echo", "no_response:supply"),
        ("coil", "seized", "true", "no_response:applied.valve"),
    ],
)
def test_the_policy_is_off_until_the_plant_responds_again(name, fault, applied, reason):
    ran = run(*trained(name), 8, FAULT.stop + 40, fault, FAULT, applied=applied)
    driven = (ran.astray[FAULT] > 0.25).sum(axis=0) > 40  # nothing can show while the action stays where it was
    assert driven.sum() >= 3 or applied == "true"
    assert ran.unresponsive[FAULT].any(axis=0)[driven].all()
    assert ran.unresponsive[FAULT.stop - 1].sum() >= 3
    assert {each for each in ran.reasons if each.startswith("no_response")} == {reason}
    assert ran.fell_back[ran.unresponsive].all()
    assert not ran.unresponsive[: FAULT.start].any()
    assert not ran.fell_back[-1].any()


def test_a_sensor_that_was_frozen_from_the_start_is_found():
    ran = run(*trained("heater"), 8, 60, "frozen", range(60))
    assert (steps_until(ran.unresponsive)[ran.astray[10] > 0.5] < 15).all()
    assert ran.unresponsive[-1].sum() >= 6


@pytest.mark.parametrize(
    ("name", "steps", "shift"),
    [
        ("heater", 360, {"strength": 0.75}),
        ("coil", 1600, {}),
        ("coil", 600, {"gain": 0.8, "delay_s": 240, "stiction": 3}),
    ],
)
def test_a_healthy_plant_keeps_its_policy_though_it_differs(name, steps, shift):
    plant, simulator, version = trained(name)
    ran = run(plant, simulator.with_arguments(shift), version, 6, steps)
    assert ran.fell_back[ran.active].mean() < 0.01
    assert not ran.unresponsive[~ran.active].any()


def test_logs_of_a_pid_alone_give_a_check_that_finds_a_seized_valve_and_spares_a_weaker_coil():
    plant, simulator, version = trained("coil")
    week = under_fallback(simulator, plant, range(7))
    version = replace(version, monitor=with_response_check(plant, version.monitor, [week])[0])
    assert run(plant, simulator, version, 8, FAULT.stop, "seized", FAULT).unresponsive.any(axis=0).sum() >= 3
    assert run(plant, simulator.with_arguments({"gain": 0.7}), version, 8, 300).unresponsive.mean() < 0.01


def dead_heater(plant, version, steps=40, **inputs):
    """The last reasons of a heater that stays cold, however it is driven."""
    controller = Controller(plant, version)
    memory = controller.fresh_memory()
    for step in range(steps):
        decisions, memory = controller.decide(Inputs(np.array([[25 + step % 2 / 3, 50]]), **inputs), memory)
    return decisions.reasons.lists()[0]


def test_targets_and_disturbances_are_not_judged():
    assert trained("coil")[2].monitor.response.judged == ("supply",)
    plant, _, version = trained("heater")
    assert "no_response:temperature" in dead_heater(plant, version)
    edited = plant.model_dump(by_alias=True, exclude_unset=True)
    edited["state"]["temperature"]["role"] = "disturbance"
    assert "no_response:temperature" not in dead_heater(Plant.model_validate(edited), version)


def test_calls_much_quicker_than_the_period_give_the_plant_no_time_to_respond():
    plant, _, version = trained("heater")
    assert "no_response:temperature" not in dead_heater(plant, version, elapsed_s=np.array([1.0]))


def test_a_device_is_judged_alike_alone_and_among_others_with_gaps_and_wild_readings():
    plant, _, version = trained("heater")
    controller, rng = Controller(plant, version), np.random.default_rng(0)
    together, alone = controller.fresh_memory(3), controller.fresh_memory()
    for _ in range(60):
        state = np.array([[25.0, 50], rng.choice([40, np.nan, np.inf, 100], 2), [45, 45]])
        _, together = controller.decide(Inputs(state), together)
        decisions, alone = controller.decide(Inputs(state[:1]), alone)
        assert np.isfinite(together.learned).all()
        assert np.array_equal(together.learned[:1], alone.learned)
    assert decisions.reasons.any_of("no_response").all()


def test_a_signal_that_no_action_moves_is_left_alone_and_data_without_actions_gives_format_1():
    plant, rng = trained("heater")[0], np.random.default_rng(0)
    states = rng.normal(45, 3, (2000, 2))
    monitor, operation = Monitor.fit([states], plant.signals), Operation.of_states(states)
    blind = monitor.with_response(Reference.fit([operation], plant.signals, ()), [operation], plant)
    assert json.loads(blind.to_json())["format"] == 1

    operation = operation._replace(actions=50 - 5 * (states[:, :1] - 45) + rng.normal(size=(2000, 1)))
    seeing = monitor.with_response(Reference.fit([operation], plant.signals, plant.actions), [operation], plant)
    seeing = Monitor.from_json(seeing.to_json())
    assert seeing.response.judged == ()
    version = replace(trained("heater")[2], monitor=seeing)
    assert "no_response:applied.power" in dead_heater(plant, version, applied=np.array([[10.0]]))


def test_a_damaged_check_is_refused():
    document = json.loads(trained("heater")[2].monitor.to_json())
    check = document["response"]
    changes = [{"window": 0}, {"judged": ["other"]}, {"actions": []}]
    changes += [{"arrays": check["arrays"] | {name: numbers[1:]}} for name, numbers in check["arrays"].items()]
    for change in changes:
        with pytest.raises(BumplessError, match="not valid"):
            Monitor.from_json(json.dumps(document | {"response": check | change}).encode())
