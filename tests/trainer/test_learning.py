import numpy as np
import pytest

from bumpless.bundle import Actor
from bumpless.control.controller import Controller
from bumpless.control.monitor import Monitor
from bumpless.control.types import Inputs
from bumpless.errors import BumplessError
from bumpless.trainer.encoding import Normalization
from bumpless.trainer.evaluation.simulate import InMemoryVersion
from bumpless.trainer.policy.export import check_parity, to_onnx
from tests.trainer.toys import COPYCAT_PLANT, COUNTER_PLANT, EVERY_OPTION, learner_for

BRIEF = {"steps": 400, "start_steps": 100, "lr": 0.01, "gamma": 0.0}
LIMITED = COUNTER_PLANT.replace("safe: 0", "safe: 0, max_step: 1")
IMPUTING = COUNTER_PLANT.replace("max: 10}}", "max: 10, impute: true, impute_for_s: 1000}}")


def explored(learner, steps=200):
    """A large sample of the transitions of a warm-up, in engineering units."""
    for _ in range(steps):
        learner.step(warming_up=True)
    return learner.replay.sample(2000, Normalization.none(learner.layout.width))[1]


def test_a_time_limit_is_no_ending_and_keeps_the_true_next_state():
    sample = explored(learner_for())
    assert (sample.discount == np.float32(0.99)).all()
    assert sample.next_inputs[:, 0].max() == 5
    np.testing.assert_array_equal(sample.next_inputs[:, 0], sample.inputs[:, 0] + 1)


def test_a_true_ending_is_stored_as_one():
    sample = explored(learner_for(env_args={"ends_at": 3}))
    np.testing.assert_array_equal(sample.discount[:, 0] == 0, sample.next_inputs[:, 0] == 3)


def test_the_warm_up_covers_a_lopsided_range():
    sent = explored(learner_for()).reward
    assert 0 <= sent.min() < 1
    assert 9 < sent.max() <= 10


def test_exploration_goes_both_ways_in_a_lopsided_range_and_differs_by_action():
    learner = learner_for(COPYCAT_PLANT, env="Copycat-v0", steps=300, policy_delay=1000)
    learner.td3.actor.network.load(0 * learner.td3.actor.network.dump())  # it asks for the middle of each range
    for _ in range(300):
        learner.step(warming_up=False)
    noise = learner.replay.sample(2000, learner.normalize)[1].action
    sent = learner.scale.to_plant(noise)
    np.testing.assert_allclose((sent > [30, -0.0015]).mean(axis=0), 0.5, atol=0.1)
    np.testing.assert_allclose(sent.std(axis=0), [2, 0.00025], rtol=0.15)
    assert abs(np.corrcoef(noise.T)[0, 1]) < 0.2


def test_exploration_noise_is_annealed_and_each_step_makes_its_updates():
    learner = learner_for(steps=100, start_steps=0, expl_noise=0.5, final_expl_noise=0.1, updates_per_step=3)
    assert learner.exploration_noise == 0.5
    for _ in range(25):
        learner.step(warming_up=False)
    assert (learner.td3.updates, learner.exploration_noise) == (75, pytest.approx(0.4))


def test_the_environment_gets_only_what_the_envelope_allows():
    interlock = "interlocks: [{name: late, when: {step: {above: 3.5}}, then: {push: {max: 0.5}}}]"
    sample = explored(learner_for(LIMITED + interlock))
    step, last, previous = sample.inputs.T
    sent = sample.next_inputs[:, 1]
    np.testing.assert_array_equal(previous, last)
    assert np.abs(sent - last)[(step > 0) & (step < 4)].max() == pytest.approx(1, abs=1e-5)
    assert sent[step == 4].max() == 0.5
    assert sent[step == 0].max() > 5  # a device's first action has no rate limit


def test_practice_arguments_change_exploration_and_not_evaluation():
    learner = learner_for(practice_args={"pay": -1.0})
    assert explored(learner).reward.max() <= 0
    assert learner.evaluate(1).mean_return > 0


def test_evaluation_has_no_noise_and_moves_nothing():
    learner = learner_for()
    explored(learner, steps=7)
    mean, inputs = learner.moments.mean.copy(), learner.train_env.inputs.copy()
    assert learner.evaluate(1).mean_return == learner.evaluate(2).mean_return
    np.testing.assert_array_equal(learner.moments.mean, mean)
    np.testing.assert_array_equal(learner.train_env.inputs, inputs)


def test_a_seed_decides_the_run():
    first, again, other = (to_onnx(learner_for(seed=seed).learn()[0]) for seed in (1, 1, 2))
    assert first == again != other


