"""TD3 on a correction: it starts as the fallback, explores around it, and pays for moving the actuators."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bumpless.arrays import Floats
from bumpless.control.monitor import Monitor
from bumpless.control.types import Source
from bumpless.plant import Plant
from bumpless.trainer.checkpoint import State
from bumpless.trainer.config import Simulator, TrainConfig
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.envs.fleet import Actuators, FleetStep, NoisyPolicy, TrainingFleet
from bumpless.trainer.evaluation.simulate import InMemoryVersion, Trace
from bumpless.trainer.policy.correction import CorrectionScale, Deviations, shaped
from bumpless.trainer.policy.features import Features
from bumpless.trainer.policy.networks import Policy
from bumpless.trainer.td3.agent import TD3
from bumpless.trainer.td3.loop import Evaluation, Learner, play
from bumpless.trainer.td3.metrics import Row, eval_metrics
from bumpless.trainer.td3.probe import FallbackProbe
from bumpless.trainer.td3.replay import Minibatch

SEGMENT_TURNS = 25  # gathered before they go to the replay buffer, which wants each device's steps in a row
SHRINKAGE = 0.004  # pulls towards no correction, so that there is none where the critics see nothing to gain
MOVE_COST = 0.003  # in the critics' scaled value, for a move of the fallback's usual size. It may fall to half that
AIM = 0.87  # of `max_travel`
QUIET = 0.001  # of the range in each step: a fallback that travels less counts as travelling this much


def mean_moves(trace: Trace) -> Floats:
    """Each action's mean move from one step under the policy to the next."""
    acting = trace.running & (trace.source == Source.POLICY)
    moves = np.abs(np.diff(trace.action, axis=0))[acting[1:] & acting[:-1]]
    return np.asarray(moves.sum(axis=0) / max(len(moves), 1))


def move_loss(moves: Tensor, costs: Tensor) -> Tensor:
    """From `moves` [row, action] in units of the fallback's usual one. A smooth absolute value, as travel is."""
    return ((1 + moves.square()).sqrt() @ costs).mean()


