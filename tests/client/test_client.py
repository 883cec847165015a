import asyncio
import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import nan

import numpy as np
import pytest

from bumpless.client import AsyncClient, Client, ServiceError
from bumpless.client.calls import is_this_machine
from tests.support.plants import OVEN, oven
from tests.support.relay import Relay
from tests.support.waiting import eventually, free_port

STATE = {"temperature": 40, "target": 50}


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    return oven(tmp_path_factory.mktemp("oven"))


@pytest.fixture(scope="module")
def server(serve_for_module, plant):
    server = serve_for_module(plant, "--caller-clock")
    server.promote("oven-v2")
    return server


@pytest.fixture(params=["sync", "async"])
def connect(request):
    """`connect(url, key)` gives a device's `act` as a plain function, from either client."""
    closers = []
    with asyncio.Runner() as runner:

        def connect(url, key, **options):
            client = (Client if request.param == "sync" else AsyncClient)(url, key)
            finish = (lambda result: result) if request.param == "sync" else runner.run
            closers.append(lambda: finish(client.close()))
            device = client.device("oven", request.node.name, **options)
            return lambda state, **extras: finish(device.act(state, **{"deadline_s": 20} | extras))

        yield connect
        for close in closers:
            close()


@contextmanager
def pretending(reply):
    """A stand-in for a service that misbehaves: `reply(handler)` writes each answer."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            reply(self)

        def answer(self, content, status=200):
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{mock.server_port}"
        finally:
            mock.shutdown()


def decision(power):
    return {"id": "1", "action": {"power": power}, "source": "policy", "reasons": [], "valid_for_s": 30}


def test_it_imports_nothing_heavy():
    modules = subprocess.check_output(
        [sys.executable, "-c", "import sys, bumpless.client; print(*sys.modules)"], text=True
    )
    assert not {"numpy", "onnxruntime", "fastapi", "sqlalchemy", "torch", "duckdb"} & set(modules.split())


def test_a_decision_with_numpy_values_and_a_dead_sensor(server, connect):
    act = connect(server.url, server.key)
    first = act(np.array([40, 50], np.float32), applied={"power": np.float32(30)}, time=0)
    assert (first.action, first.source, first.version, first.error) == ({"power": 50}, "policy", "oven-v2", None)
    assert act({"temperature": nan, "target": 50}, time=10).reasons[0] == "invalid:temperature"


def test_a_stop_passes_the_second_check_at_once(server, connect, request):
    act = connect(server.url, server.key)
    assert act(STATE, time=0).action == {"power": 70}
    server.set_mode("oven", "stop", device=request.node.name)
    assert act(STATE, time=1).action == {"power": 0}


def test_a_lost_answer_is_asked_for_again_and_decided_once(server, connect, request, plant):
    with Relay(server.port) as relay:
        act = connect(f"http://127.0.0.1:{relay.port}", server.key, plant_file=plant / "plant.yaml")
        relay.replies.clear()
        threading.Timer(2.3, relay.resume).start()
        answer = act(STATE, time=0, deadline_s=4)
    assert [record["id"] for record in server.get("/decisions", device=request.node.name)["decisions"]] == [answer.id]


def test_with_the_service_hung_it_holds_then_ramps_to_safe_and_resumes_from_there(server, connect, request):
    with Relay(server.port) as relay:
        act = connect(f"http://127.0.0.1:{relay.port}", server.key)
        act(STATE, time=0)
        relay.hang()
        alone = [act(STATE, time=clock, deadline_s=0.05) for clock in (10, 20, 30, 35)]
        assert [(each.source, each.action["power"]) for each in alone] == [
            ("hold", 70),
            ("hold", 70),
            ("safe", 50),
            ("safe", 40),
        ]
        assert all(each.id is None and "no answer" in each.error for each in alone)
    resumed = connect(server.url, server.key)(STATE, time=45, applied=alone[-1].action)
    assert resumed.action == {"power": 60}


def test_after_an_outage_the_service_is_told_where_the_actuator_is(connect, plant):
    replies = iter([(decision(70), 200), ({"detail": "revoked"}, 401), (decision(70), 200)])
    with pretending(lambda handler: handler.answer(*next(replies))) as url:
        act = connect(url, "key", plant_file=plant / "plant.yaml")
        actions = [act(STATE, time=0), act({"temperature": 80, "target": 50}, time=10), act(STATE, time=20)]
    assert [(each.source, each.action["power"]) for each in actions] == [("policy", 70), ("hold", 0), ("policy", 20)]
    assert actions[1].error == "revoked"


@pytest.mark.parametrize(
    ("power", "temperature", "expected"),
    [(500, 40, 100), (nan, 40, 70), ("full", 40, 70), (10, 40, 70), (90, 80, 0), (90, nan, 0)],
)
def test_an_answer_outside_the_envelope_is_corrected(connect, plant, power, temperature, expected):
    with pretending(lambda handler: handler.answer(decision(power))) as url:
        answer = connect(url, "key", plant_file=plant / "plant.yaml")([temperature, 50], applied={"power": 90})
    assert (answer.action, answer.reasons) == ({"power": expected}, ["corrected:power"])


def drip(handler):
    for _ in range(40):
        time.sleep(0.02)
        try:
            handler.wfile.write(b"H")
        except OSError:
            return


@pytest.mark.parametrize(
    "reply", [drip, lambda h: h.answer({"welcome": "to the portal"}), lambda h: h.answer("busy", 503)]
)
def test_a_reply_that_is_late_or_no_decision_counts_as_none(connect, plant, reply):
    with pretending(reply) as url:
        answer = connect(url, "key", plant_file=plant / "plant.yaml")(STATE, deadline_s=0.1)
    assert (answer.source, answer.action, answer.reasons) == ("safe", {"power": 0}, ["no_answer"])


def test_what_is_wrong_from_the_start_is_raised(server, connect):
    with pytest.raises(ServiceError, match="the key is unknown"):
        connect(server.url, "wrong")(STATE)
    with pytest.raises(ServiceError, match="expected 2 values"):
        connect(server.url, server.key)([40])
    with pytest.raises(ServiceError, match="no answer from"):
        connect(f"http://127.0.0.1:{free_port()}", "key")(STATE, deadline_s=0.1)


def test_limits_that_were_widened_are_fetched_again(serve, tmp_path):
    folder = oven(tmp_path / "oven", OVEN.replace("min: 0, max: 100, max_step", "min: 0, max: 60, max_step"))
    server = serve(folder, "--caller-clock")
    server.promote("oven-v2")
    with Client(server.url, server.key) as client:
        device = client.device("oven", "d")
        assert device.act(STATE, time=0).action == {"power": 60}
        (folder / "plant.yaml").write_text(OVEN)
        eventually(lambda: server.get("/plants/oven/limits")["action"]["power"]["max"] == 100)
        assert device.act(STATE, time=10).action == {"power": 70}


def test_with_no_service_an_external_fallback_is_the_callers_own_baseline(serve, tmp_path):
    server = serve(oven(tmp_path / "oven", OVEN[: OVEN.index("{pid")] + "external"), "--caller-clock")
    server.promote("oven-v2")
    with Relay(server.port) as relay, Client(f"http://127.0.0.1:{relay.port}", server.key) as client:
        device = client.device("oven", "d")
        device.act(STATE, baseline={"power": 35}, time=0)
        relay.hang()
        alone = [device.act(STATE, baseline={"power": 35}, time=clock, deadline_s=0.05) for clock in (20, 30, 40)]
    assert [(each.source, each.action["power"]) for each in alone] == [("hold", 70), ("fallback", 50), ("fallback", 35)]


def test_the_key_goes_through_no_proxy_to_a_service_on_this_machine(server, connect, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with pretending(lambda handler: handler.answer("the proxy was asked", 403)) as proxy:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy)
        assert connect(server.url, server.key)(STATE, time=0).source == "policy"


def test_which_hosts_are_this_machine():
    own = ["localhost", "LOCALHOST.", "a.localhost", "127.0.0.1", "127.9.9.9", "127.1", "[::1]", "0.0.0.0"]
    others = ["localhost.example.org", "127.0.0.1.example.org", "example.org"]
    assert [host for host in own + others if is_this_machine(f"http://{host}:8000")] == own


def test_a_late_reward_reaches_its_decision(server):
    with Client(server.url, server.key) as client:
        decision = client.device("oven", "rewarded-late").act(STATE)
        client.report_rewards({decision.id: -2.5})
    assert server.get(f"/decisions/{decision.id}")["reward"] == -2.5
