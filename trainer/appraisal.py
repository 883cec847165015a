"""Holds what the critics believe against what happened in an evaluation."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Floats, Floats32
from bumpless.trainer.backend import joined, to_device, to_host
from bumpless.trainer.closed_loop import Trace
from bumpless.trainer.policy import Policy
from bumpless.trainer.td3 import TD3, smoothed

MOST_STATES = 4_096
AT_BOUND = 0.99  # on the -1..1 scale


class Appraisal(NamedTuple):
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


def appraise(trace: Trace, policy: Policy, td3: TD3, safe: Floats) -> Appraisal:
    config, rng = td3.config, np.random.default_rng(0)
    realized, early = np.zeros_like(trace.reward), np.zeros_like(trace.running)
    lengths = trace.running.sum(axis=0)
    for device, length in enumerate(lengths):
        terminated = trace.terminated[length - 1, device]
        realized[:length, device] = realized_returns(trace.reward[:length, device], terminated, config.gamma)
        early[: length if terminated else (length + 1) // 2, device] = True  # later, too much of the return is a guess

    steps, devices = rng.permutation(np.argwhere(trace.running))[:MOST_STATES].T
    seen = _perceived(trace, policy, safe)[steps, devices]
    action = policy.actor.act(seen)
    noise = config.target_noise * rng.standard_normal(action.shape, np.float32)
    value, smoothed_value = (
        to_host(td3.first_critic(to_device(joined(seen, each), config.device))).ravel() / np.float64(td3.reward_scale)
        for each in (action, smoothed(action, noise, config.noise_clip))
    )
    judged = early[steps, devices]
    at_bounds = np.mean([action < -AT_BOUND, action > AT_BOUND], axis=1)  # [end, action]
    return Appraisal(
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


def _perceived(trace: Trace, policy: Policy, safe: Floats) -> Floats32:
    """What the networks were given, by step and device."""
    previous = np.concatenate([np.broadcast_to(safe, trace.action[:1].shape), trace.action[:-1]])
    seen, memory = [], None
    episodes = map(policy.layout.along, trace.state.swapaxes(0, 1), previous.swapaxes(0, 1))
    for inputs in np.stack(list(episodes), axis=1):
        given, memory = policy.perceive(inputs, memory)
        seen.append(given)
    return np.array(seen)
