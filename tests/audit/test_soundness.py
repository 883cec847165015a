"""Never a false `proved`. The bounds are held against ONNX Runtime itself, with no search to hide a fault."""

import warnings

import numpy as np
import pytest

from bumpless.audit.claims import Proposer, claim_of
from bumpless.audit.expectations import judge_expectations
from bumpless.audit.proof.bounds import Relaxation, ValueBounds, ceiling_of
from bumpless.audit.proof.network import TANH_ERROR, Linear, UnprovableError
from bumpless.audit.proof.prover import Budget, Goal, Prover, peeled
from bumpless.audit.proof.trace import trace
from bumpless.bundle.actor import open_session
from tests.support.policies import Graph, bundle_of, heater

ACTIVATIONS = [
    lambda graph, x: graph.Relu(x),
    lambda graph, x: graph.Relu(x),
    lambda graph, x: graph.Tanh(x),
    lambda graph, x: graph.Sigmoid(x),
    lambda graph, x: graph.LeakyRelu(x, alpha=0.2),
    lambda graph, x: graph.Clip(x, -0.5, 1),
    lambda graph, x: graph.Min(0.7, graph.Max(x, -0.2)),
    lambda graph, x: graph.Sub(graph.Relu(x), x),
]


def random_network(random, inputs):
    """For inputs from 0 to 100, with uneven scales, a skip connection and any of the activations."""
    graph, width = Graph(state=inputs), inputs
    first = x = graph.Div(graph.Sub("state", random.uniform(30, 70, inputs)), random.uniform(10, 40, inputs))
    for next_width in random.integers(2, 24, random.integers(1, 4)):
        weights, bias = random.normal(size=(width, next_width)) / width**0.5, random.normal(size=next_width) / 2
        if random.random() < 0.5:
            x = graph.Gemm(x, weights.T, bias, transB=1, alpha=1.5, beta=-0.5)
        else:
            x = graph.Add(graph.MatMul(x, weights), bias)
        x, width = random.choice(ACTIVATIONS)(graph, x), next_width
    if random.random() < 0.3:
        x, width = graph.Concat(x, graph.Neg(first), axis=1), width + inputs
    x = random.choice(ACTIVATIONS)(graph, graph.MatMul(x, random.normal(size=(width, 1)) / width**0.5))
    return graph.model(action=graph.Add(graph.Mul(x, random.choice([-9.0, 11.0])), 50))


def run(model, states):
    return open_session(model).run(["action"], {"state": states.astype(np.float32)})[0].astype(np.float64)


def network_of(model, inputs):
    return trace(model, {"state": Linear.of(0, np.eye(inputs))})


def random_boxes(random, inputs, count=24):
    """From single points, where only rounding is left to allow for, up to the whole range."""
    low = random.uniform(0, 100, (count, inputs))
    high = np.minimum(low + np.append(0, np.logspace(-5, 2.3, count - 1))[:, None] * random.random(low.shape), 100)
    return ValueBounds(*(end.astype(np.float32).astype(np.float64) for end in (low, high)))


def assert_enclosed(model, inputs, random, most_gap=None):
    """Every output in every box is under its ceiling, and above its floor."""
    network, boxes = network_of(model, inputs), random_boxes(random, inputs)
    shares = random.uniform(-0.3, 1.3, (200, *boxes.low.shape)).clip(0, 1)
    states = (boxes.low + shares * (boxes.high - boxes.low)).clip(*boxes)
    outputs = run(model, states.reshape(-1, inputs)).reshape(200, len(boxes.low), -1)
    for column in range(outputs.shape[2]):
        value = network.output.columns([column])
        for sign, signed in ((1, value), (-1, value.negated())):
            reached = (sign * outputs[:, :, column]).max(axis=0)
            peak = ceiling_of(signed, Relaxation(network.layers, boxes)).peak
            assert (reached <= peak).all()
            assert most_gap is None or peak[0] - reached[0] < most_gap

            for box in (0, 10, 20):
                false_goal = peeled(Goal(signed, np.nextafter(reached[box], -np.inf)), network.layers)
                assert ceiling_of(false_goal.value, Relaxation(network.layers, boxes)).peak[box] > false_goal.most


@pytest.mark.parametrize("seed", range(60))
def test_bounds_enclose_random_networks(seed):
    random = np.random.default_rng(seed)
    inputs = int(random.integers(1, 6))
    assert_enclosed(random_network(random, inputs), inputs, random, most_gap=0.02)


@pytest.mark.parametrize("seed", range(30))
def test_a_limit_just_inside_the_extreme_is_never_proved_and_one_outside_is(tmp_path, monkeypatch, seed):
    random = np.random.default_rng(seed)
    model, (end, sign) = random_network(random, 2), [("max", 1), ("min", -1)][seed % 2]
    states = np.stack(np.meshgrid(np.linspace(0, 100, 201), np.linspace(20, 70, 101)), axis=2).reshape(-1, 2)
    extreme = sign * float((sign * run(model, states)).max())
    wide = {"action": {"power": {"min": -1000, "max": 1000, "safe": 0}}}
    broken, kept = (heater({"then": {"power": {end: extreme + sign * gap}}}, **wide) for gap in (-1e-3, 0.3))
    bundle = bundle_of(tmp_path / "v1", kept, model)
    assert judge_expectations(kept, bundle)[0].verdict == "proved"

    # With the real model never asked, only the bounds and the splitting stand between this claim and a proof.
    monkeypatch.setattr(Prover, "_try", lambda *_: None)
    with pytest.raises(UnprovableError):
        Prover(claim_of(broken.expect[0], broken, Proposer.of(broken, bundle)), bundle).counterexample(Budget(6e7))


