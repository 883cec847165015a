"""What held-out logs say of a policy that never ran."""

from dataclasses import dataclass

import numpy as np
import pytest

from bumpless.trainer.config import Simulator, TrainConfig
from bumpless.trainer.evaluation.simulate import Guarded, InMemoryVersion, simulate
from bumpless.trainer.logs import Episode, Transitions
from bumpless.trainer.offline.dataset import read_experience
from bumpless.trainer.offline.ope import Choices, FittedQ, HeldOutSteps, estimate
from tests.offline.tank import PLANT, write_log


@dataclass
class Share:
    """Opens the valve by a share of the target. All of it is best."""

    share: float
    memory_size = 0

    def act(self, state, previous, missing, memory):
        return self.share * state[:, 1:], memory


def experience_of(controller, steps):
    write_log(controller, steps)
    return read_experience(TrainConfig(plant="plant.yaml", logs="log.csv"), PLANT)[0]


def test_fitted_q_ranks_policies_as_their_true_returns_do():
    shadow = HeldOutSteps(experience_of(lambda state, rng: rng.normal(state[1], 25), 4_000), PLANT)
    fitted, versions = (
        FittedQ(shadow.steps, 0.8),
        [InMemoryVersion.of(PLANT, Share(each)) for each in (0.5, 0.8, 1, 1.35)],
    )
    truth = [simulate(Simulator(env="Tank-v0"), range(5), Guarded(PLANT, each, 5)).returns.mean() for each in versions]
    assert np.argsort([fitted.value(shadow.of(each)) for each in versions]).tolist() == np.argsort(truth).tolist()


def test_fitted_q_counts_nothing_after_a_true_ending():
    """Each episode pays 1 twice: from its two states, 1.5 and 1 are to come, which is 0.75 and 0.5 a step."""
    episode = Episode(np.arange(3.0)[:, None], np.zeros((2, 1)), np.ones(2), True, "", "", 0)
    steps = Transitions.of([episode] * 10)
    assert FittedQ(steps, 0.5).value(Choices(steps.action, steps.action)) == pytest.approx(0.625, abs=0.01)


def test_actions_that_the_logs_hold_only_in_other_states_are_flagged():
    experience = experience_of(lambda state, rng: rng.normal(state[1], 1), 1_500)
    same, other = (estimate(experience, PLANT, InMemoryVersion.of(PLANT, Share(each)), 0.8, []) for each in (1, 0.3))
    assert same.uncovered_share < 0.03
    assert other.uncovered_share > 0.8
    assert other.uncovered[0].action["valve"] == pytest.approx(0.3 * other.uncovered[0].state["target"])
