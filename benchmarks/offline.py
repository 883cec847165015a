"""Policies from a mediocre controller's logs, beside d3rlpy's TD3+BC. Needs a quiet machine for about 10 minutes.

With `--methods bc td3+bc` it gives the baselines instead, whose returns no load can change.
Each run is a process with one thread, timed from its start to its end, and two run at a time.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import torch

from benchmarks.environments import peer_environment
from benchmarks.operated_logs import TASKS, operate, write_logs
from bumpless.bundle import load_bundle
from bumpless.trainer.config import Simulator
from bumpless.trainer.evaluation.simulate import Guarded, InMemoryVersion, simulate

EPISODES = range(4_000_000, 4_000_020)
ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def timed(*command):
    started = time.perf_counter()
    finished = subprocess.run(list(map(str, command)), env=ONE_THREAD, capture_output=True, text=True)
    if finished.returncode:
        raise SystemExit(finished.stderr)
    return time.perf_counter() - started


def learn(method, task, seed, folder, updates):
    """The seconds that it took, and the file or folder of the policy."""
    if method == "d3rlpy":
        python = peer_environment("d3rlpy", "torch==2.13.0", "d3rlpy") / "python"
        script, policy = Path(__file__).with_name("peers") / "d3rlpy_td3_bc.py", folder / "policy.pt"
        (action,) = task.plant.action.values()
        return timed(python, script, folder / "log.csv", policy, seed, updates, action.min, action.max), policy
    version = method.replace("+", "-")
    options = "--version", version, "--set", f"algo={method}"
    return timed(sys.executable, "-m", "bumpless", "train", folder / "train.yaml", *options), folder / version


def true_return(task, policy):
    """Inside the plant's envelope, but with no monitor, so that the fallback helps nobody."""
    if policy.is_dir():
        driver = Guarded(task.plant, InMemoryVersion.of(task.plant, load_bundle(policy).actor), len(EPISODES))
        return simulate(Simulator(env=task.env), EPISODES, driver).returns.mean()
    network = torch.jit.load(policy)
    return operate(task, EPISODES, lambda state: network(torch.tensor(state).float()).numpy(), 0).returns.mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["td3", "d3rlpy"], choices=["td3", "td3+bc", "bc", "d3rlpy"])
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--updates", type=int, default=6_000, help="d3rlpy's")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    if "d3rlpy" in options.methods:
        peer_environment("d3rlpy", "torch==2.13.0", "d3rlpy")

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        folders = {each: Path(scratch, *map(str, each)) for each in product(options.tasks, range(options.seeds))}
        for (name, seed), folder in folders.items():
            write_logs(TASKS[name], seed, folder)
        runs = {
            (name, seed, method): pool.submit(learn, method, TASKS[name], seed, folder, options.updates)
            for (name, seed), folder in folders.items()
            for method in options.methods
        }
        results = {key: run.result() for key, run in runs.items()}

        print("| Plant | Method | Return, for each seed | Mean | Median seconds |\n|---|---|---|---|---|")
        for name in options.tasks:
            task = TASKS[name]
            for label, noise in (("the logged controller", {}), ("the same, without its noise", {"noise": 0})):
                print(f"| {name} | {label} | | {operate(task, EPISODES, **noise).returns.mean():.1f} | |")
            for method in options.methods:
                seconds, policies = zip(*(results[name, seed, method] for seed in range(options.seeds)), strict=True)
                returns = [true_return(task, policy) for policy in policies]
                each = ", ".join(f"{value:.1f}" for value in returns)
                print(f"| {name} | {method} | {each} | {np.mean(returns):.1f} | {np.median(seconds):.1f} |")


if __name__ == "__main__":
    main()
