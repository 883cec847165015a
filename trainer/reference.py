"""A bundle's drift reference, from simulated episodes or from logs."""

from collections.abc import Sequence

import numpy as np

from bumpless.control.types import Source
from bumpless.drift import Operation, Reference
from bumpless.plant import Plant
from bumpless.trainer.closed_loop import Trace
from bumpless.trainer.logs import Episode


def fit_reference(plant: Plant, traces: Sequence[Trace] = (), logged: Sequence[Episode] = ()) -> Reference:
    operations = [*(each for trace in traces for each in operations_in(trace)), *map(_logged, logged)]
    return Reference.fit(operations, plant.signals, plant.actions, plant.categories)


def operations_in(trace: Trace) -> list[Operation]:
    by_policy = np.where(trace.source == Source.POLICY, trace.reward, np.nan)
    # What the policy earns on a device that an operator has upset is no standard to hold it to.
    by_policy[:, (trace.running & (trace.source >= Source.MANUAL)).any(axis=0)] = np.nan
    return [
        Operation(trace.state[running, device], trace.action[running, device], by_policy[running, device])
        for device, running in enumerate(trace.running.T)
    ]


def _logged(episode: Episode) -> Operation:
    rewards = np.full(len(episode), np.nan) if episode.rewards is None else episode.rewards
    return Operation(episode.states[:-1], episode.actions, rewards)
