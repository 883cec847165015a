"""TD3 (Fujimoto, van Hoof and Meger, 2018): the whole update, and its arithmetic."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from bumpless.arrays import Floats32
from bumpless.errors import BumplessError
from bumpless.trainer.checkpoint import State
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.policy.networks import (
    Actor,
    Array,
    EnsembleMLP,
    Recurrence,
    actor_gradient,
    as_tensor,
    check_available,
    joined,
    library,
    soft_update,
    squashed,
    to_device,
    to_host,
)
from bumpless.trainer.td3.replay import Minibatch

ADAM_SETTINGS: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}

USUAL_ERRORS = 3  # an error is an outlier past so many times the batch's mean


class Adam:
    def __init__(self, network: EnsembleMLP) -> None:
        self._parameters = as_tensor(network.parameters)
        self._mean, self._square = torch.zeros_like(self._parameters), torch.zeros_like(self._parameters)
        self._count = to_device(np.zeros((), np.float32), network.device)  # NumPy adds 1 twenty times quicker
        self._steps = as_tensor(self._count)

    def step(self, gradient: Array, lr: float) -> None:
        self._count += 1
        tensors = [self._parameters], [as_tensor(gradient)], [self._mean], [self._square]
        torch._fused_adam_(*tensors, [], [self._steps], lr=lr, **ADAM_SETTINGS)

    def state(self) -> State:
        return {"mean": self._mean, "square": self._square, "steps": self._steps}

    def restore(self, state: State) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(torch.from_numpy(state[name]))


class DivergedError(BumplessError):
    def __init__(self, what: str) -> None:
        super().__init__(f"training diverged, as {what} is no longer finite: lower `lr` or `reward_scale`")


def smoothed(action: Array, noise: Array, noise_clip: float) -> Array:
    """The noise is clipped first, then the action."""
    return (action + noise.clip(-noise_clip, noise_clip)).clip(-1, 1)


def pooled(values: Array, config: TrainConfig, rng: np.random.Generator) -> Array:
    """One value a row from `values` [critic, row, 1]. By default, that of the least hopeful critic."""
    if config.critic_subset:
        values = values[rng.permutation(len(values))[: config.critic_subset].tolist()]
    return library(values).amin(values, 0) if config.critic_target == "min" else values.mean(0)


def td_target(reward: Array, discount: Array, next_value: Array) -> Array:
    """What the critics should have said."""
    assert reward.shape == discount.shape == next_value.shape
    return reward + discount * next_value


def critic_losses(errors: Array, weight: Array | None = None, *, robust: bool = False) -> tuple[Array, Array]:
    """Each critic's mean squared error, from `errors` [critic, row, 1] and perhaps a weight a row; and its slope."""
    shares = (1 if weight is None else weight) / errors.shape[1]
    return (shares * errors * errors).sum((1, 2)), 2 * shares * (without_outliers(errors) if robust else errors)


def without_outliers(errors: Array) -> Array:
    """As in Huber's loss. While data are few, a rare jolt such as a new target would drown what the actions did."""
    limit = USUAL_ERRORS * abs(errors).mean()
    return errors.clip(-limit, limit)


def pull(action: Array, towards: Array) -> Array:
    """The slope of the mean squared distance between the two."""
    return 2 * (action - towards) / math.prod(action.shape)


class Update(NamedTuple):
    """What the critics made of a batch, before they learnt from it."""

    errors: Floats32  # [critic, row, 1]
    losses: Floats32  # [critic]


