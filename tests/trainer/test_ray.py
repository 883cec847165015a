import json
import os
import secrets
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest

from bumpless.errors import BumplessError
from tests.support.waiting import eventually, free_port
from tests.trainer.toys import COUNTER_PLANT, QUICK, train

PROGRAMS = Path(sys.executable).parent
ALONE = os.environ | {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # which keeps it to loopback, on Linux too
    "GRPC_ENABLE_FORK_SUPPORT": "0",  # or the head's fork for a client now and then crashes, which costs it 30 s
    "RAY_worker_niceness": "0",  # at Ray's 15, the other tests leave a worker a few percent of a core
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """It runs in another folder, so it finds none of the user's files by itself."""
    port, client_port, log = free_port(), free_port(), tmp_path_factory.mktemp("ray") / "log"
    # Without this file a head asks the cloud's metadata address where it is, even with usage statistics off.
    log.with_name("ray_bootstrap_config.yaml").write_text("{}")
    environment = {**ALONE, "HOME": str(log.parent), "PYTHONUNBUFFERED": "1"}
    options = f"--port={port} --num-cpus=1 --num-gpus=0 --include-dashboard=false --object-store-memory=100000000"
    options += f" --ray-client-server-port={client_port}"
    command = [PROGRAMS / "ray", "start", "--head", "--block", "--node-ip-address=127.0.0.1", *options.split()]
    with log.open("w") as output, subprocess.Popen(command, cwd=log.parent, env=environment, stdout=output) as head:
        try:
            eventually(lambda: "Ray runtime started" in log.read_text(), 180)
            yield {"node": f"127.0.0.1:{port}", "outside": f"ray://127.0.0.1:{client_port}"}
        finally:
            head.terminate()


@pytest.mark.parametrize(
    ("address", "running", "used"),
    [
        ("head:6379", "bash", "ray://head:10001"),
        ("head:6379", "raylet", "head:6379"),
        ("ray://head:7000", "bash", "ray://head:7000"),
        ("auto", "bash", "auto"),
    ],
)
def test_a_machine_that_is_no_node_goes_through_ray_client(address, running, used, monkeypatch):
    from bumpless.trainer.compare.cluster import reachable  # importing Ray is slow, and collection need not wait

    monkeypatch.setattr(psutil, "process_iter", lambda _: [SimpleNamespace(info={"name": running})])
    assert reachable(address) == used


@pytest.mark.parametrize(("error", "expected"), [(ConnectionAbortedError, 3), (ConnectionError, 1)])
def test_only_a_head_that_failed_to_start_its_server_is_asked_again(error, expected, monkeypatch):
    from bumpless.trainer.compare.cluster import run_on_cluster

    init = Mock(side_effect=error("what Ray said"))
    monkeypatch.setattr("ray.init", init)
    with pytest.raises(BumplessError, match="what Ray said"):
        next(run_on_cluster([], "ray://127.0.0.1:1"))
    assert init.call_count == expected


@pytest.mark.parametrize(
    ("place", "task"),
    [("node", {"env": "Pendulum-v1"}), ("outside", {"env": "mine:make_counter", "plant": "plant.yaml"})],
)
def test_runs_on_a_cluster_equal_a_run_here_and_their_files_come_home(cluster, place, task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(Path(__file__).with_name("toys.py").read_text())
    Path("plant.yaml").write_text(COUNTER_PLANT)
    Path("a.yaml").write_text(json.dumps(task | QUICK))
    command = [PROGRAMS / "bumpless", "compare", "a.yaml", "--seeds", "2", "--ray", cluster[place], "--json"]
    done = subprocess.run(command, env=ALONE, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr + done.stdout

    [arm] = json.loads(done.stdout)["configs"]
    env = task["env"].replace("mine:", "tests.trainer.toys:")  # whose copy would register its environments again
    here = json.loads(train("--json", **task | {"env": env}, seed=1).stdout)
    away = arm["runs"][1]
    assert Path(away["bundle"], "actor.onnx").read_bytes() == Path(here["bundle"], "actor.onnx").read_bytes()
    assert Path(away["report"]).is_file()
