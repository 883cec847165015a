"""Does fitted Q evaluation rank policies as their true returns do? Load does not matter. Takes about a minute.

On each plant, eight controllers from bad to good are judged from the held-out fifth of a mediocre one's logs.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import spearmanr

from benchmarks.operated_logs import TASKS, logged_steps
from bumpless.trainer.config import Simulator
from bumpless.trainer.evaluation.simulate import Guarded, InMemoryVersion, simulate
from bumpless.trainer.offline.experience import Experience
from bumpless.trainer.offline.ope import FittedQ, HeldOutSteps

GAMMA, SEEDS = 0.95, range(3)


def heating(bias, gain):
    return lambda state: bias + gain * (state[:, 1] - state[:, 0])


def pressure(base, slope):
    return lambda state: base + slope * state[:, 0]


def swinging(push, grip):
    def rule(state):
        cos, sin, speed = state.T
        return np.where(cos > 0.85, -grip * (6 * sin + speed), -push * np.sign((speed**2 / 30 + cos - 1) * speed))

    return rule


RULES = {
    "heater": [heating(*each) for each in ((0, 0), (90, 0), (40, 0), (10, 2), (35, 2), (35, 4), (40, 8), (40, 20))],
    "setpoint": [
        pressure(*each)
        for each in ((3, 0), (8, 0), (4.5, 0), (6.5, 0), (4.2, 0.032), (3.2, 0.032), (2.2, 0.032), (2.3, 0.04))
    ],
    "pendulum": [
        swinging(*each) for each in ((-1, 0), (0, 0), (0.8, 0), (0.2, 1), (0.4, 1), (0.8, 1), (1.2, 2), (2, 2))
    ],
}


@dataclass
class RuleActor:
    rule: object
    memory_size = 0

    def act(self, state, previous, missing, memory):
        return self.rule(state)[:, None], memory


def true_returns(name, episodes):
    task = TASKS[name]
    drivers = (Guarded(task.plant, InMemoryVersion.of(task.plant, RuleActor(rule)), episodes) for rule in RULES[name])
    return [simulate(Simulator(env=task.env), range(episodes), driver).returns.mean() for driver in drivers]


def estimates(name, seed):
    plant = TASKS[name].plant
    experience = Experience.of(logged_steps(TASKS[name], seed), None, 0, np.random.default_rng(seed))
    shadow = HeldOutSteps(experience, plant)
    fitted = FittedQ(shadow.steps, GAMMA)
    return [fitted.value(shadow.of(InMemoryVersion.of(plant, RuleActor(rule)))) for rule in RULES[name]]


def main():
    print("| Plant | Rank correlation, for each seed | True rank of the policy that it puts first |\n|---|---|---|")
    for name in RULES:
        truth, guesses = true_returns(name, 20), [estimates(name, seed) for seed in SEEDS]
        correlations = ", ".join(f"{spearmanr(truth, guess).statistic:.2f}" for guess in guesses)
        places = ", ".join(str(sum(each >= truth[np.argmax(guess)] for each in truth)) for guess in guesses)
        print(f"| {name} | {correlations} | {places} |")


if __name__ == "__main__":
    main()
