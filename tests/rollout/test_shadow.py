"""A candidate in shadow is compared with what was sent, and changes none of it."""

import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from bumpless.app.decisions import rerun
from bumpless.app.decisions.record import Record
from bumpless.app.decisions.rerun import StoredControllers
from bumpless.app.rollout.metrics import StageMetrics
from bumpless.app.rollout.reader import ShadowComparison
from bumpless.app.rollout.stages import Rollout, Stage
from bumpless.app.store import Store
from bumpless.bundle.archive import sha256
from bumpless.plant import parse_plant
from tests.support.fleet import SHORT_BLOCKS
from tests.support.plants import OVEN, failing_at, linear_model, oven, zipped

PUMP = b"""\
plant: pump
period_s: 10
state: {flow: {min: 0, max: 100}, mode: {values: [eco, boost]}}
action: {speed: {min: 0, max: 100, safe: 0}}
fallback: {speed: {constant: 30}}
"""


def test_shadow_shows_where_the_two_differ(fleet):
    plant = fleet("differs").with_versions().with_devices(16)
    plant.upload("new", linear_model([1, 0], 10))
    plant.promote("new", shadow=True)
    answers = plant.run(2, fields=lambda device: {"state": [40 + int(device[1:]), 50]})
    assert {(answer["version"], answer["action"]["power"]) for answer in answers} == {("differs-old", 50)}

    found = plant.evidence(lambda evidence: evidence["shadow"]["decisions"] == 32)["shadow"]
    assert found["differing"] == 28
    assert found["actions"] == {"power": {"mean": 7.5, "largest": 15}}
    assert [each["device"] for each in found["largest"]] == [f"d{number}" for number in range(15, 5, -1)]
    worst = found["largest"][0]
    assert (worst["state"]["temperature"], worst["sent"], worst["shadow"]) == (55, {"power": 50}, {"power": 65})
    assert plant.server.get(f"/decisions/{worst['decision']}")["shadow"]["action"] == {"power": 65}


def test_a_disagreement_names_a_category(tmp_path):
    plant = parse_plant(PUMP)
    stage = Stage("pump", "hash", Rollout(candidate="new"), plant.rollout, plant.period_s)
    request = '{"device": "d", "state": {"flow": null, "mode": "boost"}}'
    row = SimpleNamespace(id="0" * 32, device="d", request=request, clock=0.0, reasons="[]", action={"speed": 30})
    row.shadow = {"source": "policy", "reasons": [], "action": {"speed": 90}}
    compared = ShadowComparison(stage, plant)
    compared.add(row)
    with closing(StageMetrics(stage, tmp_path)) as metrics:
        assert compared.evidence(metrics).shadow.largest[0].state == {"flow": None, "mode": "boost"}


def test_a_failing_shadow_changes_no_answer_and_stays_in_shadow(fleet):
    plant = fleet("failing", f"rollout: {{by: time, {SHORT_BLOCKS}}}").with_versions().with_devices(2)
    plant.upload("new", failing_at(45))
    plant.promote("new", auto=True)
    answers = plant.run(16, plant.earning())
    assert {(each["source"], each["action"]["power"]) for each in answers} == {("policy", 50)}
    assert not any("policy_error" in each["reasons"] for each in answers)
    plant.evidence(lambda evidence: evidence["shadow"]["decisions"] == 32)
    assert len(plant.lacks("would fail", "in 100% of decisions")["lacking"]) == 1
    assert plant.stage("new") == "shadow"


def test_a_slow_shadow_is_cut_short(tmp_path, monkeypatch):
    """Shadows run after the answer, at shipping. What they could hold up is the log."""
    store = Store(tmp_path / "files")
    files = OVEN.encode(), zipped(oven(tmp_path / "oven") / "oven-v2")
    plant, bundle = map(sha256, files)
    for content in files:
        store.write(sha256(content), content)
    blank = dict.fromkeys(Record.__struct_fields__)
    fixed = {
        "plant": "oven",
        "plant_hash": plant,
        "shadow_version": "oven-v2",
        "mode": "auto",
        "clock": 0.0,
        "reasons": [],
    }
    memory = store.controller(plant, None).fresh_memory().plant_part().astype(np.float64).tobytes()
    fixed |= {"request": b'{"device": "d", "state": [45, 50]}', "elapsed_s": 10.0, "memory_before": memory}
    records = [Record(**blank | fixed | {"id": str(n), "device": "d"}) for n in range(10)]  # a call each

    seconds = iter(np.arange(100) * rerun.SHADOW_BUDGET_S / 2.5)
    monkeypatch.setattr(time, "thread_time", lambda: next(seconds))
    found = dict(rerun.run_shadows(records, StoredControllers(store, {"oven-v2": bundle})))
    assert found["0"]["action"] == {"power": pytest.approx(70)}
    assert "9" not in found
