import sys

import numpy as np
import pytest
import torch

from bumpless.errors import BumplessError
from bumpless.plant import parse_plant
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.encoding import RunningMoments
from bumpless.trainer.policy.networks import EnsembleMLP
from bumpless.trainer.resolve import resolve_config
from bumpless.trainer.td3.agent import TD3, cloning_loss, critic_loss, pooled, smoothed, smoothness_loss, td_target
from bumpless.trainer.td3.replay import Minibatch
from tests.trainer.toys import COUNTER_PLANT, PLAIN


def column(*values):
    return torch.tensor(values, dtype=torch.float32)[:, None]


def agent(**settings):
    return TD3(3, 2, TrainConfig(env="unused", hidden_sizes=[8], **{**PLAIN, **settings}))


def batch():
    rng = np.random.default_rng(1)
    inputs, action, reward, following = (rng.standard_normal((16, width), np.float32) for width in (3, 2, 1, 3))
    return Minibatch(inputs, np.tanh(action), reward, following, np.full((16, 1), 0.99, np.float32), following)


def weights(network):
    return network.dump()


def test_the_target_takes_the_lesser_critic_and_stops_at_a_true_ending():
    critics = torch.stack([column(15.0, 13.5, 15.0), column(13.5, 15.0, 13.5)])
    lesser = pooled(critics, TrainConfig(env="unused"), np.random.default_rng(0))
    target = td_target(column(2.0, 2.0, 2.0), column(0.99, 0.99, 0.0), lesser)
    assert target.flatten().tolist() == pytest.approx([15.365, 15.365, 2.0])


def test_noise_is_clipped_and_then_the_action():
    action = smoothed(column(0.0, 0.0, 0.9, -0.9), column(3.0, -0.1, 0.4, -3.0), noise_clip=0.5)
    assert action.flatten().tolist() == pytest.approx([0.5, -0.1, 1.0, -1.0])


def test_the_critics_loss_adds_up_their_weighted_mean_squared_errors():
    values, target = torch.stack([column(2.0, 5.0), column(1.0, 0.0)]), column(1.0, 2.0)
    assert critic_loss(values, target) == (1 + 9) / 2 + (0 + 4) / 2
    assert critic_loss(values, target, column(1.0, 0.5)) == (1 + 4.5) / 2 + (0 + 2) / 2


def test_cloning_weighs_the_value_by_its_own_size():
    value = column(10.0, -30.0).requires_grad_()  # the mean is -10, and the mean size 20
    loss = cloning_loss(value, column(0.5, 0.0), column(0.0, 1.0), alpha=2)
    loss.backward()
    assert loss.item() == (0.25 + 1) / 2 + 2 * 10 / 20
    assert value.grad.flatten().tolist() == pytest.approx([-2 / 20 / 2] * 2)


def test_smoothness_is_the_mean_squared_move():
    assert smoothness_loss(column(0.0, 1.0), column(0.5, -1.0)) == (0.25 + 4) / 2


def test_an_outlier_pulls_no_harder_than_three_mean_errors():
    values = column(1.0, -1.0, 1.0, -1.0, 1.0, -1.0, 0.0, -34.0)[None].requires_grad_()  # the mean size is 5
    loss = critic_loss(values, torch.zeros(8, 1), robust=True)
    loss.backward()
    assert loss.item() == (6 + 15 * (2 * 34 - 15)) / 8
    assert (4 * values.grad).flatten().tolist() == [1, -1, 1, -1, 1, -1, 0, -15]


def test_an_outlier_is_reported_whole():
    robust, plain = (
        agent(robust_updates=count).update(batch()._replace(reward=np.eye(16, 1, dtype="f") * 99)) for count in (9, 0)
    )
    np.testing.assert_array_equal(robust.losses, plain.losses)
    np.testing.assert_allclose(plain.losses, np.square(plain.errors).mean(axis=(1, 2)), rtol=1e-5)


def test_a_rare_cost_counts_in_full_by_the_end_of_a_run():
    td3 = agent(robust_updates=None, steps=600, start_steps=0, lr=0.02)
    nothing = np.zeros((32, 3), np.float32)
    trips = Minibatch(nothing, nothing[:, :2], column(-32, *[0] * 31).numpy(), nothing, nothing[:, :1])  # -1 on average
    values = []
    for _ in ("first half", "second half"):
        for _ in range(300):
            errors = td3.update(trips).errors
        values.append(errors[0, -1, 0])
    assert values == pytest.approx([-0.11, -1], abs=0.03)


