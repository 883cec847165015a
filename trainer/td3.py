"""TD3 (Fujimoto, van Hoof and Meger, 2018): the whole update, and its arithmetic."""

import math
from collections.abc import Callable

import torch

from bumpless.errors import BumplessError
from bumpless.trainer.checkpoint import State
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.networks import Actor, Perceptrons
from bumpless.trainer.replay import Batch


class DivergedError(BumplessError):
    def __init__(self, what: str) -> None:
        super().__init__(f"training diverged, as {what} is no longer finite: lower `lr`, or scale the rewards down")


def smoothed(action: torch.Tensor, noise: torch.Tensor, noise_clip: float) -> torch.Tensor:
    """The noise is clipped first, then the action."""
    return (action + noise.clamp(-noise_clip, noise_clip)).clamp(-1, 1)


def td_target(reward: torch.Tensor, terminated: torch.Tensor, next_values: torch.Tensor, gamma: float) -> torch.Tensor:
    """What the critics should have said, by the least hopeful of `next_values` [critic, row, 1]."""
    assert reward.shape == terminated.shape == next_values.shape[1:]
    return reward + gamma * (1 - terminated) * next_values.amin(dim=0)


def critic_loss(values: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Each critic's mean squared error, summed over the critics."""
    assert values.shape[1:] == target.shape
    return (values - target).square().sum() / len(target)


class TD3:
    """Learns from batches whose inputs are normalized. `actor_penalty`, if given, joins the actor's loss."""

    def __init__(
        self, inputs: int, actions: int, config: TrainConfig, actor_penalty: Callable[[], torch.Tensor] | None = None
    ) -> None:
        self.config = config
        self.actor_penalty = actor_penalty
        self.generator = torch.Generator().manual_seed(config.seed)
        self.actor = Actor(Perceptrons.random(1, [inputs, *config.hidden_sizes, actions], self.generator))
        self.critics = Perceptrons.random(2, [inputs + actions, *config.hidden_sizes, 1], self.generator)
        self.first_critic = self.critics.first()
        self.target_actor = self.actor.copy()
        self.target_critics = self.critics.copy()
        self.actor_optimizer = torch.optim.Adam(self.actor.network.parameters, fused=True)
        self.critic_optimizer = torch.optim.Adam(self.critics.parameters, fused=True)
        self.updates = 0

    def update(self, batch: Batch) -> None:
        config = self.config
        lr = config.lr_after(self.updates)

        noise = torch.normal(0, config.policy_noise, batch.action.shape, generator=self.generator)
        next_action = smoothed(self.target_actor(batch.next_inputs), noise, config.noise_clip)
        next_values = self.target_critics(torch.cat([batch.next_inputs, next_action], dim=1))
        target = td_target(batch.reward, batch.terminated, next_values, config.gamma)

        values = self.critics(torch.cat([batch.inputs, batch.action], dim=1))
        loss = critic_loss(values, target)
        if not math.isfinite(loss.item()):
            raise DivergedError(f"the critics' loss in update {self.updates + 1:,}")
        descend(self.critic_optimizer, loss, lr)

        self.updates += 1
        if self.updates % config.policy_delay:
            return

        actor_loss = -self.first_critic(torch.cat([batch.inputs, self.actor(batch.inputs)], dim=1)).mean()
        if self.actor_penalty:
            actor_loss = actor_loss + self.actor_penalty()
        descend(self.actor_optimizer, actor_loss, lr)

        follow(self.target_actor.network, self.actor.network, config.tau)
        follow(self.target_critics, self.critics, config.tau)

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
