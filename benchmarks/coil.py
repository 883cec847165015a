"""Trains the shipped coil at the defaults, and sets each seed's bundle beside the best PI and PID that a search finds.

python benchmarks/coil.py [--seeds 0 1 2] [--out FOLDER]
"""

import argparse
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import numpy as np

from bumpless.bundle import load_bundle
from bumpless.plant import load_plant
from bumpless.trainer.config import load_config
from bumpless.trainer.evaluation.performance import loops_of, performance
from bumpless.trainer.evaluation.simulate import Guarded, simulate
from bumpless.trainer.evaluation.tuning import search_pid
from bumpless.trainer.train import train

CONFIG = Path(str(files("bumpless.policies") / "coil" / "train.yaml"))
DAYS = range(8_000_000, 8_000_050)  # nothing is trained, chosen or tuned on these


def figures(simulator, plant, bundle=None):
    trace = simulate(simulator, DAYS, Guarded(plant, bundle, len(DAYS))).while_active(plant)
    found = performance(plant, loops_of(plant, None, trace), trace)
    supply, valve = found.tracking["supply"], found.actuators["valve"]
    return np.array([supply.mean_error, supply.start_up_error, supply.overshoot, valve.travel_per_h])


def main(seeds, out):
    config = load_config(CONFIG)
    plant = load_plant(config.plant)
    simulator = config.eval_env.scored_by(plant)
    pi, pid = (search_pid(simulator, plant, derivative=each) for each in (False, True))
    print(f"Searched PI:  {pi.lines()[0]}\nSearched PID: {pid.lines()[0]}\n")
    print("| controller | mean error, degC | start-up error | overshoot | travel, %/h | CPU s |\n" + "|---" * 6 + "|")
    best_pi = figures(simulator, pi.plant)

    def show(name, values, cpu=""):
        cells = [f"{value:.3g} ({value / theirs:.2f}x)" for value, theirs in zip(values, best_pi, strict=True)]
        print(f"| {name} | {' | '.join(cells)} | {cpu} |", flush=True)

    show("searched PI", best_pi)
    show("the plant file's PI", figures(simulator, plant))
    show("searched PID", figures(simulator, pid.plant))
    for seed in seeds:
        started = time.process_time()
        bundle = train(load_config(CONFIG, [f"seed={seed}"]), out / f"seed-{seed}").bundle
        cpu = f"{time.process_time() - started:.0f}"
        show(f"correction, seed {seed}", figures(simulator, plant, load_bundle(bundle)), cpu)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, help="keeps the bundles")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.seeds, options.out or Path(scratch))
