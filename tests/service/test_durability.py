"""Every answered decision is stored exactly once. Kills and outages under load are in `test_faults`."""

import itertools
import re
import shutil
import signal
import sqlite3
import sys
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager

import httpx
import psutil
import pytest

from tests.support.disks import full_disk
from tests.support.postgres import query
from tests.support.relay import Relay
from tests.support.server import BUMPLESS, Server, hung_spool
from tests.support.waiting import eventually

STATE = [40, 50]


@contextmanager
def load(server):
    """Callers that ask without pause and outlast restarts. Yields the answers so far."""
    answers, done = [], threading.Event()

    def call(name):
        with httpx.Client(base_url=server.url, headers={"Authorization": f"Bearer {server.key}"}) as http:
            for step in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
                try:
                    response = http.post("/act", json={"device": f"{name}-{step % 7}", "state": STATE, "reward": 1})
                except httpx.TransportError:
                    time.sleep(0.05)
                else:
                    answers.append(response.raise_for_status().json())

    callers = [threading.Thread(target=call, args=(name,)) for name in "abcdef"]
    for caller in callers:
        caller.start()
    try:
        yield answers
    finally:
        done.set()
        for caller in callers:
            caller.join()


def wait_for_more(answers, count=200):
    wanted = len(answers) + count
    eventually(lambda: len(answers) >= wanted)


def assert_stored_once(server, url, answers):
    server.drain()
    stored = query(url, "SELECT replace(id::text, '-', ''), action FROM decisions")
    counts, actions = Counter(row[0] for row in stored), dict(stored)
    assert all(counts[answer["id"]] == 1 and actions[answer["id"]] == answer["action"] for answer in answers)
    assert len({answer["id"] for answer in answers}) == len(answers)
    assert server.get("/log/verify")["ok"]


def test_a_termination_ships_all_and_leaves_no_process_behind(serve, plant, postgres):
    url = postgres.new_database()
    server = serve(plant, database_url=url)
    with load(server) as answers:
        wait_for_more(answers)
        workers = psutil.Process(server.process.pid).children()
        assert server.stop() == 0
    assert query(url, "SELECT count(*) FROM decisions") == [(len(answers),)]
    assert workers
    assert not any(worker.is_running() for worker in workers)


def test_orders_given_while_the_database_hangs_hold_through_a_restart_and_reach_it_later(serve, plant, postgres):
    url = postgres.new_database()
    with Relay(postgres.port) as relay:
        server = serve(plant, database_url=url.replace(f":{postgres.port}/", f":{relay.port}/"))
        server.promote("oven-v1")
        server.promote("oven-v2")
        answers = [server.act("d", STATE)]
        server.drain()  # and the spool still holds it at the next start, when it must not be shipped again
        relay.hang()
        server.post("/policies/oven-v2/rollback")
        server.set_mode("oven", "stop", device="halted")
        server.restart(signal.SIGKILL)
        answers += [server.act(device, STATE) for device in ("halted", "d")]
        assert [(each["source"], each["version"]) for each in answers[1:]] == [
            ("safe", "oven-v1"),
            ("policy", "oven-v1"),
        ]
        assert server.http.get("/readyz").status_code == 200
        assert "the database is not available" in server.http.get("/decisions").json()["detail"]
        relay.resume()
        assert_stored_once(server, url, answers)
    assert {"rollback", "stop"} <= {action for (action,) in query(url, "SELECT action FROM events")}


def test_a_sync_of_the_spool_comes_between_each_request_and_its_answer(serve, plant, tmp_path):
    trace = tmp_path / "trace"
    calls = "trace=fsync,fdatasync,read,write,writev,pwrite64"
    server = serve(plant, command=["strace", "-D", "-f", "-y", "--seccomp-bpf", "-e", calls, "-o", trace, *BUMPLESS])
    for _ in range(10):
        server.act("d", STATE)
    server.stop()

    story, syncing = "", set()
    for line in trace.read_text().splitlines():
        thread = line.split()[0]
        if re.search(r"sync\(\d+<.*spool\.db-wal>", line):
            syncing.add(thread)
        if thread in syncing and line.endswith("= 0"):
            syncing.remove(thread)
            story += "S"
        story += "Q" * ('"POST /act ' in line) + "A" * ('"HTTP/1.1 200' in line)
        story += "W" * bool(re.search(r"pwrite64\(\d+<.*spool\.db-wal>", line))
    exchanges = re.findall("Q[^QA]*A", story)
    assert len(exchanges) == 10
    assert all("WS" in exchange for exchange in exchanges), story


@pytest.mark.parametrize("fault", [hung_spool, full_disk])
def test_while_the_spool_fails_the_policy_stands_aside_and_nothing_is_lost(serve, plant, postgres, fault):
    url = postgres.new_database()
    server = serve(plant, "--caller-clock", database_url=url, PYTHONDONTWRITEBYTECODE=1)
    server.promote("oven-v2")
    clock = itertools.count(0, 10)

    def act():
        return server.act("d", [30, 50], time=next(clock))

    answers = [act()]
    with fault(server):
        answers += [act(), act()]
        assert [(each["source"], "unlogged" in each["reasons"]) for each in answers[1:]] == [("fallback", True)] * 2
        assert server.http.get("/readyz").status_code == 503
        assert server.http.post("/outcomes", json=[{"id": answers[0]["id"], "reward": 1}]).status_code == 503
        assert server.set_mode("oven", "stop", device="other")["saved"] == (fault is hung_spool)
        answers.append(server.act("other", STATE))
        assert answers[-1]["source"] == "safe"
    eventually(lambda: server.http.get("/readyz").is_success and not server.get("/plants")["problems"])
    answers.append(act())
    assert answers[-1]["source"] == "policy"
    assert_stored_once(server, url, answers)
    assert query(url, "SELECT count(*) FROM decisions") == [(len(answers),)]
    assert server.get("/log/replay")["different"] == 0
    assert server.restart(signal.SIGKILL).act("other", STATE)["source"] == "safe"


