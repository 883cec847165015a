"""How a policy is measured while it learns: with no noise, and through the service's decision code."""

from collections.abc import Callable
from functools import partial

from bumpless.control.batch_envelope import BatchEnvelope
from bumpless.plant import Plant
from bumpless.trainer.appraisal import appraise
from bumpless.trainer.closed_loop import SELECTION_SEED, simulate
from bumpless.trainer.drivers import Candidate, Guarded
from bumpless.trainer.history import Row
from bumpless.trainer.offline.experience import Experience
from bumpless.trainer.offline.fqe import FittedQ
from bumpless.trainer.offline.shadowing import Shadow
from bumpless.trainer.policy import Policy
from bumpless.trainer.td3 import TD3

Judge = Callable[[Policy, TD3], Row]  # the row has at least `eval_return`


def on_simulator(plant: Plant) -> Judge:
    return partial(_simulated, plant)


def on_held_out_logs(plant: Plant, experience: Experience, gamma: float) -> Judge:
    """With no episodes to add up, the return is a reward a step."""
    shadow = Shadow(experience, plant)
    fitted = FittedQ(shadow.steps, gamma)
    return lambda policy, _: {"eval_return": fitted.value(shadow.of(Candidate.of(plant, policy)))}


def _simulated(plant: Plant, policy: Policy, td3: TD3) -> Row:
    seeds = range(SELECTION_SEED, SELECTION_SEED + td3.config.eval_episodes)
    trace = simulate(td3.config, seeds, Guarded(plant, Candidate.of(plant, policy), len(seeds)))
    return appraise(trace, policy, td3, BatchEnvelope(plant).safe)._asdict()
