"""Verdicts on hand-made policies, where the right one is known."""

import numpy as np
import pytest

from bumpless.audit.expectations import direction_rules, judge_expectations
from bumpless.bundle import load_bundle
from bumpless.control.controller import Controller
from bumpless.control.types import Inputs
from bumpless.plant import load_plant
from tests.support.policies import HEATER, Graph, bundle_of, heater, proportional

OFF_WHEN_HOT = {"when": {"temperature": {"above": 72}}, "then": {"power": {"max": 5}}}
FALLS = {"falls": {"action": "power", "with": "temperature", "tolerance": 1}}


@pytest.fixture
def judge(tmp_path):
    def judge(model, rule, *, examples=None, **changes):
        plant = heater(rule, **changes)
        [finding] = judge_expectations(plant, bundle_of(tmp_path / "v1", plant, model, examples=examples))
        return finding

    return judge


def column(graph, index, table="state"):
    return graph.Gather(table, np.array([index]), axis=1)


def test_a_counterexample_is_what_the_service_would_propose(tmp_path):
    plant = heater({"when": {"temperature": {"above": 60}}, "then": {"power": {"max": 5}}})
    bundle = bundle_of(tmp_path / "v1", plant, proportional())
    [finding] = judge_expectations(plant, bundle)

    assert finding.verdict == "violated"
    assert finding.counterexample == {
        "state": {"temperature": 60.1, "target": 70},
        "proposed": {"power": pytest.approx(99)},
    }
    controller = Controller(plant, bundle)
    decisions, _ = controller.decide(Inputs(np.array([[60.1, 70]])), controller.fresh_memory())
    assert decisions.proposed[0, 0] == finding.counterexample["proposed"]["power"]
    assert judge_expectations(plant, bundle) == [finding]


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [
        (OFF_WHEN_HOT, "proved"),
        ({"when": {"temperature": {"above": 71}}, "then": {"power": {"max": 0}}}, "proved"),
        ({"when": {"temperature": {"below": 10}}, "then": {"power": {"min": 99}}}, "proved"),
        ({"when": {"temperature": {"below": 11}}, "then": {"power": {"min": 99}}}, "violated"),
        ({"when": {"temperature": {"above": 67}}, "then": {"power": {"max": {"signal": "target"}}}}, "proved"),
        ({"when": {"temperature": {"above": 62}}, "then": {"power": {"max": {"signal": "target"}}}}, "violated"),
        (FALLS, "sampled"),
        ({"rises": {"action": "power", "with": "target"}}, "sampled"),
        ({"rises": {"action": "power", "with": "temperature"}}, "violated"),
        ({"when": {"temperature": {"above": 70}}, "rises": {"action": "power", "with": "temperature"}}, "sampled"),
    ],
)
def test_a_proportional_controller(judge, rule, verdict):
    assert judge(proportional(), rule).verdict == verdict


def test_the_interlock_does_not_excuse_the_proposal(judge):
    always_on = Graph(state=2)
    model = always_on.model(action=always_on.Gemm("state", [[0], [0]], [80]))
    assert judge(model, {"when": {"temperature": {"above": 80}}, "then": {"power": {"max": 5}}}).verdict == "violated"


def test_many_small_rises_add_up(judge):
    graph = Graph(state=2)
    finding = judge(graph.model(action=graph.MatMul("state", [[0.02], [0]])), FALLS)

    assert finding.verdict == "violated"
    assert finding.counterexample["versus"]["state"]["temperature"] == 0
    assert finding.counterexample["state"]["temperature"] == 100
    assert finding.counterexample["state"]["target"] == finding.counterexample["versus"]["state"]["target"]


def test_a_rise_between_the_steps_of_one_line_is_found_on_another(judge):
    graph = Graph(state=2)
    hinges = graph.Relu(graph.Gemm("state", [[1, -1], [0, 0]], [-50.7, 50.7]))
    assert (
        judge(graph.model(action=graph.Relu(graph.Gemm(hinges, [[-100], [-100]], [10]))), FALLS).verdict == "violated"
    )


def test_a_violation_far_narrower_than_any_grid_is_found(judge):
    graph = Graph(state=2)
    hinges = graph.Relu(graph.Gemm("state", [[1, -1, 0, 0], [0, 0, 1, -1]], [-83.217, 83.217, -41.739, 41.739]))
    spike = graph.Relu(graph.Gemm(hinges, [[-50_000]] * 4, [50]))
    finding = judge(graph.model(action=spike), OFF_WHEN_HOT)

    assert finding.verdict == "violated"
    assert finding.counterexample["state"] == pytest.approx({"temperature": 83.217, "target": 41.739}, abs=1e-3)
    assert finding.counterexample["proposed"]["power"] > 5


