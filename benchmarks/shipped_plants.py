"""The shipped plants.

bundles     scores each bundle beside its fallback, and sees whether it takes over from an operator
coil        trains the coil on three seeds, beside the best PI and PID that a search finds; about four minutes
fallbacks   searches each plant's `fallback`, on seeds that no policy is judged on
"""

import json
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import numpy as np
from scipy.optimize import differential_evolution

from benchmarks import run_parts
from bumpless.bundle import load_bundle
from bumpless.cli.simulate import FRESH_SEED
from bumpless.control.screen import is_idle
from bumpless.control.types import Mode, Source
from bumpless.plant import Plant, load_plant
from bumpless.trainer.config import load_config
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.evaluation.performance import loops_of, performance
from bumpless.trainer.evaluation.report import ScoresReport
from bumpless.trainer.evaluation.scores import compare
from bumpless.trainer.evaluation.simulate import SEARCH_SEED, Guarded, Operated, simulate, under_fallback
from bumpless.trainer.evaluation.target import load_target
from bumpless.trainer.evaluation.tuning import search_pid
from bumpless.trainer.train import train

POLICIES, NAMES = files("bumpless.policies"), ("coil", "heater", "setpoint")
DEVICES = 200
DAYS = range(8_000_000, 8_000_050)  # of the coil: nothing is trained, chosen or tuned on these
SEARCH_SEEDS = range(SEARCH_SEED, SEARCH_SEED + 16)
RULE_RANGES = [(0.4, 0.95), (4, 7), (90, 130), (75, 105), (55, 90), (35, 70)]  # a risk, a cap and four demands
RULE_RANGES += [(5.5, 8), (5, 7), (4, 6), (3, 5.5), (3, 4.5)]  # five pressures


def shipped(name):
    config = load_config(POLICIES / name / "train.yaml")
    plant = load_plant(config.plant)
    return config.eval_env.scored_by(plant), plant


def sources_in_auto(target):
    """Who decides in `auto` mode, on devices that an operator and the fallback drive at other times."""
    steps = Environment(target.simulator).episode_steps
    driver, sources = Operated(target.plant, target.bundle, DEVICES, steps, FRESH_SEED), []

    def watched(readings):
        answer = driver(readings)
        sources.extend(answer.source[(driver.mode == Mode.AUTO) & ~is_idle(target.plant, readings)])
        return answer

    simulate(target.simulator, range(FRESH_SEED, FRESH_SEED + DEVICES), watched)
    return np.array(sources)


def score_bundle(name):
    target = load_target(POLICIES / name / f"{name}-v1", None, None)
    scores = compare(target.simulator, target.plant, target.bundle, range(FRESH_SEED, FRESH_SEED + 50))
    wins = np.greater(scores.policy.returns, scores.fallback.returns).sum()
    print(f"## {name}\n{ScoresReport(name, scores).as_text()}\nThe policy is ahead on {wins} of 50 seeds.")
    fell_back = sources_in_auto(target) != Source.POLICY
    print(f"Taking turns with an operator and the fallback, {fell_back.sum():,} of {fell_back.size:,} fell back.")


def bundles():
    for name in NAMES:
        score_bundle(name)


def coil_figures(simulator, plant, bundle=None):
    trace = simulate(simulator, DAYS, Guarded(plant, bundle, len(DAYS))).while_active(plant)
    found = performance(plant, loops_of(plant, None, trace), trace)
    supply, valve = found.tracking["supply"], found.actuators["valve"]
    return np.array([supply.mean_error, supply.start_up_error, supply.overshoot, valve.travel_per_h])


def coil():
    simulator, plant = shipped("coil")
    pi, pid = (search_pid(simulator, plant, derivative=each) for each in (False, True))
    print(f"Searched PI:  {pi.lines()[0]}\nSearched PID: {pid.lines()[0]}\n")
    print("| controller | mean error, degC | start-up error | overshoot | travel, %/h | CPU s |\n" + "|---" * 6 + "|")
    best_pi = coil_figures(simulator, pi.plant)

    def show(name, values, cpu=""):
        cells = [f"{value:.3g} ({value / theirs:.2f}x)" for value, theirs in zip(values, best_pi, strict=True)]
        print(f"| {name} | {' | '.join(cells)} | {cpu} |", flush=True)

    show("searched PI", best_pi)
    show("the plant file's PI", coil_figures(simulator, plant))
    show("searched PID", coil_figures(simulator, pid.plant))
    show("coil-v1", coil_figures(simulator, plant, load_bundle(POLICIES / "coil/coil-v1")))
    for seed in range(3):
        started = time.process_time()
        with tempfile.TemporaryDirectory() as out:
            bundle = load_bundle(train(load_config(POLICIES / "coil/train.yaml", [f"seed={seed}"]), Path(out)).bundle)
        cpu = f"{time.process_time() - started:.0f}"
        show(f"correction, seed {seed}", coil_figures(simulator, plant, bundle), cpu)


def rule_table(weak, cap, *steps):
    """A staircase on the demand forecast, under a rule that spares a weak pipe at the peaks."""
    demands, levels = sorted(steps[:4], reverse=True), sorted(steps[4:], reverse=True)
    spare = {"when": {"risk": {"above": weak}, "demand_forecast": {"above": demands[1]}}, "set": cap}
    stairs = [
        {"when": {"demand_forecast": {"above": demand}}, "set": level}
        for demand, level in zip(demands, levels, strict=False)
    ]
    return {"setpoint": {"rules": [spare, *stairs, {"set": levels[-1]}]}}


def search_rules(simulator, plant):
    """For the pressure main, which tracks nothing and so has no PID."""

    def fallback(settings):
        return rule_table(*(float(f"{setting:.3g}") for setting in settings))

    def loss(settings):
        candidate = Plant.model_validate({**plant.model_dump(by_alias=True), "fallback": fallback(settings)})
        return -under_fallback(simulator, candidate, SEARCH_SEEDS).returns.mean()

    best = differential_evolution(loss, RULE_RANGES, maxiter=50, popsize=5, tol=0, polish=False, rng=0)
    return [json.dumps(fallback(best.x))]


def fallbacks():
    for name in NAMES:
        simulator, plant = shipped(name)
        pid = search_pid(simulator, plant)
        print(f"{name}:", *(pid.lines() if pid else search_rules(simulator, plant)), sep="\n  ", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, bundles, coil, fallbacks)