class CorrectionLearner(Learner):
    """Practises on `envs`, and is judged on `simulator`. Its first evaluation, of no correction, is a candidate too.

    The cost of a move is a Lagrange multiplier: after each evaluation it rises for an action that travelled more than
    `max_travel` allows, and otherwise falls back.
    """

    most_travel = 0.93  # of `max_travel`, since other episodes will give a somewhat different figure

    def __init__(
        self,
        envs: Sequence[Environment],
        simulator: Simulator,
        plant: Plant,
        config: TrainConfig,
        probe: FallbackProbe,
        imputer: Monitor | None = None,
        features: Features | None = None,
    ) -> None:
        assert config.max_travel
        self._simulator, self._max_travel, self._scale = simulator, config.max_travel, CorrectionScale.of(plant)
        deviations = Deviations(plant, config.track, probe.horizon, probe.usual)
        super().__init__(None, plant, config, features=features, deviations=deviations, evaluator=self._measure)
        self.episode_steps = envs[0].episode_steps
        self.fix_reward_scale(config.reward_scale or probe.reward_scale)
        self._start_as_the_fallback(probe.mean_reward)
        self.td3.actor_penalties = [*self.td3.actor_penalties, self._move_penalty]

        self._noisy = NoisyPolicy(self.policy)
        actuators = Actuators(plant, len(envs), config.spread or 0.0, probe.horizon, probe.mean_action)
        self._fleet = TrainingFleet(
            envs, plant, config, InMemoryVersion.of(plant, self._noisy, imputer), actuators, self.rng
        )
        self._devices = len(envs)
        self._turns: list[FleetStep] = []
        self._costs = np.full(len(plant.actions), MOVE_COST)
        self._travel = self._fallback_travel = QUIET * 2 * self.scale.half_range
        if config.start_from:  # its first evaluation is of the earlier policy, which travels further
            self._measure(self.policy, self.td3)
            self._fallback_travel = np.maximum(self._fallback_travel, self._travel)

    @property
    def policy(self) -> Policy:
        return replace(super().policy, correction=self._scale)

    @property
    def _travel_share(self) -> Floats:
        """Of what `max_travel` allows each action, in the latest evaluation."""
        return self._travel / (self._max_travel * self._fallback_travel)

    def evaluate(self, step: int) -> Evaluation:
        evaluation = super().evaluate(step)
        if not (self.td3.updates or self.config.start_from):
            self._fallback_travel = np.maximum(self._fallback_travel, self._travel)
        if self.td3.updates:
            self._costs = np.maximum(self._costs * np.clip((self._travel_share / AIM) ** 2, 0.5, 3), MOVE_COST / 2)
        self.evaluations[-1] = replace(evaluation, restless=bool(self._travel_share.max() > self.most_travel))
        return self.evaluations[-1]

    def state(self) -> State:
        own = {"fleet": self._fleet.state(), "turns": self._turns, "travel": (self._costs, self._fallback_travel)}
        return super().state() | own

    def restore(self, state: State) -> None:
        super().restore(state)
        self._turns = [FleetStep(*turn) for turn in state["turns"]]
        self._costs, self._fallback_travel = state["travel"]
        if not self._fleet.restore(state["fleet"]):
            self.unbroken, self._turns = False, []

    def _start_as_the_fallback(self, mean_reward: float) -> None:
        """The actor gives no correction, and the critics expect what the fallback earns."""
        td3, gamma = self.td3, self.config.gamma
        horizon = 1 / (1 - gamma) if gamma < 1 else self.episode_steps or 1
        with torch.no_grad():
            for tensor in td3.actor.network.layers[-1]:
                tensor.zero_()
            td3.critics.layers[-1][1].fill_(td3.reward_scale * mean_reward * horizon)
        td3.target_actor.network.load(td3.actor.network.dump())
        td3.target_critics.load(td3.critics.dump())

    def _before_learning(self, step: int) -> None:
        self._consider(step)

    def _measure(self, policy: Policy, td3: TD3) -> Row:
        trace = play(policy, self.plant, self._simulator, self.config.eval_episodes)
        self._travel = mean_moves(trace)
        return eval_metrics(trace, policy, td3, self.plant)._asdict()

    def _collect(self, warming_up: bool) -> float:
        """The fleet takes a step when all its devices are due one."""
        if self.steps_done % self._devices == 0:
            self._noisy.policy = self.policy
            self._turns.append(self._fleet.step(self.exploration_noise))
            while self._fleet.finished:
                self.history.note_episode(*self._fleet.finished.pop())
            if len(self._turns) > (SEGMENT_TURNS if len(self.replay) else 1):
                self._remember()
        return 0.0

    def _remember(self) -> None:
        """The steps that the policy took and whose outcome it saw. The latest turn waits for its outcome."""
        turns = FleetStep._make(
            np.stack(part, axis=1) for part in zip(*self._turns, strict=True)
        )  # by device, then step
        self._turns = self._turns[-1:]
        now = FleetStep._make(part[:, :-1] for part in turns)
        kept = now.acted & (now.terminated | (turns.asked[:, 1:] & ~now.over))
        if not kept.any():
            return
        last = now.over | ~np.roll(kept, -1, axis=1)
        last[:, -1] = True
        _, action, inputs, cells = np.split(turns.note, np.cumsum(self._noisy.widths[:-1]), axis=2)
        before, after = inputs[:, :-1][kept].astype(np.float64), inputs[:, 1:][kept].astype(np.float64)
        chosen, reward = action[:, :-1][kept].astype(np.float64), now.reward[kept]
        self.replay.add_many(before, chosen, reward, after, now.terminated[kept], last[kept], cells[:, :-1][kept])
        self.history.highest_reward = max(self.history.highest_reward, float(reward.max()))
        self.moments.add(before)
        if self._normalizing:
            self.normalize = self.moments.normalization()

    def _move_penalty(self, batch: Minibatch[Tensor]) -> Tensor:
        """The cost of the whole action's moves, without the noise that explored. Through the critics it would drown."""
        assert batch.following is not None
        network, columns = self.td3.actor.network, self.layout.base_columns
        inputs = torch.cat([batch.inputs, batch.following]).detach()
        sums: Tensor = network(inputs).squeeze(0)
        scale = self.normalize.scale[columns]
        base = inputs[:, columns] / network.as_tensor(np.where(scale > 0, scale, 1))  # less its mean, which cancels
        now, then = (base + network.as_tensor(self._scale.sizes) * shaped(sums.tanh())).chunk(2)
        moves = (then - now) / network.as_tensor(self._fallback_travel)
        return move_loss(moves, network.as_tensor(self._costs)) + SHRINKAGE * sums.square().sum(dim=1).mean()
