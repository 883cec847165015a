"""The envelope, with no policy in sight. Each case runs on plain floats, as in the client, and on arrays."""

import math
from math import inf, nan, nextafter

import numpy as np
import pytest

from bumpless.control.batch_envelope import BatchEnvelope
from bumpless.control.envelope import (
    FLOATS,
    actuator_of,
    allowed_range,
    at_its_step,
    confine,
    in_deadband,
    position,
    saved_up,
)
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


def run_batch(limits, wanted, start, elapsed_s, devices, measured=None, still_s=None):
    reasons, count = Reasons(len(devices)), len(devices)
    confined = BatchEnvelope(limits).confine(
        np.array([[wanted, 0.5]] * count, float),
        {name: np.array([readings[name] for readings in devices], float) for name in limits.signals},
        np.array([[start, nan]] * count, float),
        np.full(count, elapsed_s, float),
        reasons,
        *(None if each is None else np.array([[each, nan]] * count, float) for each in (measured, still_s)),
    )
    return confined, reasons.lists()[0]


def run(limits, wanted, start=nan, elapsed_s=10.0, measured=None, still_s=None, **readings):
    readings = {"heat": 40.0, "flow": 5.0, "cap": 50.0, "gear": 1.0} | readings
    given = {name: value for name, value in {"measured": measured, "still_s": still_s}.items() if value is not None}
    alone, reasons = run_batch(limits, wanted, start, elapsed_s, [readings], **given)
    # Every interlock applies to a device with no readings, which must make no difference to this one.
    company = [readings, dict.fromkeys(readings, nan)]
    in_company, same_reasons = run_batch(limits, wanted, start, elapsed_s, company, **given)
    on_floats = confine(limits, "u", wanted, readings, start, elapsed_s, **given)
    assert alone.action[0, 0] == in_company.action[0, 0] == on_floats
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
    confined, reasons = run(limits(), wanted)
    assert (confined.forced_safe.tolist(), reasons) == ([[True, False]], [])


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
    assert run(limits(), 51, start=50)[0].excess.tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("resolution", "wanted", "unrounded"), [(4, 90, 70), (4, 51, 51), (None, 51, 51), (None, 90, 70)]
)
def test_the_action_is_also_given_as_it_was_before_rounding(resolution, wanted, unrounded):
    assert run(limits(resolution=resolution), wanted, start=50)[0].unrounded.tolist() == [[unrounded, 0.5]]


# From here on the range of `u` is 110, so its tolerance is 2.2 unless it is given.


def locate(limits, applied, last=nan, local=None):
    """Of `u`: the position, where the rate limit counts from, and what holds it still."""
    panel = None if local is None else np.array([local])
    at = BatchEnvelope(limits).locate(np.array([[applied, 0.0]]), np.array([[last, 0.0]]), panel)
    # A second device, whose actuator is astray, must make no difference.
    two = (
        np.array([[applied, 0], [90, 0.0]]),
        np.array([[last, 0], [0, 0.0]]),
        None if local is None else panel.repeat(2),
    )
    for alone, in_company in zip(at[:4], BatchEnvelope(limits).locate(*two)[:4], strict=True):
        np.testing.assert_array_equal(alone, in_company[:1])
    action = limits.action["u"]
    on_floats = position(FLOATS, actuator_of(action), applied)
    on_floats = at_its_step(FLOATS, action, action.resolution, on_floats) if action.resolution else on_floats
    np.testing.assert_equal(on_floats, at.position[0, 0])
    return tuple(None if math.isnan(value) else value for value in (at.position[0, 0], at.start[0, 0], at.held[0, 0]))


@pytest.mark.parametrize(
    ("applied", "tolerance", "believed"),
    [
        (-15.5, 2, -10),
        (-15.6, 2, None),
        (105.5, 2, 100),
        (105.6, 2, None),
        (108, 8, 100),
        (108.1, 8, None),
        (inf, 2, None),
    ],
)
def test_a_position_just_past_a_bound_is_at_that_bound(applied, tolerance, believed):
    assert locate(limits(tolerance=tolerance), applied) == (believed, believed, 4 if believed is None else believed)


