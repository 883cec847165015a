"""Tries the original and the bundle's graph on the same states, over several steps of many devices."""

from typing import NamedTuple

import numpy as np

from bumpless.arrays import Floats
from bumpless.bundle.actor import Actor, time_limit
from bumpless.bundle.importing.original import Original, OriginalRunner
from bumpless.bundle.importing.units import Statistics, Units
from bumpless.bundle.importing.wiring import Wiring
from bumpless.errors import BumplessError
from bumpless.plant import Signal
from bumpless.plant.limits import LARGEST

STEPS, DEVICES = 8, 32
BATCHES = (slice(1), slice(1, 3), slice(3, None))  # a device's action must not depend on who else is in the batch
TOLERANCE = 1e-3  # of an action's range
TRIAL_LIMIT_S = 60.0


class ParityTrial(NamedTuple):
    """Arrays of (steps, devices, numbers), in the plant's units."""

    states: Floats
    given: dict[str, Floats]  # `previous` and `fallback`
    actions: Floats


def trial_states(signals: list[Signal], normal: Floats | None, statistics: Statistics | None) -> Floats:
    """Half of the devices are where the model is known to have been, and the rest anywhere in the signals' ranges."""
    rng, shape = np.random.default_rng(0), (STEPS, DEVICES, len(signals))
    low, high = np.array([signal.range for signal in signals]).T
    is_bounded = (low > -LARGEST) & (high < LARGEST)
    anywhere = rng.uniform(low, high, shape)
    if normal is not None and len(whole := normal[np.isfinite(normal).all(axis=1)]):
        usual = rng.choice(whole, shape[:2])
    elif statistics:
        usual = rng.normal(statistics.mean, statistics.deviation, shape)
    else:
        usual = np.where(is_bounded, anywhere, rng.normal(np.zeros(len(signals)).clip(low, high), 1, shape))
    in_second_half = np.arange(DEVICES)[:, None] >= DEVICES // 2
    states = np.where(is_bounded & in_second_half, anywhere, usual)
    states = np.where([bool(signal.values) for signal in signals], states.round(), states).clip(low, high)
    return states.astype(np.float32).astype(np.float64)


def run_original(
    original: Original, runner: OriginalRunner, wiring: Wiring, units: Units, states: Floats, given: dict[str, Floats]
) -> ParityTrial:
    """The scaling is done here in NumPy, so that the graph's own is checked against it."""
    rows = states.reshape(STEPS * DEVICES, -1)
    rows = units.statistics.apply(rows) if units.statistics else rows
    if original.checkpoint:
        actions = original.checkpoint.predict(rows).reshape(STEPS, DEVICES, -1)
    else:
        seen = rows.reshape(states.shape)
        fed = {name: given[role] for name, role in wiring.given.items()}
        fed = {name: units.action_map.to_model(each) for name, each in fed.items()} if units.action_map else fed
        actions = np.stack([_steps(runner, wiring, seen, fed, device) for device in range(DEVICES)], axis=1)
    if (broken := ~np.isfinite(actions).all(axis=2)).any():
        raise BumplessError(f"the model's action is not finite for the state {states[broken][0].tolist()}")
    return ParityTrial(states, given, units.action_map.to_plant(actions) if units.action_map else actions)


def difference(actor: Actor, trial: ParityTrial, ranges: Floats) -> float:
    """The largest, as a share of the action's range or, far outside it, of the action itself."""
    actions = np.empty_like(trial.actions)
    with time_limit(TRIAL_LIMIT_S) as options:
        for devices in BATCHES:
            memory = None
            for step in range(STEPS):
                state = trial.states[step, devices]
                previous, base = (trial.given[role][step, devices] for role in ("previous", "fallback"))
                actions[step, devices], memory = actor.run(
                    state, previous, memory=memory, options=options, fallback=base
                )
    return float((np.abs(actions - trial.actions) / np.maximum(ranges, np.abs(trial.actions))).max())


def _steps(runner: OriginalRunner, wiring: Wiring, states: Floats, fed: dict[str, Floats], device: int) -> Floats:
    cuts = np.cumsum([wiring.inputs[name].size for name in wiring.state])[:-1]
    actions = []
    memory: dict[str, object] = {}
    with time_limit(TRIAL_LIMIT_S) as options:
        for step in range(STEPS):
            parts = dict(zip(wiring.state, np.split(states[step, device], cuts), strict=True))
            parts |= {name: each[step, device] for name, each in fed.items()}
            results = runner.run(parts | wiring.constants | memory, options)
            memory = {name: results[output] for name, output in wiring.memory.items()}
            actions.append(results[wiring.action].ravel())
        return np.array(actions, np.float64).reshape(STEPS, wiring.actions)
