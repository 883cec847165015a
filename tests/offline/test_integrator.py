"""Integral action around a policy that tracks."""

import numpy as np
import pytest

from bumpless.bundle import Actor
from bumpless.bundle.builder import Graph
from bumpless.trainer.config import Simulator
from bumpless.trainer.encoding import TrackingErrors
from bumpless.trainer.evaluation.integrator import with_best_integrator, with_integrator
from bumpless.trainer.evaluation.simulate import Guarded, InMemoryVersion, simulate
from tests.offline.tank import PLANT

TRACKING = TrackingErrors.of(PLANT, {"level": "target"})


def proportional(*, counting=False):
    """Right for the usual tank: valve = target + 4 (target - level). It may count its steps in its own memory."""
    graph = Graph()
    graph.add("action", "MatMul", "state", [[-4.0], [5.0]])
    if not counting:
        return Actor(graph.model({"state": 2}, {"action": 1}), 1)
    graph.add("next_memory", "Add", "memory", 1.0)
    return Actor(graph.model({"state": 2, "memory": 1}, {"action": 1, "next_memory": 1}), 1)


def test_it_removes_the_offset_on_a_plant_unlike_the_simulator():
    actor, rate = with_best_integrator(proportional(), PLANT, TRACKING, Simulator(env="Tank-v0", episode_steps=60))
    weak = Simulator(env="Tank-v0", env_args={"strength": 0.85}, episode_steps=100)
    before, after = (
        np.median(-simulate(weak, range(3), Guarded(PLANT, InMemoryVersion.of(PLANT, each), 3)).reward)
        for each in (proportional(), actor)
    )
    assert rate > 0
    assert after < 0.3 < 1 < before


@pytest.mark.parametrize(
    ("level", "target", "trim", "action", "next_trim"),
    [
        (39, 40, 0, 44, 0.1),
        (39, 40, 1, 49, 1.1),
        (39, 40, 4, 64, 4),  # the largest trim
        (30, 40, 1, 85, 1),  # too far off to be an offset
        (23, 20, 0, 8, -0.3),
        (23.8, 20.2, -2, 4.8, -0.56),  # the policy is shown no target outside the range
        (57, 58, 4, 72, 2.1),
    ],
)
def test_each_step_by_hand(level, target, trim, action, next_trim):
    actor = Actor(with_integrator(proportional(counting=True), PLANT, TRACKING, 0.1), 1)
    sent, memory = actor.run(np.array([[level, target]]), np.zeros((1, 1)), None, np.array([[7, trim]], np.float32))
    assert [*sent[0], *memory[0]] == pytest.approx([action, 8, next_trim], abs=1e-4)


def test_it_does_not_wind_up_while_the_action_is_at_a_bound():
    actor = Actor(with_integrator(proportional(), PLANT, TRACKING, 0.1), 1)
    sent, memory = actor.run(np.array([[27.5, 24.0]]), np.zeros((1, 1)), None, np.array([[-2]], np.float32))
    assert (sent.item(), memory.item()) == (0, -2)
