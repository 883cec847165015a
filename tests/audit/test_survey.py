"""Which states an audit decides, and what it says of them."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bumpless.audit.states import MAX_STATES, most_listed, plan_sweep, plan_visited
from bumpless.audit.survey import survey
from bumpless.audit.target import AuditTarget, as_csv
from bumpless.errors import BumplessError, TooLargeError
from tests.support.policies import HEATER, Graph, bundle_of, heater, proportional

WIDE = heater(state={**HEATER["state"], **{f"s{index}": {"min": 0, "max": 1} for index in range(4)}})


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return bundle_of(tmp_path_factory.mktemp("bundles") / "v1", heater(), proportional())


def audit(bundle, *axis, plant=None, against=None, **asked):
    target = AuditTarget(plant or heater(), bundle, against)
    return survey(target, plan_sweep(target.plant, bundle and bundle.manifest, axis, **asked), [])


def test_a_line_worked_out_by_hand(tmp_path):
    unclipped = bundle_of(tmp_path / "v1", heater(), proportional(gain=-2, clipped=False))
    result = audit(unclipped, "temperature:40:110:8", fix=["target:50"], against="fallback")

    assert result.grid.state == {"temperature": [40, 50, 60, 70, 80, 90, 100, 110], "target": [50] * 8}
    assert result.grid.proposed == {"power": [-20, 0, 20, 40, 60, 80, 100, None]}
    assert result.grid.action == {"power": [0, 0, 20, 40, 0, 0, 0, 0]}
    assert result.grid.source == ["policy"] * 7 + ["fallback"]
    assert result.grid.envelope == [True, False, False, False, True, True, True, True]
    assert result.grid.reasons[:5] == [["bound:power"], [], [], [], ["interlock:overheat"]]
    assert result.grid.against.action == {"power": [30, 30, 30, 30, 0, 0, 0, 0]}

    summary, power = result.summary, result.summary.actions["power"]
    assert summary.source == {"policy": 7 / 8, "fallback": 1 / 8, "manual": 0, "safe": 0}
    assert (summary.envelope, summary.outside_training) == (5 / 8, None)
    assert summary.reasons == {"interlock": 4 / 8, "bound": 1 / 8, "out_of_range": 1 / 8}
    assert dict(power.proposed) == {"min": -20, "mean": 40, "max": 100}
    assert (power.at_min, power.at_max, power.difference.mean) == (2 / 8, 1 / 8, 10)
    assert [point.state["temperature"] for point in summary.worst.envelope] == [100, 90, 80, 110, 40]
    assert [point.score for point in summary.worst.difference] == [0.3, 0.3, 0.1, 0.1]
    assert summary.worst.proposal_difference[0].against.proposed == {"power": 30}
    assert [(each.signal, each.slope, each.relative) for each in summary.slopes] == [
        ("temperature", 2, 2),
        ("target", -2, -1),
    ]


def test_a_summary_over_many_chunks_agrees_with_its_rows(bundle, tmp_path):
    other = bundle_of(tmp_path / "v0", heater(), proportional(gain=1))
    result = audit(bundle, "temperature:0:100:201", "target:20:70:251", against=other)
    sent, theirs = np.array(result.grid.action["power"]), np.array(result.grid.against.action["power"])

    assert result.count == len(sent) == 201 * 251
    assert result.grid.state["target"][:2] == [20, 20.2]
    assert result.summary.actions["power"].sent.mean == pytest.approx(sent.mean())
    assert [point.score for point in result.summary.worst.difference] == pytest.approx(
        np.sort(sent - theirs)[:-11:-1] / 100
    )
    assert result.summary.slopes[0].slope == pytest.approx(-10, abs=0.01)
    assert any("Slopes are measured from" in note for note in result.notes)


def test_states_outside_the_training_data_are_marked(tmp_path):
    normal = np.random.default_rng(0).normal([45, 45], 2, (2000, 2))
    watched = bundle_of(tmp_path / "v1", heater(), proportional(), normal=normal)
    result = audit(watched, "temperature:5:45:2", fix=["target:45"])

    assert [score > 1 for score in result.grid.anomaly] == [True, False]
    assert result.grid.source == ["fallback", "policy"]
    assert result.grid.proposed == {"power": [100, 0]}
    assert result.summary.outside_training == 0.5
    assert [point.state["temperature"] for point in result.summary.worst.anomaly] == [5]


@pytest.mark.parametrize(
    ("plant", "asked", "kind", "count", "fixed"),
    [
        (heater(), {}, "grid", 64 * 64, {}),
        (heater(), {"axis": ["temperature"]}, "grid", 101, {"target": 45}),
        (heater(), {"axis": ["temperature:11"], "others": "swept"}, "grid", 11 * 101, {}),
        (heater(), {"fix": ["temperature:1", "target:30"]}, "grid", 1, {"temperature": 1, "target": 30}),
        (heater(), {"axis": ["target:30:40"], "sample": 77}, "sample", 77, {"temperature": 50}),
        (
            heater(),
            {"fix": ["temperature:1"], "others": "fixed", "sample": 3},
            "sample",
            3,
            {"temperature": 1, "target": 45},
        ),
        (WIDE, {}, "sample", 4096, {}),
        (WIDE, {"axis": ["temperature:50"], "fix": ["s0:1"], "others": "swept"}, "sample", 4096, {"s0": 1}),
    ],
)
def test_what_is_left_open_is_chosen(bundle, plant, asked, kind, count, fixed):
    result = survey(AuditTarget(plant, bundle), plan_sweep(plant, bundle.manifest, **asked), [])
    assert (result.layout.kind, result.count, result.layout.fixed) == (kind, count, fixed)
    assert len(result.grid.source) == count


def test_a_sample_fills_the_space_and_keeps_to_the_levels_asked_for(bundle):
    state = audit(bundle, "temperature:10:30:3", plant=WIDE, others="swept", sample=8192).grid.state
    assert set(state["temperature"]) == {10, 20, 30}
    for name in ("s0", "s1", "s2", "s3"):
        assert np.histogram(state[name], 64, (0, 1))[0].tolist() == [128] * 64


def test_too_many_states_to_list_are_still_summarized(bundle):
    result = audit(bundle, f"temperature:{most_listed(heater()) + 1}")
    assert result.grid is None
    assert result.summary.source["policy"] == 1
    assert any("not listed" in note for note in result.notes)


def test_visited_states_may_have_bad_readings(bundle):
    result = survey(
        AuditTarget(heater(), bundle), plan_visited(heater(), np.array([[40, 45], [40, np.nan], [40, np.inf]])), []
    )
    assert result.grid.state["target"] == [45, None, None]
    assert result.grid.action == {"power": [50, 30, 30]}
    assert result.summary.reasons == {"invalid": 2 / 3}


def test_notes_say_how_memory_and_the_previous_action_are_treated(tmp_path):
    graph = Graph(state=2, previous=1, memory=1)
    model = graph.model(action=graph.Add("memory", "previous"), next_memory=graph.Add("memory", 1))
    result = audit(bundle_of(tmp_path / "v1", heater(), model), "temperature:0:50:5000")

    assert set(result.grid.proposed["power"]) == {0}
    assert "`v1` has memory" in " ".join(result.notes)
    assert "`v1` reads its previous action" in " ".join(result.notes)


def test_with_no_version_the_fallback_proposes():
    result = audit(None, "temperature:70:80:2")
    assert (result.version, result.grid.proposed, result.grid.action) == (None, {"power": [30, 30]}, {"power": [30, 0]})


def test_odd_names_stay_text_in_csv():
    plant = heater(state={"=a,b": {"min": 0, "max": 1}, "=a,b:2": {"min": 0, "max": 1}}, interlocks=[])
    rows = list(csv.reader(io.StringIO(as_csv(audit(None, "=a,b:2:3", plant=plant).grid))))
    assert rows[0][:4] == ["state.=a,b", "state.=a,b:2", "proposed.power", "action.power"]
    assert rows[1:] == [["0.5", x, "30.0", "30.0", "fallback", "", "0", "no_policy"] for x in ("0.0", "0.5", "1.0")]


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"axis": ["temp:0:1:5"]}, "there are: temperature, target"),
        ({"axis": ["temperature:80:20:5"]}, "not below"),
        ({"axis": ["temperature:20:80:1"]}, "2 or more"),
        ({"axis": ["temperature:20:80:2.5"]}, "whole number"),
        ({"axis": ["temperature:nan:80:5"]}, "finite"),
        ({"axis": ["temperature:a:b"]}, "expected numbers"),
        ({"axis": ["temperature:1:2:3:4"]}, "SIGNAL:LOW:HIGH:COUNT"),
        ({"fix": ["target"]}, "SIGNAL:VALUE"),
        ({"axis": ["target"], "fix": ["target:30"]}, "more than once"),
    ],
)
def test_a_bad_request_names_its_cause(asked, cause):
    with pytest.raises(BumplessError, match=cause):
        plan_sweep(heater(), None, **asked)


@pytest.mark.parametrize(
    "asked", [{"axis": ["temperature:1e6", "target:1e6"]}, {"axis": ["target:1e30"]}, {"sample": 10**400}]
)
def test_an_oversize_request_is_refused(asked):
    with pytest.raises(TooLargeError, match="at most 4,000,000"):
        plan_sweep(heater(), None, **asked)


PARTS = st.sampled_from(["", "0", "2", "-5", "50", "1e9", "3e38", "1e-320", "inf", "x", " 7"])
SPECS = st.builds(
    lambda name, parts: ":".join([name, *parts]), st.sampled_from(WIDE.signals), st.lists(PARTS, max_size=4)
)


@given(st.lists(SPECS, max_size=3), st.lists(SPECS, max_size=1), st.sampled_from([None, "fixed", "swept"]))
def test_any_request_is_audited_or_refused_with_a_cause(bundle, axis, fix, others):
    try:
        result = audit(bundle, *axis, plant=WIDE, fix=fix, others=others)
    except BumplessError:
        return
    assert 1 <= result.count <= MAX_STATES
    assert sum(result.summary.source.values()) == pytest.approx(1)
