"""A categorical signal, from the plant file through `/act` and the audit to the log that is learned from."""

import numpy as np
import pytest
from click.testing import CliRunner

from bumpless.audit.expectations import judge_expectations
from bumpless.bundle import load_bundle
from bumpless.cli import main
from bumpless.control.controller import Controller
from bumpless.control.monitor import Monitor
from bumpless.control.reading import trusted
from bumpless.control.types import Inputs
from bumpless.errors import BumplessError
from bumpless.plant import Limits, parse_plant
from bumpless.trainer.logs import LogsSection, load_logs
from tests.support.plants import write_plant, write_version
from tests.support.policies import Graph, bundle_of

PUMP = """\
plant: pump
period_s: 10
state:
  flow: {min: 0, max: 100}
  mode: {values: [eco, boost, off, 7]}
action:
  speed: {min: 0, max: 100, safe: 0}
interlocks:
  - name: idle
    when: {mode: {is: [off, 7]}}
    then: {speed: {max: 5}}
fallback:
  speed: {rules: [{when: {mode: {is: boost}}, set: 80}, {set: 30}]}
"""


def fast_in_boost():
    """90 at position 1, and 10 at the others."""
    graph = Graph(state=2)
    mode = graph.MatMul("state", [[0], [1]])
    peak = graph.Sub(graph.Clip(mode, 0, 1), graph.Clip(graph.Sub(mode, 1), 0, 1))
    return graph.model(action=graph.Add(graph.Mul(peak, 80), 10))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("is: boost", "is: turbo", "`mode` is never `turbo`, only: eco, boost, off, 7"),
        ("is: boost", "above: 1", "`mode` has `values`, so it takes `is`"),
        ("{mode: {is: boost}}", "{flow: {is: 3}}", "`flow` has no `values`"),
        ("[eco, boost", "[eco, ECO, boost", "spellings of one value"),
        ("{values:", "{min: 0, values:", "has no `min` or `max`"),
        ("{max: 5}", "{max: {signal: mode}}", "a number is needed here"),
    ],
)
def test_contradictions_are_refused(old, new, cause):
    with pytest.raises(BumplessError) as error:
        parse_plant(PUMP.replace(old, new))
    assert cause in str(error.value)


def test_a_value_is_known_by_its_name_and_never_by_its_position():
    limits = Limits.model_validate(parse_plant(PUMP).model_dump(mode="json", include=set(Limits.model_fields)))
    sent = [" Boost", False, 7.0, "7", {"value": "eco"}, 1, "turbo", None, ["eco"]]
    np.testing.assert_equal([trusted(each, limits.state["mode"], 0) for each in sent], [1, 2, 3, 3, 0, *[np.nan] * 4])
    assert limits.interlocks[0].when["mode"].positions == (2, 3)


def test_a_missing_value_is_imputed_as_the_last_one():
    controller = Controller(parse_plant(PUMP.replace("7]}\n", "7], impute: true}\n", 1)))
    _, memory = controller.decide(Inputs(np.array([[5.0, 1]])), controller.fresh_memory())
    assert controller.decide(Inputs(np.array([[5, np.nan]])), memory)[0].state.tolist() == [[5, 1]]


def test_the_monitor_knows_what_goes_with_each_value_and_lets_a_mode_stand_still():
    random = np.random.default_rng(0)
    mode = np.repeat(random.choice([0, 1, 3], 60, p=[0.6, 0.37, 0.03]), 20)
    normal = np.column_stack([10 * (mode == 1) + random.normal(size=len(mode)), mode])
    monitor = Monitor.from_json(Monitor.fit([normal], ["flow", "mode"], parse_plant(PUMP).categories).to_json())

    def worst(flow, mode):
        rows = np.column_stack([flow + random.normal(size=150), np.full(150, mode)])
        return max(verdict.score.item() for verdict in monitor.follow(rows))

    assert max(worst(0, 0), worst(10, 1), worst(0, 3)) < 1
    assert min(worst(10, 0), worst(0, 2)) > 1


