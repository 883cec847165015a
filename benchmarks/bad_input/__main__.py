"""Fuzzes the parsers, runs Schemathesis and times the refusal of oversized input. It takes about 5 minutes."""

import argparse
import random
import tempfile
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.bad_input import fuzzing, openapi, oversized
from tests.support.postgres import Postgres
from tests.support.server import Server


def print_statuses(name, statuses):
    taken = sum(count for status, count in statuses.items() if status < 400)
    print(f"| {name} | {statuses.total():,} | {taken:,} | {statuses.total() - taken:,} |", flush=True)


def malformed(server, cases, seed):
    print("| Input | Cases | Accepted | Refused |\n|---|--:|--:|--:|")
    for parser, share in fuzzing.PARSERS.items():
        rng = random.Random(seed)
        print_statuses(parser.__name__, Counter(parser(server, rng) for _ in range(int(cases * share))))
    print_statuses("Schemathesis", openapi.try_every_operation(server, cases // 50, seed))


@contextmanager
def watching_memory(server):
    """Yields a list that gathers the resident size of the service's largest process."""
    deciding, sizes, done = psutil.Process(server.process.pid), [0], threading.Event()

    def watch():
        while not done.wait(0.01):
            with suppress(psutil.NoSuchProcess):
                sizes.append(max(each.memory_info().rss for each in (deciding, *deciding.children())))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield sizes
    finally:
        done.set()
        watcher.join()


def too_large(server):
    print("\n| Input | Refused after, s | Largest process, MB |\n|---|--:|--:|")
    for name, send, words in oversized.cases(server):
        with watching_memory(server) as sizes:
            started = time.perf_counter()
            message = send()
            seconds = time.perf_counter() - started
        assert words in message, message
        print(f"| {name} | {seconds:.2f} | {max(sizes) / 1e6:.0f} |", flush=True)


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
