"""Each route, client call, command and page: small, then large in one way at a time.

    python -m benchmarks.interfaces [CASE...] [--sqlite]

`small fleet` takes a little over two minutes.

Meanwhile a device goes on asking for decisions, so a reader of the log may wait 0.1 s for their shipment. Each step is
told on standard error as it ends, with the processor time of all processes, that device's longest wait, and the
service's memory. The table follows on standard output.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil
from playwright.sync_api import sync_playwright

from benchmarks import connect, rig
from bumpless.bundle import archive
from bumpless.client import Client
from tests.support.postgres import Postgres
from tests.support.receivers import Webhook, receiving
from tests.support.server import Server, resident_mb, run_bumpless
from tests.support.waiting import eventually, free_port, repeating

NETWORK_IDLE_S = 0.5  # how long Playwright waits to call a page loaded
ASKING_EVERY_S = 0.05
BATCH, MOST_EXPORTED, MOST_CONNECTED = 1000, 5000, 1000
SPARE = "rig-spare"
RULES = {
    "alarms": [{"name": "high", "when": {"s2": {"above": 1.5}}}],  # raised by a few decisions in a hundred
    "reward": {"tracking": {"s0": {"target": "s1"}}},
    "rollout": {"holdout": 10},
}


class Case(NamedTuple):
    title: str
    decisions: int = 1000
    devices: int = 1
    signals: int = 3
    versions: int = 1
    excited: int = 1000  # decisions

    @property
    def names(self):
        return [f"s{index}" for index in range(self.signals)]


CASES = {
    "small": Case("Small"),
    "fleet": Case("100,000 devices, a million decisions", decisions=1_000_000, devices=100_000, excited=20_000),
    "signals": Case("500 signals", signals=500),
    "versions": Case("200 versions", decisions=200_000, devices=1000, versions=200),
}


class Step(NamedTuple):
    name: str
    call: object
    repeats: int = 1


class Timing(NamedTuple):
    seconds: float
    act_s: float = 0  # the longest that a decision took meanwhile
    resident_mb: float = 0  # the most


def shown(seconds):
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.{int(seconds < 0.01)}f} ms"


def seconds(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def processor_s(roots):
    """Of these processes and all that they have started."""
    total = 0
    for process in {each for root in roots for each in (root, *root.children(recursive=True))}:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


class Trial:
    """One case's service, and the steps that are timed on it."""

    def __init__(self, case, scratch, postgres, stack):
        self.case, self.scratch, self.stack = case, scratch, stack
        self.new_database = postgres.new_database if postgres else lambda: None
        self.processes = [psutil.Process()]
        if postgres:
            self.processes.append(psutil.Process(int((postgres.folder / "data/postmaster.pid").read_text().split()[0])))
        self.versions = [*(f"rig-old{number}" for number in range(1, case.versions)), rig.VERSION]
        policies = rig.write_policies(scratch / "rig", case.names, [*self.versions, SPARE])
        (policies / SPARE).rename(scratch / SPARE)
        (policies / "plant.yaml").write_text(json.dumps(json.loads(rig.plant_text(case.names)) | RULES))
        self.webhook = stack.enter_context(receiving(Webhook))
        self.notifying = {"BUMPLESS_NOTIFY_URLS": f"json://{self.webhook.address}"}
        self.server = self.new_server(policies, scratch / "data", self.new_database())
        self.state = [0.0] * case.signals

    def new_server(self, policies, data, url):
        server = Server(policies, data, "--caller-clock", database_url=url, **self.notifying)
        self.stack.callback(server.stop)
        return server

    def timings(self, browser):
        yield self.timed(Step("First start", self.server.start))
        yield "`POST /act/batch`, 1,000 into the database", Timing(self.fill())
        parts = self.routes(), self.excitation(), self.client_calls(), self.commands(), self.pages(browser)
        for part in (*parts, self.acknowledging(), self.backup()):
            yield from (self.timed(step, watched=True) for step in part)
        yield from map(self.timed, self.restarts())

    def timed(self, step, watched=False):
        before = processor_s(self.processes)
        with repeating(self.look) if watched else nullcontext(()) as seen:
            taken = statistics.median(seconds(step.call) for _ in range(step.repeats))
        used = (processor_s(self.processes) - before) / step.repeats
        timing = Timing(taken, *map(max, zip(*seen, strict=True)))
        meanwhile = f"/act {shown(timing.act_s):>7} {timing.resident_mb:5.0f} MB" * watched
        print(f"{step.name:56} {shown(taken):>7}  CPU {used:6.2f} s  {meanwhile}", file=sys.stderr)
        return step.name, timing

    def look(self):
        """How long a decision takes, and the service's memory."""
        time.sleep(ASKING_EVERY_S)
        taken = seconds(lambda: self.server.act("bystander", self.state))
        try:
            return taken, resident_mb(self.server.process.pid)
        except psutil.NoSuchProcess:  # a worker has just ended
            return taken, 0

    def fill(self):
        """Each version in turn is live for an equal share. Returns the time for a call, shipping included."""
        case, server, taken = self.case, self.server, 0
        calls = case.decisions // BATCH
        for number in range(calls):
            if number * case.versions % calls == 0:
                server.promote(self.versions[number * case.versions // calls])
            if number == max(calls - MOST_EXPORTED // BATCH, 0):
                since = time.time()
            names = [f"d{row % case.devices}" for row in range(number * BATCH, (number + 1) * BATCH)]
            taken += seconds(partial(rig.send, server, rig.batch_call(names, rig.states(BATCH, number, case.names))))
        self.last_of_fill = "--since", since, "--until", time.time()
        server.act("d0", [0, 0, 2, *self.state[3:]])  # so that there is an alarm
        return (taken + seconds(server.drain)) / calls

    def route(self, method, path, body=None, repeats=5, name=None):
        def call():
            self.server.http.request(method, path, json=body).raise_for_status()

        return Step(name or f"`{method} {path}`", call, repeats)

    def command(self, line, *more, **environment):
        """The step is named by `line` alone."""
        server = self.server
        environment = {"BUMPLESS_URL": server.url, "BUMPLESS_KEY": server.key, **server.environment, **environment}

        def call():
            done = run_bumpless(*line.split(), *more, **environment)
            assert done.returncode == 0, done.stdout[-2000:] + done.stderr

        return Step(f"`bumpless {line}`", call)

    def latest(self):
        return self.server.get("/decisions", limit=1)["decisions"][0]["id"]

    def routes(self):
        request, latest = {"device": "d0", "state": self.state}, self.latest()
        yield self.route("POST", "/act", request)
        local = {"local": True, "applied": dict.fromkeys(rig.ACTIONS, 0)}
        yield self.route("POST", "/act", request | local, name="`POST /act`, in local")
        one_row = rig.v2_call(["d0"], rig.states(1, 3, self.case.names))
        yield Step("`POST /v2/models/rig/infer`", partial(rig.send, self.server, one_row), 5)
        yield self.route("POST", "/outcomes", [{"id": latest, "reward": 1}])
        plants = "/plants", "/plants/rig", "/plants/rig/limits", "/v2/models/rig", "/policies", "/policies/rig-v1"
        alarms = "/plants/rig/alarms", "/plants/rig/alarms?history=true", "/plants/rig/alarms?device=d0"
        decisions = "/decisions", "/decisions?device=d0", "/decisions?source=manual"
        for path in (*plants, *alarms, *decisions, "/audit?axis=s0:-2:2:61", "/keys", "/metrics", "/readyz"):
            yield self.route("GET", path, repeats=3)
        yield self.route("GET", f"/decisions/{latest}", repeats=3, name="`GET /decisions/{id}`")
        for path in ("/plants/rig/scorecard", "/plants/rig/scorecard.html"):
            yield self.route("GET", path, repeats=1)

    def excitation(self):
        server, path = self.server, "/plants/rig/excitations"
        server.set_mode("rig", "fallback", device="tested")  # the monitor would end the test on these made-up readings
        readings = (rig.states(self.case.excited + 1, 4, self.case.names) / 10).round(4).tolist()
        first, *requests = ({"device": "tested", "state": state, "time": at} for at, state in enumerate(readings))
        server.post("/act", first)
        yield self.route("POST", path, {"device": "tested", "size": {"a4": 0.1}, "for_s": 86_400}, repeats=1)
        for start in range(0, len(requests), BATCH):
            server.post("/act/batch", {"requests": requests[start : start + BATCH]})
        server.drain()
        yield self.route("GET", path, repeats=1)
        assert server.get(path)["excitations"][0]["progress"]["decisions"] == len(requests)
        yield self.command("excite rig --status")
        yield self.command("excite rig --stop")

    def client_calls(self):
        with Client(self.server.url, self.server.key) as client:
            device, states = client.device("rig", "client"), iter(rig.states(100, 3, self.case.names))
            yield Step("`Device.act`", lambda: device.act(next(states)), 100)
            calls = {
                "push": (SPARE, archive.zip_files(archive.read_files(self.scratch / SPARE))),
                "sign_off": (SPARE, "read"),
                "promote": (SPARE,),
                "rollback": (SPARE,),
                "set_mode": ("rig", "auto"),
                "create_key": ("line-4", "act"),
                "revoke_key": ("line-4",),
            }
            for name, arguments in calls.items():
                yield Step(f"`Client.{name}`", partial(getattr(client, name), *arguments))

    def commands(self):
        scratch = self.scratch
        changes = f"promote {SPARE} --percent 5", f"rollback {SPARE}", "mode rig auto"
        yield from map(self.command, ("--help", "status", *changes, "alarms rig", "notify", "log show", "log verify"))
        yield self.command("scorecard rig --out", scratch / "scorecard.html")
        for line, more in {"log replay": (), "log export": ("--out", scratch / "log.parquet")}.items():
            step = self.command(line, *self.last_of_fill, *more)
            yield step._replace(name=f"{step.name}, {MOST_EXPORTED:,} decisions at most")
        yield self.command("push", scratch / SPARE)
        yield self.command("audit", self.server.policies / rig.VERSION, "--out", scratch / "audit.html")
        yield self.command("example-logs", scratch / "coil.csv")
        step = self.command("connect --check", self.connect_file())
        yield step._replace(name=f"{step.name}, {MOST_CONNECTED:,} devices at most")

    def connect_file(self):
        """Modbus devices whose every tag reads 0."""
        count, units = min(self.case.devices, MOST_CONNECTED), connect.UNITS
        ports = [free_port() for _ in range(0, count, units)]
        for port in ports:
            connect.start_server(self.stack, self.scratch, port)
        actions = {
            name: {"address": f"holding:{21 + place}", "type": "int16"} for place, name in enumerate(rig.ACTIONS)
        }
        tags = {"read": dict.fromkeys(self.case.names, "holding:30"), "applied": actions}
        devices = {f"m{n}": {"at": f"modbus://127.0.0.1:{ports[n // units]}/{n % units}", **tags} for n in range(count)}
        (path := self.scratch / "connect.yaml").write_text(json.dumps({"plant": "rig", "devices": devices}))
        return path

    def pages(self, browser):
        page, url = browser.new_page(), f"{self.server.url}/console"
        page.set_default_timeout(120_000)
        page.goto(url)
        page.get_by_label("Key").fill(self.server.key)
        with page.expect_navigation():
            page.get_by_role("button", name="Sign in").click()
        queries = {"plants": "", "device": "plant=rig&device=d0", "decision": f"id={self.latest()}"}
        for name in ("plants", "plant", "rollout", "device", "decisions", "decision", "audit", "scorecard"):
            address = f"{url}/{name}?{queries.get(name, 'plant=rig')}"
            yield Step(f"Page: {name}", partial(page.goto, address, wait_until="networkidle"))
        page.close()

    def acknowledging(self):
        eventually(lambda: any("alarm high" in each["message"] for each in self.webhook.received), timeout_s=120)
        newest = self.server.get("/plants/rig/alarms", limit=1)["latest"]
        path = "/plants/rig/alarms/{id}/acknowledge"
        yield self.route("POST", path.format(id=newest), repeats=1, name=f"`POST {path}`")
        yield self.command("acknowledge rig --all")

    def backup(self):
        yield self.command("backup", self.scratch / "backup.zip", "--data", self.server.data)

    def restarts(self):
        server, url, data = self.server, self.new_database(), self.scratch / "restored"
        server.kill()
        yield Step("Start after a kill", server.start)
        server.stop()
        options = "--data", data, "--policies", server.policies
        yield self.command("restore", self.scratch / "backup.zip", *options, BUMPLESS_DATABASE_URL=url)
        self.server = self.new_server(server.policies, data, url)
        yield Step("Start after a restore", self.server.start)
        yield self.command("confirm-restore")


def print_table(columns):
    """A page counts as loaded once the network has been idle for a while, which is no part of its time."""
    print("| |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for row in next(iter(columns.values())):
        idle_s = NETWORK_IDLE_S * row.startswith("Page")
        print(f"| {row} |", " | ".join(shown(column[row].seconds - idle_s) for column in columns.values()), "|")
    worst = {"The slowest `/act` meanwhile": ("act_s", shown), "The most resident": ("resident_mb", "{:.0f} MB".format)}
    for title, (field, style) in worst.items():
        cells = (max((getattr(each, field), row) for row, each in column.items()) for column in columns.values())
        print(f"| {title} |", " | ".join(f"{style(figure)} ({row})" for figure, row in cells), "|")


def main(names, sqlite):
    columns = {}
    with ExitStack() as shared:
        postgres = None if sqlite else shared.enter_context(Postgres())
        chromium = shared.enter_context(sync_playwright()).chromium
        browser = chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        for case in map(CASES.__getitem__, names or CASES):
            with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
                columns[case.title] = dict(Trial(case, Path(scratch), postgres, stack).timings(browser))
    print_table(columns)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; all unless given")
    parser.add_argument("--sqlite", action="store_true", help="in place of Postgres")
    main(**vars(parser.parse_args()))
