"""A service on its own Postgres, with a fleet that calls it, and the faults that can befall them."""

import random
import resource
import shutil
import socket
import subprocess
import sysconfig
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.disks import slow_sync_shim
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


FAKETIME = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "", "faketime/libfaketimeMT.so.1")
CROWD = 1500


@contextmanager
def staged(seed, batch, disk=None, *, rare_faults=False):
    """`disk` is a folder on a small file system that may be filled. Without one, a size limit fails each write.

    `rare_faults` prepares for slow syncs and steps of the clock. It needs gcc and Debian's libfaketime.
    """
    with ExitStack() as parts:
        scratch = Path(parts.enter_context(tempfile.TemporaryDirectory()))
        plant = oven(scratch / "oven", PLANT)
        write_version(plant, "oven-wild", linear_model([-500, 500], 0))
        if disk:
            (scratch / "data").symlink_to(parts.enter_context(tempfile.TemporaryDirectory(dir=disk)))
            parts.callback((disk / "filler").unlink, missing_ok=True)
        postgres = parts.enter_context(Postgres())
        relay, url = parts.enter_context(Relay(postgres.port)), postgres.new_database()
        relayed, shims = url.replace(f":{postgres.port}/", f":{relay.port}/"), _shims(scratch) if rare_faults else {}
        server = Server(plant, scratch / "data", database_url=relayed, **shims)
        parts.callback(server.kill)
        server.start().promote("oven-v1")
        fleet = Fleet(server, seed, batch)
        parts.callback(fleet.stop)
        fleet.wait_for_answers()
        yield Stage(seed, server, fleet, postgres, relay, url, disk)


def _shims(scratch):
    assert FAKETIME.exists(), "on Debian, `apt-get install libfaketime`"
    (scratch / "clock").write_text("+0")
    return {
        "LD_PRELOAD": f"{slow_sync_shim(scratch)} {FAKETIME}",
        "SLOW_WHILE": scratch / "slow",
        "FAKETIME_TIMESTAMP_FILE": scratch / "clock",
        "FAKETIME_CACHE_DURATION": 1,
        "FAKETIME_DONT_FAKE_MONOTONIC": 1,
        "NO_FAKE_STAT": 1,
    }


class Stage:
    def __init__(self, seed, server, fleet, postgres, relay, url, disk):
        self.rng, self.server, self.fleet = random.Random(seed), server, fleet
        self._postgres, self._relay, self._url, self._disk = postgres, relay, url, disk
        self.done, self.errors, self.orders = Counter(), [], []
        self.crowded_stops_s, self._losses, self._clock_steps = [], [], []
        self._scratch, self._is_failing = server.data.parent, False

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
        gaps = self.server.get("/log/verify")["gaps"]
        told = {"damaged"} if self.done["Data file damaged"] else set()
        self.expect({gap["kind"] for gap in gaps} <= told, f"`log verify` found {gaps}")
        self._read_log()
        stored = [Stored(*row) for row in query(self._url, STORED)]
        return Evidence(self.fleet.exchanges, stored, self.orders, self._losses, self._clock_steps)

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
        self._is_failing = True
        yield
        self._is_failing = False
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

    # Rare faults, which each come alone.

    def kill_in_slow_sync(self):
        seen = len(self.fleet.exchanges)
        (self._scratch / "slow").touch()
        eventually(lambda: any(map(is_unlogged, self.fleet.exchanges[seen:])), timeout_s=60)
        time.sleep(self.rng.uniform(0, 3))
        self.server.kill()
        (self._scratch / "slow").unlink()
        self._start_again("Killed in a slow sync", lost_memory=True)

    def restore_postgres(self, meanwhile):
        self._go_back(self._postgres.folder / "data", self._postgres.stop, self._postgres.start, meanwhile)
        self.done["Postgres restored"] += 1

    def restore_data_folder(self, meanwhile):
        def start():
            self._start_again("Service terminated", lost_memory=True)

        self._go_back(self.server.data.resolve(), self._ship_and_stop, start, meanwhile)
        self.done["Data folder restored"] += 1

    def damage_a_file(self):
        self._ship_and_stop()
        path = self.server.data / self.rng.choice(["spool.db", "devices.db", "journal.db"])
        content = bytearray(path.read_bytes())
        content[self.rng.choice([place for place, byte in enumerate(content[: 1 << 18]) if byte])] ^= 0xFF
        path.write_bytes(content)
        self._start_again("Data file damaged", lost_memory=True)

    def step_clock(self, meanwhile):
        for offset_s in self.rng.choice([-3600, 3600]), 0:
            (self._scratch / "next-clock").write_text(f"{offset_s:+}")
            (self._scratch / "next-clock").replace(self._scratch / "clock")
            for _ in range(100):  # libfaketime takes up to two seconds to notice
                self._clock_steps.append(time.time())
                time.sleep(0.02)
            meanwhile()
            self.fleet.wait_for_answers(5)
        self.done["Clock stepped by an hour"] += 1

    def write_half_a_plant_file(self):
        plant_file = self.server.policies / "plant.yaml"
        plant_file.write_text(PLANT[: PLANT.index("interlocks")])
        time.sleep(2)
        plant_file.write_text(PLANT)
        self.done["Plant file half written"] += 1

    def crowd(self, stop):
        """Connections that send half a request."""
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        with ExitStack() as connections:
            for _ in range(CROWD):
                connection = connections.enter_context(socket.create_connection(("127.0.0.1", self.server.port)))
                connection.sendall(b"POST /act/batch HTTP/1.1\r\n")
            started = time.monotonic()
            stop()
            self.crowded_stops_s.append(time.monotonic() - started)
        self.done["Crowds of connections"] += 1

    def _go_back(self, folder, stop, start, meanwhile):
        backup = self._scratch / "backup"
        stop()
        subprocess.run(["cp", "-a", folder, backup], check=True)
        start()
        self.fleet.wait_for_answers(5)
        meanwhile()
        self.fleet.wait_for_answers(5)
        stop()
        shutil.rmtree(folder)
        subprocess.run(["mv", backup, folder], check=True)
        start()

    def _ship_and_stop(self):
        """What only a data folder holds is lost with it, so these faults wait until the log has all."""
        self._wait_until_ready()
        eventually(lambda: self.server.get("/log/verify")["blocked_by"] is None, timeout_s=120)
        self.expect(self.server.stop() == 0, "a termination failed")

    def _wait_until_ready(self):
        eventually(lambda: self.server.http.get("/readyz").is_success, timeout_s=120)

    def _start_again(self, after, *, lost_memory=False):
        if lost_memory or self._is_failing:
            self._losses.append(time.time())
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
