"""A rule judges a correction's whole action: with a PID at its bias, and for every baseline."""

import numpy as np
import pytest

from bumpless.audit.expectations import judge_expectations
from bumpless.audit.states import plan_sweep
from bumpless.audit.survey import survey
from bumpless.audit.target import AuditTarget
from bumpless.bundle import load_bundle
from bumpless.control.controller import Controller
from bumpless.control.types import Inputs
from bumpless.plant import load_plant
from tests.support.air_handler import air_handler
from tests.support.policies import HEATER, Graph, bundle_of, heater, proportional

PID = {"pid": {"measure": "temperature", "target": "target", "kp": 4, "ki": 0.1, "bias": 20}}  # 5 a degree at first
RULES = {"rules": [{"when": {"temperature": {"above": 70}}, "set": 10}, {"set": 80}]}
HOT = {"temperature": {"above": 72}}


def plant_with(fallback, *rules, max_correction=None, **changes):
    power = HEATER["action"]["power"] | ({"max_correction": max_correction} if max_correction else {})
    return heater(*rules, fallback={"power": fallback}, action={"power": power}, **changes)


def at_most(power, when=HOT):
    return {"when": when, "then": {"power": {"max": power}}}


def correction(gain=0.0, offset=0.0, size=15):
    """fallback + size * tanh(gain * (target - temperature) + offset)"""
    graph = Graph(state=2, fallback=1)
    share = graph.Tanh(graph.Gemm("state", [[-gain], [gain]], [offset]))
    return graph.model(action=graph.Add("fallback", graph.Mul(share, size)))


@pytest.fixture
def judge(tmp_path):
    def judge(plant, model):
        bundle = bundle_of(tmp_path / f"v{len(list(tmp_path.iterdir()))}", plant, model)
        return judge_expectations(plant, bundle)[0]

    return judge


@pytest.mark.parametrize(
    ("fallback", "most"),
    [(PID, 10 + 15), ({"pid": PID["pid"] | {"target": 71}}, 15 + 15), ({"constant": 30}, 45), (RULES, 25)],
)
def test_the_verdict_turns_just_where_base_and_correction_reach_the_limit(judge, fallback, most):
    model = correction(offset=20)
    assert judge(plant_with(fallback, at_most(most + 0.01)), model).verdict == "proved"
    assert judge(plant_with(fallback, at_most(most - 0.01)), model).verdict == "violated"


def test_a_counterexample_gives_the_same_number_through_the_decision_code(tmp_path):
    plant = plant_with(PID, at_most(5))
    bundle = bundle_of(tmp_path / "v1", plant, correction(offset=1))
    [finding] = judge_expectations(plant, bundle)
    found, controller = finding.counterexample, Controller(plant, bundle)
    decided, _ = controller.decide(Inputs(np.array([list(found["state"].values())])), controller.fresh_memory())
    assert (decided.base.item(), decided.action.item()) == (found["fallback"]["power"], found["proposed"]["power"])
    assert "with the PID at its bias" in finding.detail


def test_every_baseline_is_tried(judge):
    graph = Graph(state=2, fallback=1)
    spike = graph.Relu(
        graph.Sub(
            50, graph.Mul(graph.Add(graph.Relu(off := graph.Sub("fallback", 61.7)), graph.Relu(graph.Neg(off))), 1e4)
        )
    )
    finding = judge(plant_with("external", at_most(5)), graph.model(action=spike))
    assert (finding.verdict, finding.counterexample["fallback"]) == (
        "violated",
        {"power": pytest.approx(61.7, abs=0.01)},
    )

    graph = Graph(state=2, fallback=1)
    finding = judge(plant_with("external", at_most(5)), graph.model(action=graph.Min("fallback", 4)))
    assert (finding.verdict, "for every `baseline`" in finding.detail) == ("proved", True)


def test_max_correction_proves_a_rule_whatever_the_network_and_its_memory(judge):
    graph = Graph(state=2, fallback=1, memory=1)
    model = graph.model(action=graph.Add("fallback", graph.Asinh("memory")), next_memory=graph.Add("memory", 1))
    assert judge(plant_with(PID, at_most(25.01), max_correction=15), model).verdict == "proved"
    assert judge(plant_with(PID, at_most(24.99), max_correction=15), model).verdict == "sampled"
    off = at_most(0, {"temperature": {"above": 78}})
    assert judge(plant_with(PID, off, max_correction=15), model).verdict == "proved"


