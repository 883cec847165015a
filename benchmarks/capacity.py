"""Batches for a large fleet: the rate beside the plain route's, and what a decision and a device cost, alone and as
replicas. Takes about four minutes. Needs wrk, and Valkey or Redis."""

import argparse
import itertools
import os
import secrets
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import rig
from benchmarks.serving import plain_route
from tests.support.postgres import Postgres, query
from tests.support.replicas import Valkey
from tests.support.server import Server
from tests.support.waiting import eventually

CONNECTIONS = 2
SIZES = """SELECT sum(pg_total_relation_size(relid))::float FROM pg_partition_tree('decisions')"""


class Run(NamedTuple):
    per_second: float  # until the last decision is in the database
    backlogs: list[int]  # the largest in each half of the run
    micros: dict[str, float]  # of CPU for each decision
    sizes: dict[str, float]  # in bytes
    stop_s: float


def cpu_seconds(process, *, with_children=False):
    times = process.cpu_times()
    total = times.user + times.system
    if with_children:
        total += times.children_user + times.children_system
        for child in process.children():
            with suppress(psutil.NoSuchProcess):
                total += cpu_seconds(child)
    return total


class Site:
    """Some services with the actor live. More than one are replicas."""

    def __init__(self, stack, policies, count):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.postgres = stack.enter_context(Postgres(max_wal_size="4GB"))
        self.valkey = stack.enter_context(Valkey(folder)) if count > 1 else None
        self.database, self.servers = self.postgres.new_database(), []
        for number in range(count):
            settings = {"database_url": self.database, "BUMPLESS_MEMORY_URL": self.valkey and self.valkey.url}
            self.servers.append(Server(policies, folder / str(number), **settings).start())
            stack.callback(self.servers[-1].kill)
        self.servers[0].promote(rig.VERSION)

    def cpu(self):
        deciding = [psutil.Process(server.process.pid) for server in self.servers]
        postgres = psutil.Process(int((self.postgres.folder / "data/postmaster.pid").read_text().split()[0]))
        own = sum(map(cpu_seconds, deciding))
        return {
            "Deciding": own,
            "Workers": sum(cpu_seconds(each, with_children=True) for each in deciding) - own,
            "Postgres": cpu_seconds(postgres, with_children=True),
            "Valkey": cpu_seconds(psutil.Process(self.valkey.process.pid)) if self.valkey else 0,
        }

    def memory(self):
        return {
            "Deciding": psutil.Process(self.servers[0].process.pid).memory_info().rss,
            "Valkey": self.valkey.client.info("memory")["used_memory"] if self.valkey else 0,
        }

    def shipped(self):
        return int(query(self.database, "SELECT coalesce(sum(last_seq), 0) FROM writers")[0][0])

    def stop_takes(self):
        """From the call to the first server until the last one obeys."""
        device, state = secrets.token_hex(4), [0] * len(rig.SIGNALS)
        with ThreadPoolExecutor(1) as pool:
            started = time.perf_counter()
            pool.submit(self.servers[0].set_mode, "rig", "stop", device=device)
            while self.servers[-1].act(device, state, dry_run=True)["source"] != "safe":
                pass
            return time.perf_counter() - started

    def push(self, calls):
        """As fast as they are answered, to each server in turn. Returns the backlog after every twentieth."""
        backlogs, before = [], self.shipped()
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            sent = [pool.submit(_send, *target) for target in zip(itertools.cycle(self.servers), calls)]
            for number, call in enumerate(sent, 1):
                call.result()
                if number % 20 == 0:
                    backlogs.append(1000 * number - (self.shipped() - before))
        eventually(lambda: self.shipped() - before == 1000 * len(calls), timeout_s=300)
        return backlogs


def _send(server, call):
    rig.send(server, call)  # and lets go of the answer


