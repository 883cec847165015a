"""Tries a simulator for the faults that would make a result mean less than it seems to."""

from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bumpless.arrays import Floats
from bumpless.errors import listed
from bumpless.plant import Plant
from bumpless.plant.schema import Constant
from bumpless.trainer.config import LearntSimulator, Simulator
from bumpless.trainer.envs.factory import Environment, without_baseline
from bumpless.trainer.envs.identified import IdentifiedPlant
from bumpless.trainer.evaluation.simulate import CHECK_SEED, Command, Guarded, Trace, simulate

NUDGES = np.array([0, 0.02, -0.02, 0.05, -0.05, 0.2, -0.2, 0.5])  # of each action's range, one for each episode
COINCIDENCE = 3  # so many unlike episodes do not end on one step by chance
LEARNT_MARGIN = 0.03
ROUNDING = 1e-6  # of a value's size
SEEDING = "call `super().reset(seed=seed)` in `reset`, and draw every random number from `self.np_random`"


@dataclass(frozen=True)
class SimulatorCheck:
    env: str
    stand_ins: list[str]  # actions whose `external` fallback it cannot play
    limitations: list[str]  # in words
    paired: bool = True  # whether two controllers meet the same episode on the same seed
    varies: bool = True  # with the seed
    time_limit: int | None = None  # one that it reports as `terminated`
    margin: float = 0.0  # of a return: a smaller gain may be the simulator's own error

    @property
    def faults(self) -> list[str]:
        """Each with its remedy."""
        faults = []
        if not self.paired:
            faults.append(
                f"`{self.env}` ignores its seed: one seed gave two different episodes. So no comparison on it is "
                f"paired, and no run can be repeated. To mend it, {SEEDING}."
            )
        if not self.varies:
            faults.append(
                f"`{self.env}` plays the same episode whatever the seed, so every figure rests on that one episode. "
                f"If it is meant to vary, {SEEDING}."
            )
        if self.time_limit:
            faults.append(
                f"`{self.env}` reports `terminated` at step {self.time_limit}, and no episode goes further. If that is "
                "a time limit, a policy learns that nothing comes after it: report `truncated`, or train with "
                f"`time_limit: {self.time_limit}`, which treats it as a cut-off."
            )
        return faults

    def beside_logs(self, simulator: Simulator, usual: Trace) -> Self:
        """Beating the fallback is little use where the logged controller beats it too. `usual` is the fallback's."""
        with closing(Environment(simulator)) as env:
            if not isinstance(env.model, IdentifiedPlant):
                return self
            seeds = range(CHECK_SEED, CHECK_SEED + usual.reward.shape[1])
            logged = [env.model.draw(np.random.default_rng(seed)).earned for seed in seeds]
        ours = sum(rewards[: len(each)].sum() for rewards, each in zip(usual.reward.T, logged, strict=True))
        lead = float((sum(map(np.sum, logged)) - ours) / (abs(ours) or 1))
        if lead <= self.margin:
            return self
        note = f"The logged controller's return was {lead:.0%} better than the fallback's, so a policy must gain more."
        return replace(self, margin=lead, limitations=[*self.limitations, note])

    @property
    def caveats(self) -> list[str]:
        return self.faults + self.limitations

    def after(self, traces: Collection[Trace]) -> Self:
        """Looks again for a misreported time limit, which the fallback may never live long enough to reach."""
        half = max(trace.running.shape[1] for trace in traces) // 2
        return replace(self, time_limit=self.time_limit or _time_limit(traces, max(half, COINCIDENCE)))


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
        return SimulatorCheck(simulator.env, stand_ins, limitations, margin=LEARNT_MARGIN)

    first, again = (_nudged(simulator, plant, np.zeros(2)) for _ in range(2))
    # Two episodes may be alike by chance, where there are only a few kinds.
    varies = _varies(first) or _varies(_nudged(simulator, plant, 0 * NUDGES))
    time_limit = _time_limit([_nudged(simulator, plant, NUDGES)], COINCIDENCE) if first.terminated.any() else None
    return SimulatorCheck(simulator.env, stand_ins, limitations, _alike(first, again), varies, time_limit)


def _nudged(simulator: Simulator, plant: Plant, nudges: Floats) -> Trace:
    """An episode under the fallback for each of the `nudges`, which is added to its actions."""
    fallback = Guarded(plant, None, len(nudges))
    low, high = np.array(plant.bounds)

    def drive(readings: Floats, baseline: Floats | None = None) -> Command:
        command = fallback(readings, baseline)
        return command._replace(action=(command.action + nudges[:, None] * (high - low)).clip(low, high))

    return simulate(simulator, range(CHECK_SEED, CHECK_SEED + len(nudges)), drive)


def _alike(one: Trace, other: Trace) -> bool:
    return one.state.shape == other.state.shape and all(
        np.allclose(ours, theirs, rtol=ROUNDING, atol=0)
        for ours, theirs in ((one.state, other.state), (one.reward, other.reward))
    )


def _varies(trace: Trace) -> bool:
    first, *others = map(trace.of_device, range(trace.running.shape[1]))
    return not all(_alike(first, other) for other in others)


def _time_limit(traces: Collection[Trace], enough: int) -> int | None:
    """The step that no episode outlasts, if `enough` unlike ones reach it and it is called an ending in each."""
    steps = max(len(trace.running) for trace in traces)
    longest = [trace for trace in traces if len(trace.running) == steps]
    ended = all(trace.terminated[-1, trace.running[-1]].all() for trace in longest)
    endings = np.concatenate([np.hstack([each.state[-1], each.action[-1]])[each.running[-1]] for each in longest])
    return steps if ended and len(np.unique(endings, axis=0)) >= enough else None