def test_a_position_that_follows_its_command_past_a_bound_is_at_that_bound_too():
    assert [locate(limits(), *each)[0] for each in ((101, 100), (-11, -10))] == [100, -10]


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("max_step", "off", "start", "held"),
    [
        *[(20, 3, 0, 0), (20, 9, 0, 0), (20, 9.5, 0, 9.5), (20, 23, 0, 23), (20, 23.5, 23.5, 23.5)],
        *[(1, 9, 0, 0), (1, 9.5, 9.5, 9.5), (None, 9, 0, 0), (None, 9.5, 9.5, 9.5)],
    ],
)
def test_the_rate_limit_counts_from_the_last_action_unless_the_actuator_is_astray(side, max_step, off, start, held):
    found = locate(limits(max_step=max_step, tolerance=3), 50 + side * off, last=50)
    assert found == (50 + side * off, 50 + side * start, 50 + side * held)


def test_a_tight_tolerance_does_not_make_an_offset_a_move():
    assert [locate(limits(max_step=1, tolerance=0), applied, last=50)[1:] for applied in (56.5, 56.7)] == [
        (50, 50),
        (56.7, 56.7),
    ]


def test_with_no_position_the_last_action_serves_and_with_neither_safe_is_held():
    assert locate(limits(), nan, last=50) == (None, 50, 50)
    envelope = BatchEnvelope(limits())
    new, known = (envelope.locate(None, np.array([[last, 1.0]])) for last in (nan, 50))
    assert (new.position, new.previous.tolist(), new.held.tolist()) == (None, [[4, 1]], [[4, 1]])
    assert (new.any_unknown, known.any_unknown, known.all_follow) == (True, False, True)


def test_only_positions_within_the_tolerance_need_no_report():
    last, envelope = np.array([[50.0, 1]]), BatchEnvelope(limits(tolerance=2))
    found = [envelope.locate(np.array([[applied, 1]]), last) for applied in (48, 52, 52.1, nan)]
    assert [(each.all_follow, each.any_unknown) for each in found] == [(True, False)] * 2 + [(False, False)] * 2


@pytest.mark.parametrize(("applied", "expected"), [(None, [7, 8]), ([51, 1], [51, 1]), ([nan, 1], [7, 1])])
def test_a_measured_position_is_preferred_to_an_assumed_one(applied, expected):
    at = BatchEnvelope(limits(tolerance=2)).locate(applied and np.array([applied], float), np.array([[50.0, 1.0]]))
    assert at.measured_or(np.array([[7.0, 8.0]])).tolist() == [expected]


def test_in_local_the_rate_limit_counts_from_the_actuator():
    assert [locate(limits(), 51, 50, local)[1] for local in (True, False)] == [51, 50]
    assert locate(limits(), nan, 50, local=True)[1] == 50


def test_a_position_near_a_step_of_the_resolution_is_that_step():
    stepped = limits(resolution=4, tolerance=1)
    found = [locate(stepped, applied, last=40)[0] for applied in (39, 41, 41.5, 99.5, -8.5, nan)]
    assert found == [40, 40, 41.5, 100, -8, None]


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("max_step", "start", "ahead"), [(20, 5, 20), (20, 21, 21), (3, 2, 4), (1, 2.5, 3), (None, 5, 25)]
)
def test_the_action_runs_one_step_ahead_of_its_actuator_and_is_never_pulled_back(side, max_step, start, ahead):
    slow = limits(max_step=max_step, tolerance=2)
    assert sent(slow, 50 + side * 25, 50 + side * start, measured=50) == 50 + side * ahead
    assert why(slow, 50 + side * 25, 50 + side * start, measured=50) == (["rate_limit:u"] if max_step else [])


def test_the_actuator_holds_back_neither_a_stop_nor_an_interlock():
    assert sent(limits(), 0, nan, measured=90) == 0
    assert sent(limits((HOT, {"max": 10})), 90, 90, measured=90, heat=80) == 10
    assert sent(limits(), 0, 90, measured=nan) == 70


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("measured", "wanted", "expected"), [(15, 15, 15), (15, 9, 9), (15, 16, 2), (15, -5, -2), (9, 9, 2), (21, 21, 20)]
)
def test_an_action_may_come_back_to_its_actuator_at_once(side, measured, wanted, expected):
    arguments = {"start": 50, "elapsed_s": 1, "measured": 50 + side * measured}
    assert sent(limits(tolerance=3), 50 + side * wanted, **arguments) == 50 + side * expected


@pytest.mark.parametrize(
    ("elapsed_s", "still_s", "move"),
    [(1, 1.9, 0), (1, 2 - 1e-7, 4), (1, 2 - 1e-5, 0), (1, 2, 4), (1, 99, 4), (5, 99, 8)],
)
def test_quick_calls_save_up_for_one_step_of_the_resolution(elapsed_s, still_s, move):
    assert sent(limits(resolution=4), 100, 40, elapsed_s, still_s=still_s) == 40 + move


