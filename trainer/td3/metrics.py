"""What a run logs: means since the last row, and the critics' beliefs beside what an evaluation earned."""

from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch

from bumpless.arrays import Floats, Floats32
from bumpless.plant import Plant
from bumpless.trainer.checkpoint import State
from bumpless.trainer.envs.training import EnvStep
from bumpless.trainer.evaluation.simulate import Trace
from bumpless.trainer.policy.networks import Policy
from bumpless.trainer.td3.agent import TD3, Update, smoothed

Row = dict[str, float]  # a measure that was not taken is absent

MOST_STATES = 4_096
AT_BOUND = 0.99  # on the -1..1 scale


def column(rows: list[Row], name: str) -> tuple[Floats, Floats]:
    """The steps at which a measure was taken, and its values."""
    steps, values = np.array([(row["step"], row[name]) for row in rows if name in row], float).reshape(-1, 2).T
    return steps, values


def loss_names(critics: int) -> list[str]:
    return [f"critic_{number}_loss" for number in range(1, critics + 1)]


class History:
    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.highest_reward = -np.inf
        self._pending: defaultdict[str, list[float]] = defaultdict(list)
        self._return, self._length = 0.0, 0

    def note_step(self, outcome: EnvStep) -> None:
        self.highest_reward = max(self.highest_reward, outcome.reward)
        self._return += outcome.reward
        self._length += 1
        if outcome.over:
            self.note_episode(self._return, self._length)
            self.cut_episode()

    def note_episode(self, earned: float, length: int) -> None:
        self._pending["explore_return"].append(earned)
        self._pending["explore_length"].append(length)

    def cut_episode(self) -> None:
        self._return, self._length = 0.0, 0

    def note_update(self, update: Update, reward_scale: float) -> None:
        losses = update.losses.tolist()
        for name, loss in zip(loss_names(len(losses)), losses, strict=True):
            self._pending[name].append(loss)
        if len(losses) > 1:
            gaps = update.errors.max(axis=0) - update.errors.min(axis=0)
            self._pending["critic_gap"].append(float(gaps.sum()) / len(gaps) / reward_scale)

    def close_row(self, step: int, measures: Row) -> None:
        means = {name: float(np.mean(values)) for name, values in self._pending.items()}
        self.rows.append({"step": step, **means, **measures})
        self._pending.clear()

    def state(self) -> State:
        episode = self._return, self._length
        return {"rows": self.rows, "highest": self.highest_reward, "pending": self._pending, "episode": episode}

    def restore(self, state: State) -> None:
        self.rows, self.highest_reward = state["rows"], state["highest"]
        self._pending = defaultdict(list, state["pending"])
        self._return, self._length = state["episode"]


class EvalMetrics(NamedTuple):
    """Values are in the environment's own units, whatever `reward_scale` is."""

    eval_return: float
    eval_spread: float
    eval_length: float
    mean_q: float
    realized_return: float
    smoothing_cost: float
    action_spread: float
    saturation: float
    stuck_share: float


def realized_returns(rewards: Floats, terminated: bool, gamma: float) -> Floats:
    """The discounted return from each step of an episode.

    The critics see past a time limit, so there the mean reward of the episode's last fifth is taken to go on. Their
    own value would be the usual filler, but it would hide the very errors that this is to show.
    """
    beyond = 0.0 if terminated or gamma == 1 else rewards[len(rewards) * 4 // 5 :].mean() / (1 - gamma)
    backwards = accumulate(rewards[::-1].tolist(), lambda later, reward: reward + gamma * later, initial=beyond)
    return np.array(list(backwards))[:0:-1]


def eval_metrics(trace: Trace, policy: Policy, td3: TD3, plant: Plant) -> EvalMetrics:
    config, rng = td3.config, np.random.default_rng(0)
    realized, early = np.zeros_like(trace.reward), np.zeros_like(trace.running)
    lengths = trace.running.sum(axis=0)
    for device, length in enumerate(lengths):
        terminated = trace.terminated[length - 1, device]
        realized[:length, device] = realized_returns(trace.reward[:length, device], terminated, config.gamma)
        early[: length if terminated else (length + 1) // 2, device] = True  # later, too much of the return is a guess

    steps, devices = rng.permutation(np.argwhere(trace.running))[:MOST_STATES].T
    seen = _perceived(trace, policy, plant)[steps, devices]
    action = policy.actor.act(seen)
    noise = config.target_noise * rng.standard_normal(action.shape, np.float32)
    inputs, chosen, offsets = map(td3.critics.as_tensor, (seen, action, noise))
    value, smoothed_value = (
        td3.first_critic.forward(torch.cat([inputs, each], dim=1)).numpy(force=True).ravel()
        / np.float64(td3.reward_scale)
        for each in (chosen, smoothed(chosen, offsets, config.noise_clip))
    )
    judged = early[steps, devices]
    at_bounds = np.mean([action < -AT_BOUND, action > AT_BOUND], axis=1)  # [end, action]
    return EvalMetrics(
        eval_return=float(trace.returns.mean()),
        eval_spread=float(trace.returns.std()),
        eval_length=float(lengths.mean()),
        mean_q=float(value[judged].mean()),
        realized_return=float(realized[steps, devices][judged].mean()),
        smoothing_cost=float((value - smoothed_value).mean()),
        action_spread=float(action.std(axis=0).mean()),
        saturation=float(at_bounds.sum(axis=0).mean()),
        stuck_share=float(at_bounds.max()),
    )


def _perceived(trace: Trace, policy: Policy, plant: Plant) -> Floats32:
    """What the networks were given, by step and device."""
    previous = np.concatenate([np.broadcast_to(plant.safe, trace.action[:1].shape), trace.action[:-1]])
    bases = previous if trace.base is None else np.where(np.isfinite(trace.base), trace.base, previous)
    seen, memory = [], np.zeros((trace.state.shape[1], policy.memory_size), np.float32)
    for state, last, base in zip(trace.state, previous, bases, strict=True):
        _, given, memory = policy.observe(state, last, None, memory, base)
        seen.append(given)
    return np.array(seen)
