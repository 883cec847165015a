"""A real `bumpless serve` process."""

import os
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import httpx
import psutil

from tests.support.waiting import eventually

ADMIN_KEY = "an-admin-key-for-tests"
BUMPLESS = [sys.executable, "-m", "bumpless"]


def bumpless_after(code):
    return [sys.executable, "-c", f"{code}\nimport bumpless.cli\nbumpless.cli.main()"]


def clean_environment(**settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("BUMPLESS_")}
    return inherited | {name: str(value) for name, value in settings.items() if value is not None}


class Caller:
    """`http` is a client with the key. For a private CA, `verify` is an SSL context that trusts it."""

    verify = True

    def connect(self, url, key):
        self.url, self.key = url, key
        headers = {"Authorization": f"Bearer {key}"}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=120, verify=self.verify)
        return self

    def call(self, method, path, body=None, **params):
        """The JSON of a call that must succeed."""
        response = self.http.request(method, path, json=body, params=params or None)
        assert response.is_success, response.text
        return response.json()

    def get(self, path, **params):
        return self.call("GET", path, **params)

    def post(self, path, body=None):
        return self.call("POST", path, body)

    def act(self, device, state, **fields):
        return self.post("/act", {"device": device, "state": state, **fields})

    def promote(self, version, **body):
        return self.post(f"/policies/{version}/promote", body or {"percent": 100})

    def set_mode(self, plant, mode, **fields):
        return self.call("PUT", f"/plants/{plant}/mode", {"mode": mode, **fields})

    def metric(self, sample):
        """The value of `name` or `name{label="value",...}`, or None."""
        found = re.search(rf"^{re.escape(sample)} (\S+)$", self.http.get("/metrics").text, re.MULTILINE)
        return found and float(found[1])

    def run(self, *arguments):
        """An operator's command against this server."""
        return run_bumpless(*arguments, BUMPLESS_URL=self.url, BUMPLESS_KEY=self.key)


class Server(Caller):
    """It calls with the admin key. A restart keeps the port."""

    def __init__(
        self, policies, data, *options, database_url=None, admin_key=ADMIN_KEY, command=BUMPLESS, **environment
    ):
        self.policies, self.data, self.options, self.command = policies, data, options, command
        self.environment = {"BUMPLESS_DATABASE_URL": database_url, "BUMPLESS_ADMIN_KEY": admin_key, **environment}
        self.key, self.port = admin_key, 0
        self.process = self.http = self.url = None
        self._log_file = data.with_name(f"{data.name}.log")

    @property
    def log(self):
        return self._log_file.read_text()

    def launch(self):
        arguments = ["serve", self.policies, "--data", self.data, "--port", self.port, *self.options]
        self._log_file.parent.mkdir(parents=True, exist_ok=True)
        with self._log_file.open("w") as log:
            self.process = subprocess.Popen(
                [*self.command, *map(str, arguments)], env=clean_environment(**self.environment), stdout=log, stderr=log
            )
        return self.process

    def start(self):
        self.launch()
        return self.ready()

    def ready(self):
        eventually(lambda: self.process.poll() is not None or " at http" in self.log, timeout_s=90)
        assert self.process.poll() is None, self.log
        url, port = re.search(r" at (https?://\S+:(\d+))", self.log).groups()
        self.port = int(port)
        return self.connect(url, self.key)

    def stop(self, how=signal.SIGTERM):
        if self.http:
            self.http.close()
        if self.process:
            self.process.send_signal(how)
            return self.process.wait(60)
        return None

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self, how=signal.SIGTERM):
        self.stop(how)
        return self.start()

    def drain(self):
        """Waits until all that was answered is in the database."""
        wanted = "bumpless_backlog 0.0", "bumpless_database_up 1.0"
        eventually(lambda: set(wanted) <= set(self.http.get("/metrics").text.splitlines()), timeout_s=60)


def run_bumpless(*arguments, cwd=None, **environment):
    command = [*BUMPLESS, *map(str, arguments)]
    return subprocess.run(
        command, env=clean_environment(**environment), cwd=cwd, capture_output=True, text=True, timeout=300
    )


@contextmanager
def paused(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@contextmanager
def hung_spool(server):
    with closing(sqlite3.connect(server.data / "spool.db", isolation_level=None)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        yield


def resident_mb(pid):
    """Of a process and all its children."""
    process = psutil.Process(pid)
    return sum(each.memory_info().rss for each in (process, *process.children(recursive=True))) / 1e6
