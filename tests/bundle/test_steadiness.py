"""No state may change how much work a graph does."""

import pytest
from onnx import parser

from bumpless.bundle.graph import parse_graph
from bumpless.errors import BumplessError

START = """
<ir_version: 8, opset_import: ["": 17]>
policy (float[n, 2] state) => (float[n, 2] action) <int64 three = {3}, bool yes = {1}, float limit = {99}> {
    hottest = ReduceMax <keepdims = 0> (state)
    is_hot = Greater(hottest, limit)
    count = Cast <to = 7> (hottest)
    shape = Shape(state)
"""


def loop(rounds, go_on, steps):
    body = f"b (int64 i, bool going, float[n, 2] x) => (bool again, float[n, 2] y) {{ {steps} }}"
    return f"action = Loop <body = {body}> ({rounds}, {go_on}, state)"


def branch(condition):
    one, other = (f"{name} () => (float[n, 2] {name}_x) {{ {name}_x = Neg(state) }}" for name in "ab")
    return f"action = If <then_branch = {one}, else_branch = {other}> ({condition})"


def parse(nodes):
    return parse_graph(parser.parse_model(f"{START} {nodes} }}").SerializeToString())


STEADY_STEPS = "again = Identity(going)  y = Tanh(x)"
UNTIL_COOL = "y = Abs(x)  top = ReduceMax <keepdims = 0> (y)  again = Greater(top, limit)"


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (loop('""', "yes", UNTIL_COOL), "steers the model's `Loop`"),
        (loop("count", "yes", STEADY_STEPS), "steers the model's `Loop`"),
        (loop("three", "is_hot", STEADY_STEPS), "steers the model's `Loop`"),
        (loop("three", "yes", "again = Identity(going)  s = Mul(shape, count)  y = Expand(x, s)"), "`Expand`"),
        (branch("is_hot"), "steers the model's `If`"),
        ("action = Tile(state, late)  late = Add(shape, count)", "`Tile`"),
        ("found = NonZero(state)  size = Shape(found)  action = Expand(state, size)", "`NonZero`"),
        ("quotient = Div(three, count)  action = Cast <to = 1> (quotient)", "divides by an integer"),
    ],
)
def test_work_that_the_state_steers_is_refused(nodes, message):
    with pytest.raises(BumplessError, match=message):
        parse(nodes)


@pytest.mark.parametrize(
    "nodes",
    [
        loop("three", "yes", STEADY_STEPS),
        f"size = Size(state)  is_large = Greater(size, three)  {branch('is_large')}",
        "action = Expand(hottest, shape)",
        "action = Where(is_hot, limit, state)",
        "action = Div(state, hottest)",
        "action = Gather <axis = 1> (state, count)",
    ],
)
def test_work_that_is_fixed_or_follows_the_batch_is_taken(nodes):
    assert parse(nodes).graph.node[-1].output == ["action"]
