"""`GET /audit` on a real service."""

import asyncio
import csv
import io
import json
import subprocess
import sys

import httpx
import numpy as np
import pytest

from bumpless.app.audit.routes import Queue
from bumpless.errors import UnavailableError
from tests.support.policies import HEATER, bundle_of, heater, proportional

RULE = {"name": "off-when-hot", "when": {"temperature": {"above": 72}}, "then": {"power": {"max": 5}}}
PID = {"power": {"pid": {"measure": "temperature", "target": "target", "kp": 3, "ki": 0.1}}}


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    policies = tmp_path_factory.mktemp("policies")
    for name, changes in {"heater": {"expect": [RULE], "fallback": PID}, "bare": {}}.items():
        (policies / name).mkdir()
        (policies / name / "plant.yaml").write_text(json.dumps({**HEATER, "plant": name, **changes}))
    normal = np.random.default_rng(0).normal([45, 45], 4, (2000, 2))
    bundle_of(policies / "heater/good", heater(), proportional(), normal=normal)
    bundle_of(policies / "heater/reversed", heater(), proportional(gain=-10))
    server = serve_for_module(policies)
    server.promote("good")
    return server


def test_the_audit_shows_what_act_does(server):
    audit = server.get("/audit", version="good", axis=["temperature:-10:110:25", "target:20:70:6"])
    grid = audit["grid"]
    states = [dict(zip(grid["state"], values, strict=True)) for values in zip(*grid["state"].values(), strict=True)]
    requests = [{"plant": "heater", "device": f"new-{row}", "state": state} for row, state in enumerate(states)]
    decisions = server.post("/act/batch", {"requests": requests})["decisions"]

    assert audit["count"] == 150
    assert set(grid["source"]) == {"policy", "fallback", "safe"}
    assert grid["source"] == [each["source"] for each in decisions]
    assert grid["action"]["power"] == [each["action"]["power"] for each in decisions]
    assert [[*reasons, "no_history"] for reasons in grid["reasons"]] == [each["reasons"] for each in decisions]
    assert [(each["name"], each["verdict"]) for each in audit["expect"]] == [("off-when-hot", "proved")]


def test_the_live_version_is_the_default_and_a_plant_without_one_shows_its_fallback(server):
    assert server.get("/audit", plant="heater", rows=False)["version"] == "good"
    bare = server.get("/audit", plant="bare", rows=False)
    assert (bare["version"], bare["grid"], bare["summary"]["source"]["fallback"]) == (None, None, 1)


def test_a_version_is_compared_with_another(server):
    audit = server.get("/audit", version="reversed", against="good", axis="temperature:44:46:3", fix="target:45")
    assert audit["against"] == "good"
    assert audit["grid"]["action"] == {"power": [0, 0, 10]}
    assert audit["grid"]["against"]["action"] == {"power": [10, 0, 0]}
    assert audit["expect"][0]["counterexample"]["proposed"] == {"power": 100}


def test_csv(server):
    response = server.http.get(
        "/audit?version=reversed&axis=temperature:50:60:3&fix=target:50&against=fallback&format=csv"
    )
    rows = list(csv.DictReader(io.StringIO(response.text)))
    assert response.headers["content-type"].startswith("text/csv")
    assert [(row["state.temperature"], row["action.power"]) for row in rows] == [
        ("50.0", "0.0"),
        ("55.0", "50.0"),
        ("60.0", "100.0"),
    ]
    assert {row["against.source"] for row in rows} == {"fallback"}


def test_visited_states_come_from_the_log(server):
    for state in ([10, 30], {"target": 44, "temperature": {"value": "41"}}, {"temperature": "NaN", "target": 50}):
        server.act("lab", state, plant="heater")
    server.act("other", [20, 20], plant="heater")
    server.drain()
    audit = server.get("/audit", version="reversed", visited=2, device="lab")
    assert audit["layout"]["kind"] == "visited"
    assert audit["grid"]["state"] == {"temperature": [None, 41], "target": [50, 44]}


@pytest.mark.parametrize(
    ("query", "status", "cause"),
    [
        ("", 422, "heater"),
        ("version=nope", 404, "good"),
        ("version=good&against=nope", 404, "nope"),
        ("version=good&plant=bare", 422, "not of `bare`"),
        ("plant=bare&against=good", 422, "not of `bare`"),
        ("version=good&axes=temperature", 422, "axes"),
        ("version=good&visited=5&axis=target", 422, "cannot have"),
        ("version=good&device=lab", 422, "need `visited`"),
        ("plant=bare&visited=5", 404, "no visited states"),
        ("version=good&visited=999999999", 413, "at most"),
        ("version=good&axis=temperature:9999&axis=target:9999", 413, "sample"),
        ("version=good&sample=1000000&format=csv", 413, "CSV"),
    ],
)
def test_a_refusal_names_its_cause(server, query, status, cause):
    response = server.http.get(f"/audit?{query}")
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert cause in response.json()["detail"]


def test_a_browser_gets_the_page_and_no_data_without_a_key(server):
    browser = {"Accept": "text/html,*/*;q=0.8"}
    response = httpx.get(f"{server.url}/audit?version=good&axis=target:5", headers=browser)
    assert (response.status_code, response.headers["location"]) == (303, "/console/audit?version=good&axis=target:5")
    assert httpx.get(f"{server.url}/audit?version=good&format=json", headers=browser).status_code == 401


def test_the_route_loads_nothing_heavy():
    code = "import sys, bumpless.app.audit.routes; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"scipy", "plotly", "onnx", "duckdb", "sqlalchemy"} & set(loaded)


def test_only_so_many_audits_run_and_wait():
    async def crowd():
        queue, running = Queue(), set()

        async def audit(number):
            async with queue.turn():
                running.add(number)
                await asyncio.sleep(0)
                together = len(running)
                running.remove(number)
                return together

        return await asyncio.gather(*map(audit, range(17)), return_exceptions=True), await audit(17)

    (*admitted, refused), afterwards = asyncio.run(crowd())
    assert (max(admitted), type(refused), afterwards) == (2, UnavailableError, 1)
