"""`bumpless demo`, run as a new user runs it."""

import json
import os
import re
import signal
import socket
import subprocess
from contextlib import contextmanager

import httpx
import psutil

from tests.support.server import BUMPLESS, clean_environment, run_bumpless
from tests.support.waiting import eventually


class Demo:
    def __init__(self, process, log):
        self.process, self._log = process, log
        self.url = self.wait_for(r"(http://\S+)/console\n")[1]
        self.key = self.wait_for(r"this key: +(\S+)\n")[1]

    def wait_for(self, pattern, timeout_s=120):
        eventually(lambda: re.search(pattern, self.output) or self.process.poll() is not None, timeout_s)
        found = re.search(pattern, self.output)
        assert found, self.output
        return found

    @property
    def output(self):
        return self._log.read_text()

    def get(self, path, **query):
        return httpx.get(
            self.url + path, params=query, headers={"Authorization": f"Bearer {self.key}"}, timeout=60
        ).json()

    def end(self, how):
        """Sends the signal to the whole process group, as a terminal does."""
        children = psutil.Process(self.process.pid).children()
        os.killpg(self.process.pid, how)
        assert self.process.wait(60) == 0
        assert "Traceback" not in self.output
        assert not any(child.is_running() for child in children)


@contextmanager
def running_demo(folder, *options):
    """Its working folder is also its place for temporary files."""
    home, log = folder / "home", folder / "log"
    home.mkdir(exist_ok=True)
    command, environment = [*BUMPLESS, "demo", "--port", "0", *map(str, options)], clean_environment(TMPDIR=home)
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=home, env=environment, stdout=output, stderr=output, process_group=0)
    try:
        yield Demo(process, log)
    finally:
        process.kill()
        process.wait()


def test_the_whole_story(tmp_path):
    with running_demo(tmp_path) as demo:
        curl = demo.wait_for(r"\n(curl .*)\n")[1]
        answer = json.loads(subprocess.run(curl, shell=True, capture_output=True, check=True).stdout)
        assert (answer["source"], answer["version"]) == ("policy", "coil-v1")
        gain = re.search(r"(?s)(\d+)% less error, for ([\d.]+) times the travel.*Console:", demo.output)
        assert int(gain[1]) >= 15
        assert float(gain[2]) <= 2
        demo.wait_for("Ctrl-C", timeout_s=400)

        decisions = demo.get("/decisions", plant="setpoint", device="main-3", order="oldest", limit=5000)["decisions"]
        blind = [index for index, each in enumerate(decisions) if "missing:current_setpoint" in each["reasons"]]
        assert {decisions[index]["source"] for index in blind} == {"fallback"}
        assert "policy" in {each["source"] for each in decisions[blind[-1] :]}

        steps = [each for each in demo.get("/plants/heater")["history"][::-1] if each["kind"] == "rollout"]
        assert [(each["subject"], each["action"], each["who"]) for each in steps] == [
            ("heater-v0", "promote", "admin"),
            ("heater-v0", "promote", "auto"),
            ("heater-v0", "rollback", "auto"),
            ("heater-v1", "promote", "admin"),
            *[("heater-v1", "promote", "auto")] * 4,
        ], demo.output
        assert re.search(r"(?s)In control: fallback.*In control: policy.*v0 is rolled back.*v1 is live", demo.output)
        demo.end(signal.SIGINT)
    assert list((tmp_path / "home").iterdir()) == []


def test_a_data_folder_keeps_the_keys_and_the_log(tmp_path):
    with running_demo(tmp_path, "--data", tmp_path / "kept") as first:
        decision = eventually(lambda: first.get("/decisions")["decisions"])[0]
        first.end(signal.SIGTERM)
    with running_demo(tmp_path, "--data", tmp_path / "kept") as second:
        assert second.key == first.key
        assert second.get(f"/decisions/{decision['id']}")["action"] == decision["action"]
        second.end(signal.SIGHUP)


def test_it_leaves_a_folder_with_other_data_alone(tmp_path):
    (tmp_path / "journal.db").touch()
    refused = run_bumpless("demo", "--port", 0, "--data", tmp_path)
    assert (refused.returncode, "is not empty" in refused.stderr) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["journal.db"]


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refused = run_bumpless("demo", "--port", port, TMPDIR=tmp_path)
    assert refused.stderr.startswith(f"Error: cannot listen on 127.0.0.1 port {port}")
    assert list(tmp_path.iterdir()) == []