def test_records_that_overflow_the_buffer_leave_a_recorded_gap(serve, plant):
    server = serve(plant)
    server.act("d", STATE)
    padded = [
        {"device": f"d{n}", "state": {"temperature": 40, "target": 50, "note": "x" * 400_000}} for n in range(100)
    ]
    with hung_spool(server):
        for _ in range(2):
            server.post("/act/batch", {"requests": padded})
    eventually(lambda: server.http.get("/readyz").is_success)
    server.act("d", STATE)
    server.drain()
    report = server.get("/log/verify")
    assert [(gap["kind"], gap["first_seq"], gap["last_seq"]) for gap in report["gaps"]] == [("lost_unlogged", 102, 201)]
    assert (report["ok"], report["decisions"], server.metric("bumpless_records_lost_total")) == (False, 102, 100)


def test_a_second_service_refuses_to_start_on_the_same_database_or_data_folder(serve, plant, postgres, tmp_path):
    url = postgres.new_database()
    first = serve(plant, database_url=url)
    (tmp_path / "alias").symlink_to(first.data)
    for folder, cause in (("other", "is using this database"), ("alias", "is using the data folder")):
        second = Server(plant, tmp_path / folder, database_url=url)
        assert second.launch().wait(60) == 1
        assert cause in second.log


def test_the_database_restores_a_lost_data_folder(serve, plant, postgres):
    url = postgres.new_database()
    server = serve(plant, database_url=url)
    server.promote("oven-v2")
    server.set_mode("oven", "stop", device="halted")
    key = server.post("/keys", {"name": "plc", "role": "act"})["key"]
    server.stop()
    shutil.rmtree(server.data)
    shutil.rmtree(plant / "oven-v2")
    server.key = key
    server.start()
    assert (server.act("d", STATE)["action"], server.act("halted", STATE)["source"]) == ({"power": 70}, "safe")


def test_no_request_can_poison_a_shipment(serve, plant, postgres):
    url = postgres.new_database()
    server = serve(plant, database_url=url)
    bodies = [
        r'{"device": "a", "state": {"temperature": NaN, "\u0000": "\u0000", "target": -Infinity}}',
        '{"device": "\\\\.\\\\N\'\\"", "state": [1e999, "\\\\"],\r\n\t"reward": 1e308}\n\n',
        '{"device": "üñí 🔥", "group": ";--", "state": [40, 50], "applied": [[]], "time": "\\u0000"}',
    ]
    answers = [server.http.post("/act", content=body).json() for body in bodies * 2]
    assert_stored_once(server, url, answers)
    assert [text for (text,) in query(url, "SELECT request FROM decisions ORDER BY id")] == bodies * 2
    assert query(url, "SELECT count(reasons::jsonb) FROM decisions") == [(6,)]
    assert len(server.get("/decisions")["decisions"]) == 6


def test_the_deciding_process_loads_nothing_heavy(serve, plant):
    server = serve(plant, command=[sys.executable, "-X", "importtime", "-m", "bumpless"])
    server.promote("oven-v1")
    server.act("d", STATE)
    server.get("/decisions")
    imported = set(re.findall(r"\| +(\w+)$", server.log, re.MULTILINE))
    assert "onnxruntime" in imported
    assert not imported & {"torch", "sqlalchemy", "scipy", "plotly", "duckdb", "onnx", "gymnasium"}


def test_a_shipment_whose_shadows_die_is_sent_without_them(serve, plant):
    server = serve(plant)
    server.promote("oven-v2", shadow=True)
    server.act("d", STATE)
    server.drain()
    (worker,) = (each for each in psutil.Process(server.process.pid).children() if "shadow" in each.cmdline())
    worker.suspend()
    assert server.act("d", STATE)["source"] == "fallback"
    time.sleep(2)  # for the shipment to be handed over
    worker.kill()
    server.drain()
    server.act("d", STATE)
    server.drain()
    _, skipped, run = (each["shadow"] for each in server.get("/decisions", order="oldest")["decisions"])
    assert ("skipped" in skipped["error"], run["proposed"]) == (True, {"power": 70})


def test_a_reader_waits_for_a_shipper_that_is_slow(serve, plant):
    server = serve(plant)
    server.act("d", STATE)
    server.drain()
    with closing(sqlite3.connect(server.data / "bumpless.db", check_same_thread=False)) as another_writer:
        another_writer.execute("BEGIN IMMEDIATE")
        answer = server.act("d", STATE)
        threading.Timer(2, another_writer.rollback).start()
        assert server.get("/decisions")["decisions"][0]["id"] == answer["id"]