def test_actor_and_targets_move_only_on_every_third_update():
    td3 = agent(policy_delay=3)
    networks = td3.critics, td3.actor.network, td3.target_actor.network, td3.target_critics
    moved = []
    for _ in range(6):
        before = [weights(network) for network in networks]
        td3.update(batch())
        moved.append([not np.array_equal(old, weights(network)) for old, network in zip(before, networks, strict=True)])
    assert moved == [[True, False, False, False], [True, False, False, False], [True] * 4] * 2


def test_targets_move_by_polyak_averaging_alone():
    td3 = agent(policy_delay=1, tau=0.25, lr=0.1)
    pairs = (td3.target_critics, td3.critics), (td3.target_actor.network, td3.actor.network)
    before = [weights(target) for target, _ in pairs]
    td3.update(batch())
    for old, (target, live) in zip(before, pairs, strict=True):
        np.testing.assert_allclose(weights(target), 0.75 * old + 0.25 * weights(live), atol=1e-6)


def test_targets_get_no_gradient():
    td3 = agent(policy_delay=1, tau=1e-30, lr=0.1)
    networks = td3.critics, td3.target_critics, td3.target_actor.network
    before = [weights(network) for network in networks]
    td3.update(batch())
    assert [np.array_equal(old, weights(new)) for old, new in zip(before, networks, strict=True)] == [False, True, True]


def test_the_actors_step_leaves_the_critics_alone():
    with_actor, without = agent(policy_delay=1), agent(policy_delay=2)
    with_actor.update(batch())
    without.update(batch())
    assert np.array_equal(weights(with_actor.critics), weights(without.critics))


def target_noise(td3):
    """What one update adds to the target actor's actions."""
    asked, clean = [], td3.target_actor.act(batch().next_inputs)
    with td3.target_critics.register_forward_pre_hook(lambda _, inputs: asked.extend(inputs)):
        td3.update(batch())
    return asked[0][:, 3:].numpy() - clean


def test_target_noise_is_drawn_for_each_row_and_each_action():
    noise = target_noise(agent(policy_noise=0.05))
    assert len(np.unique(noise)) == 16 * 2
    assert noise.std().item() == pytest.approx(0.05, rel=0.3)


def test_the_actor_follows_the_first_critic_only():
    def actor_after_negating(member):
        td3 = agent(policy_delay=1)
        if member is not None:
            td3.critics.layers[-1][0].data[member] *= -1
        td3.update(batch())
        return weights(td3.actor.network)

    assert np.array_equal(actor_after_negating(1), actor_after_negating(None))
    assert not np.array_equal(actor_after_negating(0), actor_after_negating(None))


def test_the_learning_rate_falls_to_its_final_value():
    td3 = agent(steps=12, start_steps=2, lr=0.01, final_lr=0.0)
    td3.updates, before = 5, weights(td3.critics)
    td3.update(batch())  # Adam's first step is as long as its rate
    assert np.abs(weights(td3.critics) - before).max() == pytest.approx(0.005, rel=0.01)


@pytest.mark.parametrize(
    ("settings", "critics", "noisy", "delayed"),
    [
        ({}, 2, True, True),
        ({"twin_critics": False}, 1, True, True),
        ({"target_smoothing": False}, 2, False, True),
        ({"delayed_actor": False}, 2, True, False),
        ({"algo": "ddpg", "policy_noise": 0.2, "policy_delay": 2}, 1, False, False),
        ({"critics": 5}, 5, True, True),
    ],
)
def test_each_fix_can_be_switched_off_alone(settings, critics, noisy, delayed):
    td3 = agent(**settings)
    before = weights(td3.actor.network)
    assert target_noise(td3).any() == noisy
    assert np.array_equal(before, weights(td3.actor.network)) == delayed
    assert len(td3.update(batch()).losses) == critics


@pytest.mark.parametrize(
    ("settings", "possible"),
    [
        ({}, {1}),
        ({"critic_subset": 2}, {1, 2}),
        ({"critic_target": "mean"}, {3}),
        ({"critic_target": "mean", "critic_subset": 2}, {1.5, 3.5, 4}),
    ],
)
def test_an_ensemble_pools_a_fresh_subset_of_distinct_critics(settings, possible):
    values, config = torch.tensor([1.0, 2.0, 6.0]).reshape(3, 1, 1), TrainConfig(env="unused", critics=3, **settings)
    generator = np.random.default_rng(0)
    assert {pooled(values, config, generator).item() for _ in range(50)} == possible


def test_reward_scale_scales_the_reward_and_not_the_future():
    plain, scaled = (agent(reward_scale=scale).update(batch()).errors for scale in (1, 3))
    np.testing.assert_allclose(plain - scaled, [2 * batch().reward] * 2, atol=1e-5)


