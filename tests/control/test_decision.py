"""Who decides, and how they hand over."""

from math import inf, nan
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import helper

from bumpless.bundle import Actor
from bumpless.control.controller import Controller
from bumpless.control.monitor import Monitor
from bumpless.control.types import MODES, SOURCES, Inputs
from bumpless.errors import BumplessError
from bumpless.plant import parse_plant
from tests.support.plants import OVEN, linear_model, onnx_model

PID = "{pid: {measure: temperature, target: target, kp: 2, ki: 0.01}}"
NO_INTERLOCK = OVEN[: OVEN.index("interlocks")] + OVEN[OVEN.index("fallback") :]
IMPUTED = OVEN.replace("max_age_s: 30", "impute: true, impute_for_s: 20")
STEADY_70 = linear_model([0, 0], 70)


def version(model=STEADY_70, monitor=None, signals=("temperature", "target"), plant="oven", actions=("power",)):
    actor = Actor(model, len(actions))
    return SimpleNamespace(
        version="v", plant=plant, signals=signals, actions=actions, categories={}, actor=actor, monitor=monitor
    )


def tracking_monitor():
    """Has only seen the temperature close to its target."""
    rng = np.random.default_rng(0)
    target = rng.uniform(25, 65, 3000)
    return Monitor.fit([np.column_stack([target + rng.normal(0, 1, 3000), target])], ["temperature", "target"])


class Device:
    def __init__(self, text=OVEN, bundle=None):
        self.controller = Controller(parse_plant(text), bundle)
        self.memory = self.controller.fresh_memory()

    def __call__(self, temperature, target=50, mode="auto", elapsed_s=10, **rows):
        inputs = Inputs(
            np.array([[temperature, target]], float),
            elapsed_s=np.array([elapsed_s], float),
            mode=np.array([MODES.index(mode)], np.int8),
            **{name: np.array([np.atleast_1d(row)]) for name, row in rows.items()},
        )
        self.last, self.memory = self.controller.decide(inputs, self.memory)
        return pytest.approx(self.last.action[0, 0]), SOURCES[self.last.source[0]], self.last.reasons.lists()[0]


def test_a_first_decision_has_no_rate_limit_unless_it_is_told_where_the_actuator_is():
    assert Device(bundle=version())(40) == (70, "policy", ["no_history"])
    assert Device(bundle=version())(40, applied=30.0) == (50, "policy", ["rate_limit:power"])


@pytest.mark.parametrize(
    ("reading", "reason"),
    [
        ({"temperature": nan}, "invalid"),
        ({"temperature": inf}, "invalid"),
        ({"temperature": nan, "absent": [True, False]}, "missing"),
        ({"temperature": 100.001}, "out_of_range"),
        ({"temperature": -0.001}, "out_of_range"),
        ({"temperature": 40, "age_s": [30.5, 1e9]}, "stale"),
    ],
)
def test_a_bad_reading_takes_the_policy_off_until_the_third_clean_one(reading, reason):
    device = Device(NO_INTERLOCK, version())
    device(50)
    assert device(**reading) == (50, "safe", [f"{reason}:temperature", "rate_limit:power"])
    assert device(50) == (50, "fallback", ["recovering"])
    assert device(50) == (50, "fallback", ["recovering"])
    assert device(50) == (70, "policy", [])


def test_a_fault_while_recovering_starts_the_count_again():
    device = Device(bundle=version())
    sources = [device(temperature)[1] for temperature in (nan, 50, 50, nan, 50, 50, 50)]
    assert sources == ["safe", "fallback", "fallback", "safe", "fallback", "fallback", "policy"]


def test_a_reading_too_large_for_float32_is_bad_even_with_no_range():
    assert "out_of_range:target" in Device(OVEN.replace(", min: 20, max: 70", ""), version())(40, 1e39)[2]


def test_a_state_unlike_the_normal_ones_goes_to_the_fallback_though_every_reading_is_in_range():
    bundle = version(monitor=tracking_monitor())
    assert Device(bundle=bundle)(50.5, 50)[1] == "policy"
    device = Device(bundle=bundle)
    _, source, reasons = device(25, 65)
    assert source == "fallback"
    assert reasons[0].startswith("anomaly")
    assert device.last.anomaly[0] > 1


