"""Tries a simulator for the faults that would make a result mean less than it seems to."""

from dataclasses import dataclass, field

import numpy as np

from bumpless.arrays import Floats
from bumpless.errors import listed
from bumpless.plant import Plant
from bumpless.plant.schema import Constant
from bumpless.trainer.config import LearntSimulator, Simulator
from bumpless.trainer.envs.factory import without_baseline
from bumpless.trainer.evaluation.simulate import CHECK_SEED, Command, Guarded, Trace, simulate

NUDGES = np.array([0, 0.02, -0.02, 0.05, -0.05, 0.2, -0.2, 0.5])  # of each action's range, one for each episode
COINCIDENCE = 3  # so many unlike episodes do not end on one step by chance
ROUNDING = 1e-6  # of a value's size


@dataclass(frozen=True)
class SimulatorCheck:
    paired: bool = True  # whether two controllers meet the same episode on the same seed
    stand_ins: list[str] = field(default_factory=list)  # actions whose `external` fallback it cannot play
    faults: list[str] = field(default_factory=list)  # in words, as are the next
    limitations: list[str] = field(default_factory=list)

    @property
    def caveats(self) -> list[str]:
        return self.faults + self.limitations


def check_simulator(simulator: Simulator, plant: Plant) -> SimulatorCheck:
    stand_ins = without_baseline(simulator, plant)
    limitations = [
        f"The fallback of `{name}` is external and cannot be simulated, so it stands at its safe value. "
        'To compare with your controller, have the simulator give its action as `info["baseline"]`.'
        for name in stand_ins
    ]
    if all(spec == "hold" or isinstance(spec, Constant) for spec in plant.fallback.values()):
        limitations.append(f"The fallback never moves {listed(plant.actions)}, so it may be easy to beat.")
    if isinstance(simulator, LearntSimulator):
        limitations.append("The simulator was learnt from logs, so it may flatter a policy that was trained on it.")
        return SimulatorCheck(True, stand_ins, [], limitations)

    name, faults = f"`{simulator.env}`", []
    first, again = (_nudged(simulator, plant, np.zeros(2)) for _ in range(2))
    paired = _alike(first, again)
    if not paired:
        faults.append(
            f"{name} ignores its seed: one seed gave two different episodes. So no comparison on it is paired, and no "
            "run can be repeated. Call `super().reset(seed=seed)`, and draw every random number from `self.np_random`."
        )
    elif _alike(first.of_device(0), first.of_device(1)) and _never_varies(simulator, plant):
        faults.append(
            f"{name} plays the same episode whatever the seed, so every figure rests on that one episode. If it is "
            "meant to vary, call `super().reset(seed=seed)`, and draw every random number from `self.np_random`."
        )
    if first.terminated.any() and (limit := _time_limit(_nudged(simulator, plant, NUDGES))):
        faults.append(
            f"{name} reports `terminated` at step {limit}, whatever is done to it. If that is a time limit, a policy "
            f"learns that nothing comes after it: report `truncated`, or train with `time_limit: {limit}`, which "
            "treats it as a cut-off."
        )
    return SimulatorCheck(paired, stand_ins, faults, limitations)


def _nudged(simulator: Simulator, plant: Plant, nudges: Floats) -> Trace:
    """An episode under the fallback for each of the `nudges`, which is added to its actions."""
    fallback = Guarded(plant, None, len(nudges))
    low, high = np.array([(action.min, action.max) for action in plant.action.values()]).T

    def drive(readings: Floats, baseline: Floats | None = None) -> Command:
        command = fallback(readings, baseline)
        return command._replace(action=(command.action + nudges[:, None] * (high - low)).clip(low, high))

    return simulate(simulator, range(CHECK_SEED, CHECK_SEED + len(nudges)), drive)


def _alike(one: Trace, other: Trace) -> bool:
    return one.state.shape == other.state.shape and all(
        np.allclose(ours, theirs, rtol=ROUNDING, atol=0)
        for ours, theirs in ((one.state, other.state), (one.reward, other.reward))
    )


def _never_varies(simulator: Simulator, plant: Plant) -> bool:
    """Two episodes may be alike by chance, where there are only a few kinds."""
    trace = _nudged(simulator, plant, 0 * NUDGES)
    return all(_alike(trace.of_device(0), trace.of_device(device)) for device in range(1, len(NUDGES)))


def _time_limit(trace: Trace) -> int | None:
    """The step that no episode outlasts, if it is called an ending. Others may truly have ended before it."""
    lasted = trace.running[-1]
    return len(trace.running) if lasted.sum() >= COINCIDENCE and trace.terminated[-1, lasted].all() else None
