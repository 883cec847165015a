import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.offline.tank import run
from tests.support.server import clean_environment
from tests.support.tutorial import LOGS, arguments, commands, tracking_errors

pytestmark = pytest.mark.skipif(not LOGS.is_dir(), reason="needs the TCLab logs")
SMALLER = {"train": ["--set", "steps=5000", "--set", "episode_steps=60"]}


def test_the_tutorial_leads_from_real_logs_to_a_policy_in_shadow(serve):
    Path("tclab").symlink_to(LOGS)
    lines = commands()
    for verb in ("init", "train", "audit", "evaluate"):
        result = run(*arguments(lines.pop(verb)), *SMALLER.get(verb, []))
        assert result.exit_code == 0, result.output
    policy, pi, fell_back = tracking_errors(Path("heater/heater-v1"), 6)
    assert policy < 1.2 * pi
    assert fell_back < 0.01

    server = serve(*arguments(lines.pop("serve"))[1:])
    script = f"{lines.pop('promote')} >&2 && {lines.pop('curl').replace('localhost:8000', server.url)}"
    environment = clean_environment(BUMPLESS_URL=server.url, BUMPLESS_KEY=server.key)
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    answer = json.loads(subprocess.run(["bash", "-c", script], env=environment, capture_output=True, check=True).stdout)
    assert answer["source"] == "fallback"
    server.drain()
    assert server.get(f"/decisions/{answer['id']}")["shadow"]["action"]["Q1"] > 90
    assert not lines
