"""Each route, command and client call, on Postgres, with a small fleet and with a large one."""

import json
import signal
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import rig
from bumpless.client import Client
from tests.support.postgres import Postgres
from tests.support.server import run_bumpless

FLEETS = (1_000, 100_000)
DECISIONS_EACH = 2
BATCH = 1_000


def seconds(call, repeats=1):
    def once():
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(repeats))


def shown(elapsed_s):
    return f"{elapsed_s:.1f} s" if elapsed_s >= 1 else f"{1000 * elapsed_s:.{int(elapsed_s < 0.01)}f} ms"


def fill(server, devices):
    """Decisions a second through `/act/batch`, until the last is in the database."""
    states = rig.states(devices * DECISIONS_EACH, seed=2).round(4).tolist()
    requests = [{"device": f"d{row % devices}", "state": state} for row, state in enumerate(states)]
    bodies = [json.dumps({"requests": requests[start : start + BATCH]}) for start in range(0, len(requests), BATCH)]

    def send():
        for body in bodies:
            server.http.post("/act/batch", content=body).raise_for_status()
        server.drain()

    return len(requests) / seconds(send)


def timings(server, devices, scratch):
    def command(*arguments):
        return shown(seconds(lambda: server.run(*arguments).check_returncode()))

    yield "`/act/batch`, 1,000 a call, into the database", f"{fill(server, devices):,.0f} a second"
    with Client(server.url, server.key) as client:
        device, states = client.device("rig", "client"), iter(rig.states(300, seed=3))
        yield "The client's `act`", shown(seconds(lambda: device.act(next(states)), 300))
    for path in (
        "/plants",
        "/plants/rig",
        "/metrics",
        "/decisions",
        "/decisions?device=d7",
        "/decisions?source=manual",
    ):
        yield f"`GET {path}`", shown(seconds(lambda path=path: server.http.get(path).raise_for_status(), 5))
    yield "`bumpless --help`", shown(seconds(lambda: run_bumpless("--help"), 3))
    for arguments in (["status"], ["mode", "rig", "auto"], ["log", "verify"], ["log", "replay"]):
        yield f"`bumpless {' '.join(arguments)}`", command(*arguments)
    for suffix in ("csv", "parquet"):
        yield f"`bumpless log export`, {suffix}", command("log", "export", "--out", scratch / f"log.{suffix}")
    yield "`POST .../rollback`", shown(seconds(lambda: server.post(f"/policies/{rig.VERSION}/rollback")))
    yield "Restart after a kill", shown(seconds(lambda: server.restart(signal.SIGKILL).get("/readyz")))
    yield "Resident after it, all processes", f"{rig.resident_mb(server.process.pid):.0f} MB"


def main():
    postgres, columns = Postgres(), []
    try:
        for devices in FLEETS:
            with tempfile.TemporaryDirectory() as scratch, rig.served(database_url=postgres.new_database()) as server:
                columns.append(dict(timings(server, devices, Path(scratch))))
    finally:
        postgres.remove()
    print("| |", " | ".join(f"{devices:,} devices, {devices * DECISIONS_EACH:,} decisions" for devices in FLEETS), "|")
    print("|---|" + "--:|" * len(FLEETS))
    for name in columns[0]:
        print(f"| {name} |", " | ".join(column[name] for column in columns), "|")


if __name__ == "__main__":
    main()
