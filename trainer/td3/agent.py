"""TD3 (Fujimoto, van Hoof and Meger, 2018): its losses, and the whole update."""

import math
import os
import shutil
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import huber_loss, mse_loss
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.optim.adam import adam

from bumpless.arrays import Floats32
from bumpless.errors import BumplessError
from bumpless.trainer.checkpoint import State
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.policy.networks import ActorNetwork, EnsembleMLP, Recurrence, flatten, unflatten
from bumpless.trainer.td3.replay import Minibatch, to_tensors

USUAL_ERRORS = 3  # an error is an outlier past so many times the batch's mean


class DivergedError(BumplessError):
    def __init__(self, what: str) -> None:
        super().__init__(f"training diverged, as {what} is no longer finite: lower `lr` or `reward_scale`")


def smoothed(action: Tensor, noise: Tensor, noise_clip: float) -> Tensor:
    """The noise is clipped first, then the action."""
    return (action + noise.clamp(-noise_clip, noise_clip)).clamp(-1, 1)


def pooled(values: Tensor, config: TrainConfig, rng: np.random.Generator) -> Tensor:
    """One value a row from `values` [critic, row, 1]. By default, that of the least hopeful critic."""
    if config.critic_subset:
        values = values[rng.permutation(len(values))[: config.critic_subset].tolist()]
    return values.amin(0) if config.critic_target == "min" else values.mean(0)


def td_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """What the critics should have said."""
    assert reward.shape == discount.shape == next_value.shape
    return reward + discount * next_value


def critic_loss(values: Tensor, target: Tensor, weight: Tensor | None = None, *, robust: bool = False) -> Tensor:
    """The sum of the critics' mean squared errors, from `values` [critic, row, 1] and perhaps a weight a row.

    `robust` makes it Huber's loss. While data are few, a rare jolt such as a new target would drown what actions did.
    """
    target, reduction = target.expand_as(values), "sum" if weight is None else "none"
    if robust and (limit := USUAL_ERRORS * torch.dist(values.detach(), target, p=1).item() / values.numel()) > 0:
        losses, scale = huber_loss(values, target, reduction, limit), 2
    else:
        losses, scale = mse_loss(values, target, reduction=reduction), 1
    return (losses if weight is None else (weight * losses).sum()) * (scale / values.shape[1])


def cloning_loss(value: Tensor, action: Tensor, logged: Tensor, alpha: float) -> Tensor:
    """TD3+BC (Fujimoto and Gu, 2021): climb the value, whatever its unit, and stay near the logged action."""
    return (action - logged).square().mean() - alpha * value.mean() / (value.detach().abs().mean() + 1e-8)


def smoothness_loss(action: Tensor, next_action: Tensor) -> Tensor:
    """The mean squared move from one step to the next."""
    return (next_action - action).square().mean()


def soft_update(target: Tensor, live: Tensor, tau: float) -> None:
    """Polyak averaging."""
    target.lerp_(live, tau)


def packed(network: EnsembleMLP) -> Tensor:
    """Makes the network's parameters views of one vector, so that a step of Adam or of a target is one call."""
    vector = parameters_to_vector(network.tensors).detach()
    vector_to_parameters(vector, network.tensors)
    return vector


class Adam:
    """`torch.optim`'s fused Adam in its functional form, since the class imports the compiler, which takes seconds."""

    def __init__(self, network: EnsembleMLP) -> None:
        self.network, self.weights = network, packed(network)
        self._mean, self._square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self._steps = self.weights.new_zeros(())

    def step(self, grads: Sequence[Tensor], lr: float) -> None:
        grad = torch.cat([each.flatten() for each in grads])
        adam(
            [self.weights], [grad], [self._mean], [self._square], [], [self._steps],
            fused=True, lr=lr, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0, amsgrad=False, maximize=False,
        )  # fmt: skip

    def state(self) -> State:
        mean, square = (flatten(self._shaped(each)) for each in (self._mean, self._square))
        return {"mean": mean, "square": square, "steps": self._steps}

    def restore(self, state: State) -> None:
        unflatten(state["mean"], self._shaped(self._mean))
        unflatten(state["square"], self._shaped(self._square))
        self._steps.fill_(float(state["steps"]))

    def _shaped(self, vector: Tensor) -> list[Tensor]:
        parts = torch.split(vector, [each.numel() for each in self.network.tensors])
        return [part.view_as(each) for part, each in zip(parts, self.network.tensors, strict=True)]


def minimize(loss: Tensor, lr: float, *optimizers: Adam) -> None:
    """One step for each optimizer's network. No other network gets a gradient."""
    grads = iter(torch.autograd.grad(loss, [tensor for each in optimizers for tensor in each.network.tensors]))
    for each in optimizers:
        each.step([next(grads) for _ in each.network.tensors], lr)


class Update(NamedTuple):
    """What the critics made of a batch, before they learnt from it."""

    errors: Floats32  # [critic, row, 1]
    losses: Floats32  # [critic]: mean squared errors, outliers included


