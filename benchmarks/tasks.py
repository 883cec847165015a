"""Environments that each need one of TD3's options."""

import gymnasium
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation, TransformReward


def blind_pendulum():
    """The angle is seen, and the velocity is not."""
    return TransformObservation(gymnasium.make("Pendulum-v1"), lambda seen: seen[:2], Box(-1, 1, (2,)))


def pendulum_in_other_units(unit: float = 0.001):
    return TransformReward(gymnasium.make("Pendulum-v1"), lambda reward: unit * reward)