def measure(site, make_call, devices, rounds, *, outage=False):
    empty = site.memory()
    site.push(rig.fleet_calls(make_call, devices, 2))
    sizes = {part: (used - empty[part]) / devices for part, used in site.memory().items()}
    if outage:
        site.valkey.kill()
        site.valkey = None
    # Shifted by one at each round, so that a device never meets the same replica twice in a row.
    passes = [rig.fleet_calls(make_call, devices, seed) for seed in range(3, 3 + rounds)]
    calls = [call for shift, each in enumerate(passes, 1) for call in each[shift:] + each[:shift]]
    os.sync()
    before, started = site.cpu(), time.perf_counter()
    backlogs = site.push(calls)
    elapsed_s, count, after = time.perf_counter() - started, devices * rounds, site.cpu()

    assert site.servers[0].get("/log/verify")["ok"]
    ((logged, by_policy),) = query(site.database, "SELECT count(*), avg((source = 'policy')::int) FROM decisions")
    assert logged == count + devices
    assert by_policy > 0.99 * (devices / logged if outage else 1)
    half = len(backlogs) // 2
    return Run(
        count / elapsed_s,
        [max(backlogs[:half], default=0), max(backlogs[half:], default=0)],
        {part: (after[part] - before[part]) / count * 1e6 for part in after},
        sizes | {"Postgres": query(site.database, SIZES)[0][0] / logged},
        statistics.median(site.stop_takes() for _ in range(5)),
    )


def print_tables(runs, plain):
    print("| | Decisions/s | The plain route | Ratio | Largest backlog, first and second half | A stop, ms |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, run in runs.items():
        rates = f"{run.per_second:,.0f} | {plain[name]:,.0f} | {run.per_second / plain[name]:.1f}"
        print(f"| {name} | {rates} | {'; '.join(f'{each:,}' for each in run.backlogs)} | {1000 * run.stop_s:.0f} |")
    print("\n| CPU for one decision, µs | Deciding | Workers | Postgres | Valkey |\n|---|--:|--:|--:|--:|")
    for name, run in runs.items():
        print(f"| {name} |", " | ".join(f"{each:.1f}" for each in run.micros.values()), "|")
    print("\n| Bytes | A device, deciding | A device, in Valkey | A decision, in Postgres |\n|---|--:|--:|--:|")
    for name, run in runs.items():
        print(f"| {name} |", " | ".join(f"{each:,.0f}" for each in run.sizes.values()), "|")


def main(devices, rounds, seconds, replicas):
    cases = {
        "`/act/batch`": (1, partial(measure, make_call=rig.batch_call, rounds=rounds)),
        "Binary V2": (1, partial(measure, make_call=rig.v2_call, rounds=rounds)),
        "Two replicas": (2, partial(measure, make_call=rig.batch_call, rounds=max(rounds // 2, 1))),
        "Two replicas, Valkey down": (2, partial(measure, make_call=rig.batch_call, rounds=2, outage=True)),
    }
    with tempfile.TemporaryDirectory() as scratch, Postgres() as postgres:
        policies, runs, plain = rig.write_policies(Path(scratch, "rig")), {}, {}
        with plain_route(policies / rig.VERSION / "actor.onnx", postgres.new_database()) as url:
            for name, (count, run) in cases.items():
                if count == 1 or replicas:
                    # Just before and just after, since the machine's speed drifts from minute to minute.
                    before = rig.drive(f"{url}/act", 64, seconds).per_second
                    with ExitStack() as stack:
                        runs[name] = run(Site(stack, policies, count), devices=devices)
                    os.sync()
                    plain[name] = (before + rig.drive(f"{url}/act", 64, seconds).per_second) / 2
        print_tables(runs, plain)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=100_000, help="a multiple of 2,000")
    parser.add_argument("--rounds", type=int, default=12, help="decisions for each device")
    parser.add_argument("--seconds", type=int, default=4, help="of each run of the plain route")
    parser.add_argument("--replicas", action=argparse.BooleanOptionalAction, default=True)
    main(**vars(parser.parse_args()))
