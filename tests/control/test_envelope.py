"""The envelope, with no policy in sight. Each case runs on plain floats, as in the client, and on arrays."""

import math
from math import inf, nan, nextafter

import numpy as np
import pytest

from bumpless.control.batch_envelope import BatchEnvelope
from bumpless.control.envelope import FLOATS, allowed_range, confine
from bumpless.control.types import Reasons
from bumpless.plant import Limits

HOT, COLD, DRY = {"heat": {"above": 75}}, {"heat": {"below": 5}}, {"flow": {"below": 1}}


def limits(*interlocks, **action):
    return Limits.model_validate(
        {
            "plant": "test",
            "period_s": 10,
            "state": {"heat": {}, "flow": {}, "cap": {}, "gear": {"values": ["low", "middle", "high"]}},
            "action": {
                "u": {"min": -10, "max": 100, "safe": 4, "max_step": 20, **action},
                "v": {"min": 0, "max": 1, "safe": 0},
            },
            "interlocks": [
                {"name": f"i{number}", "when": when, "then": then if {"u", "v"} & set(then) else {"u": then}}
                for number, (when, then) in enumerate(interlocks)
            ],
        }
    )


def run_batch(limits, wanted, start, elapsed_s, devices):
    reasons, count = Reasons(len(devices)), len(devices)
    confined = BatchEnvelope(limits).confine(
        np.array([[wanted, 0.5]] * count, float),
        {name: np.array([readings[name] for readings in devices], float) for name in limits.signals},
        np.array([[start, nan]] * count, float),
        np.full(count, elapsed_s, float),
        reasons,
    )
    return confined, reasons.lists()[0]


def run(limits, wanted, start=nan, elapsed_s=10.0, **readings):
    readings = {"heat": 40.0, "flow": 5.0, "cap": 50.0, "gear": 1.0} | readings
    alone, reasons = run_batch(limits, wanted, start, elapsed_s, [readings])
    # Every interlock applies to a device with no readings, which must make no difference to this one.
    in_company, same_reasons = run_batch(limits, wanted, start, elapsed_s, [readings, dict.fromkeys(readings, nan)])
    assert alone.action[0, 0] == in_company.action[0, 0] == confine(limits, "u", wanted, readings, start, elapsed_s)
    assert reasons == same_reasons
    return alone, reasons


def sent(*args, **kwargs):
    return run(*args, **kwargs)[0].action[0, 0]


def why(*args, **kwargs):
    return run(*args, **kwargs)[1]


def around(edge):
    return [edge - 1, nextafter(edge, -inf), float(edge), nextafter(edge, inf), edge + 1]


@pytest.mark.parametrize("wanted", [-1e308, *around(-10), 0.0, *around(100), 1e308])
def test_bounds_hold_to_the_last_bit(wanted):
    assert sent(limits(), wanted) == min(max(wanted, -10), 100)


@pytest.mark.parametrize("wanted", [*around(-10 - 110 / 2**20), *around(100 + 110 / 2**20)])
def test_a_bound_is_named_unless_it_took_off_mere_rounding(wanted):
    assert why(limits(), wanted) == ([] if -10 - 110 / 2**20 <= wanted <= 100 + 110 / 2**20 else ["bound:u"])


@pytest.mark.parametrize("wanted", [nan, inf, -inf])
def test_what_is_not_finite_becomes_safe_within_the_rate_limit(wanted):
    assert sent(limits(), wanted) == 4
    assert sent(limits(), wanted, start=90) == 70


@pytest.mark.parametrize("wanted", [*around(30), *around(70)])
def test_the_rate_limit_allows_one_step_and_no_more(wanted):
    assert sent(limits(), wanted, start=50) == min(max(wanted, 30), 70)
    assert why(limits(), wanted, start=50) == ([] if 30 <= wanted <= 70 else ["rate_limit:u"])


@pytest.mark.parametrize(("elapsed_s", "move"), [(-5, 0), (0, 0), (2.5, 5), (10, 20), (10.5, 20), (1e9, 20), (inf, 20)])
def test_the_move_grows_with_the_time_elapsed_up_to_one_step(elapsed_s, move):
    assert sent(limits(), 100, 50, elapsed_s) == 50 + move
    assert sent(limits(), 0, 50, elapsed_s) == 50 - move


@pytest.mark.parametrize("elapsed_s", [0, 3, 10])
def test_with_no_max_step_or_no_start_any_move_is_allowed(elapsed_s):
    assert sent(limits(max_step=None), 100, 0, elapsed_s) == 100
    assert [sent(limits(), wanted, nan, elapsed_s) for wanted in (-10, 100)] == [-10, 100]


def test_the_rate_limit_holds_exactly_where_the_sum_rounds_outwards():
    tenth = limits(max_step=0.1)
    assert 0.2 + 0.1 - 0.2 > 0.1
    for start in np.linspace(-3, 3, 61).round(1).tolist():
        up, down = sent(tenth, 100, start), sent(tenth, -10, start)
        assert up - start <= 0.1
        assert start - down <= 0.1
        assert (up, down) == pytest.approx((start + 0.1, start - 0.1), abs=1e-15)


