"""The tutorial's commands, as the manual has them."""

import json
import re
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.offline.tank import run
from tests.support.server import clean_environment
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
SMALLER = {"example-logs": "--days 7", "train": "--set steps=3500 --set eval_episodes=2 --set eval_every=1750"}


def commands():
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8"), re.DOTALL)
    return "".join(blocks).replace("\\\n", "").splitlines()


@contextmanager
def running(line, environment):
    with subprocess.Popen(
        ["bash", "-c", f"exec {line}"], env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)


def test_the_tutorial_leads_from_a_historians_export_to_a_closed_loop(serve):
    *offline, serving, shadow, curl, plc, check, promote, connect = commands()
    said = {}
    for _, verb, *arguments in map(shlex.split, offline):
        extra = "--episodes 4 --json" if verb == "evaluate" else SMALLER.get(verb, "")
        result = run(verb, *arguments, *extra.split())
        assert result.exit_code == 0, result.output
        said[verb] = result
    assert "More valve raises supply: gain 0.3" in said["train"].stderr
    assert said["train"].stdout.startswith("coil-v1 beats the fallback")
    assert "fitted Q" not in said["train"].stdout
    assert "valve steps up by 1" in Path("coil/logs/run-1/report.html").read_text(encoding="utf-8")
    scores = json.loads(said["evaluate"].stdout)
    assert scores["policy"]["mean_return"] > 0.95 * scores["fallback"]["mean_return"]  # both are costs

    server = serve(*shlex.split(serving)[2:])
    environment = clean_environment(BUMPLESS_URL=server.url, BUMPLESS_KEY=server.key)
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"

    def shell(script):
        return subprocess.run(["bash", "-c", script], env=environment, capture_output=True, check=True).stdout

    answer = json.loads(shell(f"{shadow} >&2 && {curl.replace('localhost:8000', server.url)}"))
    assert answer["source"] == "fallback"
    server.drain()
    assert server.get(f"/decisions/{answer['id']}")["shadow"]["version"] == "coil-v1"

    def quicker(line):
        return line.replace("--speed 60", "--speed 180")

    with running(f"{quicker(plc)} --port 0", environment) as simulated:
        tags, address = Path("policies/coil/connect.yaml"), re.search(r"127\.0\.0\.1:\d+", simulated.stdout.readline())
        tags.parent.mkdir(parents=True)
        tags.write_text((ROOT / tags).read_text(encoding="utf-8").replace("127.0.0.1:5020", address[0]))
        shell(f"{check} && {promote}")
        with running(quicker(connect), environment):
            eventually(lambda: server.get("/decisions", device="ahu-1", source="policy")["decisions"], timeout_s=120)
