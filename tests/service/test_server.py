"""The process and its connections: it always ends, a stop always gets in, and other stacks can call it."""

import asyncio
import json
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil
import pytest
import trustme
from click.testing import CliRunner

from bumpless.app.problems import Problems
from bumpless.cli import main
from tests.support.plants import zipped
from tests.support.server import Server, bumpless_after
from tests.support.waiting import eventually

STATE = [40, 50]


def test_javas_default_client_is_served_on_every_kind_of_route(server, tmp_path):
    request = {"device": "java", "state": STATE}
    tensors = [
        {"name": "state", "shape": [1, 2], "datatype": "FP64", "data": STATE},
        {"name": "device", "shape": [1], "datatype": "BYTES", "data": ["java"]},
    ]
    calls = [
        ("POST", "/act", request, '"source":"policy"'),
        ("POST", "/act/batch", {"requests": [request] * 5_000}, '"source":"policy"'),
        ("POST", "/v2/models/oven/infer", {"inputs": tensors}, '"model_version":"oven-v1"'),
        ("PUT", "/plants/oven/mode", {"mode": "stop", "device": "java"}, '"in_force":"stop"'),
        ("PUT", "/policies/oven-v2", zipped(server.policies / "oven-v2"), '"version":"oven-v2"'),
        ("GET", "/plants", b"", '"plant":"oven"'),
    ]
    arguments = []
    for number, (method, path, body, _) in enumerate(calls):
        (tmp_path / str(number)).write_bytes(body if isinstance(body, bytes) else json.dumps(body).encode())
        arguments += [method, path, tmp_path / str(number)]
    java = ["java", "-XX:TieredStopAtLevel=1", Path(__file__).with_name("Calls.java"), server.url, server.key]
    lines = subprocess.run([*java, *arguments], capture_output=True, text=True, check=True).stdout.splitlines()
    for line, (*_, wanted) in zip(lines, [call for call in calls for _ in range(2)], strict=True):
        assert line.startswith("200 "), line[:300]
        assert wanted in line
    assert "pgrade" not in server.log


def test_requests_that_offer_an_upgrade_may_follow_one_another_in_one_packet(server, device):
    body = json.dumps({"device": device, "state": STATE})
    head = f"POST /act HTTP/1.1\r\nAuthorization: Bearer {server.key}\r\nContent-Length: {len(body)}\r\n"
    requests = [f"{head}Upgrade: h2c\r\nConnection: Upgrade{more}\r\n\r\n{body}" for more in ("", "", ", close")]
    with socket.create_connection(("127.0.0.1", server.port), 30) as caller, caller.makefile("rb") as answers:
        caller.sendall("".join(requests).encode())
        assert answers.read().count(b'"source":"policy"') == 3


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_stop_gets_in_when_connections_outnumber_the_files_that_may_be_open(plant, tmp_path, scheme):
    authority, pem, trust = trustme.CA(), tmp_path / "server.pem", ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.configure_trust(trust)
    limited = bumpless_after("import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (128, 300))")
    server = Server(plant, tmp_path / "data", *(["--tls-cert", pem] if scheme == "https" else []), command=limited)
    with ExitStack() as stack:
        stack.callback(server.kill)
        server.start()
        assert psutil.Process(server.process.pid).rlimit(psutil.RLIMIT_NOFILE) == (300, 300)
        for number in range(500):
            caller = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 30))
            if number % 2 and scheme == "http":
                caller.sendall(b"POST /act HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
        operator = stack.enter_context(httpx.Client(headers=server.http.headers, verify=trust, timeout=30))
        assert operator.put(f"{server.url}/plants/oven/mode", json={"mode": "stop"}).json()["saved"]
        assert "ulimit -n" in operator.get(f"{server.url}/plants").json()["problems"]["connections"]
    assert "Traceback" not in server.log


MACOS = """
import resource
grant = resource.setrlimit
def as_on_macos(kind, limits):
    if kind == resource.RLIMIT_DATA or limits[0] > 10_240:
        raise ValueError("current limit exceeds maximum limit")
    grant(kind, (limits[0], hard))
_, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit, resource.getrlimit = as_on_macos, lambda kind: (256, resource.RLIM_INFINITY)
import os
del os.sched_setscheduler, os.sched_getaffinity
"""


def test_it_serves_under_the_resource_limits_of_macos(serve, plant, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(MACOS)
    server = serve(plant, PYTHONPATH=tmp_path)
    server.promote("oven-v1")
    assert server.act("d", STATE)["source"] == "policy"
    assert server.get("/plants")["problems"] == {}


@pytest.mark.parametrize("command", [["serve", "."], ["demo"]])
def test_on_windows_it_says_what_to_use(monkeypatch, command):
    monkeypatch.setattr(sys, "platform", "win32")
    result = CliRunner().invoke(main, command)
    assert (result.exit_code, "Docker or WSL" in result.output) == (1, True)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("moment", ["importing", "starting"])
def test_a_signal_during_the_start_ends_it_cleanly(plant, tmp_path, how, moment):
    server = Server(plant, tmp_path / "data")
    process = psutil.Process(server.launch().pid)
    if moment == "importing":
        eventually(lambda: any("numpy" in each.path for each in process.memory_maps()))
    else:
        eventually(process.children)[0].suspend()  # so that the start would never end by itself
    children = process.children()
    assert server.stop(how) == 0
    assert server.log == ""
    assert not psutil.wait_procs(children, timeout=30)[1]


def test_it_ends_even_if_a_thread_hangs(serve, plant):
    hung = "import threading, bumpless.app.server as server\nserver.ENDING_S = 1\n"
    server = serve(plant, command=bumpless_after(hung + "threading.Thread(target=threading.Event().wait).start()"))
    assert server.stop() == 1


def test_background_work_ends_even_if_it_swallows_its_cancellation():
    async def deaf():
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(60)

    async def cancel_it():
        chore = asyncio.create_task(Problems().repeat("deaf", deaf, 60))
        await asyncio.sleep(0)
        chore.cancel()
        return (await asyncio.wait([chore], timeout=5))[1]

    assert not asyncio.run(cancel_it())
