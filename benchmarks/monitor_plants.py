"""Decisions that fall back in healthy closed loop on the shipped plants, from cold start on.

python -m benchmarks.monitor_plants
"""

from importlib.resources import files

from bumpless.bundle import load_bundle
from bumpless.cli.simulate import FRESH_SEED
from bumpless.plant import load_plant
from bumpless.trainer.config import load_config
from bumpless.trainer.evaluation.simulate import Guarded, simulate
from tests.support.monitor_data import print_table

LONG_RUN = {"episode_steps": 5_000}
CASES = [
    ("heater", "200 episodes", 200, {}),
    ("heater", "20 runs of 5,000 steps, one target each", 20, {**LONG_RUN, "env_args": {"hold_s": 10**9}}),
    ("setpoint", "200 episodes", 200, {}),
    ("setpoint", "20 runs of 5,000 steps", 20, LONG_RUN),
]


def fallback_share(name, devices, changes):
    folder = files("bumpless.policies") / name
    simulator = load_config(folder / "train.yaml").eval_env.model_copy(update=changes)
    driver = Guarded(load_plant(folder / "plant.yaml"), load_bundle(folder / f"{name}-v1"), devices)
    return simulate(simulator, range(FRESH_SEED, FRESH_SEED + devices), driver).fallback_share


if __name__ == "__main__":
    rows = [[name, case, f"{fallback_share(name, devices, changes):.3%}"] for name, case, devices, changes in CASES]
    print_table(["Plant", "runs", "fell back"], rows)