def test_a_start_outside_the_bounds_is_brought_inside_at_once():
    assert sent(limits(), 50, start=500) == 100
    assert sent(limits(), 50, start=-500) == -10


@pytest.mark.parametrize("heat", [*around(75), *around(5)])
def test_a_condition_is_strict_on_both_sides(heat):
    guarded = limits((HOT, {"max": 10}), (COLD, {"min": 60}))
    expected = (10, ["interlock:i0"]) if heat > 75 else (60, ["interlock:i1"]) if heat < 5 else (50, [])
    assert (sent(guarded, 50, heat=heat), why(guarded, 50, heat=heat)) == expected


def test_with_no_interlock_the_window_is_the_bounds():
    assert allowed_range(FLOATS, limits(), "u", {}) == (-10, 100, False, {})


def test_every_entry_of_a_condition_must_hold():
    guarded = limits(({"heat": {"above": 60, "below": 80}, **DRY}, {"max": 10}))
    cases = [(70, 0), (70, 5), (50, 0), (90, 0), (nan, 0), (70, nan), (nan, 5), (50, nan)]
    assert [sent(guarded, 50, heat=heat, flow=flow) for heat, flow in cases] == [10, 50, 50, 50, 10, 10, 50, 50]


def test_a_condition_on_a_category_holds_for_its_values_and_for_a_bad_reading():
    guarded = limits(({"gear": {"is": ["low", "high"]}}, {"max": 10}))
    assert [sent(guarded, 50, gear=gear) for gear in (0, 1, 2, nan)] == [10, 50, 10, 10]


def test_an_interlock_outranks_the_rate_limit_by_no_more_than_it_must():
    assert sent(limits((HOT, {"max": 30})), 0, start=90, heat=80) == 30
    assert sent(limits((HOT, {"max": 80})), 0, start=90, heat=80) == 70
    assert sent(limits((HOT, {"min": 60})), 100, start=0, heat=80) == 60
    assert why(limits((HOT, {"max": 30})), 90, start=90, heat=80) == ["interlock:i0"]


def test_an_interlock_is_named_only_where_the_action_stands_at_its_limit():
    guarded = limits((HOT, {"min": 20, "max": 30}))
    named = [why(guarded, wanted, heat=80) for wanted in (19, 20, 21, 29, 30, 31)]
    assert named == [["interlock:i0"]] * 2 + [[]] * 2 + [["interlock:i0"]] * 2


def test_an_interlock_on_two_actions_is_named_once_and_one_on_another_action_leaves_this_alone():
    both = limits((HOT, {"v": {"max": 0}}), (HOT, {"u": {"max": 10}, "v": {"max": 0.75}}))
    confined, reasons = run(both, 50, heat=80)
    assert (confined.action.tolist(), sorted(reasons)) == ([[10, 0]], ["interlock:i0", "interlock:i1"])


@pytest.mark.parametrize("wanted", [-10, 40, 100])
def test_the_earlier_interlock_wins_a_conflict(wanted):
    assert sent(limits((HOT, {"max": 10}), (DRY, {"min": 60})), wanted, heat=80, flow=0) == 10
    assert sent(limits((DRY, {"min": 60}), (HOT, {"max": 10})), wanted, heat=80, flow=0) == 60


def test_interlocks_that_agree_all_hold():
    guarded = limits((HOT, {"max": 70}), (DRY, {"min": 20}), (HOT, {"max": 90}), (DRY, {"min": 10}))
    assert [sent(guarded, wanted, heat=80, flow=0) for wanted in (0, 50, 100)] == [20, 50, 70]


@pytest.mark.parametrize(("cap", "ceiling", "floor"), [(-50, -10, -10), (35, 35, 35), (500, 100, 100)])
def test_a_limit_from_a_reading_stays_inside_the_bounds(cap, ceiling, floor):
    assert sent(limits(({}, {"max": {"signal": "cap"}})), 100, cap=cap) == ceiling
    assert sent(limits(({}, {"min": {"signal": "cap"}})), -10, cap=cap) == floor


def test_where_an_interlock_contradicts_itself_its_max_wins():
    assert sent(limits(({}, {"min": {"signal": "cap"}, "max": 30})), 0, cap=60) == 30


def test_an_interlock_whose_reading_is_bad_applies():
    assert [sent(limits((HOT, {"min": 20, "max": 30})), wanted, 90, heat=nan) for wanted in (0, 90)] == [30, 30]
    assert [sent(limits((HOT, {"min": 20, "max": 30})), wanted, heat=nan) for wanted in (0, 25, 90)] == [20, 25, 30]
    assert (~run(limits((HOT, {"max": 30})), 90, heat=nan)[0].forced_safe).all()