def test_a_step_is_saved_up_once_it_lacks_no_more_than_rounding():
    assert saved_up(FLOATS, 0.25, 1 - 1e-6, 1) == 1


def test_the_short_way_for_an_action_clear_of_all_limits_lets_none_past_one():
    quick = limits(max_step=5.5, tolerance=1)
    for wanted in (5, nextafter(0.5, 1)):
        assert sent(quick, wanted, start=-5) == sent(quick, wanted, start=0, measured=-5) == 0.5
    assert [run(quick, bound)[0].forced_safe for bound in (-10, 100)] == [None, None]


def test_no_number_forces_safe_under_an_interlock_too():
    assert run(limits((HOT, {"max": 30})), nan, heat=80)[0].forced_safe.tolist() == [[True, False]]


def test_which_plants_need_more_memory():
    plants = [limits(), limits(resolution=4), limits(resolution=4, max_step=None), limits(deadband=1)]
    assert [BatchEnvelope(each).saves_up for each in plants] == [False, True, False, False]
    assert [BatchEnvelope(each).has_deadband for each in plants] == [False, False, False, True]


EDGE = 110 / 2**20


@pytest.mark.parametrize(
    ("wanted", "start", "heading", "stays"),
    [
        *[(52, 50, 0, True), (48, 50, nan, True), (52.1, 50, 0, False), (47.9, 50, 0, False), (nan, 50, 0, False)],
        (inf, 50, 0, False),
        *[(50.5, 50, 1, False), (49, 50, 1, True), (49.5, 50, -1, False), (51, 50, -1, True), (50, nan, 0, False)],
        *[(100 - EDGE, 99, 0, False), (100 - 2 * EDGE, 99, 0, True)],
        *[(-10 + EDGE, -9, 0, False), (-10 + 2 * EDGE, -9, 0, True)],
    ],
)
def test_the_deadband(wanted, start, heading, stays):
    banded = limits(deadband=2)
    assert in_deadband(FLOATS, actuator_of(banded.action["u"]), wanted, start, heading) == stays
    tables = [np.array([[each, other]] * 2, float) for each, other in ((wanted, 0.5), (start, 0.5001), (heading, 0))]
    result = BatchEnvelope(banded).apply_deadband(*tables, np.array([[True], [False]]))
    np.testing.assert_array_equal(result, [[start if stays else wanted, 0.5], [wanted, 0.5]])


def near_base(limits, proposed, base, size=5.0, acting=True):
    reasons, rows = Reasons(2), [np.array([[each, other]] * 2, float) for each, other in ((proposed, 0.9), (base, 0))]
    limited = BatchEnvelope(limits).near_base(*rows, np.array([[size, nan]]), np.array([acting, False]), reasons)
    assert (limited[:, 1].tolist(), reasons.lists()[1]) == ([0.9, 0.9], [])
    return limited[0, 0], reasons.lists()[0]


@pytest.mark.parametrize(
    ("proposed", "base", "limited", "named"),
    [
        *[(54, 50, 54, False), (56, 50, 55, True), (44, 50, 45, True), (5 + EDGE, 0, 5, False)],
        *[(5 + 2 * EDGE, 0, 5, True), (100, 120, 115, False), (130, 96, 101, False), (-10, -30, -25, False)],
        (-40, -6, -11, False),
    ],
)
def test_a_correction_is_limited_and_that_is_named_where_it_changes_the_action(proposed, base, limited, named):
    assert near_base(limits(), proposed, base) == (limited, ["correction_limit:u"] * named)
    assert near_base(limits(), proposed, base, acting=False) == (limited, [])


def test_every_action_at_its_largest_correction_is_named():
    reasons, rows = Reasons(1), np.array([[[90, 1]], [[50, 0]], [[5, 0.5]]])
    assert BatchEnvelope(limits()).near_base(*rows, np.array([True]), reasons).tolist() == [[55, 0.5]]
    assert reasons.lists() == [["correction_limit:u", "correction_limit:v"]]


def test_a_correction_is_limited_to_whole_steps_of_the_resolution():
    assert [near_base(limits(resolution=4), proposed, 50)[0] for proposed in (99, 54.5, 51, 0)] == [52, 52, 51, 48]
    assert near_base(limits(resolution=4), 99, 50, size=nan)[0] == 99
