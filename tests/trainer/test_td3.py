import numpy as np
import pytest
import torch

from bumpless.trainer.config import TrainConfig
from bumpless.trainer.replay import Batch, Replay
from bumpless.trainer.scaling import Normalization, RunningMoments
from bumpless.trainer.td3 import TD3, critic_loss, smoothed, td_target


def column(*values):
    return torch.tensor(values)[:, None]


def agent(**settings):
    return TD3(3, 2, TrainConfig(env="unused", hidden_sizes=[8], **settings))


def batch():
    generator = torch.Generator().manual_seed(1)
    inputs, action, reward, following = (torch.randn(16, width, generator=generator) for width in (3, 2, 1, 3))
    return Batch(inputs, action.tanh(), reward, following, torch.zeros(16, 1))


def weights(network):
    return torch.cat([tensor.detach().flatten() for tensor in network.parameters])


def test_the_target_takes_the_lesser_critic_and_stops_at_a_true_ending():
    critics = torch.stack([column(15.0, 13.5, 15.0), column(13.5, 15.0, 13.5)])
    target = td_target(column(2.0, 2.0, 2.0), column(0.0, 0.0, 1.0), critics, gamma=0.99)
    assert target.flatten().tolist() == pytest.approx([15.365, 15.365, 2.0])


def test_noise_is_clipped_and_then_the_action():
    action = smoothed(column(0.0, 0.0, 0.9, -0.9), column(3.0, -0.1, 0.4, -3.0), noise_clip=0.5)
    assert action.flatten().tolist() == pytest.approx([0.5, -0.1, 1.0, -1.0])


def test_the_loss_adds_the_critics_mean_squared_errors():
    values = torch.stack([column(1.0, 3.0), column(0.0, -2.0)])
    assert critic_loss(values, column(0.0, 0.0)).item() == 5 + 2


def test_actor_and_targets_move_only_on_every_third_update():
    td3 = agent(policy_delay=3)
    networks = td3.critics, td3.actor.network, td3.target_actor.network, td3.target_critics
    moved = []
    for _ in range(6):
        before = [weights(network) for network in networks]
        td3.update(batch())
        moved.append([not torch.equal(old, weights(network)) for old, network in zip(before, networks, strict=True)])
    assert moved == [[True, False, False, False], [True, False, False, False], [True] * 4] * 2


def test_targets_move_by_polyak_averaging_alone():
    td3 = agent(policy_delay=1, tau=0.25, lr=0.1)
    pairs = (td3.target_critics, td3.critics), (td3.target_actor.network, td3.actor.network)
    before = [weights(target) for target, _ in pairs]
    td3.update(batch())
    for old, (target, live) in zip(before, pairs, strict=True):
        torch.testing.assert_close(weights(target), 0.75 * old + 0.25 * weights(live))


def test_targets_get_no_gradient():
    td3 = agent(policy_delay=1)
    td3.update(batch())
    assert all(tensor.grad is not None for tensor in td3.critics.parameters)
    for tensor in td3.target_critics.parameters + td3.target_actor.network.parameters:
        assert tensor.grad is None
        assert not tensor.requires_grad


def test_the_actors_step_leaves_the_critics_alone():
    with_actor, without = agent(policy_delay=1), agent(policy_delay=2)
    with_actor.update(batch())
    without.update(batch())
    assert torch.equal(weights(with_actor.critics), weights(without.critics))


def target_noise(td3):
    """What one update adds to the target actor's actions."""
    asked, critics = [], td3.target_critics
    td3.target_critics = lambda inputs: asked.append(inputs) or critics(inputs)
    td3.target_critics.parameters = critics.parameters
    clean = td3.target_actor(batch().next_inputs)
    td3.update(batch())
    return asked[0][:, 3:] - clean


def test_target_noise_is_drawn_for_each_row_and_each_action():
    noise = target_noise(agent(policy_noise=0.05))
    assert len(noise.unique()) == 16 * 2
    assert noise.std().item() == pytest.approx(0.05, rel=0.3)


def test_the_actor_follows_the_first_critic_only():
    def actor_after_negating(member):
        td3 = agent(policy_delay=1)
        if member is not None:
            td3.critics.layers[-1][0].detach()[member] *= -1
        td3.update(batch())
        return weights(td3.actor.network)

    assert torch.equal(actor_after_negating(1), actor_after_negating(None))
    assert not torch.equal(actor_after_negating(0), actor_after_negating(None))


def test_numpy_acts_as_torch_does_after_updates():
    td3 = agent(policy_delay=1, lr=0.1)
    td3.update(batch())
    inputs = batch().inputs
    np.testing.assert_allclose(td3.actor.act(inputs.numpy()), td3.actor(inputs).detach(), atol=1e-6)


def test_the_learning_rate_falls_to_its_final_value():
    td3 = agent(steps=12, start_steps=2, lr=0.01, final_lr=0.0)
    for _ in range(6):
        td3.update(batch())
    assert td3.critic_optimizer.param_groups[0]["lr"] == pytest.approx(0.005)


def test_a_full_buffer_forgets_its_oldest_rows():
    replay = Replay(3, 1, 1, np.random.default_rng(0))
    for number in range(5):
        replay.add(np.array([number]), np.array([0.5]), 10 * number, np.array([number + 1]), False)
    sample = replay.sample(100, Normalization.none(1))
    assert set(sample.inputs.flatten().tolist()) == {2, 3, 4}
    assert torch.equal(sample.reward, 10 * sample.inputs)
    assert torch.equal(sample.next_inputs, sample.inputs + 1)


def test_normalization_suits_any_unit_and_ignores_what_never_varied():
    rows = np.random.default_rng(0).normal([1e5, 0, 7.3], [10, 1e-9, 0], (500, 3))
    moments = RunningMoments(3)
    for row in rows:
        moments.add(row)
    normalize = moments.normalization()
    np.testing.assert_allclose(normalize(rows).mean(axis=0), 0, atol=1e-3)
    np.testing.assert_allclose(normalize(rows).std(axis=0), [1, 1, 0], atol=1e-3)
    assert normalize(np.array([1e9, -1.0, 99.0])).tolist() == [10, -10, 0]