def test_the_best_policy_keeps_the_weights_and_statistics_of_its_moment():
    settings = {"practice_args": {"pay": -1.0}, "start_steps": 10, "eval_every": 20, "gamma": 0, "lr": 0.01}
    policy, best = learner_for(steps=200, **settings).learn()
    assert best.step < 200  # it learns to score worse
    assert to_onnx(policy) == to_onnx(learner_for(steps=best.step, **settings).learn()[0])


@pytest.mark.parametrize(
    "rule",
    [
        "when: {step: {above: 50}}, then: {push: {max: 3}}",
        "when: {step: {above: 50}, last: {above: 2}}, then: {push: {max: {signal: last}}}",
    ],
)
def test_rules_are_learnt_far_from_any_state_explored(rule):
    plant = COUNTER_PLANT + f"expect: [{{name: rule, {rule}}}]"
    assert learner_for(plant, expect_weight=0, **BRIEF).learn()[1].broken == ["rule"]
    assert learner_for(plant, expect_weight=10, **BRIEF).learn()[1].broken == []


@pytest.mark.parametrize(("weight", "broken"), [(0, ["against"]), (10, [])])
def test_a_trend_is_learnt_even_against_the_reward(weight, broken):
    plant = f"""{COPYCAT_PLANT}expect:
      - {{name: against, falls: {{action: x, with: a, tolerance: 2}}}}
      - {{name: along, rises: {{action: y, with: b, tolerance: 0.001}}}}
    """
    assert learner_for(plant, env="Copycat-v0", expect_weight=weight, **BRIEF).learn()[1].broken == broken


def test_all_the_options_together_still_learn():
    learner = learner_for(COPYCAT_PLANT, env="Copycat-v0", steps=500, start_steps=100, gamma=0.2, **EVERY_OPTION)
    assert learner.learn()[1].mean_return > -1  # holding the middle scores -2.5


def test_delayed_readings_are_late_by_up_to_the_stated_periods():
    learner = learner_for(max_delay=2)
    lateness = set()
    for step in range(1, 200):
        learner.step(warming_up=True)
        lateness.add(step % 5 - learner.train_env.inputs[0])
    assert lateness == {0, 1, 2}


def test_dropped_readings_are_flagged_and_filled_in_as_the_service_does():
    monitor = Monitor.fit(list(np.random.default_rng(0).uniform(0, 10, (20, 30, 2))), ["step", "last"])
    learner = learner_for(IMPUTING, monitor, drop_rate=0.3, episode_steps=100)
    controller = Controller(learner.plant, InMemoryVersion.of(learner.plant, learner.policy, monitor))
    memory, flags = controller.fresh_memory(), []
    for _ in range(90):
        state, missing = np.split(learner.train_env.inputs, 2)
        decisions, memory = controller.decide(Inputs(np.where(missing, np.nan, state)[None]), memory)
        np.testing.assert_array_equal(decisions.state[0], state)
        flags.append(missing)
        learner.step(warming_up=True)
    never, sometimes = np.mean(flags, axis=0)
    assert never == 0
    assert 0.1 < sometimes < 0.5


def test_a_graph_that_differs_from_the_policy_is_refused():
    policy, other = (learner_for(LIMITED, seed=seed).learn()[0] for seed in (1, 2))
    visited = np.random.default_rng(0).uniform(0, 10, (50, 2))
    assert check_parity(policy, Actor(to_onnx(policy), 1), visited) < 1e-5
    with pytest.raises(BumplessError, match="ONNX and the trainer disagree"):
        check_parity(policy, Actor(to_onnx(other), 1), visited)


def test_a_run_that_diverges_says_so():
    with pytest.raises(BumplessError, match="diverged"):
        learner_for(lr=1e30).learn()


def test_by_default_the_unit_of_reward_makes_no_difference():
    small, large = (learner_for(reward_scale=None, env_args={"pay": pay}).learn()[0] for pay in (2.0**-20, 2.0**20))
    assert to_onnx(small) == to_onnx(large)


def test_a_reward_far_larger_than_any_in_the_warm_up_lowers_the_scale():
    learner = learner_for(reward_scale=None, env_args={"pay": 1e-6})
    explored(learner, steps=1_000)
    learner.step(warming_up=False)
    learner.train_env._env.model.pay = 1.0
    for _ in range(50):
        learner.step(warming_up=False)
    assert explored(learner, steps=0).reward.max() * learner.td3.reward_scale == pytest.approx(20)
