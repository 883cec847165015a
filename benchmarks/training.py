"""Times training beside Stable-Baselines3 and SBX. Each run has one core to itself.

It needs `pip install 'gymnasium[mujoco]'`, and takes about 45 minutes on two cores. On a machine that is not quiet,
use `--cpu-time --lanes 1`.
"""

import argparse
import json
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from queue import Queue
from statistics import geometric_mean, median

from benchmarks.environments import peer_environment
from benchmarks.peers.trainee import REFEREE_SEED
from bumpless.plant import load_plant
from bumpless.trainer.config import Simulator, TrainConfig
from bumpless.trainer.destination import plant_for
from bumpless.trainer.evaluation.simulate import Guarded, simulate
from bumpless.trainer.resolve import resolve_config

HERE = Path(__file__).parent
PEERS = {"stable_baselines3": ("sb3", "stable-baselines3"), "sbx": ("sbx", "sbx-rl")}
NAMES = {"bumpless": "Bumpless", "stable_baselines3": "Stable-Baselines3", "sbx": "SBX"}

PLAIN = {"tau": 0.005, "gamma": 0.99, "expl_noise": 0.1, "n_step": 1, "layer_norm": False, "normalize_obs": False}
PLAIN |= {"robust_updates": 0}
SAME_WORK = {**PLAIN, "hidden_sizes": [256, 256], "batch_size": 256, "lr": 3e-4, "start_steps": 100}
# From the RL Zoo, which both peers point to. For a task of one's own, they advise normalizing the observations.
ZOO = {**PLAIN, "hidden_sizes": [400, 300], "batch_size": 256, "lr": 1e-3, "start_steps": 10_000}
OWN_TASK = {**SAME_WORK, "lr": 1e-3, "start_steps": 1_000, "normalize_obs": True}
TASKS = {  # the target, or the shipped plant whose fallback sets it; steps between scores; episodes; peers' settings
    "Pendulum-v1": (-200, 250, 20, {**ZOO, "gamma": 0.98}),
    "HalfCheetah-v5": (3_000, 2_500, 3, ZOO),
    "Hopper-v5": (1_000, 2_500, 5, ZOO),
    "tclab-heater": ("heater", 500, 10, OWN_TASK),
    "example-setpoint-control": ("setpoint", 500, 10, OWN_TASK),
}
OUR_LIMIT_S = 300
NEAR_FALLBACK = 0.1  # a shipped plant's target: within this share of its tuned fallback's return


class Track:
    def __init__(self, peers, lanes, cpu_time):
        self.peers, self.cpu_time = peers, cpu_time
        self.pythons = {"bumpless": sys.executable}
        for library in peers:
            name, package = PEERS[library]
            self.pythons[library] = (
                peer_environment(name, "torch==2.13.0", package, "gymnasium[mujoco]", "tclab") / "python"
            )
        self.cores = Queue()
        for core in sorted(os.sched_getaffinity(0))[:lanes]:
            self.cores.put(core)
        self.lanes = self.cores.qsize()

    def run_all(self, entries):
        """The marks of each entry: library, task, seed, settings and time limit."""
        with ThreadPoolExecutor(self.lanes) as pool:
            return list(pool.map(lambda entry: self._run(*entry), entries))

    def _run(self, library, task, seed, settings, limit_s):
        order = {"library": library, "task": task, "seed": seed, "settings": settings, "limit_s": limit_s}
        order["cpu_time"] = self.cpu_time
        environment = {**os.environ, "PYTHONPATH": str(HERE.parent / "src"), "OMP_NUM_THREADS": "1"}
        core = self.cores.get()
        command = ["taskset", "-c", str(core), self.pythons[library], HERE / "peers/trainee.py", json.dumps(order)]
        done = subprocess.run(command, env=environment, cwd=HERE / ".peers", capture_output=True, text=True)
        self.cores.put(core)
        if done.returncode:
            raise RuntimeError(done.stderr)
        marks = json.loads(done.stdout.splitlines()[-1])
        print(task["env"], library, seed, settings.get("hidden_sizes", ""), marks[-1:], file=sys.stderr)
        return marks


def same_work(track, seeds):
    """From step 500 on, so that no import or compiling is counted."""
    task = {"env": "HalfCheetah-v5", "steps": 2_500, "every": 500, "episodes": 0}
    entries = [(library, task, seed, SAME_WORK, math.inf) for seed in seeds for library in track.pythons]
    rates = {library: [] for library in track.pythons}
    for (library, *_), (first, *_, before_last, _) in zip(entries, track.run_all(entries), strict=True):
        rates[library].append((before_last["step"] - first["step"]) / (before_last["seconds"] - first["seconds"]))
    print("| | Steps a second | Range of the seeds | Bumpless is |\n|---|---|---|---|")
    for library, each in rates.items():
        ratio = median(rates["bumpless"]) / median(each)
        print(
            f"| {NAMES[library]} | {median(each):.0f} | {min(each):.0f} to {max(each):.0f} | {ratio:.2f}x |", flush=True
        )


