"""`/act` with keys, guards, monitor and log on, beside servers that have none of them. Needs wrk, strace, and
Valkey or Redis.

The first row is the advised request (names, `applied` and a reward) to a correction, with every kind of rule on.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import trustme

from benchmarks import rig
from benchmarks.environments import peer_environment
from bumpless.bundle import archive
from bumpless.client import Client
from tests.support.postgres import Postgres, query
from tests.support.replicas import Valkey
from tests.support.server import BUMPLESS, Server
from tests.support.waiting import eventually, free_port

PEERS = Path(__file__).with_name("peers")
SLOW_DISK = [
    *("strace", "-D", "-f", "--seccomp-bpf", "-o", os.devnull),
    *("-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:delay_exit=2000"),
]
OURS, PLAIN, MLSERVER, TRITON = "Bumpless", "FastAPI + ONNX Runtime", "MLServer", "Triton"
DIRECT = f"{OURS}, a direct policy"  # on the plant without the advised rules
BARE, SECURE = f"{DIRECT}, state as a list", f"{DIRECT}, TLS, a scoped key, a version in shadow"
REPLICA, SLOW = f"{DIRECT}, as a replica on Valkey", f"{DIRECT}, 2 ms a sync"
MODEL = "/v2/models/rig"


def v2_body(state):
    return {"id": "DEVICE", "inputs": [{"name": "state", "shape": [1, len(state)], "datatype": "FP32", "data": state}]}


def our_v2_body(state):
    device = {"name": "device", "shape": [1], "datatype": "BYTES", "data": ["DEVICE"]}
    return {"inputs": [*v2_body(state)["inputs"], device], "outputs": [{"name": "action"}]}


@contextmanager
def peer(command, port, ready_path=f"{MODEL}/ready", **environment):
    url = f"http://127.0.0.1:{port}"

    def is_ready():
        assert process.poll() is None, f"{command[0]} has ended"
        with suppress(httpx.TransportError):
            return httpx.get(url + ready_path).is_success

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    folder = Path(environment["ACTOR"]).parent
    with subprocess.Popen(command, env=os.environ | environment, cwd=folder, **quiet) as process:
        try:
            eventually(is_ready, timeout_s=180)
            yield url
        finally:
            with suppress(psutil.NoSuchProcess):
                stop_with_children(psutil.Process(process.pid))


def stop_with_children(process):
    """Gently at first, so that Triton removes its shared memory."""
    family = [process, *process.children(recursive=True)]
    process.terminate()
    for survivor in psutil.wait_procs(family, timeout=20)[1]:
        survivor.kill()


def plain_route(actor, database_url):
    packages = "fastapi", "uvicorn", "uvloop", "httptools", "onnxruntime", "sqlalchemy", "psycopg[binary]"
    port = free_port()
    options = "--app-dir", PEERS, "--port", str(port), "--no-access-log", "--no-proxy-headers", "--no-server-header"
    command = [peer_environment("plain", *packages) / "uvicorn", "plain_route:app", *options]
    return peer(command, port, "/docs", ACTOR=str(actor), DATABASE_URL=database_url.replace("://", "+psycopg://"))


def mlserver(actor, **settings):
    """In one process, which is also its fastest form for so small a model."""
    folder, port = Path(tempfile.mkdtemp(dir=actor.parent)), free_port()
    ports = {"http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
    (folder / "settings.json").write_text(json.dumps({"host": "127.0.0.1", "parallel_workers": 0, **ports, **settings}))
    (folder / "model-settings.json").write_text(json.dumps({"name": "rig", "implementation": "mlserver_runtime.Actor"}))
    shutil.copy(PEERS / "mlserver_runtime.py", folder)
    command = [peer_environment("mlserver", "mlserver", "onnxruntime", "httptools") / "mlserver", "start", folder]
    return peer(command, port, ACTOR=str(actor))


def triton(actor):
    """PyTriton needs a Python with a shared library, which Debian's has (packages python3-venv and libpython3.11)."""
    python = peer_environment("triton", "nvidia-pytriton", "onnxruntime", python="/usr/bin/python3") / "python"
    port, workspace = free_port(), actor.with_name("triton")
    return peer([python, PEERS / "triton_server.py"], port, ACTOR=str(actor), PORT=str(port), WORKSPACE=str(workspace))


@contextmanager
def with_all_options(scratch, database_url):
    """The server, and a key of its one plant."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(scratch / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(scratch / "own.pem")
    os.environ["SSL_CERT_FILE"] = str(scratch / "ca.pem")  # which httpx reads
    with rig.served("--tls-cert", scratch / "own.pem", "--log-format", "json", database_url=database_url) as server:
        server.promote(rig.CANDIDATE, shadow=True)
        yield server, server.post("/keys", {"name": "load", "role": "act", "plant": "rig"})["key"]


def start_times(scratch, postgres):
    server = Server(rig.write_policies(scratch / "rig"), scratch / "data", database_url=postgres.new_database())
    for _ in ("first", "again"):
        started = time.perf_counter()
        server.start().get("/readyz")
        yield time.perf_counter() - started
        server.stop()


def memory_mb(server):
    """Of all its processes: the sum of their resident sizes, and that with each library's pages counted once."""
    process, maps, shared = psutil.Process(server.process.pid), [], defaultdict(int)
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            maps += each.memory_maps()
    for each in maps:
        shared[each.path] = max(shared[each.path], each.rss - each.anonymous)
    return sum(each.rss for each in maps) / 1e6, (sum(each.anonymous for each in maps) + sum(shared.values())) / 1e6


def after_an_upload(server):
    with Client(server.url, server.key) as client:
        client.push(rig.CANDIDATE, archive.zip_files(archive.read_files(server.policies / rig.CANDIDATE)))
    time.sleep(2)
    return memory_mb(server)