@pytest.mark.parametrize(("values", "verdict"), [("[eco, off]", "proved"), ("[eco, boost, 7]", "violated")])
def test_an_expectation_covers_just_the_values_that_it_names(tmp_path, values, verdict):
    plant = parse_plant(PUMP + "expect: [{name: slow, when: {mode: {is: %s}}, then: {speed: {max: 11}}}]" % values)  # noqa: UP031
    [finding] = judge_expectations(plant, bundle_of(tmp_path / "v1", plant, fast_in_boost(), examples=[[0, 0]]))
    assert finding.verdict == verdict
    assert verdict == "proved" or finding.counterexample["state"]["mode"] == "boost"


def test_a_version_does_not_fit_once_the_values_are_reordered(tmp_path):
    bundle = load_bundle(write_version(write_plant(tmp_path, PUMP), "v1", fast_in_boost()))
    with pytest.raises(BumplessError, match="knows these values of `mode`: eco, boost"):
        Controller(parse_plant(PUMP.replace("[eco, boost", "[boost, eco")), bundle)


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    policies = tmp_path_factory.mktemp("policies")
    write_version(write_plant(policies / "pump", PUMP), "v1", fast_in_boost())
    server = serve_for_module(policies, "--caller-clock")
    server.promote("v1")
    return server


def test_the_audit_shows_what_act_does(server):
    grid = server.get("/audit", axis="mode", fix="flow:40")["grid"]
    assert grid["state"]["mode"] == ["eco", "boost", "off", "7"]
    answers = [server.act(mode, [40, mode], dry_run=True)["action"]["speed"] for mode in grid["state"]["mode"]]
    assert answers == grid["action"]["speed"] == [10, 90, 5, 5]
    assert set(server.get("/audit", fix="mode:Boost")["grid"]["action"]["speed"]) == {90}

    unknown = server.act("a", {"flow": 40, "mode": 1}, dry_run=True)
    assert (unknown["action"], unknown["reasons"][0]) == ({"speed": 0}, "invalid:mode")


def test_the_decision_log_is_learned_from_as_it_was_applied(server, tmp_path, monkeypatch):
    def act(step, mode, **fields):
        return server.act("p1", {"flow": step, "mode": mode}, time=1_700_000_000 + 10 * step, **fields)

    act(0, "eco")
    late = act(1, "boost", reward=-1)
    act(2, "boost", applied={"speed": 55})
    act(3, "eco", applied=[60], baseline={"speed": 12}, reward=-3)
    act(4, "eco", applied=999, reward=-4)
    act(5, {"value": "eco", "good": False}, reward=-5)
    server.post("/outcomes", [{"id": late["id"], "reward": -2}])
    server.drain()

    monkeypatch.setenv("BUMPLESS_KEY", server.key)
    monkeypatch.setenv("BUMPLESS_URL", server.url)
    exports = [str(tmp_path / f"log.{kind}") for kind in ("csv", "parquet", "jsonl")]
    for path in exports:
        result = CliRunner().invoke(main, ["log", "export", "--url", server.url, "--out", path])
        assert result.exit_code == 0, result.output
    logs = load_logs(LogsSection(files=[f"{server.url}?device=p1", *exports]), parse_plant(PUMP))

    assert len(logs.episodes) == 4
    for episode in logs.episodes:
        assert episode.states.tolist() == [[0, 0], [1, 1], [2, 1], [3, 0], [4, 0]]
        assert episode.actions[:, 0].tolist() == [10, 55, 60, 10]
        np.testing.assert_equal(episode.baseline[:, 0], [np.nan, np.nan, np.nan, 12])
        assert episode.rewards.tolist() == [-1, -2, -3, -4]
    assert logs.account.dropped == {"`mode` has no good value in this period": 4}

    result = CliRunner().invoke(main, ["init", exports[0], "--out", tmp_path / "pump"])
    assert "State: flow, mode\nActions: speed" in result.output


def test_decisions_at_the_panel_are_not_learned_from(server, monkeypatch):
    for step in range(7):
        at_the_panel = {"local": True, "applied": 40} if step in (2, 3) else {}
        server.act("p2", {"flow": step, "mode": "eco"}, time=1_700_000_000 + 10 * step, **at_the_panel)
    server.drain()
    monkeypatch.setenv("BUMPLESS_KEY", server.key)
    monkeypatch.setenv("BUMPLESS_URL", server.url)
    logs = load_logs(LogsSection(files=f"{server.url}?device=p2"), parse_plant(PUMP))
    assert [each.states[:, 0].tolist() for each in logs.episodes] == [[0, 1, 2], [4, 5, 6]]