@pytest.mark.parametrize("rule", [OFF_WHEN_HOT, FALLS])
def test_a_proposal_that_is_not_finite_violates(judge, rule):
    graph = Graph(state=2)
    model = graph.model(action=graph.Mul(graph.Sqrt(graph.Sub(90, column(graph, 0))), 0.1))
    finding = judge(model, rule, examples=[[20, 30]])

    assert (finding.verdict, finding.counterexample["proposed"]) == ("violated", {"power": None})
    assert finding.counterexample["state"]["temperature"] > 90


def test_tanh_landing_just_outside_the_bounds_is_no_violation(judge):
    graph = Graph(state=2)
    model = graph.model(action=graph.Add(graph.Mul(graph.Tanh(graph.MatMul("state", [[-1], [1]])), 50), 50))
    finding = judge(model, {"then": {"power": {"min": 0, "max": 100}}})
    assert finding.verdict == "proved"
    assert "to within 0.0011 at an action's own bound" in finding.detail


@pytest.mark.parametrize(("weight", "verdict"), [(0.04, "proved"), (0.06, "violated")])
def test_any_previous_action_counts(judge, weight, verdict):
    graph = Graph(state=2, previous=1)
    model = graph.model(action=graph.MatMul(graph.Concat("state", "previous", axis=1), [[0], [0], [weight]]))
    finding = judge(model, OFF_WHEN_HOT)
    assert finding.verdict == verdict
    assert verdict == "proved" or finding.counterexample["previous"] == {"power": 100}


@pytest.mark.parametrize(("imputed", "verdict"), [("temperature", "proved"), ("target", "violated")])
def test_only_the_flags_that_the_plant_allows_count(judge, imputed, verdict):
    graph = Graph(state=2, missing=2)
    # The first flag would break the rule if it could be one half.
    hinges = graph.Relu(graph.Gemm("missing", [[1, 1, 0], [0, 0, 1]], [0, -0.5, 0]))
    model = graph.model(action=graph.MatMul(hinges, [[100], [-200], [50]]))
    state = {name: {**signal, "impute": name == imputed} for name, signal in HEATER["state"].items()}
    finding = judge(model, OFF_WHEN_HOT, state=state)
    assert finding.verdict == verdict
    assert verdict == "proved" or finding.counterexample["missing"] == ["target"]


def test_signals_and_actions_are_bound_by_name(tmp_path):
    fan = {"min": 0, "max": 1000, "safe": 0}
    changes = {"action": {**HEATER["action"], "fan": fan}, "fallback": {"power": "hold", "fan": "hold"}}
    graph = Graph(state=2)
    bundle = bundle_of(tmp_path / "v1", heater(**changes), graph.model(action=graph.MatMul("state", [[-1, 9], [1, 0]])))
    reordered = heater(
        OFF_WHEN_HOT,
        {"then": {"fan": {"max": 800}}},
        state={"humidity": {}, **dict(reversed(HEATER["state"].items()))},
        action={"fan": fan, **HEATER["action"]},
        fallback=changes["fallback"],
    )
    assert [finding.verdict for finding in judge_expectations(reordered, bundle)] == ["proved", "violated"]


def test_an_open_range_is_never_proved(judge):
    state = {**HEATER["state"], "target": {"min": 20}}
    finding = judge(proportional(), OFF_WHEN_HOT, state=state, examples=[[30, 30], [40, 40]])
    assert finding.verdict == "sampled"
    assert "target in 20..50" in finding.detail


def test_a_policy_with_memory_is_never_proved(judge):
    graph = Graph(state=2, memory=1)
    finding = judge(graph.model(action="memory", next_memory=column(graph, 0)), OFF_WHEN_HOT)
    assert finding.verdict == "sampled"
    assert "memory" in finding.detail


def test_a_graph_of_another_kind_is_sampled(judge):
    graph = Graph(state=2)
    finding = judge(graph.model(action=graph.Sin(column(graph, 0))), OFF_WHEN_HOT)
    assert finding.verdict == "sampled"
    assert "`Sin`" in finding.detail


@pytest.mark.parametrize("name", ["heater", "setpoint"])
def test_the_shipped_limits_are_proved(shipped_policies, name):
    plant = load_plant(shipped_policies / name / "plant.yaml")
    limits = plant.model_copy(update={"expect": [each for each in plant.expect if each.then]})
    findings = judge_expectations(limits, load_bundle(shipped_policies / name / f"{name}-v1"))
    assert [finding.verdict for finding in findings if finding.name == limits.expect[0].name] == ["proved"]


@pytest.mark.parametrize("gains", [{"kp": 4}, {"ki": 0.1}, {"kp": -4, "ki": -0.1}])
@pytest.mark.parametrize("gain", [10, -10])
def test_a_policy_must_push_the_way_that_its_pid_does(tmp_path, gains, gain):
    plant = heater(fallback={"power": {"pid": {"measure": "temperature", "target": "target", **gains}}})
    [finding] = judge_expectations(plant, bundle_of(tmp_path / "v1", plant, proportional(gain), trained=True))
    assert finding.verdict == ("sampled" if gain * sum(gains.values()) > 0 else "violated")
    assert direction_rules(heater()) == []