def test_actor_and_critics_each_step_at_their_own_rate():
    td3 = agent(policy_delay=1, actor_lr=0.002, critic_lr=0.03)
    actor, critics = weights(td3.actor.network), weights(td3.critics)
    td3.update(batch())  # Adam's first step is as long as its rate
    assert np.abs(weights(td3.actor.network) - actor).max() == pytest.approx(0.002, rel=0.01)
    assert np.abs(weights(td3.critics) - critics).max() == pytest.approx(0.03, rel=0.01)


def test_layer_norm_centres_and_scales_a_layer_before_its_relu():
    network = EnsembleMLP.random(1, [1, 3, 1], np.random.default_rng(0), layer_norm=True)
    network.load(np.array([[1, 2, 3, 0, 0, 0, 1, 1, 1, 0]], np.float32))  # each layer's weights, then its biases
    for each in (network, network.first()):  # 1, 2, 3 become -1.22, 0, 1.22 at any scale
        assert each(column(1.0, 1000.0)).flatten().tolist() == pytest.approx([1.5**0.5] * 2, rel=1e-4)
    td3 = agent(layer_norm=True)
    assert (td3.critics.layer_norm, td3.actor.network.layer_norm) == (True, False)


def test_the_smoothness_penalty_shrinks_the_move_between_steps():
    def roughness_after_learning(weight):
        td3, sample = agent(policy_delay=1, lr=0.02, smoothness=weight), batch()
        for _ in range(40):
            td3.update(sample._replace(next_inputs=sample.inputs))  # the move is to the very next step, whatever n is
        return np.square(td3.actor.act(sample.inputs) - td3.actor.act(sample.following)).mean()

    assert roughness_after_learning(100) < 0.1 * roughness_after_learning(0)


@pytest.mark.parametrize(("cost", "freed"), [(None, False), (0.01, True)])
def test_a_cost_on_saturation_frees_an_actor_that_is_stuck_at_a_bound(cost, freed):
    td3 = agent(policy_delay=1, actor_lr=0.1, saturation_cost=cost)
    td3.actor.network.layers[-1][1].data.fill_(30)
    for _ in range(60):
        td3.update(batch())
    assert (td3.actor.act(batch().inputs).min() < 0.9) == freed


def test_normalization_suits_any_unit_and_ignores_what_never_varied():
    rows = np.random.default_rng(0).normal([1e5, 0, 7.3], [10, 1e-9, 0], (500, 3))
    moments = RunningMoments(3)
    for row in rows:
        moments.add(row[None])
    normalize = moments.normalization()
    np.testing.assert_allclose(normalize(rows).mean(axis=0), 0, atol=1e-3)
    np.testing.assert_allclose(normalize(rows).std(axis=0), [1, 1, 0], atol=1e-3)
    assert normalize(np.array([1e9, -1.0, 99.0])).tolist() == [10, -10, 0]


@pytest.mark.filterwarnings("ignore:`torch.jit.script_method` is deprecated")  # raised as torch imports its compiler
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor")  # its tracer reads that, and hides the warning
def test_compiled_networks_learn_as_plain_ones_do(monkeypatch):
    monkeypatch.setenv("CXX", sys.executable)  # never called
    traced = []
    plain, compiled = agent(), agent(compile=True)
    # A backend that runs the traced graph as it is, since building kernels would take half a minute.
    with torch.compiler.set_stance(force_backend=lambda graph, _: traced.append(graph) or graph):
        for td3 in (plain, compiled) * 4:
            td3.update(batch())
    assert traced
    for ours, theirs in zip(compiled.networks, plain.networks, strict=True):
        np.testing.assert_allclose(weights(ours), weights(theirs), atol=1e-6)


def test_compiling_without_a_compiler_is_refused(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(BumplessError, match=r"needs a C\+\+ compiler"):
        agent(compile=True)


def test_a_gpu_that_is_not_there_is_refused():
    with pytest.raises(BumplessError, match=r"`device: cuda:64` was asked for, but torch .* CUDA devices"):
        agent(device="cuda:64")


@pytest.mark.parametrize(
    ("episode_steps", "settings", "sized"),
    [
        (200, {}, (30_000, 10, 5_000)),
        (1_000, {}, (100_000, 5, 12_500)),
        (1_000, {"steps": 9, "eval_every": 3}, (9, 5, 3)),
    ],
)
def test_the_budget_follows_the_length_of_an_episode_unless_it_is_set(episode_steps, settings, sized):
    config = resolve_config(
        TrainConfig(env="Counter-v0", episode_steps=episode_steps, **settings), parse_plant(COUNTER_PLANT)
    )
    assert (config.steps, config.eval_episodes, config.eval_every) == sized
