"""Fuzzes the parsers, runs Schemathesis and times the refusal of oversized input. It takes about 5 minutes."""

import argparse
import random
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.bad_input import fuzzing, openapi, oversized
from tests.support.postgres import Postgres
from tests.support.server import Server
from tests.support.waiting import repeating


def print_statuses(name, statuses):
    taken = sum(count for status, count in statuses.items() if status < 400)
    print(f"| {name} | {statuses.total():,} | {taken:,} | {statuses.total() - taken:,} |", flush=True)


def malformed(server, cases, seed):
    print("| Input | Cases | Accepted | Refused |\n|---|--:|--:|--:|")
    for parser, share in fuzzing.PARSERS.items():
        rng = random.Random(seed)
        print_statuses(parser.__name__, Counter(parser(server, rng) for _ in range(int(cases * share))))
    print_statuses("Schemathesis", openapi.try_every_operation(server, cases // 50, seed))


def largest_process_mb(server):
    time.sleep(0.01)
    deciding = psutil.Process(server.process.pid)
    with suppress(psutil.NoSuchProcess):
        return max(each.memory_info().rss for each in (deciding, *deciding.children())) / 1e6
    return 0


def too_large(server):
    print("\n| Input | Refused after, s | Largest process, MB |\n|---|--:|--:|")
    for name, send, words in oversized.cases(server):
        with repeating(lambda: largest_process_mb(server)) as sizes:
            started = time.perf_counter()
            message = send()
            seconds = time.perf_counter() - started
        assert words in message, message
        print(f"| {name} | {seconds:.2f} | {max(sizes, default=0):.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bad_input", description=__doc__)
    parser.add_argument("--cases", type=int, default=5000, help="for each of the cheaper parsers; 0 skips the fuzzing")
    parser.add_argument("--seed", type=int, default=0)
    chosen = parser.parse_args()
    with Postgres() as postgres, tempfile.TemporaryDirectory() as scratch:
        plant, url = fuzzing.write_policies(Path(scratch)), postgres.new_database()
        server = Server(plant, Path(scratch, "data"), "--caller-clock", database_url=url, command=oversized.CAPPED)
        try:
            server.start().promote("oven-v1")
            too_large(server)
            if chosen.cases:
                malformed(server, chosen.cases, chosen.seed)
        finally:
            server.stop()


if __name__ == "__main__":
    main()
