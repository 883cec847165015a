"""Scores the shipped bundles beside their fallbacks, and sees whether they take over from an operator.

python benchmarks/shipped_plants.py
"""

from importlib.resources import files

import numpy as np

from bumpless.cli.simulate import FRESH_SEED
from bumpless.control.screen import is_idle
from bumpless.control.types import Mode, Source
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.evaluation.report import ScoresReport
from bumpless.trainer.evaluation.scores import compare
from bumpless.trainer.evaluation.simulate import Operated, simulate
from bumpless.trainer.evaluation.target import load_target

DEVICES = 200


def sources_in_auto(subject):
    """Who decides in `auto` mode, on devices that an operator and the fallback drive at other times."""
    steps = Environment(subject.simulator).episode_steps
    driver, sources = Operated(subject.plant, subject.bundle, DEVICES, steps, FRESH_SEED), []

    def watched(readings):
        answer = driver(readings)
        sources.extend(answer.source[(driver.mode == Mode.AUTO) & ~is_idle(subject.plant, readings)])
        return answer

    simulate(subject.simulator, range(FRESH_SEED, FRESH_SEED + DEVICES), watched)
    return np.array(sources)


def measure(name):
    subject = load_target(files("bumpless.policies") / name / f"{name}-v1", None, None)
    scores = compare(subject.simulator, subject.plant, subject.bundle, range(FRESH_SEED, FRESH_SEED + 50))
    wins = np.greater(scores.policy.returns, scores.fallback.returns).sum()
    print(f"## {name}\n{ScoresReport(name, scores).as_text()}\nThe policy is ahead on {wins} of 50 seeds.")
    fell_back = sources_in_auto(subject) != Source.POLICY
    print(f"Taking turns with an operator and the fallback, {fell_back.sum():,} of {fell_back.size:,} fell back.")


if __name__ == "__main__":
    for name in ("coil", "heater", "setpoint"):
        measure(name)
