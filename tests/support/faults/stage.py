"""A service on its own Postgres, with a fleet that calls it, and the faults that can befall them."""

import random
import resource
import shutil
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.faults.checks import PLANT, Evidence, Stored, is_unlogged
from tests.support.faults.fleet import Fleet
from tests.support.plants import linear_model, oven, write_version
from tests.support.postgres import Postgres, query
from tests.support.relay import Relay
from tests.support.server import Server
from tests.support.waiting import eventually

STORED = """
    SELECT replace(id::text, '-', ''), device, request::json->>'request_id', mode, version, (action->>'power')::float
    FROM decisions
"""


@contextmanager
def staged(seed, batch, disk=None):
    """`disk` is a folder on a small file system that may be filled. Without one, a size limit fails each write."""
    with ExitStack() as parts:
        scratch = Path(parts.enter_context(tempfile.TemporaryDirectory()))
        plant = oven(scratch / "oven", PLANT)
        write_version(plant, "oven-wild", linear_model([-500, 500], 0))
        if disk:
            (scratch / "data").symlink_to(parts.enter_context(tempfile.TemporaryDirectory(dir=disk)))
            parts.callback((disk / "filler").unlink, missing_ok=True)
        postgres = parts.enter_context(Postgres())
        relay, url = parts.enter_context(Relay(postgres.port)), postgres.new_database()
        server = Server(plant, scratch / "data", database_url=url.replace(f":{postgres.port}/", f":{relay.port}/"))
        parts.callback(server.kill)
        server.start().promote("oven-v1")
        fleet = Fleet(server, seed, batch)
        parts.callback(fleet.stop)
        fleet.wait_for_answers()
        yield Stage(seed, server, fleet, postgres, relay, url, disk)


class Stage:
    def __init__(self, seed, server, fleet, postgres, relay, url, disk):
        self.rng, self.server, self.fleet = random.Random(seed), server, fleet
        self._postgres, self._relay, self._url, self._disk = postgres, relay, url, disk
        self.done, self.errors, self.orders = Counter(), [], []

    def processes(self):
        deciding = psutil.Process(self.server.process.pid)
        return [deciding, *deciding.children()]

    def expect(self, holds, error):
        if not holds:
            self.errors.append(error)

    def finish(self):
        """Stops the fleet, and waits for the log."""
        self._wait_until_ready()
        self.fleet.wait_for_answers()
        self.fleet.stop()
        eventually(lambda: not self.server.metric("bumpless_backlog"), timeout_s=600)
        self.server.drain()
        self.expect(self.server.get("/log/verify")["ok"], "`log verify` found a gap")
        self._read_log()
        return Evidence(self.fleet.exchanges, [Stored(*row) for row in query(self._url, STORED)], self.orders)

    # Conditions, which last a while.

    @contextmanager
    def postgres_stopped(self):
        with self.fleet.rushing():
            self._postgres.stop(self.rng.choice(["immediate", "fast"]))
        self.done["Postgres stopped"] += 1
        yield
        self._postgres.start()

    @contextmanager
    def postgres_hung(self):
        """Half of the time it still hears, and commits what the service gets no word of."""
        self._relay.hang() if self.rng.random() < 0.5 else self._relay.replies.clear()
        self.done["Postgres hung"] += 1
        yield
        self._relay.resume()

    @contextmanager
    def disk_full(self):
        self.fill_disk()
        self.done["Disk full"] += 1
        yield
        if self._disk:
            (self._disk / "filler").unlink()
        else:
            self._limit_files(resource.RLIM_INFINITY)
        self._wait_until_ready()

    def fill_disk(self):
        if not self._disk:
            self._limit_files(1)
        self.fleet.padding, seen = 400_000, len(self.fleet.exchanges)  # to use up the room inside the spool's files

        def is_failing():
            if self._disk:
                with suppress(OSError), (self._disk / "filler").open("ab") as filler:
                    filler.write(bytes(shutil.disk_usage(self._disk).free))
            return any(map(is_unlogged, self.fleet.exchanges[seen:]))

        eventually(is_failing, timeout_s=60)
        self.fleet.padding = 0

    # Events.

    def kill(self):
        """The deciding process, and half of the time its workers too."""
        victims = self.processes()[: self.rng.choice([1, None])]
        with self.fleet.rushing():
            time.sleep(self.rng.uniform(0, 0.1))
            self._kill(victims)
        self.server.kill()
        self._start_again("Service killed")

    def terminate(self):
        with self.fleet.rushing():
            self.expect(self.server.stop() == 0, "a termination failed")
        self._start_again("Service terminated")

    def kill_workers(self):
        with self.fleet.rushing():
            self._kill(self.processes()[1:])
        self.done["Workers killed"] += 1

    def _wait_until_ready(self):
        eventually(lambda: self.server.http.get("/readyz").is_success, timeout_s=120)

    def _start_again(self, after):
        self._read_log()
        self.server.start()
        self.done[after] += 1

    def _read_log(self):
        self.expect("Traceback" not in self.server.log, self.server.log)

    def _limit_files(self, size):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    @staticmethod
    def _kill(processes):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