class TD3:
    """Learns from batches whose inputs are normalized. `actor_penalty` gives the gradient of a further loss."""

    def __init__(
        self, inputs: int, actions: int, config: TrainConfig, actor_penalty: Callable[[], Array] | None = None
    ) -> None:
        check_available(config.device)
        self.config = config
        self.actor_penalty = actor_penalty
        self.rng = np.random.default_rng(config.seed)

        def network(members: int, *sizes: int, layer_norm: bool = False) -> EnsembleMLP:
            return EnsembleMLP.random(members, sizes, self.rng, layer_norm, config.device)

        seen, hidden = inputs + 2 * config.memory_cells, config.hidden_sizes
        self._memory, self._action = slice(inputs, seen), slice(seen, None)  # among the critics' inputs
        self.actor = Actor(network(1, seen, *hidden, actions))
        self.critics = network(config.critic_count, seen + actions, *hidden, 1, layer_norm=config.layer_norm)
        self.recurrence = Recurrence.fresh(inputs, config.memory_cells, config.device) if config.recurrent else None
        self.first_critic = self.critics.first()
        self.target_actor, self.target_critics = self.actor.copy(), self.critics.copy()
        learning = [self.actor.network, self.critics, *([self.recurrence.network] if self.recurrence else [])]
        self._optimizers = {each: Adam(each) for each in learning}
        self.reward_scale = config.reward_scale or 1.0
        self.updates = 0

    def update(self, batch: Minibatch) -> Update:
        config = self.config
        critic_lr = config.annealed(config.critic_lr or config.lr, config.final_lr, self.updates)
        actor_lr = config.annealed(config.actor_lr or config.lr, config.final_lr, self.updates)
        batch = batch.to(config.device)
        recall = self.recurrence.recall(batch.window) if self.recurrence and batch.window else None
        if recall:
            batch = batch.remembering(recall, config.memory_window)

        # The target: a smoothed action (one fix), valued by the least hopeful critic (another).
        noise = to_device(config.target_noise * self.rng.standard_normal(batch.action.shape, np.float32), config.device)
        next_action = smoothed(self.target_actor(batch.next_inputs), noise, config.noise_clip)
        next_value = pooled(self.target_critics(joined(batch.next_inputs, next_action)), config, self.rng)
        target = td_target(self.reward_scale * batch.reward, batch.discount, next_value)

        values = self.critics.forward(joined(batch.inputs, batch.action))
        errors = values.outputs - target
        losses, slope = critic_losses(errors, batch.weight, robust=self.updates < config.clipped_updates)
        if not math.isfinite(losses.sum()):
            raise DivergedError(f"the critics' loss in update {self.updates + 1:,}")
        blame = values.back(slope)
        if recall:  # the critics alone shape the memory: the actor would bend it to flatter them
            gradient = recall.gradient(config.memory_window, blame.of_inputs(self._memory))
            self._optimizers[recall.reading.network].step(gradient, critic_lr)
        self._optimizers[self.critics].step(blame.of_parameters(), critic_lr)
        self.updates += 1

        # The actor and the targets wait for the critics to settle (the third).
        if self.updates % config.actor_delay == 0:
            self._optimizers[self.actor.network].step(self._actor_gradient(batch), actor_lr)
            soft_update(self.target_actor.network, self.actor.network, config.tau)
            soft_update(self.target_critics, self.critics, config.tau)
        return Update(to_host(errors), to_host(losses))

    def _actor_gradient(self, batch: Minibatch) -> Array:
        """The actor climbs the first critic's mean value."""
        config = self.config
        proposal = self.actor.network.forward(batch.inputs)
        action = squashed(proposal.outputs)
        value = self.first_critic.forward(joined(batch.inputs, action))
        slope = value.back(library(action).full_like(value.outputs, -1 / len(action))).of_inputs(self._action)

        if config.clones:  # TD3+BC (Fujimoto and Gu, 2021): stay near the logged action, in any unit of reward
            slope = config.value_weight * slope / (abs(value.outputs).mean() + 1e-8) + pull(action, batch.action)
        if config.smoothness:
            following = self.actor.network.forward(batch.following)
            drag = config.smoothness * pull(action, squashed(following.outputs))
            gradient = actor_gradient(proposal, slope + drag) + actor_gradient(following, -drag)
        else:
            gradient = actor_gradient(proposal, slope)
        return gradient + self.actor_penalty() if self.actor_penalty else gradient

    def state(self) -> State:
        return {
            "networks": [network.parameters for network in self._networks()],
            "optimizers": [optimizer.state() for optimizer in self._optimizers.values()],
            "generator": self.rng.bit_generator.state,
            "reward_scale": self.reward_scale,
            "updates": self.updates,
        }

    def restore(self, state: State) -> None:
        for network, parameters in zip(self._networks(), state["networks"], strict=True):
            network.load(parameters)
        for optimizer, saved in zip(self._optimizers.values(), state["optimizers"], strict=True):
            optimizer.restore(saved)
        self.rng.bit_generator.state = state["generator"]
        self.reward_scale, self.updates = state["reward_scale"], state["updates"]

    def _networks(self) -> list[EnsembleMLP]:
        return [*self._optimizers, self.target_actor.network, self.target_critics]