@pytest.mark.parametrize("end", ["min", "max"])
def test_an_unknown_limit_leaves_only_safe(end):
    guarded = limits((HOT, {end: {"signal": "cap"}}), (COLD, {"max": 50}))
    confined, reasons = run(guarded, 60, start=90, heat=80, cap=nan)
    assert (confined.action[0, 0], confined.forced_safe.tolist(), reasons) == (4, [[True, False]], ["interlock:i0"])
    assert sent(guarded, 60, heat=40, cap=nan) == 60


def test_doubt_from_an_earlier_interlock_outlasts_a_later_one():
    assert sent(limits(({}, {"max": {"signal": "cap"}}), ({}, {"max": 90})), 60, cap=nan) == 4


@pytest.mark.parametrize(
    ("interlocks", "readings"),
    [
        ([(HOT, {"max": 10}), (COLD, {"min": 60})], {"heat": nan}),
        ([(HOT, {"max": 10}), (DRY, {"min": 60})], {"heat": 80, "flow": nan}),
        ([(DRY, {"min": 60}), (HOT, {"max": 10})], {"heat": 80, "flow": nan}),
        ([(HOT, {"min": 2}), (DRY, {"max": 1})], {"heat": 80, "flow": nan}),
        ([({**DRY, **HOT}, {"min": 60}), ({}, {"max": 10})], {"heat": 80, "flow": nan}),
    ],
)
def test_a_conflict_that_rests_on_a_bad_reading_leaves_only_safe(interlocks, readings):
    confined, reasons = run(limits(*interlocks), 50, start=50, **readings)
    assert (confined.action[0, 0], confined.forced_safe[0, 0]) == (4, True)
    assert reasons == ["interlock:i0", "interlock:i1"]


def test_limits_that_just_touch_are_no_conflict():
    assert sent(limits((HOT, {"max": 30}), (DRY, {"min": 30})), 50, heat=80, flow=nan) == 30
    assert sent(limits((HOT, {"min": 30}), (DRY, {"max": 30})), 50, heat=80, flow=nan) == 30


def test_a_limit_beyond_the_bounds_is_no_conflict():
    assert sent(limits((HOT, {"min": {"signal": "cap"}})), 50, heat=nan, cap=500) == 100
    assert sent(limits((HOT, {"max": {"signal": "cap"}})), 50, heat=nan, cap=-500) == -10


def test_safe_still_obeys_the_interlocks_that_are_certain():
    unknown = ({}, {"max": {"signal": "cap"}})
    assert sent(limits(unknown, (HOT, {"min": 30})), 60, heat=80, cap=nan) == 30
    assert sent(limits(unknown, (HOT, {"max": 1})), 60, heat=80, cap=nan) == 1
    assert sent(limits(unknown, (HOT, {"min": 30})), 60, heat=nan, cap=nan) == 4
    assert sent(limits(unknown, (HOT, {"max": 1})), 60, heat=nan, cap=nan) == 4


@pytest.mark.parametrize(
    ("wanted", "expected"), [(0.9, 0), (1.1, 2), (2.9, 2), (3.0, 4), (-2.9, -2), (-3.1, -4), (99.5, 100)]
)
def test_resolution_rounds_to_the_nearest_multiple(wanted, expected):
    assert sent(limits(resolution=2), wanted) == expected


def test_resolution_rounds_inside_the_envelope():
    assert [sent(limits(resolution=4, min=-11, max=99), wanted) for wanted in (-11, 99)] == [-8, 96]
    assert sent(limits(resolution=4), 100, start=40, elapsed_s=3.9) == 44
    assert sent(limits(resolution=4), 0, start=40, elapsed_s=3.9) == 36
    assert sent(limits((HOT, {"max": 11}), resolution=4), 100, heat=80) == 8


def test_where_no_multiple_is_within_reach_the_limits_win():
    assert sent(limits(resolution=4), 42.25, start=42, elapsed_s=0.5) == 42.25
    assert sent(limits(resolution=4), 41, start=41, elapsed_s=0.5) == 40


def test_decimal_steps_come_out_as_they_are_written():
    assert sent(limits(resolution=0.1), 0.31) == 0.3
    assert sent(limits(resolution=0.3, safe=0), 0.95) == 0.9
    assert math.copysign(1, sent(limits(resolution=0.1), -0.01)) == 1
    assert math.copysign(1, sent(limits(resolution=0.1, min=-0.05), -0.04)) == 1


@pytest.mark.parametrize("direction", [1, -1])
def test_a_step_equal_to_the_resolution_is_never_lost_to_rounding(direction):
    action, tenths = 0.0, limits(resolution=0.1, max_step=0.1)
    for step in range(1, 60):
        previous, action = action, sent(tenths, 9 * direction, action)
        assert abs(action - previous) <= 0.1
        assert action == pytest.approx(direction * step / 10, abs=1e-12)


def test_excess_is_what_the_limits_took_off_and_not_the_rounding():
    assert run(limits(resolution=4), 90, start=50)[0].excess.tolist() == [[20, 0]]
    assert run(limits(resolution=4), 51, start=50)[0].excess.tolist() == [[0, 0]]
