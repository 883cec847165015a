"""The shipped coil's alarm, in closed loop with its simulator."""

import numpy as np
import pytest

from bumpless.control.controller import Controller
from bumpless.control.types import Inputs
from bumpless.plant import load_plant
from bumpless.simulators.coil import DAY, Coil

FLEET = range(12)


def minutes_in_alarm(plant, minutes, seize):
    """For each unit. `seize(minute, command)` gives what the valve is told instead."""
    units, controller = [Coil() for _ in FLEET], Controller(plant)
    states = np.array([unit.reset(seed=seed)[0] for seed, unit in enumerate(units)])
    found, memory = [], controller.fresh_memory(len(units))
    for minute in range(minutes):
        decisions, memory = controller.decide(Inputs(states, attended=True), memory)
        found.append(decisions.reasons.any_of("alarm"))
        actions = seize(minute, decisions.action)
        states = np.array([unit.step(action)[0] for unit, action in zip(units, actions, strict=True)])
    return [np.flatnonzero(unit) for unit in np.transpose(found)]


@pytest.fixture(scope="module")
def plant(shipped_policies):
    return load_plant(shipped_policies / "coil/plant.yaml")


def test_sound_units_raise_none_in_two_days_of_start_ups_and_new_targets(plant):
    assert not any(map(len, minutes_in_alarm(plant, 2 * DAY, lambda _, command: command)))


def test_a_valve_that_seizes_nearly_shut_raises_it_within_the_hour(plant):
    for minutes in minutes_in_alarm(plant, 240, lambda minute, command: command if minute < 120 else command * 0 + 3):
        assert 135 <= minutes[0] < 180
