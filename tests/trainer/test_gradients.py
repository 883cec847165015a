"""The trainer works out its own gradients. Here autograd works them out again, from the losses as written on paper."""

import numpy as np
import pytest
import torch

from bumpless.trainer.config import TrainConfig
from bumpless.trainer.policy.networks import GAP_GAIN, SequenceBatch, to_host
from bumpless.trainer.td3.agent import TD3
from bumpless.trainer.td3.replay import Minibatch

ROWS, INPUTS, ACTIONS = 16, 3, 2
OPTIONS = [
    {},
    {"robust_updates": 0},
    {"layer_norm": True, "critics": 3, "hidden_sizes": [8, 5, 6]},
    {"smoothness": 0.7},
    {"algo": "td3+bc", "bc_alpha": 1.5},
    {"algo": "bc"},
    {"recurrent": True, "memory_size": 3, "memory_window": 3, "n_step": 2, "smoothness": 0.3, "layer_norm": True},
]


def random_batch(config, rng):
    def draw(*shape):
        return rng.standard_normal(shape, np.float32)

    steps = config.memory_window + config.n_step + 1
    real = (rng.random((steps, ROWS, 1)) < 0.8).astype(np.float32)
    window = SequenceBatch(np.tanh(draw(ROWS, config.memory_cells)), draw(steps, ROWS, INPUTS), real)
    inputs, next_inputs, following = draw(3, ROWS, INPUTS)
    reward, discount, weight = np.abs(draw(3, ROWS, 1))
    return Minibatch(inputs, np.tanh(draw(ROWS, ACTIONS)), reward, next_inputs, discount, following, weight, window)


class Reference:
    """A network in plain torch."""

    def __init__(self, network):
        self.network, self.parameters = network, torch.tensor(network.parameters, requires_grad=True)

    def __call__(self, *parts):
        values = torch.cat(parts, dim=-1)
        *hidden, (last_weight, last_bias) = self.network.cut(self.parameters)
        for weight, bias in hidden:
            values = values @ weight + bias
            if self.network.layer_norm:
                values = torch.nn.functional.layer_norm(values, values.shape[-1:])
            values = values.relu()
        return values @ last_weight + last_bias


def autograd_update(td3, batch):
    """The parameters after each of three updates by torch.optim.Adam, with the same batch."""
    config = td3.config
    inputs, action, reward, next_inputs, discount, following, weight = map(torch.tensor, batch[:-1])
    actor, critics, target_actor, target_critics = map(
        Reference, (td3.actor.network, td3.critics, td3.target_actor.network, td3.target_critics)
    )
    cell = td3.recurrence and Reference(td3.recurrence.network)
    critic_optimizer = torch.optim.Adam([each.parameters for each in (critics, cell) if each], config.lr)
    actor_optimizer = torch.optim.Adam([actor.parameters], config.lr)

    for _ in range(3):
        cells, recollections = torch.tensor(batch.window.memory), []
        for step, real in zip(*map(torch.tensor, batch.window[1:]), strict=True):
            gate, value = cell(step)[0].chunk(2, dim=1) if cell else (cells, cells)
            recollections.append(torch.cat([cells, GAP_GAIN * (value.tanh() - cells)], dim=1))
            cells = torch.lerp(cells, value.tanh(), real * torch.sigmoid(2 * gate))
        memory, *later = recollections[config.memory_window :]
        with torch.no_grad():
            next_action = target_actor(next_inputs, later[-1])[0].tanh()
            target = reward + discount * target_critics(next_inputs, later[-1], next_action).amin(dim=0)
        critic_optimizer.zero_grad()
        errors = critics(inputs, memory, action) - target
        limit = 3 * errors.abs().mean().item() if config.clipped_updates else 1e9
        squares = 2 * torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), "none", limit)
        (weight * squares).mean(dim=(1, 2)).sum().backward()
        critic_optimizer.step()

        proposed = actor(inputs, memory.detach())[0].tanh()
        value = critics(inputs, memory.detach(), proposed)[0]
        loss = -value.mean()
        if config.clones:
            loss = config.value_weight * loss / value.abs().mean().detach() + (proposed - action).square().mean()
        loss = loss + config.smoothness * (actor(following, later[0].detach())[0].tanh() - proposed).square().mean()
        actor_optimizer.zero_grad()
        loss.backward()
        actor_optimizer.step()
        with torch.no_grad():
            target_actor.parameters.lerp_(actor.parameters, config.tau)
            target_critics.parameters.lerp_(critics.parameters, config.tau)
    return [each.parameters.detach().numpy() for each in (actor, critics, cell, target_actor, target_critics) if each]


@pytest.mark.parametrize("device", ["cpu", "cpu:0"])  # the second takes a GPU's path, with torch's tensors
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_updates_agree_with_autograd_and_torchs_adam(options, device):
    settings = {"hidden_sizes": [8, 8], "policy_delay": 1, "target_smoothing": False, "lr": 0.02, "tau": 0.3}
    config = TrainConfig(env="unused", **{**settings, "layer_norm": False, **options})
    batch = random_batch(config, np.random.default_rng(1))
    expected = autograd_update(TD3(INPUTS, ACTIONS, config), batch)

    td3 = TD3(INPUTS, ACTIONS, config.model_copy(update={"device": device}))
    for _ in range(3):
        td3.update(batch)
    for ours, theirs in zip(td3.state()["networks"], expected, strict=True):
        np.testing.assert_allclose(to_host(ours), theirs, atol=2e-4)
