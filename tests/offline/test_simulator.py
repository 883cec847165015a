"""The simulator that is learnt from logs, and its check."""

from pathlib import Path

import numpy as np
import pytest

from bumpless.errors import BumplessError
from bumpless.plant import parse_plant
from bumpless.trainer.config import LearntSimulator, TrainConfig
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.logs import Episode, Transitions
from bumpless.trainer.offline.dataset import model_spec, read_experience
from bumpless.trainer.offline.dynamics import ModelSpec
from bumpless.trainer.offline.experience import HELD_OUT, Experience, kept, thinned
from bumpless.trainer.offline.fitting import build
from tests.offline.tank import PLANT, TRACKING, write_log


def config_of(**simulator):
    return TrainConfig(plant="plant.yaml", logs={"files": "log.csv", "reward": TRACKING}, simulator=simulator)


def fitted(old=None, **simulator):
    config = config_of(**simulator)
    surrogate, check = build(model_spec(config, PLANT), read_experience(config, PLANT, old)[0], config.simulator, 0)
    surrogate.save(Path("simulator.npz"))
    return check


def settled_level(valve, **arguments):
    env = Environment(LearntSimulator(env="simulator.npz", env_args=arguments))
    env.reset(0)
    return np.mean([env.step(np.array([valve]))[0][0] for _ in range(100)][50:])


def test_it_learns_a_plant_whose_sensor_lags():
    write_log(sensing=0.3)
    check = fitted()
    errors = check.long.by_output["level"]
    assert check.objection is None
    assert 5 * errors["simulator"] < min(errors["no change"], errors["blind to the action"])
    assert [(each.action, each.sign, each.output) for each in check.effects] == [("valve", "raises", "level")]
    assert settled_level(50) == pytest.approx(50, abs=0.5)
    assert settled_level(50, action_gain=0.8) == pytest.approx(40, abs=0.5)


def test_after_a_change_it_stands_for_the_new_plant_and_not_for_a_blend():
    write_log()
    old = read_experience(config_of(), PLANT)[0].steps
    write_log(strength=0.6, steps=150)
    fitted(old)
    assert settled_level(60) == pytest.approx(36, abs=0.7)


def test_rollouts_pay_less_where_the_members_disagree():
    write_log(lambda state, rng: rng.uniform(38, 42))
    fitted()

    def penalty(valve):
        rewards = []
        for weight in (0, 1):
            env = Environment(LearntSimulator(env="simulator.npz", rollouts={"penalty": weight}))
            env.reset(0)
            rewards.append(sum(env.step(np.array([valve]))[1] for _ in range(5)))
        return rewards[0] - rewards[1]

    assert penalty(100) > 5 * penalty(40) > 0


class Contrary:
    """Has nothing of scikit-learn but the interface, and gets every answer the wrong way round."""

    def fit(self, inputs, outputs):
        self.weights = np.linalg.lstsq(inputs, outputs, rcond=1e-3)[0]

    def predict(self, inputs):
        return -inputs @ self.weights


def test_a_named_estimator_is_what_it_follows():
    write_log(steps=120)
    assert fitted(estimator="sklearn.linear_model:Ridge", estimator_args={"alpha": 0.01}).objection is None
    assert "no change" in fitted(estimator=f"{__name__}:Contrary").objection
    with pytest.raises(BumplessError, match=r"the estimator `collections:OrderedDict` failed.*`fit` and `predict`"):
        fitted(estimator="collections:OrderedDict")


def test_it_predicts_rewards_and_endings_and_keeps_counts_and_categories_whole():
    plant = parse_plant("""
        plant: press
        period_s: 1
        state: {count: {min: 0, max: 9}, mode: {values: [eco, fast]}}
        action: {push: {min: 0, max: 1, safe: 0}}
        fallback: {push: hold}
    """)
    rng, episodes = np.random.default_rng(0), []
    for number in range(60):
        states, push = np.column_stack([np.arange(6.0), np.full(6, number % 2)]), rng.random((5, 1))
        episodes.append(Episode(states, push, push[:, 0] * (1 + number % 2), True, "", "", 0))
    experience = Experience.of(Transitions.of(episodes), None, 0, rng)
    surrogate, check = build(ModelSpec(plant=plant, reward=None, targets={}), experience, config_of().simulator, 0)
    assert check.objection is None
    assert {each.output: each.sign for each in check.effects} == {"count": "none", "reward": "raises"}

    surrogate.save(Path("simulator.npz"))
    env = Environment(LearntSimulator(env="simulator.npz"))
    mode = env.reset(1)[1]
    states, rewards, ended, *_ = zip(*(env.step(np.array([0.8])) for _ in range(5)), strict=True)
    assert np.array(states).tolist() == [[count, mode] for count in range(1, 6)]
    assert rewards == pytest.approx([0.8 * (1 + mode)] * 5, abs=0.1)
    assert ended == (False, False, False, False, True)


def test_the_memory_of_a_log_is_that_of_stepping_through_it():
    write_log(steps=100)
    steps, view = read_experience(config_of(), PLANT)[0].steps, model_spec(config_of(), PLANT).view
    memories = view.memories(steps)
    assert view.remember(steps.state, steps.action, memories)[:-1] == pytest.approx(memories[1:])


@pytest.mark.parametrize("lengths", [[100], [1] * 100, [7, 300, 2, 41], [9_000]])
def test_any_logs_are_dealt_into_five_parts_and_cut_with_no_false_step(lengths):
    rng = np.random.default_rng(0)
    walks = [rng.normal(size=(length + 1, 2)) for length in lengths]
    steps = Transitions.of([Episode(each, each[1:, :1], each[1:, 0], False, "", "", 0) for each in walks])
    experience = Experience.of(steps, None, 0, rng)
    assert set(experience.part) == set(range(5))
    for fewer in (kept(steps, experience.part != HELD_OUT), thinned(steps, 4_500), thinned(steps, 30)):
        goes_on = ~fewer.last[:-1]
        assert fewer.last[-1]
        assert (fewer.next_state[:-1][goes_on] == fewer.state[1:][goes_on]).all()
    assert len(thinned(steps, 30).last) == 30