def test_a_policy_that_returns_no_number_hands_over():
    overflowing = version(linear_model([3e38, 0], 0))
    assert Device(bundle=overflowing)(50)[1:] == ("fallback", ["policy_error", "no_history"])


def test_a_policy_that_fails_for_one_device_still_serves_the_others():
    nodes = [
        helper.make_node("Gemm", ["state", "pick"], ["temperature"]),
        helper.make_node("Cast", ["temperature"], ["index"], to=7),
        helper.make_node("Gather", ["table", "index"], ["action"]),
    ]
    model = onnx_model(nodes, {"state": ["n", 2]}, {"action": ["n", 1]}, pick=[[1], [0]], table=np.arange(50))
    controller = Controller(parse_plant(OVEN), version(model))
    decisions, _ = controller.decide(Inputs(np.array([[10, 50], [60, 50], [30, 50.0]])), controller.fresh_memory(3))
    assert [SOURCES[code] for code in decisions.source] == ["policy", "fallback", "policy"]
    assert decisions.action[[0, 2], 0].tolist() == [10, 30]


def test_signals_are_bound_by_name():
    assert Device(bundle=version(linear_model([1, 0], 0), signals=("target", "temperature")))(40, 55)[0] == 55
    assert Device(bundle=version(linear_model([1], 0), signals=("target",)))(40, 55)[0] == 55


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"plant": "kiln"}, "plant `kiln`"),
        ({"signals": ("heat", "target")}, "lacks: heat"),
        ({"actions": ("fan",)}, "sets fan"),
    ],
)
def test_a_version_that_does_not_fit_the_plant_is_refused(change, message):
    with pytest.raises(BumplessError, match=message):
        Device(bundle=version(**change))


def test_policy_memory_advances_on_good_readings_whoever_acts():
    nodes = [
        helper.make_node("Add", ["memory", "one"], ["next_memory"]),
        helper.make_node("Identity", ["next_memory"], ["action"]),
    ]
    shapes = {"state": ["n", 2], "memory": ["n", 1]}, {"action": ["n", 1], "next_memory": ["n", 1]}
    device = Device(bundle=version(onnx_model(nodes, *shapes, one=[1])))
    for arguments in ((40,), (40, 50, "fallback"), (nan,), (40,)):
        device(*arguments)
    assert device.last.proposed.tolist() == [[3]]


def test_the_policy_is_told_the_previous_action():
    node = helper.make_node("Add", ["previous", "five"], ["action"])
    device = Device(
        bundle=version(onnx_model([node], {"state": ["n", 2], "previous": ["n", 1]}, {"action": ["n", 1]}, five=[5]))
    )
    assert [device(40)[0], device(40)[0], device(40, applied=11.0)[0], device(40, applied=60.0)[0]] == [5, 10, 15, 65]


def test_modes():
    device = Device(bundle=version())
    device(50)
    assert device(50, mode="fallback") == (70, "fallback", ["mode"])
    assert device(50, mode="manual") == (70, "manual", ["mode"])
    assert device(nan, mode="manual", manual=100.0) == (
        0,
        "manual",
        ["invalid:temperature", "mode", "interlock:overheat"],
    )
    assert device(50, mode="manual", manual=100.0)[0] == 20
    assert device(50, mode="manual", manual=100.0)[0] == 40
    assert device(50, mode="stop", elapsed_s=0) == (0, "safe", ["mode"])
    assert device(50) == (20, "policy", ["rate_limit:power"])


def test_applied_outranks_the_last_action_unless_it_is_implausible():
    device = Device(bundle=version())
    device(50)
    assert device(50, applied=71.0) == (70, "policy", [])
    assert device(50, applied=10.0) == (30, "policy", ["not_applied:power", "rate_limit:power"])
    for implausible, action in ((106.0, 50), (inf, 70)):
        assert device(50, applied=implausible)[0] == action
        assert "invalid:applied.power" in device.last.reasons.lists()[0]


def test_a_pid_adds_its_three_terms():
    device = Device(OVEN.replace("ki: 0.01", "ki: 0.01, kd: 10"))
    assert device(40) == (2 * 10 + 1, "fallback", ["no_policy", "no_history"])
    assert device(42)[0] == 2 * 8 + 1 + 0.8 - 10 * 2 / 10
    assert device(42, target=52, elapsed_s=5)[0] == 2 * 10 + 1.8 + 0.5


