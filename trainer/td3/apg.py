"""A correction learnt by analytic policy gradients: backpropagation through the identified loop.

Logs are noisy beside what a correction gains, and critics are slow to make that out. An identified model has a
derivative, so here it takes their place. The actor, its inputs, the evaluations and the bundle are those of TD3.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bumpless.arrays import Floats
from bumpless.plant import Plant
from bumpless.trainer.checkpoint import State
from bumpless.trainer.config import Simulator, TrainConfig
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.envs.identified import IdentifiedPlant
from bumpless.trainer.policy.correction import CorrectionScale
from bumpless.trainer.policy.networks import Policy
from bumpless.trainer.td3.agent import TD3, Adam, DivergedError
from bumpless.trainer.td3.constraints import SEARCH_EVERY, constraint_loss
from bumpless.trainer.td3.correction import CorrectionLearner
from bumpless.trainer.td3.metrics import Row
from bumpless.trainer.td3.probe import FallbackProbe
from bumpless.trainer.td3.unrolled import UnrolledLoops, UnrolledSteps

WINDOWS = 24, 100  # steps that a gradient runs back through: the least and the most
SHRINKAGE = 0.0005  # pulls towards no correction, also for the sake of what lies beyond the window
FIRST_COST, COSTS = 0.05, (0.005, 1.0)  # of travelling as far as the fallback, as a share of its cost
COST_RATE = 0.15  # at which that adapts to `max_travel`
AIM = 0.85  # of `max_travel`, since the plant will give a somewhat different figure
SETTLING, MEASURED = 100, 400  # steps, for the fallback's travel
SCALING, MOST_SCALINGS = 0.9, 16
LARGEST_GRADIENT = 2.0  # times the usual one


class ApgLearner(CorrectionLearner):
    """The warm-up shows the spread of the inputs. After it, a step is one period of `batch_size` loops."""

    most_travel = 0.9

    def __init__(
        self, envs: Sequence[Environment], simulator: Simulator, plant: Plant, config: TrainConfig, probe: FallbackProbe
    ) -> None:
        super().__init__(envs, simulator, plant, config, probe)
        env = envs[0].model
        assert isinstance(env, IdentifiedPlant)
        assert env.model.task.reward
        self._model, self._reward = env.model, env.model.task.reward
        self._usual_cost = min(abs(probe.mean_reward), probe.reward_spread) or 1.0
        self._window = min(int(np.clip(1.5 * probe.horizon, *WINDOWS)), env.shortest)
        self._loops = UnrolledLoops(env, plant, config.batch_size, self.rng)
        self._optimizer = Adam(self.td3.actor.network)
        self._move_costs = np.full(len(plant.actions), FIRST_COST)
        self._usual_travel = self._travel  # of the fallback in practice, once the warm-up has shown it
        self._usual_gradient = 0.0

    def step(self, *, warming_up: bool) -> None:
        if warming_up:
            super().step(warming_up=True)
            return
        self.steps_done += 1
        if (self.steps_done - self.config.warm_up) % self._window == 0:
            self._update()

    def state(self) -> State:
        own = self._move_costs, self._usual_gradient, self._usual_travel
        return super().state() | {"apg": own, "loops": self._loops.state(), "optimizer": self._optimizer.state()}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._move_costs, self._usual_gradient, self._usual_travel = state["apg"]
        self._loops.restore(state["loops"])
        self._optimizer.restore(state["optimizer"])

    def _measure(self, policy: Policy, td3: TD3) -> Row:
        """At the end, a correction that still travels too far is scaled down, rather than lost."""
        row = super()._measure(policy, td3)
        for _ in range(MOST_SCALINGS * (self.steps_done == self.config.steps)):
            if not (restless := self._travel_share > self.most_travel).any():
                break
            for tensor in policy.actor.network.layers[-1]:
                tensor.detach()[..., torch.as_tensor(restless)] *= SCALING
            row = super()._measure(policy, td3)
        return {name: value for name, value in row.items() if name.startswith("eval_")}

    def _before_learning(self, step: int) -> None:
        """A disturbance's level would tell the policy which day of the logs it is, and next season's is another."""
        if self._normalizing and not self.plant.expect:
            scale = self.normalize.scale.copy()
            scale[[self.plant.signals.index(name) for name in self.plant.with_role("disturbance")]] = 0
            self.normalize = replace(self.normalize, scale=scale)
        super()._before_learning(step)
        # The user's own controller may be quieter than the PID that stands for it.
        as_logged = IdentifiedPlant(self._model, "selection", 1.0, self.config.episode_steps)
        replayed = self._travel_unaided(UnrolledLoops(as_logged, self.plant, self.config.batch_size, self.rng))
        quieter = (self._model.travel / replayed).clip(0.5, 1)
        self._usual_travel = quieter * self._travel_unaided(self._loops)
        self._fallback_travel = quieter * self._fallback_travel

    @torch.no_grad()
    def _travel_unaided(self, loops: UnrolledLoops) -> Floats:
        """The fallback's mean move. At first all the loops are starting up."""
        policy = replace(self.policy, correction=CorrectionScale(0 * self._scale.sizes))
        windows = [loops.unroll(policy, self._window) for _ in range((SETTLING + MEASURED) // self._window)]
        travel = np.mean([each.travel.numpy() for each in windows[SETTLING // self._window :]], axis=0)
        return np.maximum(travel, 1e-5 * self.scale.half_range)

    def _update(self) -> None:
        config, policy = self.config, self.policy
        window = self._loops.unroll(policy, self._window)
        moves, costs = window.travel, policy.actor.network.as_tensor(self._move_costs / self._usual_travel)
        loss = moves @ costs - self._earned(window) / self._usual_cost + SHRINKAGE * window.sums.square().mean()
        if self.constraints and config.expect_weight:
            searches = self.td3.updates * SEARCH_EVERY // 2
            loss = loss + config.expect_weight * constraint_loss(self.constraints, policy, searches)

        grads = torch.autograd.grad(loss, policy.actor.network.tensors)
        size = float(torch.cat([each.flatten() for each in grads]).norm())
        if not np.isfinite(size):
            raise DivergedError(f"the gradient of step {self.steps_done:,}")
        # A loop that rings gives a gradient far too large to follow.
        allowed = min(size, LARGEST_GRADIENT * (self._usual_gradient or size))
        self._usual_gradient = 0.8 * (self._usual_gradient or size) + 0.2 * allowed
        left = (config.steps - self.steps_done) / (config.steps - config.warm_up)
        rate = np.interp(left, (0, 1), (config.final_lr or 0, config.actor_lr or config.lr))
        self._optimizer.step([each * (allowed / (size or 1)) for each in grads], float(rate))
        self.td3.updates += 1

        share = moves.numpy(force=True) / (AIM * self._max_travel * self._usual_travel)
        self._move_costs = (self._move_costs * share.clip(0.5, 2) ** COST_RATE).clip(*COSTS)

    def _earned(self, window: UnrolledSteps) -> Tensor:
        states, actions = window.states.unbind(2), window.actions.unbind(2)

        def by_name(names: Sequence[str], columns: Sequence[Tensor], steps: slice) -> dict[str, Tensor]:
            return {name: column[steps] for name, column in zip(names, columns, strict=True)}

        before, after = (by_name(self.plant.signals, states, steps) for steps in (slice(-1), slice(1, None)))
        previous, action = (by_name(self.plant.actions, actions, steps) for steps in (slice(-1), slice(1, None)))
        earned: Tensor = self._reward(before, action, previous, after).mean()
        return earned