def test_rounding_that_exact_arithmetic_would_miss_is_allowed_for():
    graph = Graph(state=1)
    model = graph.model(action=graph.Sub(graph.Add("state", 1e8), 1e8))
    assert run(model, np.array([[5.0]])) == 8
    assert_enclosed(model, 1, np.random.default_rng(0))


@pytest.mark.parametrize(("operator", "scale", "offset"), [("Tanh", 1, 0), ("Sigmoid", 0.5, 0.5)])
def test_the_runtime_keeps_well_within_the_error_allowed_for_tanh(operator, scale, offset):
    graph = Graph(state=1)
    far = np.logspace(-30, 18, 1000)
    x = np.concatenate([np.linspace(-40, 40, 400_001), far, -far]).astype(np.float32).astype(np.float64)[:, None]
    given = run(graph.model(action=getattr(graph, operator)("state")), x)
    assert np.abs(given - (scale * np.tanh(scale * x) + offset)).max() < scale * TANH_ERROR / 10


def ints(*values):
    return np.array(values, np.int64)


@pytest.mark.parametrize(
    ("opset", "build"),
    [
        (17, lambda graph: graph.Slice("state", ints(1), ints(2**62), ints(-1), ints(2))),
        (9, lambda graph: graph.Slice("state", starts=[-3], ends=[-1], axes=[1])),
        (17, lambda graph: graph.Gather("state", ints(3, -4), axis=1)),
        (17, lambda graph: graph.Split("state", ints(1, 3), axis=1, outputs=2)[1]),
        (11, lambda graph: graph.Sub(*graph.Split("state", axis=-1, outputs=2))),
        (18, lambda graph: graph.Split(graph.Concat("state", "state", axis=1), axis=1, num_outputs=3, outputs=3)[2]),
        (9, lambda graph: graph.Clip("state", min=30.0)),
        (17, lambda graph: graph.Clip("state", "", 60)),
        (17, lambda graph: graph.Max("state", [[10, 40, 60, 90]])),
        (17, lambda graph: graph.Reshape(graph.Flatten("state"), ints(-1, 4))),
        (17, lambda graph: graph.Cast(graph.Cast("state", to=11), to=1)),
        (17, lambda graph: graph.Add(graph.Gather("state", ints(0), axis=1), "state")),
        (17, lambda graph: graph.Div("state", graph.Sqrt(graph.Add(graph.Constant(value_floats=[1.0, 2, 3, 4]), 1)))),
    ],
)
def test_each_operator_is_read_as_the_runtime_runs_it(opset, build):
    graph = Graph(opset, state=4)
    assert_enclosed(graph.model(action=build(graph)), 4, np.random.default_rng(0), most_gap=1e-3)


@pytest.mark.parametrize(
    "build",
    [
        lambda graph: graph.Mul("state", "state"),
        lambda graph: graph.Div(1, "state"),
        lambda graph: graph.Div("state", 0),
        lambda graph: graph.Clip("state", 5, 1),
        lambda graph: graph.Add("state", [[1, 2], [3, 4]]),
        lambda graph: graph.Add("state", np.nan),
        lambda graph: graph.Gemm("state", np.eye(2), transA=1),
        lambda graph: graph.Concat("state", "state", axis=0),
        lambda graph: graph.Gather("state", ints(0)),
        lambda graph: graph.Reshape("state", ints(2, -1)),
        lambda graph: graph.Cast(graph.Cast("state", to=10), to=1),
        lambda graph: graph.Mul(graph.Mul("state", 1e37), 1e-37),
    ],
)
def test_what_cannot_be_bounded_is_refused(build):
    graph = Graph(state=2)
    with pytest.raises(UnprovableError):
        network_of(graph.model(action=build(graph)), 2)


def test_a_proof_stops_when_its_work_runs_out(tmp_path):
    plant = heater({"then": {"power": {"max": 5}}})
    graph = Graph(state=2)
    twice = graph.Relu(graph.Gemm("state", [[1, 1], [-1, -1]]))
    bundle = bundle_of(tmp_path / "v1", plant, graph.model(action=graph.MatMul(twice, [[10], [-10]])))

    assert judge_expectations(plant, bundle)[0].verdict == "proved"
    [hurried] = judge_expectations(plant, bundle, effort=1e-9)
    assert (hurried.verdict, "work allowed ran out" in hurried.detail) == ("sampled", True)


def test_a_graph_from_the_torch_exporter(tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)

    class Actor(torch.nn.Module):
        def __init__(self):
            super().__init__()
            layers = [torch.nn.Linear(3, 16), torch.nn.ReLU(), torch.nn.Linear(16, 2), torch.nn.Tanh()]
            self.layers = torch.nn.Sequential(*layers)

        def forward(self, state):
            scaled = ((state - 50) / torch.sqrt(torch.tensor([400.0, 900, 100]) + 1e-8)).clamp(-4, 4)
            return self.layers(torch.cat([scaled[:, 1:], scaled[:, :1]], dim=1)) * torch.tensor([50.0, 2]) + 50

    names = {"input_names": ["state"], "output_names": ["action"], "dynamic_axes": {"state": {0: "batch"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Actor(), torch.zeros(1, 3), tmp_path / "actor.onnx", dynamo=False, **names)
    assert_enclosed((tmp_path / "actor.onnx").read_bytes(), 3, np.random.default_rng(0), most_gap=0.01)
