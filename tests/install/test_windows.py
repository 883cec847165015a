"""As much of Windows as can be tried elsewhere: its checkout, its requirements, and what its Python lacks."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from tests.support.plants import OVEN, linear_model, oven
from tests.support.server import clean_environment

ROOT = Path(__file__).parents[2]
SIGNAL = "温度"  # not in the code page


def like_windows(folder, *commands, **environment):
    script = [sys.executable, "-X", "warn_default_encoding", Path(__file__).with_name("like_windows.py")]
    done = subprocess.run(
        [*script, json.dumps(commands)], cwd=folder, capture_output=True, env=clean_environment(**environment)
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def test_uvloop_is_not_asked_for():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    [uvloop] = [each for each in map(Requirement, project["dependencies"]) if each.name == "uvloop"]
    asked = [uvloop.marker.evaluate({"sys_platform": platform}) for platform in ("win32", "linux", "darwin")]
    assert asked == [False, True, True]


def test_a_checkout_with_gits_settings_there_changes_no_byte(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    for name, setting in (("windows", "true"), ("linux", "false")):
        checkout = ["checkout-index", "--all", f"--prefix={tmp_path / name}/"]
        subprocess.run(["git", "-c", f"core.autocrlf={setting}", *checkout], cwd=ROOT, check=True)
    assert (tmp_path / "windows/deploy/make-database-password").is_file()
    subprocess.run(["diff", "--recursive", "--brief", "windows", "linux"], cwd=tmp_path, check=True)


def test_the_commands_that_need_no_service(tmp_path):
    (tmp_path / "plant.yaml").write_text(OVEN.replace("temperature", SIGNAL), encoding="utf-8", newline="\r\n")
    (tmp_path / "model.onnx").write_bytes(linear_model([-3, 3], 40))
    rows = np.random.default_rng(0).normal([45, 50, 30], 2, (300, 3))
    lines = [f"time,{SIGNAL},target,power", *(f"{10 * n},{a:.2f},{b:.2f},{c:.2f}" for n, (a, b, c) in enumerate(rows))]
    (tmp_path / "log.csv").write_text("\n".join([*lines, "3000,99,50,30"]), encoding="utf-8", newline="\r\n")
    printed = like_windows(
        tmp_path,
        ["import", "model.onnx", "--version", "v1", "--out", ".", "--normal", "log.csv", "--statistics", "none"],
        ["audit", "v1", "--axis", f"{SIGNAL}:5", "--json"],
        ["score", "log.csv", "--normal", "log.csv"],
        ["init", "log.csv", "--out", "drafted", "--action", "power"],
    )
    assert f'"signal":"{SIGNAL}"' in printed.decode()
    assert SIGNAL in (tmp_path / "drafted/plant.yaml").read_text(encoding="utf-8")


def test_the_commands_that_call_a_service(serve, tmp_path):
    server = serve(oven(tmp_path / "oven"))
    server.act(SIGNAL, [40, 50])
    commands = ["mode", "oven", "stop"], ["status", "oven"], ["log", "export", "--out", "log.csv"], ["log", "export"]
    printed = like_windows(tmp_path, *commands, BUMPLESS_URL=server.url, BUMPLESS_KEY=server.key)
    assert SIGNAL in printed.decode()
    assert printed.endswith((tmp_path / "log.csv").read_bytes())