class TD3:
    """Learns from batches whose inputs are normalized. Each of `actor_penalties` gives a further loss for the actor."""

    def __init__(
        self,
        inputs: int,
        actions: int,
        config: TrainConfig,
        actor_penalties: Sequence[Callable[[Minibatch[Tensor]], Tensor]] = (),
    ) -> None:
        _check_available(config)
        self.config, self.actor_penalties = config, actor_penalties
        self.rng = rng = np.random.default_rng(config.seed)
        self.reward_scale = config.reward_scale or 1.0
        self.updates = 0

        seen, hidden, device = inputs + 2 * config.memory_cells, config.hidden_sizes, config.device
        self.actor = ActorNetwork(EnsembleMLP.random(1, [seen, *hidden, actions], rng)).to(device)
        critic_sizes = [seen + actions, *hidden, 1]
        self.critics = EnsembleMLP.random(config.critic_count, critic_sizes, rng, config.layer_norm).to(device)
        self.recurrence = Recurrence(inputs, config.memory_cells).to(device) if config.recurrent else None
        self.target_actor = deepcopy(self.actor).requires_grad_(False)
        self.target_critics = deepcopy(self.critics).requires_grad_(False)

        self._actor_optimizer = Adam(self.actor.network)
        # The critics alone shape the memory: the actor would bend it to flatter them.
        self._critic_optimizers = [Adam(self.critics), *([Adam(self.recurrence.network)] if self.recurrence else [])]
        self._target_weights = packed(self.target_actor.network), packed(self.target_critics)
        self.first_critic = self.critics.first()  # a view, so only once the weights have been packed
        if config.compile:
            for module in (self.critics, self.first_critic, self.target_actor, self.target_critics):
                module.compile(dynamic=False)

    def update(self, sample: Minibatch[Floats32]) -> Update:
        config = self.config
        critic_lr = config.annealed(config.critic_lr or config.lr, config.final_lr, self.updates)
        actor_lr = config.annealed(config.actor_lr or config.lr, config.final_lr, self.updates)
        batch = self._with_memory(to_tensors(sample, config.device))

        # The target: a smoothed action (one fix), valued by the least hopeful critic (another).
        with torch.no_grad():
            noise = config.target_noise * self.rng.standard_normal(sample.action.shape, np.float32)
            next_action = smoothed(
                self.target_actor(batch.next_inputs), self.critics.as_tensor(noise), config.noise_clip
            )
            next_values = self.target_critics(torch.cat([batch.next_inputs, next_action], dim=1))
            target = td_target(self.reward_scale * batch.reward, batch.discount, pooled(next_values, config, self.rng))

        # The critics move towards it.
        values = self.critics(torch.cat([batch.inputs, batch.action], dim=1))
        update = self._measured((values.detach() - target).numpy(force=True), sample.weight)
        loss = critic_loss(values, target, batch.weight, robust=self.updates < config.clipped_updates)
        minimize(loss, critic_lr, *self._critic_optimizers)
        self.updates += 1

        # The actor and the targets wait for the critics to settle (the third).
        if self.updates % config.actor_delay == 0:
            minimize(self._actor_loss(batch), actor_lr, self._actor_optimizer)
            for target_weights, optimizer in zip(self._target_weights, self._optimizers, strict=False):
                soft_update(target_weights, optimizer.weights, config.tau)
        return update

    def _actor_loss(self, batch: Minibatch[Tensor]) -> Tensor:
        """The actor climbs the first critic's mean value."""
        config, inputs = self.config, batch.inputs.detach()
        sums = self.actor.network(inputs).squeeze(0)
        action = sums.tanh()
        value: Tensor = self.first_critic(torch.cat([inputs, action], dim=1))
        loss = cloning_loss(value, action, batch.action, config.value_weight) if config.clones else -value.mean()
        if config.saturation_cost:  # far out on its tanh, an action has no gradient by which to come back
            loss = loss + config.saturation_cost * sums.square().mean()
        if config.smoothness and batch.following is not None:
            loss = loss + config.smoothness * smoothness_loss(action, self.actor(batch.following.detach()))
        return sum((penalty(batch) for penalty in self.actor_penalties), loss)

    def _with_memory(self, batch: Minibatch[Tensor]) -> Minibatch[Tensor]:
        """The steps around each row are played again with today's weights."""
        if self.recurrence is None or batch.sequence is None:
            return batch
        given = self.recurrence(*batch.sequence)[0][self.config.memory_window :]
        return batch._replace(
            inputs=torch.cat([batch.inputs, given[0]], dim=1),
            following=None if batch.following is None else torch.cat([batch.following, given[1]], dim=1),
            next_inputs=torch.cat([batch.next_inputs, given[-1]], dim=1),
        )

    def _measured(self, errors: Floats32, weight: Floats32 | None) -> Update:
        squares = errors * errors if weight is None else weight * errors * errors
        losses = squares.sum(axis=(1, 2)) / errors.shape[1]
        if not math.isfinite(losses.sum()):
            raise DivergedError(f"the critics' loss in update {self.updates + 1:,}")
        return Update(errors, losses)

    @property
    def _optimizers(self) -> list[Adam]:
        return [self._actor_optimizer, *self._critic_optimizers]

    @property
    def networks(self) -> list[EnsembleMLP]:
        """In the order in which checkpoints hold them."""
        return [*(each.network for each in self._optimizers), self.target_actor.network, self.target_critics]

    def state(self) -> State:
        return {
            "networks": [network.dump() for network in self.networks],
            "optimizers": [optimizer.state() for optimizer in self._optimizers],
            "generator": self.rng.bit_generator.state,
            "reward_scale": self.reward_scale,
            "updates": self.updates,
        }

    def restore(self, state: State) -> None:
        for network, parameters in zip(self.networks, state["networks"], strict=True):
            network.load(parameters)
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.restore(saved)
        self.rng.bit_generator.state = state["generator"]
        self.reward_scale, self.updates = state["reward_scale"], state["updates"]


def _check_available(config: TrainConfig) -> None:
    device, found = config.device, torch.cuda.device_count()
    if device.startswith("cuda") and (torch.device(device).index or 0) >= found:
        raise BumplessError(
            f"`device: {device}` was asked for, but torch {torch.__version__} sees {found} CUDA devices"
        )
    if config.compile and not any(map(shutil.which, (os.environ.get("CXX", "g++"), "clang++", "cl"))):
        raise BumplessError("`compile: true` needs a C++ compiler: install g++, or name one in CXX")
