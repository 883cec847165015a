"""Searches each shipped plant's fallback settings on the reward that its policy is trained on.

    python -m benchmarks.fallback_search [coil] [heater] [setpoint]

Prints the `fallback` entry for the plant file. The searches never see the seeds that the policies are judged on.
"""

import json
import sys
from importlib.resources import files

from scipy.optimize import differential_evolution

from bumpless.plant import Plant, load_plant
from bumpless.trainer.config import load_config
from bumpless.trainer.evaluation.simulate import SEARCH_SEED, under_fallback
from bumpless.trainer.evaluation.tuning import search_pid

SEEDS = range(SEARCH_SEED, SEARCH_SEED + 16)
RANGES = (0.4, 0.95), (4, 7), (90, 130), (75, 105), (55, 90), (35, 70), (5.5, 8), (5, 7), (4, 6), (3, 5.5), (3, 4.5)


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
        return -under_fallback(simulator, candidate, SEEDS).returns.mean()

    best = differential_evolution(loss, RANGES, maxiter=50, popsize=5, tol=0, polish=False, rng=0)
    return [json.dumps(fallback(best.x))]


if __name__ == "__main__":
    for name in sys.argv[1:] or ("coil", "heater", "setpoint"):
        config = load_config(files("bumpless") / "policies" / name / "train.yaml")
        plant = load_plant(config.plant)
        simulator = config.eval_env.scored_by(plant)
        pid = search_pid(simulator, plant)
        print(f"{name}:", *(pid.lines() if pid else search_rules(simulator, plant)), sep="\n  ", flush=True)