def test_a_pid_may_act_in_reverse_on_a_fixed_target():
    assert Device(OVEN.replace(PID, "{pid: {measure: temperature, target: 30, kp: -2, bias: 10}}"))(40)[0] == 30


def test_a_pid_starts_from_where_a_new_device_says_its_actuator_is():
    assert Device()(50, applied=35.0)[0] == 35


def test_a_pid_takes_over_from_the_policy_without_a_jump():
    device = Device(bundle=version())
    for _ in range(200):
        device(40)
    assert device(40, mode="fallback")[0] == 70 + 0.01 * 10 * 10


def test_a_pid_does_not_wind_up_against_a_limit():
    device = Device()
    for _ in range(500):
        device(20, 70)
    assert device(20, 70)[0] == 100
    assert device(70, 70)[0] == 80


def test_a_pid_integrates_below_the_resolution():
    device = Device(OVEN.replace("safe: 0", "safe: 0, resolution: 10"))
    assert [device(49)[0] for _ in range(40)][::39] == [0, 10]


def test_with_no_integral_term_the_offset_of_a_takeover_fades():
    device = Device(OVEN.replace(", ki: 0.01", ""), version())
    device(40)
    assert device(40, mode="fallback")[0] == 65
    for _ in range(200):
        device(40, mode="fallback")
    assert device(40, mode="fallback")[0] == 20


def test_the_other_fallbacks():
    def device(fallback):
        return Device(NO_INTERLOCK.replace(PID, fallback).replace("max_step: 20, safe: 0", "safe: 1"))

    assert device("{constant: 30}")(nan)[:2] == (30, "fallback")

    hold = device("hold")
    assert [hold(40)[0], hold(40, applied=33.0)[0], hold(nan)[0]] == [1, 33, 33]

    rules = device(
        "{rules: [{when: {target: {below: 30}}, set: 5}, {when: {temperature: {below: 45}}, set: 80}, {set: 0}]}"
    )
    assert [rules(40)[0], rules(45)[0], rules(40, 25)[0], rules(nan, 25)[0]] == [80, 0, 5, 5]
    assert rules(nan)[:2] == (1, "safe")

    external = device("external")
    assert external(nan, baseline=42.0)[:2] == (42, "fallback")
    assert external(40, baseline=420.0) == (100, "fallback", ["no_policy", "bound:power"])
    assert external(40) == (1, "safe", ["no_policy", "missing:baseline.power"])
    assert external(40, baseline=inf) == (1, "safe", ["no_policy", "invalid:baseline.power"])


def test_a_gap_is_filled_for_a_bounded_time_and_then_counts_as_bad():
    device = Device(
        IMPUTED.replace("temperature: {above: 75}", "target: {above: 69}"), version(linear_model([1, 0], 0))
    )
    device(44)
    assert device(nan) == (44, "policy", ["imputed:temperature"])
    assert device(500) == (44, "policy", ["imputed:temperature"])
    assert device(nan) == (24, "safe", ["invalid:temperature", "rate_limit:power"])
    assert [device(temperature)[1] for temperature in (44, nan, 44)] == ["fallback", "fallback", "policy"]


def test_a_gap_is_predicted_from_the_other_signals():
    device = Device(IMPUTED, version(monitor=tracking_monitor()))
    device(30, 30)
    device(nan, 60)
    assert device.last.state[0, 0] == pytest.approx(60, abs=3)


def test_with_nothing_to_go_by_a_gap_is_bad():
    assert Device(IMPUTED, version())(nan)[1] == "safe"


def test_an_interlock_never_trusts_an_imputed_reading():
    device = Device(IMPUTED, version())
    device(44)
    assert device(nan) == (0, "policy", ["imputed:temperature", "interlock:overheat"])


def test_the_policy_is_told_which_readings_were_imputed():
    node = helper.make_node("Gemm", ["missing", "weights"], ["action"])
    model = onnx_model([node], {"state": ["n", 2], "missing": ["n", 2]}, {"action": ["n", 1]}, weights=[[7], [0]])
    device = Device(IMPUTED, version(model))
    proposals = [(device(temperature), device.last.proposed[0, 0])[1] for temperature in (44, nan, 44)]
    assert proposals == [0, 7, 0]
