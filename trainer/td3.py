"""TD3 (Fujimoto, van Hoof and Meger, 2018): the whole update, and its arithmetic."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch

from bumpless.errors import BumplessError
from bumpless.trainer.checkpoint import State
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.networks import Actor, Perceptrons
from bumpless.trainer.replay import Batch


class DivergedError(BumplessError):
    def __init__(self, what: str) -> None:
        super().__init__(f"training diverged, as {what} is no longer finite: lower `lr` or `reward_scale`")


def smoothed(action: torch.Tensor, noise: torch.Tensor, noise_clip: float) -> torch.Tensor:
    """The noise is clipped first, then the action."""
    return (action + noise.clamp(-noise_clip, noise_clip)).clamp(-1, 1)


def pooled(values: torch.Tensor, config: TrainConfig, generator: torch.Generator) -> torch.Tensor:
    """One value a row from `values` [critic, row, 1]. By default, that of the least hopeful critic."""
    if config.critic_subset:
        values = values[torch.randperm(len(values), generator=generator)[: config.critic_subset]]
    return values.amin(dim=0) if config.critic_target == "min" else values.mean(dim=0)


def td_target(reward: torch.Tensor, discount: torch.Tensor, next_value: torch.Tensor) -> torch.Tensor:
    """What the critics should have said."""
    assert reward.shape == discount.shape == next_value.shape
    return reward + discount * next_value


def critic_losses(errors: torch.Tensor, weight: torch.Tensor | None = None) -> torch.Tensor:
    """Each critic's mean squared error, from `errors` [critic, row, 1] and perhaps a weight for each row."""
    squares = errors.square() if weight is None else errors.square() * weight
    return squares.sum(dim=(1, 2)) / errors.shape[1]


def roughness(action: torch.Tensor, following_action: torch.Tensor) -> torch.Tensor:
    """The mean squared move from one step to the next."""
    return (following_action - action).square().mean()


class Update(NamedTuple):
    """What the critics made of a batch, before they learnt from it."""

    errors: torch.Tensor  # [critic, row, 1]
    losses: torch.Tensor  # [critic]


class TD3:
    """Learns from batches whose inputs are normalized. `actor_penalty`, if given, joins the actor's loss."""

    def __init__(
        self, inputs: int, actions: int, config: TrainConfig, actor_penalty: Callable[[], torch.Tensor] | None = None
    ) -> None:
        self.config = config
        self.actor_penalty = actor_penalty
        self.generator = torch.Generator().manual_seed(config.seed)
        self.actor = Actor(Perceptrons.random(1, [inputs, *config.hidden_sizes, actions], self.generator))
        sizes = [inputs + actions, *config.hidden_sizes, 1]
        self.critics = Perceptrons.random(config.critic_count, sizes, self.generator, config.layer_norm)
        self.first_critic = self.critics.first()
        self.target_actor = self.actor.copy()
        self.target_critics = self.critics.copy()
        self.actor_optimizer = torch.optim.Adam(self.actor.network.parameters, fused=True)
        self.critic_optimizer = torch.optim.Adam(self.critics.parameters, fused=True)
        self.updates = 0

    def update(self, batch: Batch) -> Update:
        config = self.config
        critic_lr = config.annealed(config.critic_lr or config.lr, config.final_lr, self.updates)
        actor_lr = config.annealed(config.actor_lr or config.lr, config.final_lr, self.updates)

        # The target: a smoothed action (one fix), valued by the least hopeful critic (another).
        noise = torch.normal(0, config.target_noise, batch.action.shape, generator=self.generator)
        next_action = smoothed(self.target_actor(batch.next_inputs), noise, config.noise_clip)
        next_values = self.target_critics(torch.cat([batch.next_inputs, next_action], dim=1))
        next_value = pooled(next_values, config, self.generator)
        target = td_target(config.reward_scale * batch.reward, batch.discount, next_value)

        errors = self.critics(torch.cat([batch.inputs, batch.action], dim=1)) - target
        losses = critic_losses(errors, batch.weight)
        if not math.isfinite((critic_loss := losses.sum()).item()):
            raise DivergedError(f"the critics' loss in update {self.updates + 1:,}")
        descend(self.critic_optimizer, critic_loss, critic_lr)
        self.updates += 1

        # The actor and the targets wait for the critics to settle (the third).
        if self.updates % config.actor_delay == 0:
            action = self.actor(batch.inputs)
            actor_loss = -self.first_critic(torch.cat([batch.inputs, action], dim=1)).mean()
            if config.smoothness:
                actor_loss = actor_loss + config.smoothness * roughness(action, self.actor(batch.following))
            if self.actor_penalty:
                actor_loss = actor_loss + self.actor_penalty()
            descend(self.actor_optimizer, actor_loss, actor_lr)

            follow(self.target_actor.network, self.actor.network, config.tau)
            follow(self.target_critics, self.critics, config.tau)
        return Update(errors.detach(), losses.detach())

    def state(self) -> State:
        return {
            "networks": [network.parameters for network in self._networks()],
            "optimizers": [each.state_dict()["state"] for each in (self.actor_optimizer, self.critic_optimizer)],
            "generator": self.generator.get_state(),
            "updates": self.updates,
        }

    def restore(self, state: State) -> None:
        for network, parameters in zip(self._networks(), state["networks"], strict=True):
            network.load(parameters)
        for optimizer, saved in zip((self.actor_optimizer, self.critic_optimizer), state["optimizers"], strict=True):
            moments = {int(index): {key: torch.tensor(each[key]) for key in each} for index, each in saved.items()}
            optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})
        self.generator.set_state(torch.from_numpy(state["generator"]))
        self.updates = state["updates"]

    def _networks(self) -> list[Perceptrons]:
        return [self.actor.network, self.critics, self.target_actor.network, self.target_critics]


def descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor, lr: float) -> None:
    optimizer.param_groups[0]["lr"] = lr
    optimizer.zero_grad()
    torch.autograd.backward(loss)
    optimizer.step()


@torch.no_grad()
def follow(target: Perceptrons, live: Perceptrons, tau: float) -> None:
    """Polyak averaging."""
    torch._foreach_lerp_(target.parameters, live.parameters, tau)
