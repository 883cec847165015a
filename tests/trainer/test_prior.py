"""Environments whose arguments are drawn for each episode."""

import numpy as np
import pytest

from bumpless.errors import BumplessError
from bumpless.trainer.config import Simulator
from bumpless.trainer.envs.factory import Environment
from tests.trainer.toys import learner_for


def pays(prior, episodes=300, seed=0):
    """What `pay` was on each step of each episode."""
    env, found = Environment(Simulator(env="Counter-v0", env_args={"pay": prior})), []
    for episode in range(episodes):
        env.reset(None if episode else seed)
        found.append([env.step(np.ones(1))[1] for _ in range(2)])
    return np.array(found)


@pytest.mark.parametrize(
    ("prior", "low", "median", "high"),
    [
        ({"uniform": [1, 3]}, 1, 2, 3),
        ({"log_uniform": [1, 9]}, 1, 3, 9),
        ({"normal": [5, 1]}, 2, 5, 8),
        ({"choice": [1, 2, 7]}, 1, 2, 7),
    ],
)
def test_each_episode_draws_once_from_the_prior(prior, low, median, high):
    first, second = pays(prior).T
    assert (first == second).all()
    assert low <= first.min() < median < first.max() <= high
    assert np.median(first) == pytest.approx(median, rel=0.15)


def test_a_seed_gives_the_same_plants():
    prior = {"uniform": [1, 3]}
    assert (pays(prior, 5) == pays(prior, 5)).all()
    assert (pays(prior, 5) != pays(prior, 5, seed=1)).all()


def test_an_environment_that_knows_nothing_of_priors_takes_one():
    env = Environment(Simulator(env="Pendulum-v1", env_args={"g": {"uniform": [8, 12]}}))
    assert env.parameters == {"g": 10}
    env.reset(0)
    assert 8 < env.model.g < 12
    assert env.model.g != 10


def test_practice_draws_while_evaluation_does_not_and_a_resumed_episode_has_the_same_plant():
    learners = [learner_for(practice_args={"pay": {"uniform": [-3, -2]}}) for _ in range(2)]
    for _ in range(12):
        learners[0].train_env.step(np.ones(1))
    assert learners[1].train_env.restore(learners[0].train_env.state())
    ours, theirs = ([learner.train_env.step(np.ones(1)).reward for _ in range(9)] for learner in learners)
    assert ours == theirs
    assert len(set(ours)) == 3
    assert max(ours) < -2 < 0 < learners[0].evaluate(1).mean_return


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"friction_bar": {"uniform": [3, 2]}}, "prior of `friction_bar`.*is above the high one"),
        ({"friction_bar": {"log_uniform": [0, 2]}}, "greater than 0"),
        ({"friction_bar": {"uniform": [1, 2], "normal": [1, 1]}}, "just one of"),
        ({"friction_bar": {"normal": [1, 1]}}, "no parameter may be negative"),
        ({"friction_bar": {"choice": [1, "much"]}}, "cannot make"),
        ({"friction": {"uniform": [1, 2]}}, "unexpected keyword"),
    ],
)
def test_a_bad_prior_is_refused_before_the_first_episode(arguments, cause):
    with pytest.raises(BumplessError, match=cause):
        Environment(Simulator(env="example-setpoint-control", env_args=arguments))
