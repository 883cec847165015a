"""The log as evidence: `bumpless log`, and retention."""

import csv
import io
import json
import time

import duckdb
import numpy as np
import pytest
from onnx import helper

from bumpless.control.monitor import Monitor
from tests.support.plants import onnx_model, oven, write_version
from tests.support.postgres import query
from tests.support.waiting import eventually

STEPS, DEVICES = 80, ["=HYPERLINK(1)", 'with "quotes", commas']


def smoothing_model():
    """Its action is its memory: a running mean of the temperature."""
    nodes = [
        helper.make_node("Gemm", ["state", "weights", "memory"], ["next_memory"], beta=0.9),
        helper.make_node("Identity", ["next_memory"], ["action"]),
    ]
    shapes = {"state": ["n", 2], "memory": ["n", 1]}, {"action": ["n", 1], "next_memory": ["n", 1]}
    return onnx_model(nodes, *shapes, weights=[[0.1], [0]])


@pytest.fixture(scope="module")
def url(postgres):
    return postgres.new_database()


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory, url):
    """Has logged a policy with memory and a monitor, through dead sensors and a restart."""
    rng, plant = np.random.default_rng(0), oven(tmp_path_factory.mktemp("oven"))
    monitor = Monitor.fit([rng.normal(45, 3, (2000, 2))], ["temperature", "target"])
    write_version(plant, "oven-smooth", smoothing_model(), monitor)
    server = serve_for_module(plant, "--caller-clock", database_url=url)
    server.promote("oven-smooth")
    for step in range(STEPS):
        states = rng.normal(45, 3, (2, 2)).tolist() if step % 20 else [[None, 45], [70, 25]]
        requests = [
            {"device": d, "state": s, "time": 10 * step, "reward": -1.5} for d, s in zip(DEVICES, states, strict=True)
        ]
        server.post("/act/batch", {"requests": requests})
        if step == 50:
            server.restart()
    server.drain()
    return server


@pytest.fixture
def tampering(server, url):
    query(url, "CREATE TABLE original AS SELECT * FROM decisions")
    yield lambda sql: query(url, sql)
    query(url, "DELETE FROM decisions; INSERT INTO decisions SELECT * FROM original; DROP TABLE original")


def test_verify_finds_no_gap_in_a_whole_log(server):
    result = server.run("log", "verify")
    assert (result.returncode, result.stdout) == (0, "160 decisions by 2 writers: no gap.\n")


def test_verify_finds_what_is_missing_at_the_start_the_middle_and_the_end_and_what_is_doubled(server, tampering):
    first = "writer = (SELECT writer FROM original ORDER BY id LIMIT 1)"
    tampering(f"DELETE FROM decisions WHERE {first} AND seq IN (1, 70, 71, 102)")
    tampering(f"UPDATE decisions SET seq = 80 WHERE {first} AND seq = 81")
    tampering(f"DELETE FROM decisions WHERE NOT {first}")
    result = server.run("log", "verify", "--json")
    gaps = sorted((gap["first_seq"], gap["last_seq"], gap["kind"]) for gap in json.loads(result.stdout)["gaps"])
    missing = [(*span, "missing") for span in [(1, 1), (1, 58), (70, 71), (81, 81), (102, 102)]]
    assert (result.returncode, gaps) == (1, sorted([*missing, (80, 80, "doubled")]))


def test_replay_reproduces_a_policy_with_memory_from_any_point(server):
    result = server.run("log", "replay")
    assert (result.returncode, result.stdout) == (0, "160 decisions replayed: 0 differ.\n")
    late = server.get("/decisions", limit=31)["decisions"][-1]
    for filters in ({"since": late["time"]}, {"source": "policy", "device": DEVICES[0]}):
        report = server.get("/log/replay", **filters)
        assert report["different"] == report["failed"] == 0 < report["replayed"] < 160
    policy = server.get("/decisions", source="policy")["decisions"][0]
    assert server.get(f"/decisions/{policy['id']}")["steps"]["wanted"] == pytest.approx(policy["proposed"])


def test_replay_finds_an_action_that_was_altered(server, tampering):
    ((altered,),) = tampering("""UPDATE decisions SET action = '{"power": 99}' WHERE seq = 77 RETURNING id""")
    result = server.run("log", "replay")
    assert result.returncode == 1
    assert "1 differ" in result.stdout
    assert altered.hex in result.stdout


def test_replay_shows_what_another_version_would_have_done(server):
    result = server.run("log", "replay", "--version", "oven-v2", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["replayed"]) == (0, 160)
    assert report["different"] > 100
    assert report["differences"][0]["replayed"]["action"] == {"power": 70}


def test_the_three_export_formats_agree(server, tmp_path):
    records = [json.loads(line) for line in server.run("log", "export", "--format", "jsonl").stdout.splitlines()]
    rows = list(csv.DictReader(io.StringIO(server.run("log", "export").stdout)))
    assert server.run("log", "export", "--out", tmp_path / "log.parquet").returncode == 0
    with duckdb.connect() as database:
        table = database.read_parquet(str(tmp_path / "log.parquet"))
        columns = table.select('id, device, "action.power", "state.temperature", reward').fetchall()

    assert len(records) == 160
    assert columns == [
        (r["id"], r["device"], r["action"]["power"], r["state"]["temperature"], r["reward"]) for r in records
    ]
    assert [(row["id"], float(row["action.power"])) for row in rows] == [(each[0], each[2]) for each in columns]
    assert [row["device"] for row in rows[:2]] == ["'=HYPERLINK(1)", DEVICES[1]]
    assert (rows[0]["reward"], rows[0]["state.temperature"]) == ("-1.5", "")


def test_retention_removes_old_decisions_and_leaves_no_gap(serve, plant):
    server = serve(plant)
    for _ in range(3):
        server.act("d", [40, 50], reward=1)
    time.sleep(3)
    assert len(server.get("/decisions")["decisions"]) == 3
    server.options = ["--retention-days", 3 / 86_400]
    server.restart()
    eventually(lambda: server.get("/decisions")["decisions"] == [])
    kept = server.act("d", [40, 50])
    assert [record["id"] for record in server.get("/decisions")["decisions"]] == [kept["id"]]
    report = server.get("/log/verify")
    assert report["ok"]
    assert report["expired"] + report["decisions"] == 4
