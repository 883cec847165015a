"""The database as users have it: pooled, shared, far away, restored from a backup, damaged, or short of room."""

import secrets
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from onnx import helper

from bumpless.app.database.connection import UnusableDatabaseError, engine_for, longest_connect_s, writing
from bumpless.app.database.migration import migrate
from tests.support.plants import onnx_model, write_version
from tests.support.postgres import Postgres, query
from tests.support.relay import Relay
from tests.support.waiting import eventually

STATE = [40, 50]
TABLES = ["decisions", "spans", "outcomes", "writers", "events", "files"]


def count(url, table="decisions"):
    return query(url, f"SELECT count(*) FROM {table}")[0][0]


def gaps(server):
    return [(gap["kind"], gap["first_seq"], gap["last_seq"]) for gap in server.get("/log/verify")["gaps"]]


def problems(server):
    return server.get("/plants")["problems"]


def plain_role(url):
    """A new role that may only connect, and the URL for it."""
    role = f"role_{secrets.token_hex(4)}"
    query(url, f"CREATE ROLE {role} LOGIN; REVOKE TEMP ON DATABASE {url.rpartition('/')[2]} FROM public")
    return role, url.replace("//bumpless@", f"//{role}@")


def refusal(url):
    with pytest.raises(UnusableDatabaseError) as refused:
        migrate(url)
    engine_for(url).dispose()
    return str(refused.value)


def counting_model():
    """Its action is the number of steps that it has made."""
    nodes = [
        helper.make_node("Add", ["memory", "one"], ["next_memory"]),
        helper.make_node("Gemm", ["state", "zeros", "next_memory"], ["action"]),
    ]
    shapes = {"state": ["n", 2], "memory": ["n", 1]}, {"action": ["n", 1], "next_memory": ["n", 1]}
    return onnx_model(nodes, *shapes, one=[1], zeros=[[0], [0]])


def test_behind_pgbouncer_without_temp_and_beside_another_alembic_application(serve, plant, postgres):
    direct = postgres.new_database()
    role, url = plain_role(direct)
    query(direct, f"GRANT CREATE ON SCHEMA public TO {role}")
    query(direct, "CREATE TABLE alembic_version AS SELECT 'f3a9c1' AS version_num")
    with postgres.pooler(role) as port:
        url = url.replace(f":{postgres.port}/", f":{port}/")
        server = serve(plant, database_url=url)
        for step in range(8):  # more than it takes for a driver to prepare statements
            server.act("d", STATE, reward=step)
            assert len(server.get("/decisions")["decisions"]) == step + 1
        assert query(direct, "SELECT sum(reward) FROM outcomes") == [(28,)]

        code = f"from bumpless.app.database.claim import claim; claim({url!r}, False)"
        second = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        assert "another Bumpless service is using this database" in second.stderr
        holder = "SELECT backend_xmin FROM pg_stat_activity JOIN pg_locks USING (pid) WHERE locktype = 'advisory'"
        assert query(direct, f"{holder} AND usename = %s", role) == [(None,)]  # vacuum need not wait for it
        assert server.get("/log/verify")["ok"]
        assert "database" not in server.log
        server.kill()
        assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert query(direct, "SELECT * FROM alembic_version") == [("f3a9c1",)]


def test_a_database_that_would_fail_later_is_refused_at_the_start_with_its_cause(postgres):
    assert "encoding is LATIN1" in refusal(postgres.new_database("ENCODING LATIN1 TEMPLATE template0"))

    direct = postgres.new_database()
    role, url = plain_role(direct)
    assert f"GRANT CREATE ON SCHEMA public TO {role}" in refusal(url)
    query(direct, f"GRANT CREATE ON SCHEMA public TO {role}; CREATE TABLE events (title text)")
    assert "names that the log needs: events" in refusal(url)

    query(direct, "CREATE SCHEMA own")
    in_own_schema = "?options=-csearch_path%3Down"
    migrate(direct + in_own_schema)
    engine_for(direct + in_own_schema).dispose()
    query(direct, f"GRANT ALL ON SCHEMA own TO {role}")
    assert "must own it" in refusal(url + in_own_schema)


