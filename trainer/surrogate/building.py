"""From logs to a simulator and its check."""

import numpy as np
from threadpoolctl import threadpool_limits

from bumpless.errors import BumplessError, listed
from bumpless.trainer.offline.experience import HELD_OUT, Experience
from bumpless.trainer.surrogate.check import Check, Examiner
from bumpless.trainer.surrogate.dynamics import REWARD, Dynamics
from bumpless.trainer.surrogate.fitting import fit_ensemble
from bumpless.trainer.surrogate.section import SimulatorSection
from bumpless.trainer.surrogate.stored import Surrogate, Task

ENOUGH_TO_CHECK = 1_500  # steps


def build(task: Task, experience: Experience, section: SimulatorSection, seed: int) -> tuple[Surrogate, Check]:
    plant, view, steps = task.plant, task.view, experience.steps
    if fixed := [name for name, used in zip(plant.actions, np.ptp(steps.action, axis=0), strict=True) if not used]:
        raise BumplessError(
            f"{listed(fixed)} never changes in the logs, so they cannot show its effect: "
            "take it out of the plant's actions, or add logs in which it moves"
        )
    dynamics = Dynamics(plant, view, steps)
    inputs, outputs = view.inputs(steps.state, steps.action, dynamics.memories), view.outputs(steps)
    if task.reward:
        outputs[:, REWARD] = 0  # it is worked out, so the networks need not spend themselves on it
    members = range(HELD_OUT)
    # Short logs are checked on every part. With long ones, one says as much.
    checked = members[: ENOUGH_TO_CHECK * len(members) // np.count_nonzero(~experience.old) + 1]
    with threadpool_limits(1):
        ensemble, missed = fit_ensemble(inputs, outputs, experience, members, section, len(plant.actions), seed)
        inputs[:, : view.action_inputs] = 0
        blind, _ = fit_ensemble(inputs, outputs, experience, checked, section, 0, seed)
        check = Examiner(dynamics, experience, section.rollout_steps, rewards=not task.reward).check(ensemble, blind)
    weight = experience.weight * (experience.part != HELD_OUT)
    return Surrogate(task, ensemble, steps, missed, weight, experience.old), check
