"""`bumpless audit` and its report."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright

from bumpless.cli import main
from bumpless.plant import Plant
from tests.support.policies import HEATER, Graph, bundle_of, heater, proportional

RULE = {"name": "off-when-hot", "when": {"temperature": {"above": 72}}, "then": {"power": {"max": 5}}}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plant.yaml").write_text(json.dumps({**HEATER, "expect": [RULE]}))
    bundle_of(tmp_path / "good", heater(), proportional())
    bundle_of(tmp_path / "reversed", heater(), proportional(gain=-10))
    return tmp_path


def audit(*arguments):
    return CliRunner().invoke(main, ["audit", *arguments], catch_exceptions=False)


def test_a_good_bundle_passes(folder):
    result = audit("good")
    assert result.exit_code == 0
    assert "proved    off-when-hot" in result.stdout
    assert "No expectation found violated" in (folder / "good-audit.html").read_text()


def test_a_violation_fails_the_command_and_is_still_reported(folder):
    result = audit("reversed", "--json", "--against", "good", "--axis", "temperature:5", "--out", "reports/r.html")
    report = json.loads(result.stdout)
    assert result.exit_code == 3
    assert (report["count"], report["against"], report["expect"][0]["verdict"]) == (5, "good", "violated")
    assert "1 of 1 expectations violated" in (folder / "reports/r.html").read_text()


def test_states_from_a_table(folder):
    (folder / "log.csv").write_text("Target;note;temperature\n50;a;45,5\n50;b;\n")
    grid = json.loads(audit("good", "--states", "log.csv", "--json").stdout)["grid"]
    assert (grid["action"], grid["source"]) == ({"power": [45, 0]}, ["policy", "fallback"])


def test_a_missing_plant_file_is_named(folder):
    (folder / "plant.yaml").unlink()
    result = audit("good")
    assert (result.exit_code, "--plant" in result.stderr) == (1, True)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_draws_with_no_network_and_names_stay_text(tmp_path):
    odd = "</script><b>%{x}&amp;"
    state = {odd: {"min": 0, "max": 100, "unit": "<i>"}, "target": HEATER["state"]["target"]}
    rule = {"name": odd, "rises": {"action": "power", "with": odd}}
    definition = {**HEATER, "state": state, "interlocks": [], "expect": [rule]}
    (tmp_path / "plant.yaml").write_text(json.dumps(definition))
    normal = np.random.default_rng(0).normal([45, 45], 4, (2000, 2))
    bundle_of(tmp_path / "v1", Plant.model_validate(definition), proportional(), normal=normal)
    report = tmp_path / "report.html"
    audit(str(tmp_path / "v1"), "--against", "fallback", "--out", str(report))

    with sync_playwright() as playwright:
        page, requests, errors = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(report.as_uri())
        page.locator(".xtitle").nth(5).wait_for()
        assert page.locator(".xtitle").first.text_content() == f"{odd} (<i>)"
        assert page.locator("td").first.text_content() == odd
        assert (requests, errors) == ([report.as_uri()], [])


@pytest.fixture
def narrow(tmp_path, monkeypatch):
    """Six signals that move together, in a small part of their ranges."""
    monkeypatch.chdir(tmp_path)
    state = {f"s{number}": {"min": 0, "max": 100} for number in range(6)}
    definition = {**HEATER, "state": state, "interlocks": []}
    (tmp_path / "plant.yaml").write_text(json.dumps(definition))
    random, graph = np.random.default_rng(0), Graph(state=6)
    normal = random.normal(40, 4, (2000, 1)) + random.normal(0, 0.5, (2000, 6))
    model = graph.model(action=graph.MatMul("state", np.full((6, 1), 0.1)))
    bundle_of(tmp_path / "v1", Plant.model_validate(definition), model, normal=normal, examples=normal)
    return lambda *options: json.loads(audit("v1", "--json", *options).stdout)


def test_by_default_it_looks_mostly_where_the_policy_acts(narrow):
    assert narrow("--others", "swept")["summary"]["source"]["policy"] < 0.01
    found = narrow()
    assert (found["count"], found["layout"]["focused"]) == (4096, True)
    assert found["summary"]["source"]["policy"] == pytest.approx(0.8, abs=0.02)
    states = np.array(found["grid"]["state"]["s0"])
    acting = states[np.array(found["grid"]["source"]) == "policy"]
    assert (acting.min() < 30, acting.max() > 50, len(set(acting)) > 3000) == (True, True, True)
    assert (states.min() < 1, states.max() > 99) == (True, True)


def test_a_focus_narrows_the_axes_that_were_asked_for(narrow):
    [whole], [narrowed] = (narrow("--axis", "s0:21", *more)["layout"]["axes"] for more in ([], ["--focus"]))
    assert (whole["low"], whole["high"], narrowed["count"]) == (0, 100, 21)
    assert 30 < narrowed["low"] < narrowed["high"] < 50


def test_the_rule_that_a_trained_bundle_takes_from_its_pid_is_reported(folder):
    definition = {**HEATER, "fallback": {"power": {"pid": {"measure": "temperature", "target": "target", "kp": 4}}}}
    (folder / "plant.yaml").write_text(json.dumps(definition))
    bundle_of(folder / "trained", Plant.model_validate(definition), proportional(gain=-10), trained=True)
    result = audit("trained")
    assert (result.exit_code, "violated  power falls as its PID does" in result.stdout) == (3, True)
    assert "power falls with temperature" in (folder / "trained-audit.html").read_text()
