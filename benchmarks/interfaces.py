"""Each route, client call, command and page on Postgres: small, then large in one way at a time. About four minutes."""

import argparse
import shutil
import signal
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from playwright.sync_api import sync_playwright

from benchmarks import rig
from bumpless.bundle import archive
from bumpless.client import Client
from tests.support.postgres import Postgres
from tests.support.server import Server, resident_mb, run_bumpless

NETWORK_IDLE_S = 0.5  # how long Playwright waits to call a page loaded
SPARE = "rig-spare"


class Case(NamedTuple):
    devices: int = 1
    signals: int = 3
    versions: int = 1

    @property
    def names(self):
        return [f"s{index}" for index in range(self.signals)]


CASES = {
    "Small": Case(),
    "100,000 devices": Case(devices=100_000),
    "500 signals": Case(signals=500),
    "200 versions": Case(versions=200),
}


def seconds(call, repeats=1):
    def once():
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(repeats))


def shown(figure):
    if isinstance(figure, str):
        return figure
    return f"{figure:.1f} s" if figure >= 1 else f"{1000 * figure:.{int(figure < 0.01)}f} ms"


def write_policies(scratch, case):
    """With one more version beside them, to upload."""
    older = [f"rig-old{number}" for number in range(1, case.versions)]
    policies = rig.write_policies(scratch / "rig", case.names, [rig.VERSION, SPARE, *older])
    (policies / SPARE).rename(scratch / SPARE)
    return policies


def fill(server, case):
    """A decision for each device, and at least a thousand. Returns the time for a call, shipping included."""
    count = max(case.devices, 1000)
    names, states = [f"d{row % case.devices}" for row in range(count)], rig.states(count, 2, case.names)
    calls = [
        rig.batch_call(names[start : start + 1000], states[start : start + 1000]) for start in range(0, count, 1000)
    ]
    return seconds(lambda: ([rig.send(server, call).status_code for call in calls], server.drain())) / len(calls)


def routes(server, case):
    def timed(method, path, body=None):
        return seconds(lambda: server.http.request(method, path, json=body).raise_for_status(), 5)

    states, latest = rig.states(1, 3, case.names), server.get("/decisions", limit=1)["decisions"][0]["id"]
    yield "`POST /act`", timed("POST", "/act", {"device": "d0", "state": states[0].tolist()})
    yield "`POST /v2/models/rig/infer`", seconds(partial(rig.send, server, rig.v2_call(["d0"], states)), 5)
    yield "`POST /outcomes`", timed("POST", "/outcomes", [{"id": latest, "reward": 1}])
    server.drain()
    plants = "/plants", "/plants/rig", "/plants/rig/limits", "/v2/models/rig", "/policies", f"/policies/{rig.VERSION}"
    decisions = "/decisions", "/decisions?device=d0", "/decisions?source=manual"
    for path in (*plants, *decisions, "/audit?axis=s0:-2:2:61", "/keys", "/metrics", "/readyz"):
        yield f"`GET {path}`", timed("GET", path)
    yield "`GET /decisions/{id}`", timed("GET", f"/decisions/{latest}")


def client_calls(server, case, scratch):
    with Client(server.url, server.key) as client:
        device, states = client.device("rig", "client"), iter(rig.states(100, 3, case.names))
        yield "`Device.act`", seconds(lambda: device.act(next(states)), 100)
        calls = {
            "push": (SPARE, archive.zip_files(archive.read_files(scratch / SPARE))),
            "sign_off": (SPARE, "read"),
            "promote": (SPARE,),
            "rollback": (SPARE,),
            "set_mode": ("rig", "auto"),
            "create_key": ("line-4", "act"),
            "revoke_key": ("line-4",),
        }
        for name, arguments in calls.items():
            yield f"`Client.{name}`", seconds(partial(getattr(client, name), *arguments))


def commands(server, scratch):
    def timed(*arguments):
        return seconds(lambda: server.run(*arguments).check_returncode())

    yield "`bumpless --help`", seconds(lambda: run_bumpless("--help"), 3)
    for line in (
        "status",
        f"promote {SPARE} --percent 5",
        f"rollback {SPARE}",
        "mode rig auto",
        "log show",
        "log verify",
        "log replay",
    ):
        yield f"`bumpless {line.split(SPARE)[0].strip()}`", timed(*line.split())
    yield "`bumpless push`", timed("push", scratch / SPARE)
    yield "`bumpless log export`, Parquet", timed("log", "export", "--out", scratch / "log.parquet")
    yield "`bumpless audit`", timed("audit", server.policies / rig.VERSION, "--out", scratch / "audit.html")


def pages(server, browser):
    page = browser.new_page()
    page.set_default_timeout(120_000)
    page.goto(f"{server.url}/console")
    page.get_by_label("Key").fill(server.key)
    with page.expect_navigation():
        page.get_by_role("button", name="Sign in").click()
    latest = server.get("/decisions", limit=1)["decisions"][0]["id"]
    for name in ("plants", "plant", "rollout", "device", "decisions", "decision", "audit"):
        query = {"plants": "", "device": "plant=rig&device=d0", "decision": f"id={latest}"}.get(name, "plant=rig")
        load = partial(page.goto, f"{server.url}/console/{name}?{query}", wait_until="networkidle")
        yield f"Page: {name}", seconds(load) - NETWORK_IDLE_S
    page.close()


def timings(case, postgres, browser, scratch):
    server = Server(write_policies(scratch, case), scratch / "data", database_url=postgres.new_database())
    try:
        yield "First start", seconds(server.start)
        server.promote(rig.VERSION)
        yield "`POST /act/batch`, 1,000 into the database", fill(server, case)
        yield from routes(server, case)
        yield from client_calls(server, case, scratch)
        yield from commands(server, scratch)
        yield from pages(server, browser)
        yield "Restart after a kill", seconds(lambda: server.restart(signal.SIGKILL))
        yield "Resident after it, all processes", f"{resident_mb(server.process.pid):.0f} MB"
    finally:
        server.stop()


def main(names):
    columns = {}
    with Postgres() as postgres, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        for name in names or CASES:
            with tempfile.TemporaryDirectory() as scratch:
                columns[name] = dict(timings(CASES[name], postgres, browser, Path(scratch)))
    print("| |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for row in next(iter(columns.values())):
        print(f"| {row} |", " | ".join(shown(column[row]) for column in columns.values()), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"of {list(CASES)}; all unless given")
    main(**vars(parser.parse_args()))