def targets(track, options):
    tasks = {name: as_task(name) for name in options.tasks}
    races = {(name, "bumpless"): (task, {}, OUR_LIMIT_S) for name, task in tasks.items()}
    ours = time_all(track, races, range(options.seeds))
    medians = {name: min(median(ours[name, "bumpless"]), OUR_LIMIT_S) for name in tasks}
    limits = {name: max(options.patience * seconds, options.least) for name, seconds in medians.items()}
    for settings in options.settings:
        title, settings_for = SETTINGS[settings]
        races = {
            (name, peer): (tasks[name], settings_for(name), limits[name]) for name in tasks for peer in track.peers
        }
        theirs = time_all(track, races, range(options.peer_seeds or options.seeds))
        print(f"\nThe peers with {title}, in seconds of {'processor' if track.cpu_time else 'wall-clock'} time:")
        print_times(tasks, track.peers, ours, theirs, limits)


def print_times(tasks, peers, ours, theirs, limits):
    def cell(seconds, limit_s):
        return ", ".join(f"{each:.1f}" if each < math.inf else f"over {limit_s:.0f}" for each in seconds)

    print(f"\n| Task | Target | Bumpless | {' | '.join(NAMES[peer] for peer in peers)} | Bumpless is |")
    print(f"|---|--:|---|{'---|' * len(peers)}--:|")
    ratios = []
    for name, task in tasks.items():
        own, fastest = ours[name, "bumpless"], min(median(theirs[name, peer]) for peer in peers)
        ratios.append(min(fastest, limits[name]) / median(own))
        cells = [cell(own, OUR_LIMIT_S), *(cell(theirs[name, peer], limits[name]) for peer in peers)]
        ratio = f"{'over ' if fastest == math.inf else ''}{ratios[-1]:.1f}x"
        print(f"| {name} | {task['target']:.4g} | {' | '.join(cells)} | {ratio} |")
    mean = geometric_mean(ratios) if all(ratios) else 0  # we may have missed a target ourselves
    print(f"\nThe geometric mean is at least {mean:.1f}x.", flush=True)


def time_all(track, races, seeds):
    """The seconds that each seed took to its target, or infinity. Once most have run out of time, so has the median."""
    seconds, majority = {race: [] for race in races}, len(seeds) // 2 + 1
    for heat in (seeds[:majority], seeds[majority:]):
        open_races = [race for race in races if seconds[race].count(math.inf) < majority]
        keys = [(race, seed) for race in sorted(open_races, key=lambda race: -races[race][-1]) for seed in heat]
        entries = [(race[1], races[race][0], seed, *races[race][1:]) for race, seed in keys]
        for (race, _), marks in zip(keys, track.run_all(entries), strict=True):
            reached = marks and marks[-1]["score"] >= races[race][0]["target"]
            seconds[race].append(marks[-1]["seconds"] if reached else math.inf)
    return seconds


def as_task(name):
    target, every, episodes, _ = TASKS[name]
    if isinstance(target, str):
        plant = load_plant(files("bumpless.policies") / target / "plant.yaml")
        seeds = range(REFEREE_SEED, REFEREE_SEED + episodes)
        fallback = simulate(Simulator(env=name), seeds, Guarded(plant, None, episodes)).returns.mean()
        target = float(fallback - NEAR_FALLBACK * abs(fallback))
    return {"env": name, "target": target, "every": every, "episodes": episodes, "steps": 200_000}


def our_settings(name):
    """As far as the peers take them."""
    config = TrainConfig(env=name)
    return resolve_config(config, plant_for(config, None)[0]).model_dump(include=set(ZOO))


def advised_settings(name):
    return TASKS[name][-1]


SETTINGS = {"advised": ("their advised settings", advised_settings), "ours": ("our settings", our_settings)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["same-work", "targets"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS), help="Those of the peers.")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer-seeds", type=int, help="Fewer for the peers, whose runs take most of the time.")
    parser.add_argument("--patience", type=float, default=4, help="A peer is stopped at this many times our median.")
    parser.add_argument("--least", type=float, default=60, help="But not before so many seconds.")
    parser.add_argument("--lanes", type=int, help="Runs at once. By default, one on each core.")
    parser.add_argument("--cpu-time", action="store_true", help="Count each run's processor time, in all its threads.")
    options = parser.parse_args()
    track = Track(options.peers, options.lanes, options.cpu_time)
    if options.only != "targets":
        same_work(track, range(options.seeds))
    if options.only != "same-work":
        targets(track, options)