def measure(targets, ours, seconds, rounds):
    """The servers take turns, so that a drift in the machine's speed touches all alike.

    `ours` are those of the targets' servers whose backlog and memory are watched.
    """
    loads, backlogs, memory = defaultdict(list), defaultdict(list), defaultdict(list)
    for url, key, body in targets.values():
        rig.drive(url, 64, min(seconds, 2), key, body)
    for _ in range(rounds):
        for name, (url, key, body) in targets.items():
            for connections, duration in ((64, seconds), (1, max(seconds // 3, 1))):
                for server in ours.values():
                    server.drain()
                os.sync()  # so that no server pays for what the one before left unwritten
                loads[name, connections].append(rig.drive(url, connections, duration, key, body))
                if name in ours and connections == 64:
                    backlogs[name].append(ours[name].metric("bumpless_backlog"))
                    memory[name].append(memory_mb(ours[name]))
    return loads, backlogs, memory


def print_memory(backlogs, memory):
    print("\n| After a run, at most | Backlog | Resident, MB | Libraries counted once, MB |\n|---|--:|--:|--:|")
    for name, sizes in memory.items():
        resident, once = max(sizes)
        print(f"| {name} | {max(backlogs[name], default=0):,.0f} | {resident:.0f} | {once:.0f} |")


def print_table(names, runs):
    loads = {key: rig.Load(*map(statistics.median, zip(*each, strict=True))) for key, each in runs.items()}
    ratio_heads = "Times the plain route | Times MLServer | Times Triton"
    print(f"| Server | Requests/s | {ratio_heads} | p99 (worst), ms | Median alone, ms |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in names:
        busy, alone = loads[name, 64], loads[name, 1]
        ratios = " | ".join(
            f"{busy.per_second / loads[other, 64].per_second:.2f}" for other in (PLAIN, MLSERVER, TRITON)
        )
        p99 = f"{busy.p99_ms:.0f} ({max(run.p99_ms for run in runs[name, 64]):.0f})"
        print(f"| {name} | {busy.per_second:,.0f} | {ratios} | {p99} | {alone.median_ms:.3f} |")


def main(seconds, rounds, extras):
    with ExitStack() as stack:
        scratch, postgres = Path(stack.enter_context(tempfile.TemporaryDirectory())), Postgres()
        stack.callback(postgres.remove)
        first_s, again_s = start_times(scratch, postgres)
        actor, database = scratch / "peer/actor.onnx", postgres.new_database()
        actor.parent.mkdir()
        actor.write_bytes(rig.actor())

        plain = stack.enter_context(plain_route(actor, postgres.new_database()))
        lean_v2 = stack.enter_context(mlserver(actor, debug=False, metrics_endpoint=None))
        batching_v2 = stack.enter_context(triton(actor))
        advised = stack.enter_context(rig.served(advised=True, database_url=database))
        bare = stack.enter_context(rig.served(database_url=postgres.new_database()))
        secure, scoped_key = stack.enter_context(with_all_options(scratch, postgres.new_database()))
        valkey = stack.enter_context(Valkey(scratch))
        replica = stack.enter_context(rig.served(database_url=postgres.new_database(), BUMPLESS_MEMORY_URL=valkey.url))
        ours = {OURS: advised, BARE: bare, SECURE: secure, REPLICA: replica}
        targets = {
            OURS: (f"{advised.url}/act", advised.key, rig.advised_body),
            PLAIN: (f"{plain}/act", "none", rig.plain_body),
            MLSERVER: (f"{lean_v2}{MODEL}/infer", "none", v2_body),
            TRITON: (f"{batching_v2}{MODEL}/infer", "none", v2_body),
            BARE: (f"{bare.url}/act", bare.key, rig.plain_body),
            f"{DIRECT}, state by name, `applied` and `reward`": (f"{bare.url}/act", bare.key, rig.advised_body),
            f"{DIRECT}, their protocol, a row a request": (f"{bare.url}{MODEL}/infer", bare.key, our_v2_body),
            SECURE: (f"{secure.url}/act", scoped_key, rig.plain_body),
            REPLICA: (f"{replica.url}/act", replica.key, rig.plain_body),
        }
        if extras:
            usual_v2 = stack.enter_context(mlserver(actor))
            slow_disk = rig.served(database_url=postgres.new_database(), command=[*SLOW_DISK, *BUMPLESS])
            ours[SLOW] = slow = stack.enter_context(slow_disk)
            targets |= {
                SLOW: (f"{slow.url}/act", slow.key, rig.plain_body),
                f"{MLSERVER}, with its default logging and metrics": (f"{usual_v2}{MODEL}/infer", "none", v2_body),
                f"{PLAIN}, one insert a request": (f"{plain}/act-and-insert", "none", rig.plain_body),
            }
        loads, backlogs, memory = measure(targets, ours, seconds, rounds)
        advised.drain()
        memory[f"{OURS}, 2 s after an upload"] = [after_an_upload(advised)]
        ((logged, by_policy),) = query(database, "SELECT count(*), avg((source = 'policy')::int) FROM decisions")

        print_table(targets, loads)
        print_memory(backlogs, memory)
        is_whole = advised.get("/log/verify")["ok"]
        print(f"\n{OURS} logged {logged:,} decisions, {by_policy:.2%} by the policy; no gap: {is_whole}")
        print(f"Ready in {first_s:.1f} s at first, then {again_s:.1f} s")
        print(f"{psutil.cpu_count()} cores; medians of {rounds} runs of {seconds} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--extras", action=argparse.BooleanOptionalAction, default=True, help="a slow disk, and peers that log"
    )
    main(**vars(parser.parse_args()))
