"""An oven with the PLC's half of the handshake, a real connector, and the faults that each driver must survive."""

import json
import math
import signal
import subprocess
import threading
import time
from contextlib import contextmanager

from tests.support.plants import OVEN, linear_model, write_plant, write_version
from tests.support.server import BUMPLESS, clean_environment, run_bumpless
from tests.support.waiting import eventually

PERIOD_S, TIME_OUT_S = 0.25, 1.0
MAX_STEP, TOLERANCE = 10, 2
QUICK_OVEN = OVEN.replace("period_s: 10", f"period_s: {PERIOD_S}").replace("max_step: 20", f"max_step: {MAX_STEP}")
PATIENCE_S = 90


def serve_oven(serve, folder, text=QUICK_OVEN):
    """Its policy holds the oven at 50 degC, with 40 % of power."""
    write_version(write_plant(folder / "oven", text), "oven-v1", linear_model([-1, 1], 40))
    service = serve(folder / "oven")
    service.promote("oven-v1")
    return service


def wait(check):
    return eventually(check, PATIENCE_S)


class Oven:
    """It follows commands while `remote` is set and the heartbeat changes. Otherwise its output stays where it is."""

    def __init__(self, peer):
        self.peer, self.remote, self.temperature = peer, True, 35.0
        self.output = self._command = 10.0
        self.commands, self.beats, self.moves = [], [], []
        self.is_commanded = False  # for BACnet: a command stands at the connector's priority
        self._beat_at, self._lock, self._ended = -math.inf, threading.RLock(), threading.Event()
        self._scanning = threading.Thread(target=self._scan)

    def __enter__(self):
        self.peer.on_write = self._hear
        self._scanning.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._scanning.join()

    @property
    def follows(self):
        return self.remote and time.monotonic() - self._beat_at < TIME_OUT_S

    def move_by_hand(self):
        """Far from where the connector left it."""
        with self._lock:
            self.output = self._command = 80.0 if self.output < 45 else 5.0
            self._publish()

    def wait_for_beats(self, count):
        goal = len(self.beats) + count
        wait(lambda: len(self.beats) >= goal)

    def wait_for_control(self):
        """Until commands have moved the output."""
        start = self.output
        wait(lambda: self.follows and abs(self.output - start) > 1)

    def wait_for_silence(self):
        def is_silent():
            heard = len(self.commands), len(self.beats)
            time.sleep(3 * PERIOD_S)
            return heard == (len(self.commands), len(self.beats)) and not self.follows

        wait(is_silent)

    def _hear(self, name, value):
        with self._lock:
            if name == "heartbeat":
                self.beats.append(value)
                self._beat_at = time.monotonic() if value else -math.inf
            else:
                self.is_commanded = not math.isnan(value)
                self._command = value if self.is_commanded else self.output
                self.commands += [value] * self.is_commanded
            if self.follows:
                self.moves.append((self.output, self._command))
                self.output = self._command

    def _scan(self):
        while not self._ended.wait(0.08):
            self.temperature += 0.2 * (30 + self.output / 2 - self.temperature)
            with self._lock:
                self._publish()

    def _publish(self):
        if not self.follows:
            self._command = self.output
            self.peer.put("command", self.output)
        tags = {"temperature": self.temperature, "target": 50, "output": self.output, "remote": self.remote}
        for name, value in tags.items():
            self.peer.put(name, value)


def write_file(folder, plant="oven", **devices):
    (path := folder / "connect.yaml").write_text(json.dumps({"plant": plant, "devices": devices}))
    return path


def check(service, folder, device, **environment):
    path = write_file(folder, unit=device)
    return run_bumpless("connect", path, "--check", BUMPLESS_URL=service.url, BUMPLESS_KEY=service.key, **environment)


class Connector:
    def __init__(self, service, path, *options, command=BUMPLESS, **environment):
        self._command, self._log = [*command, "connect", path, *options], path.with_suffix(".log")
        self._environment = clean_environment(
            **{"BUMPLESS_URL": service.url, "BUMPLESS_KEY": service.key} | environment
        )
        self._log.write_text("")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, kind, *_):
        self.end(signal.SIGKILL)
        if kind:
            print(self.log)
        assert "Traceback" not in self.log, self.log

    @property
    def log(self):
        return self._log.read_text()

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self._command, env=self._environment, stdout=log, stderr=log)

    def end(self, how):
        self.process.send_signal(how)
        return self.process.wait(PATIENCE_S)


@contextmanager
def closed_loop(service, peer, folder, name="unit", **changes):
    with Oven(peer) as oven, Connector(service, write_file(folder, **{name: peer.device(**changes)})) as connector:
        yield oven, connector


def latest(service, device="unit"):
    found = service.get("/decisions", device=device, limit=1)["decisions"]
    return found[0] if found else {"reasons": [], "source": None}


def come_through_every_fault(service, peer, folder):
    """Each fault hands the oven to its PLC. It is then moved by hand, and must be taken back without a jump."""
    with closed_loop(service, peer, folder, "survivor") as (oven, connector):

        def hand_over_and_back(begin, end, meanwhile=lambda: None):
            oven.wait_for_beats(1)
            begin()
            wait(lambda: not oven.follows)
            meanwhile()
            oven.move_by_hand()
            time.sleep(PERIOD_S)  # for the news to get out
            end()
            oven.wait_for_control()

        def nothing_is_left_in_force():
            oven.wait_for_silence()
            assert not (oven.is_commanded and peer.at.startswith("bacnet"))

        def readings_are_bad():
            wait(lambda: {"invalid:temperature", "local"} <= set(latest(service, "survivor")["reasons"]))

        def signalling(target, number):
            return lambda: target.process.send_signal(number)

        wait(lambda: abs(oven.temperature - 50) < 1 and abs(oven.output - 40) < 1)
        wait(lambda: latest(service, "survivor")["source"] == "policy")

        oven.remote = False
        wait(lambda: "local" in latest(service, "survivor")["reasons"])
        oven.wait_for_beats(2)
        commands = len(oven.commands)
        oven.move_by_hand()
        oven.wait_for_beats(3)
        assert len(oven.commands) == commands
        assert not (oven.is_commanded and peer.at.startswith("bacnet"))
        oven.remote = True
        oven.wait_for_control()

        hand_over_and_back(peer.hang, peer.resume, readings_are_bad)
        hand_over_and_back(peer.kill, peer.start, readings_are_bad)
        hang, resume = (signalling(service, number) for number in (signal.SIGSTOP, signal.SIGCONT))
        hand_over_and_back(hang, resume, nothing_is_left_in_force)
        hand_over_and_back(service.kill, service.start, nothing_is_left_in_force)
        hand_over_and_back(signalling(connector, signal.SIGSTOP), signalling(connector, signal.SIGCONT))
        hand_over_and_back(lambda: connector.end(signal.SIGKILL), connector.start)

        assert connector.end(signal.SIGTERM) == 0
        wait(lambda: oven.beats[-1] == 0)
        assert not (oven.is_commanded and peer.at.startswith("bacnet"))
        largest = max(abs(after - before) for before, after in oven.moves)
        assert MAX_STEP / 2 < largest <= MAX_STEP + TOLERANCE, oven.moves
        assert all(0 <= command <= 100 for command in oven.commands)
        assert len(connector.log.splitlines()) < 40, connector.log
