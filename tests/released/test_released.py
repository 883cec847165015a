"""What a release wrote opens whole. The archives are never written again."""

import contextlib
import csv
import json
import subprocess
import tarfile
from pathlib import Path

import httpx
import numpy as np
import pytest
from click.testing import CliRunner

from bumpless.cli import main
from tests.support.postgres import programs
from tests.support.server import Server

RELEASE = Path(__file__).with_name("0.1.0")


def unpacked(name, folder):
    with tarfile.open(RELEASE / f"{name}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    return folder


@contextlib.contextmanager
def serving(folder, **settings):
    told = json.loads((folder / "told.json").read_text())
    server = Server(folder / "heater", folder / "data", "--caller-clock", admin_key=None, **settings)
    server.key = told["admin_key"]
    try:
        server.start().drain()
        yield server, told
    finally:
        server.kill()
    assert "Traceback" not in server.log, server.log


def check_whole(server, told):
    exchanges = told["exchanges"]
    logged = server.get("/decisions", order="oldest")["decisions"]
    shown = "id", "action", "source", "version", "reasons"
    assert [[row[key] for key in shown] for row in logged] == [[e["answer"][key] for key in shown] for e in exchanges]
    assert [row["reward"] for row in logged[:-3]] == [each["request"]["reward"] for each in exchanges[3:]]
    assert [bool(row["shadow"]) for row in logged[11:13]] == [True, False]
    assert server.get("/log/verify")["ok"]
    replayed = server.get("/log/replay")
    assert (replayed["replayed"], replayed["different"], replayed["failed"]) == (len(exchanges), 0, 0)

    def status(key):
        return httpx.get(f"{server.url}/plants/heater/limits", headers={"Authorization": f"Bearer {key}"}).status_code

    assert {name: status(key) for name, key in told["keys"].items()} == {"kept": 200, "revoked": 401}
    assert server.get("/policies/heater-v1")["stage"] == "live"
    assert following(server, exchanges[-2])["source"] == "safe"


def following(server, exchange, **state):
    request = exchange["request"]
    return server.act(request["device"], request["state"] | state, time=request["time"] + 10)


def test_a_data_folder_left_at_a_kill(tmp_path):
    with serving(unpacked("killed", tmp_path)) as (server, told):
        check_whole(server, told)
        last = told["exchanges"][-3]
        assert server.post("/act", last["request"]) == last["answer"]  # a retry, across the upgrade
        after = following(server, last, target=20)
        assert after["action"]["power"] == pytest.approx(last["answer"]["action"]["power"] - 20)


def test_a_postgres_dump(tmp_path, postgres):
    folder, url = unpacked("postgres", tmp_path), postgres.new_database()
    restore = [programs() / "psql", "--quiet", "--set=ON_ERROR_STOP=1", "--file", folder / "dump.sql", url]
    subprocess.run(restore, check=True, capture_output=True)
    with serving(folder, database_url=url) as (server, told):
        check_whole(server, told)


@pytest.fixture(params=["simulator", "logs"])
def bumpless(request, tmp_path, monkeypatch):
    """Runs a command beside a finished run and a stopped one, and gives its JSON."""
    monkeypatch.chdir(unpacked("runs", tmp_path) / request.param)

    def run(*arguments):
        done = CliRunner().invoke(main, [*arguments, "--json"], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    return run


def log_of(run):
    with Path("logs", run, "log.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_stopped_run_goes_on_from_where_it_was(bumpless):
    before = log_of("run-2")
    bumpless("train", "train.yaml", "--resume")
    resumed, unbroken = log_of("run-2"), log_of("run-1")
    assert Path("heater-v2/actor.onnx").is_file()
    assert [{key: row[key] for key in before[0]} for row in resumed[: len(before)]] == before
    assert [row["step"] for row in resumed] == [row["step"] for row in unbroken]
    # Fresh critics would start at the first row's loss.
    losses = [float(log[len(before) + 1]["critic_1_loss"]) for log in (resumed, unbroken)]
    assert abs(np.log(losses[0] / losses[1])) < 1


def test_a_finished_run_is_evaluated_and_trained_on_from(bumpless):
    assert bumpless("evaluate", "heater-v1", "--episodes", "2")
    bumpless("train", "train.yaml", "--set", "start_from=heater-v1", "--set", "steps=200")
    assert json.loads(Path("heater-v2/manifest.json").read_text())["training"]["config"]["hidden_sizes"] == [8, 8]
