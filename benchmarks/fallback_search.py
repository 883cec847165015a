"""Searches each shipped plant's fallback settings on the reward that its policy is trained on.

    python benchmarks/fallback_search.py [heater] [setpoint]

Prints the `fallback` entry for the plant file. The search never sees the seeds that the policies are judged on.
"""

import json
import sys
from importlib.resources import files

from scipy.optimize import differential_evolution

from bumpless.plant import Plant, load_plant
from bumpless.trainer.config import load_config
from bumpless.trainer.evaluation.simulate import Guarded, simulate

SEEDS = range(5_000_000, 5_000_016)


def pid(kp, ki, kd):
    return {"power": {"pid": {"measure": "temperature", "target": "target", "kp": kp, "ki": ki, "kd": kd}}}


def rule_table(weak, cap, *steps):
    """A staircase on the demand forecast, under a rule that spares a weak pipe at the peaks."""
    demands, levels = sorted(steps[:4], reverse=True), sorted(steps[4:], reverse=True)
    spare = {"when": {"risk": {"above": weak}, "demand_forecast": {"above": demands[1]}}, "set": cap}
    stairs = [
        {"when": {"demand_forecast": {"above": demand}}, "set": level}
        for demand, level in zip(demands, levels, strict=False)
    ]
    return {"setpoint": {"rules": [spare, *stairs, {"set": levels[-1]}]}}


# How to spell a fallback, the range of each of its settings, and how many generations the search runs.
SEARCHES = {
    "heater": (pid, [(1, 80), (0.01, 1.5), (0, 400)], 20),
    "setpoint": (
        rule_table,
        [(0.4, 0.95), (4, 7), (90, 130), (75, 105), (55, 90), (35, 70), (5.5, 8), (5, 7), (4, 6), (3, 5.5), (3, 4.5)],
        50,
    ),
}


def search(name):
    spell, ranges, generations = SEARCHES[name]
    config = load_config(files("bumpless") / "policies" / name / "train.yaml")
    plant = load_plant(config.plant).model_dump(by_alias=True)

    def fallback(settings):
        return spell(*(float(f"{setting:.3g}") for setting in settings))

    def loss(settings):
        candidate = Plant.model_validate({**plant, "fallback": fallback(settings)})
        return -simulate(config.eval_env, SEEDS, Guarded(candidate, None, len(SEEDS))).returns.mean()

    best = differential_evolution(loss, ranges, maxiter=generations, popsize=5, tol=0, polish=False, rng=0)
    print(f"{name}: mean return {-best.fun:.2f} after {best.nfev} trials\n{json.dumps(fallback(best.x))}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or SEARCHES:
        search(name)
