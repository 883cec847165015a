"""A backup taken while the service decides, brought back somewhere else."""

import json
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from click.testing import CliRunner

from bumpless.cli import main
from tests.support.plants import oven
from tests.support.postgres import programs, query
from tests.support.server import Server, run_bumpless
from tests.support.waiting import repeating
from tests.support.watched import SCORCHING, WATCHED, WELL, Oven

PROJECT = Path(__file__).parents[2]


def refusal(*words, database_url=None):
    done = CliRunner().invoke(main, list(map(str, words)), env={"BUMPLESS_DATABASE_URL": database_url})
    assert done.exit_code == 1, done.output
    return done.output


def succeed(*words, database_url=None):
    """In a process of its own, since a restore holds the database's lock until it ends."""
    done = run_bumpless(*words, BUMPLESS_DATABASE_URL=database_url)
    assert done.returncode == 0, done.stderr
    return done.stdout


def status_with(server, key):
    return httpx.get(f"{server.url}/plants", headers={"Authorization": f"Bearer {key}"}).status_code


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def taken(request, tmp_path_factory):
    """The service goes on after the backup: a key is revoked, a device stopped, and another moved."""
    folder = tmp_path_factory.mktemp("backup")
    new_database = request.getfixturevalue("postgres").new_database if request.param == "postgres" else lambda: None
    url = new_database()
    server = Server(oven(folder / "oven", WATCHED), folder / "data", "--caller-clock", database_url=url)
    try:
        server.start().promote("oven-v2")
        keys = {name: server.post("/keys", {"name": name, "role": "view"})["key"] for name in ("earlier", "later")}
        server.call("DELETE", "/keys/earlier")
        server.set_mode("oven", "stop", device="stopped")
        held, moved, busy = Oven(server, "held"), Oven(server, "moved"), Oven(server, "busy")
        held.run(SCORCHING), moved.run(WELL, applied=0), busy.run(WELL)
        with repeating(lambda: busy.run(WELL, reward=1)["id"]) as answered:
            first = moved.run(WELL)
            succeed("backup", folder / "backup.zip", "--data", server.data, database_url=url)
        server.call("DELETE", "/keys/later")
        moved.run(WELL, 3)
    finally:
        server.stop()
    return SimpleNamespace(**locals(), file=folder / "backup.zip")


def test_a_restore_brings_all_back_and_says_what_may_be_out_of_date(taken, tmp_path):
    url = taken.new_database()
    said = succeed("restore", taken.file, "--data", tmp_path / "data", "--policies", tmp_path / "new", database_url=url)
    assert "even if they were revoked since" in said
    assert [name in said.split() for name in ("earlier", "later", "oven-v2", "stopped:stop")] == [0, 1, 1, 1]
    assert taken.file.stat().st_mode & 0o077 == 0

    server = Server(tmp_path / "new", tmp_path / "data", "--caller-clock", database_url=url)
    try:
        server.start().drain()
        logged = [
            each["id"] for each in server.get("/decisions", device="busy", order="oldest", limit=9999)["decisions"]
        ]
        assert 1 < len(logged) <= len(taken.answered) + 1
        assert logged[1:] == taken.answered[: len(logged) - 1]
        assert server.get("/log/verify")["ok"]
        assert [status_with(server, key) for key in taken.keys.values()] == [401, 200]
        assert [server.act(name, WELL, time=900)["source"] for name in ("stopped", "held")] == ["safe", "safe"]
        assert server.get("/plants/oven/alarms", history=True)["alarms"][0]["holding"]

        told, following = (server.act("moved", WELL, time=time) for time in (900, 910))
        assert (told["source"], "no_history" in told["reasons"], following["source"]) == ("fallback", True, "policy")
        assert told["action"] == pytest.approx(taken.first["action"])
        assert server.get("/log/replay")["different"] == 0

        assert "from a backup of" in server.get("/plants")["problems"]["restore"]
        environment = {"BUMPLESS_URL": server.url, "BUMPLESS_KEY": server.key}
        assert CliRunner().invoke(main, ["confirm-restore"], env=environment).exit_code == 0
        assert server.get("/plants")["problems"] == {}
    finally:
        server.kill()
    assert "Traceback" not in server.log