def test_a_policy_that_max_correction_holds_on_the_wrong_side_breaks_the_rule(judge):
    assert judge(plant_with({"constant": 30}, at_most(5), max_correction=26), proportional()).verdict == "proved"
    finding = judge(plant_with({"constant": 30}, at_most(5), max_correction=15), proportional())
    assert (finding.verdict, finding.detail) == ("violated", "proposes power = 0, which its limits make 15, above 5")


@pytest.mark.parametrize("seed", range(12))
def test_no_proof_is_given_of_a_rule_that_some_decision_breaks(tmp_path, seed):
    random, graph = np.random.default_rng(seed), Graph(state=2, fallback=1)
    hidden = graph.Relu(
        graph.Gemm(graph.Concat("state", "fallback", axis=1), random.normal(0, 0.03, (3, 8)), random.normal(size=8))
    )
    model = graph.model(action=graph.Add("fallback", graph.MatMul(hidden, random.normal(0, 4, (8, 1)))))
    fallback, size, sign = [PID, RULES, "external"][seed % 3], [None, 10][seed % 2], [1, -1][seed // 6]
    when = {"temperature": {"above": 45, "below": 50}, "target": {"above": 48, "below": 52}}
    bundle = bundle_of(tmp_path / "v1", plant := plant_with(fallback, max_correction=size), model)
    controller, states = Controller(plant, bundle), random.uniform([45, 48], [50, 52], (4000, 2))
    inputs = Inputs(states, baseline=random.uniform(-300, 400, (4000, 1)))
    sent = controller.decide(inputs, controller.fresh_memory(4000))[0].action
    limit = float(np.clip(sign * ((sign * sent).max() - 0.05), 0, 100))
    rule = {"when": when, "then": {"power": {"max" if sign > 0 else "min": limit}}}
    [finding] = judge_expectations(plant_with(fallback, rule, max_correction=size), bundle)
    assert (finding.verdict == "violated") == ((sign * (sent - limit)).max() > 0)


@pytest.mark.parametrize(("gain", "verdict"), [(1, "sampled"), (-0.2, "sampled"), (-1, "violated")])
def test_a_correction_may_soften_its_pid_but_not_turn_it_round(tmp_path, gain, verdict):
    plant = plant_with(PID)
    bundle = bundle_of(tmp_path / "v1", plant, correction(gain), trained=True)
    assert judge_expectations(plant, bundle)[0].verdict == verdict


def test_rules_do_not_reach_to_where_the_plant_is_idle(judge):
    rule, reversed_ = at_most(50, {"temperature": {"below": 40}}), proportional(gain=-10)
    assert judge(heater(rule), reversed_).verdict == "violated"
    assert judge(heater(rule, active_when={"target": {"above": 36}}), reversed_).verdict == "proved"
    finding = judge(heater(rule, active_when={"temperature": {"above": 40}}), reversed_)
    assert (finding.verdict, "idle" in finding.detail) == ("proved", True)


def test_an_audit_gives_a_correction_a_baseline_and_shows_its_limit(tmp_path):
    plant = plant_with("external", max_correction=10)
    bundle = bundle_of(tmp_path / "v1", plant, correction(gain=1))
    found = survey(
        AuditTarget(plant, bundle, "fallback"), plan_sweep(plant, None, ["temperature:30:70:3"], ["target:50"]), []
    )
    assert (found.grid.action, found.grid.against.action) == ({"power": [60, 50, 40]}, {"power": [50] * 3})
    assert (found.grid.source, found.grid.envelope) == (["policy"] * 3, [True, False, True])
    assert [each.score for each in found.summary.worst.envelope] == pytest.approx([0.05, 0.05])


def test_rounding_is_neither_a_correction_nor_the_envelopes_doing(tmp_path):
    plant = load_plant(air_handler(tmp_path / "ahu") / "plant.yaml")
    target = AuditTarget(plant, load_bundle(tmp_path / "ahu/ahu-v1"))
    found = survey(target, plan_sweep(plant, None, ["supply:45:50:2", "pressure:0:500:8"], ["fan:high"]), [])
    assert (found.grid.proposed["pump"][0], found.grid.action["pump"][0]) == (43, 40)
    assert all("bound:valve" in reasons for reasons in found.grid.reasons)
    assert found.summary.worst.envelope == []
    assert (found.summary.actions["blower"].correction.min, found.summary.actions["blower"].correction.max) == (0, 0)