def test_a_database_with_no_encoding_holds_any_text(postgres):
    url = postgres.new_database("ENCODING SQL_ASCII TEMPLATE template0")
    migrate(url)
    with writing(url) as connection:
        connection.exec_driver_sql("INSERT INTO gaps VALUES (%s, 1, 1)", ("Ωven 🔥",))
        assert connection.exec_driver_sql("SELECT writer FROM gaps").scalar() == "Ωven 🔥"
    engine_for(url).dispose()


def test_a_host_that_hangs_is_passed_over_after_the_urls_own_time_out(postgres):
    with Relay(postgres.port) as hung:
        hung.hang()
        url = postgres.new_database().replace("@", f"@127.0.0.1:{hung.port},") + "?connect_timeout=3"
        started = time.monotonic()
        migrate(url)
        assert time.monotonic() - started >= 3
        assert longest_connect_s(url) == 6
        engine_for(url).dispose()


def test_a_spell_of_read_only_and_a_failover_lose_nothing_and_advance_no_shadow(serve, plant):
    write_version(plant, "oven-counting", counting_model())
    with Postgres(fsync="off") as first, Postgres(fsync="off") as second:
        one, other = first.url("postgres"), second.url("postgres")
        server = serve(plant, database_url=one.replace(f":{first.port}", f":{first.port},127.0.0.1:{second.port}"))

        def set_read_only(url, on):
            query(url, f"ALTER SYSTEM SET default_transaction_read_only = {on}")
            query(url, "SELECT pg_reload_conf()")
            eventually(lambda: query(url, "SHOW transaction_read_only") == [(on,)])

        def steps(number):
            for _ in range(number):
                server.act("d", STATE)

        server.promote("oven-counting", shadow=True)
        steps(2)
        server.drain()
        set_read_only(other, "on")
        set_read_only(one, "on")
        steps(3)
        eventually(lambda: "database" in problems(server))
        time.sleep(1)  # for shipping to be tried again
        set_read_only(one, "off")
        steps(2)
        server.drain()
        proposed = [
            each["shadow"]["proposed"]["power"] for each in server.get("/decisions", order="oldest")["decisions"]
        ]
        assert proposed == [1, 2, 3, 4, 5, 6, 7]

        set_read_only(one, "on")
        set_read_only(other, "off")
        steps(1)
        eventually(lambda: query(other, "SELECT to_regclass('decisions')") != [(None,)] and count(other) == 8)
        assert [count(other, table) for table in ("events", "files")] == [count(one, "events"), count(one, "files")]
        assert query(other, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == [(1,)]
        server.kill()


def test_a_restored_database_is_sent_what_it_lost_and_verify_tells_what_is_gone(serve, plant, postgres):
    url = postgres.new_database()
    server = serve(plant, database_url=url)
    server.post("/keys", {"name": "leaver", "role": "admin"})
    server.act("d", STATE)
    server.drain()
    eventually(lambda: query(url, "SELECT 1 FROM events WHERE subject = 'leaver'"))
    query(url, ";".join(f"CREATE TABLE backup_{name} AS TABLE {name}" for name in TABLES))

    def restore():
        """With no lost connection to give it away."""
        copies = (f"DELETE FROM {name}; INSERT INTO {name} TABLE backup_{name}" for name in TABLES)
        query(url, ";".join(["LOCK writers", *copies]))

    server.set_mode("oven", "stop", device="burnt")
    server.call("DELETE", "/keys/leaver")
    for _ in range(3):
        server.act("d", STATE, reward=1)
    assert server.get("/log/verify")["ok"]
    whole = [count(url, name) for name in TABLES]
    restore()
    assert (gaps(server), [count(url, name) for name in TABLES]) == ([], whole)
    assert "has lost what it had confirmed" in server.log

    server.options = ["--retention-days", 5 / 86_400]  # which also bounds how long the spool keeps what is shipped
    query(url, "CREATE RULE keep AS ON DELETE TO decisions DO INSTEAD NOTHING")
    server.restart().act("d", STATE)
    with closing(sqlite3.connect(server.data / "spool.db")) as spool:
        eventually(lambda: spool.execute("SELECT count(*) FROM batches").fetchone() == (1,))
    server.stop()
    query(url, "DROP RULE keep ON decisions")
    restore()
    server.options = []
    assert gaps(server.start()) == [("missing", 2, 4)]
    assert count(url, "events") == whole[TABLES.index("events")]


def test_a_backlog_crosses_a_slow_link_in_a_shipment_that_outlasts_the_usual_time_out(serve, plant, postgres):
    url = postgres.new_database()
    with Relay(postgres.port, bytes_per_s=250_000) as link:
        server = serve(plant, database_url=url.replace(f":{postgres.port}/", f":{link.port}/"))
        padded = {"temperature": 40, "target": 50, "note": "x" * 100_000}
        server.post("/act/batch", {"requests": [{"device": f"d{n}", "state": padded} for n in range(54)]})
        eventually(lambda: count(url) == 54, timeout_s=90)
        assert "database" not in server.log
        server.kill()


def test_verify_shows_damage_to_the_spool_and_a_damaged_sqlite_file_has_its_remedy(serve, plant):
    server = serve(plant)
    server.set_mode("oven", "stop", device="burnt")
    with closing(sqlite3.connect(server.data / "bumpless.db")) as another_writer:
        another_writer.execute("BEGIN IMMEDIATE")
        answers = [server.act("d", STATE) for _ in range(5)]
        server.kill()
    with closing(sqlite3.connect(server.data / "spool.db")) as spool, spool:
        for answer in answers[1], answers[4]:
            spool.execute(
                "UPDATE batches SET content = x'00ff00ff00ff00' WHERE instr(content, ?)", [answer["id"].encode()]
            )
    server.start().act("d", STATE)
    assert gaps(server) == [("damaged", 2, 2), ("damaged", 5, None)]
    assert len(server.get("/decisions")["decisions"]) == 4

    server.stop()
    for file in server.data.glob("bumpless.db*"):
        file.write_bytes(secrets.token_bytes(5000))
    assert server.start().act("burnt", STATE)["source"] == "safe"
    assert "bumpless.db is damaged" in eventually(lambda: problems(server).get("database"))
    assert "move that file away" in server.http.get("/log/verify").json()["detail"]
    server.stop()
    for file in server.data.glob("bumpless.db*"):
        file.unlink()
    assert len(server.start().get("/decisions")["decisions"]) == 5


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk takes root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_the_default_database_warns_leaves_room_for_control_and_can_be_emptied(small_disk, serve, plant):
    server = serve(plant)
    server.stop()
    server.data = small_disk / "data"
    server.start()
    padded = {"temperature": 40, "target": 50, "note": "x" * 3000}
    warned_with = None
    while "database" not in (found := problems(server)):
        answers = server.post("/act/batch", {"requests": [{"device": f"d{n}", "state": padded} for n in range(50)]})
        assert "unlogged" not in answers["decisions"][0]["reasons"]
        server.get("/decisions", limit=1)
        if "disk" in found and warned_with is None:
            warned_with = found["disk"], server.metric("bumpless_disk_left_seconds"), server.run("status").stdout
    assert "the log has room for less than ten minutes" in warned_with[0]
    assert 0 <= warned_with[1] < 600
    assert "At its recent growth, the log has room for" in warned_with[2]
    assert "to leave the rest of the disk to control" in found["database"]
    assert "unlogged" not in server.act("d", STATE)["reasons"]
    assert server.set_mode("oven", "stop", device="burnt")["saved"]
    report = server.get("/log/verify")
    assert (report["ok"], report["gaps"], report["blocked_by"]) == (False, [], found["database"])

    server.stop()
    (small_disk / "rest").write_bytes(bytes(shutil.disk_usage(small_disk).free))
    server.options = ["--retention-days", 1 / 86_400]
    server.start()
    eventually(lambda: shutil.disk_usage(small_disk).free > 5 << 20, timeout_s=60)
    (small_disk / "rest").unlink()  # what retention gave back may be no more than the database has to leave free
    eventually(lambda: server.get("/log/verify")["ok"])
    server.kill()