def test_nothing_is_overwritten_and_a_wrong_database_is_named(taken, tmp_path, postgres):
    other_kind = None if taken.url else postgres.new_database()
    assert "is not empty" in refusal("restore", taken.file, "--data", taken.server.data, database_url=taken.url)
    assert "BUMPLESS_DATABASE_URL" in refusal("restore", taken.file, "--data", tmp_path, database_url=other_kind)
    backup = "backup", tmp_path / "b.zip", "--data", taken.server.data
    assert "set BUMPLESS_DATABASE_URL as the service has it" in refusal(*backup, database_url=other_kind)
    assert "not a service's data folder" in refusal("backup", tmp_path / "b.zip", "--data", tmp_path)
    if taken.url:
        assert "restore into an empty one" in refusal("restore", taken.file, "--data", tmp_path, database_url=taken.url)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("taken", ["sqlite"], indirect=True)
def test_a_damaged_backup_restores_nothing(taken, tmp_path):
    whole, file, data = taken.file.read_bytes(), tmp_path / "damaged.zip", tmp_path / "data"
    with zipfile.ZipFile(taken.file) as archive:
        at = archive.getinfo("data/journal.db").header_offset + 200
    for content in (b"", whole[: len(whole) // 2], whole[:at] + bytes(20) + whole[at + 20 :]):
        file.write_bytes(content)
        assert "is damaged, or is no backup" in refusal("restore", file, "--data", data)
        assert list(data.glob("*")) == []


@pytest.mark.parametrize("kind", ["killed", "postgres"])
def test_what_the_last_release_left_is_backed_up_and_restored_with_new_keys(kind, tmp_path, postgres):
    with tarfile.open(PROJECT / f"tests/released/0.1.0/{kind}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    old, new = (postgres.new_database(), postgres.new_database()) if kind == "postgres" else (None, None)
    if old:
        subprocess.run([programs() / "psql", "--file", tmp_path / "dump.sql", old], check=True, capture_output=True)
        (tmp_path / "data").mkdir()  # the archive has no data folder, so its journal is made from the database
        with closing(sqlite3.connect(tmp_path / "data/journal.db")) as journal, journal:
            journal.execute("CREATE TABLE events (id INTEGER PRIMARY KEY, event BLOB)")
            rows = query(old, "SELECT id, CAST(to_jsonb(events) - 'time' AS text) FROM events")
            journal.executemany("INSERT INTO events VALUES (?, ?)", rows)
    told, file, data = json.loads((tmp_path / "told.json").read_text()), tmp_path / "b.zip", tmp_path / "restored"
    succeed("backup", file, "--data", tmp_path / "data", database_url=old)
    succeed("restore", file, "--data", data, "--policies", tmp_path / "heater", "--new-keys", database_url=new)

    server = Server(tmp_path / "heater", data, "--caller-clock", admin_key=None, database_url=new)
    server.key = json.loads((data / "keys.json").read_text())["admin"]
    try:
        server.start().drain()
        assert status_with(server, told["admin_key"]) == 401
        assert len(server.get("/decisions")["decisions"]) == len(told["exchanges"])
    finally:
        server.kill()


def test_no_service_starts_on_half_a_restore(tmp_path):
    (tmp_path / "data/restoring").mkdir(parents=True)
    done = run_bumpless("serve", oven(tmp_path / "oven"), "--data", tmp_path / "data", "--port", 0)
    assert (done.returncode, "restore" in done.stderr) == (1, True)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    unit = (PROJECT / "deploy/bumpless.service").read_text().replace("/opt/bumpless/bin/bumpless", sys.executable)
    (tmp_path / "bumpless.service").write_text(unit)
    done = subprocess.run(["systemd-analyze", "verify", tmp_path / "bumpless.service"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
