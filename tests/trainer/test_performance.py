"""An engineer's figures, on traces worked by hand."""

import numpy as np
import pytest

from bumpless.plant import parse_plant
from bumpless.trainer.evaluation.performance import (
    TrackedLoop,
    loops_of,
    overshoot,
    performance,
    reversals,
    settling_steps,
    step_responses,
    travel,
)
from bumpless.trainer.evaluation.simulate import Trace

PLANT = """
plant: room
period_s: 60
state: {air: {}, target: {min: 10, max: 30}, fan: {values: [on, off]}}
active_when: {fan: {is: on}}
action: {valve: {min: 0, max: 100, safe: 0, idle: 0}}
fallback: {valve: {constant: 50}}
reward: {tracking: {air: {target: target}}, limits: {air: {above: 26}}}
"""
ON, OFF = 0, 1


def trace_of(*stretches):
    """Of one device, from (steps, air, target, fan, valve)."""
    rows = np.array([row for steps, *row in stretches for _ in range(steps)], float)[:, None]
    no = np.zeros(rows.shape[:2], bool)
    return Trace(~no, rows[..., :3], rows[..., :3], rows[..., 3:], no.astype(np.int8), 0.0 * no, no, no)


@pytest.mark.parametrize(("errors", "past"), [([5, 2, -1.5, 3, 0], 1.5), ([-5, -2, 0.5, -3], 0.5), ([5, 2, 1], 0)])
def test_overshoot_is_on_the_far_side_of_the_target(errors, past):
    assert overshoot(np.array(errors, float)) == past


@pytest.mark.parametrize(
    ("errors", "steps"),
    [
        ([5, 2, 0, -2, 0, 0, 0], 4),  # passing through the band is not settling
        ([5, 2, 0, 0, 0, 4, 0], 2),  # a later disturbance
        ([5, 4, 3, 2], 4),
        ([1, -1, 0], 0),
    ],
)
def test_settling_lasts_until_the_error_stays_in_the_band(errors, steps):
    assert settling_steps(np.array(errors, float), band=1, stay=3) == steps


def test_travel_and_reversals_pass_over_rests_and_rounding():
    actions = np.array([10, 20, 20, 25, 15, 15, 15.001, 5, 30])
    assert travel(actions) == pytest.approx(10 + 5 + 10 + 0.001 + 10.001 + 25)
    assert (reversals(actions), reversals(actions, least=0.01)) == (4, 2)


def test_a_step_counts_if_it_is_large_and_held():
    targets = np.repeat([20.0, 25, 25.5, 10, 30], [10, 12, 13, 3, 14])
    lengths = [[len(each) for each in step_responses(targets, targets, 2, starts_up=up)] for up in (True, False)]
    assert lengths == [[10, 12, 14], [12, 14]]


def test_a_day_with_a_night_at_each_end():
    plant = parse_plant(PLANT)
    trace = trace_of(
        (20, 0, 20, OFF, 0),
        (5, 14, 20, ON, 80),  # start-up: 6 short
        (5, 22, 20, ON, 30),  # 2 over
        (30, 20, 20, ON, 50),
        (4, 20, 25, ON, 70),  # a step: 5 short
        (2, 29, 25, ON, 60),  # 4 over, and past the limit
        (15, 25, 25, ON, 60),
        (20, 40, 25, OFF, 0),
    ).while_active(plant)
    figures = performance(plant, loops_of(plant, None, trace), trace)
    assert vars(figures.tracking["air"]) == pytest.approx(
        {
            "mean_error": (30 + 10 + 20 + 8) / 61,
            "overshoot": (2 + 4) / 2,
            "settling_s": 60 * (10 + 6) / 2,
            "settling_band": 1,
            "start_up_error": (30 + 10) / 30,
        }
    )
    assert vars(figures.actuators["valve"]) == {"travel_per_h": 50 + 20 + 20 + 10, "reversals_per_h": 2}
    assert figures.outside_limits == 2 / 61


def test_a_short_pause_is_no_start_up():
    plant = parse_plant(PLANT)
    trace = trace_of((30, 20, 20, ON, 50), (2, 20, 20, OFF, 0), (30, 14, 20, ON, 50)).while_active(plant)
    figures = performance(plant, [TrackedLoop("air", "target", 1)], trace).tracking["air"]
    assert (figures.mean_error, figures.start_up_error, figures.overshoot, figures.settling_s) == (3, 0, None, None)


def test_a_fixed_target_takes_its_band_from_the_first_error():
    plant = parse_plant(PLANT.replace("{target: target}", "{target: 24}"))
    assert loops_of(plant, None, trace_of((3, 14, 20, ON, 0), (3, 24, 20, ON, 0))) == [TrackedLoop("air", 24, 0.5)]
