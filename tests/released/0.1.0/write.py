"""Wrote the archives beside it. It runs only in a checkout of that release: `PYTHONPATH=. python FILE OUT`."""

import csv
import json
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import psutil

import bumpless.simulators  # noqa: F401
from tests.support.postgres import Postgres, programs
from tests.support.server import BUMPLESS, Server, run_bumpless
from tests.support.waiting import eventually

HEATER = Path("policies/heater").resolve()
START = 1_800_000_000
SMALL = "plant: plant.yaml\nhidden_sizes: [8, 8]\nbatch_size: 16\nlog_every: 50\neval_episodes: 3\n"
ON_SIMULATOR = SMALL + "env: tclab-heater\nepisode_steps: 40\nsteps: 900\nstart_steps: 100\neval_every: 300\n"
ON_LOGS = SMALL + "steps: 900\nlogs: {files: logs.csv, reward: {tracking: {temperature: {target: target}}}}\n"


def operate(server, steps):
    exchanges = []
    for step in steps:
        for device, temperature in ("lab-1", 30 + step / 4), ("lab-2", 40), ("lab-3", "NaN" if step == 9 else 45):
            request = {"device": device, "state": {"temperature": temperature, "target": 50}}
            request |= {"time": START + 10 * step, "request_id": str(step), **({"reward": -step} if step else {})}
            exchanges.append({"request": request, "answer": server.post("/act", request)})
    return exchanges


def serve(folder, **settings):
    shutil.copytree(HEATER, folder / "heater", ignore=shutil.ignore_patterns("train.yaml"))
    server = Server(folder / "heater", folder / "data", "--caller-clock", **settings).start()
    keys = {name: server.post("/keys", {"name": name, "role": "act"})["key"] for name in ("kept", "revoked")}
    server.http.delete("/keys/revoked").raise_for_status()
    server.promote("heater-v1", shadow=True)
    exchanges = operate(server, range(4))
    server.promote("heater-v1")
    server.set_mode("heater", "stop", device="lab-2", reason="smoke")
    exchanges += operate(server, range(4, 12))
    server.drain()
    return server, {"admin_key": server.key, "keys": keys, "exchanges": exchanges}


def killed(folder):
    """The last decisions are in the spool alone."""
    server, told = serve(folder)
    workers = psutil.Process(server.process.pid).children()
    for worker in workers:
        worker.suspend()
    told["exchanges"] += operate(server, range(12, 15))
    server.kill()
    for worker in workers:
        worker.kill()
    (folder / "told.json").write_text(json.dumps(told))
    (folder / "data/ballast").unlink()  # a megabyte of noise
    (folder / "data.log").unlink()


def postgres(folder):
    with Postgres() as database:
        server, told = serve(folder, database_url=(url := database.new_database()))
        server.stop()
        subprocess.run([programs() / "pg_dump", "--no-owner", "--file", folder / "dump.sql", url], check=True)
    (folder / "told.json").write_text(json.dumps(told))
    shutil.rmtree(folder / "data")
    (folder / "data.log").unlink()


def runs(folder):
    """On a simulator and on logs: `run-1` finished, and `run-2` was stopped."""
    for name, config in ("simulator", ON_SIMULATOR), ("logs", ON_LOGS):
        (own := folder / name).mkdir()
        shutil.copy(HEATER / "plant.yaml", own)
        (own / "train.yaml").write_text(config)
        if name == "logs":
            write_logs(own / "logs.csv")
        done = run_bumpless("train", "train.yaml", cwd=own)
        assert done.returncode == 0, done.stderr
        with subprocess.Popen([*BUMPLESS, "train", "train.yaml"], cwd=own) as training:
            log = own / "logs/run-2/log.csv"
            eventually(lambda log=log: log.exists() and log.read_text().count("\n") > 12, 200)
            training.send_signal(signal.SIGTERM)
        assert (own / "logs/run-2/checkpoint.npz").exists()
        for unread in *own.rglob("events.*"), *own.rglob("*.html"):
            unread.unlink()


def write_logs(path):
    env, random = gymnasium.make("tclab-heater", max_episode_steps=600), np.random.default_rng(0)
    state, _ = env.reset(seed=0)
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["time", "temperature", "target", "power"])
        for step, power in enumerate(random.integers(0, 90, 40).repeat(15)):
            rows.writerow([10 * step, *(f"{each:.2f}" for each in state), power])
            state, *_ = env.step([float(power)])


def anonymous(entry):
    entry.uname = entry.gname = ""
    return entry


if __name__ == "__main__":
    for write in killed, postgres, runs:
        with tempfile.TemporaryDirectory() as scratch:
            write(Path(scratch))
            with tarfile.open(Path(sys.argv[1], f"{write.__name__}.tar.xz"), "w:xz") as archive:
                for path in sorted(Path(scratch).iterdir()):
                    archive.add(path, path.name, filter=anonymous)
