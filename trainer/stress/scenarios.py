"""What is thrown at a bundle. Faults are sized by how far each signal moves in healthy operation."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.trainer import faults
from bumpless.trainer.closed_loop import Trace
from bumpless.trainer.config import Simulator
from bumpless.trainer.environments import Environment

LOST_SHARE = 0.2
DELAY_STEPS = 3
SPIKE_SHARE = 0.03
NOISE, SPIKE, DRIFT = 0.1, 3.0, 1.0  # in standard deviations
SHIFT = 0.2


@dataclass(frozen=True)
class Scenario:
    name: str
    description: str
    simulator: Simulator
    new_fault: Callable[[], faults.Fault] | None = None  # each call gives the same fault afresh
    faulty: Flags | None = None  # a row a device, a column a signal
    during: range = range(0)


def sensor_scenarios(simulator: Simulator, healthy: Trace, columns: Sequence[int], numbers: Flags) -> list[Scenario]:
    """Each device has one faulty signal, taken in turn from `columns`, through the middle half of its episode.

    Only the signals that are `numbers` can be off by some amount.
    """
    _, devices, signals = healthy.state.shape
    steps = int(np.median(healthy.running.sum(axis=0)))
    during = range(steps // 4, steps - steps // 4)
    spread = healthy.state[healthy.running].std(axis=0) * numbers
    faulty = np.eye(signals, dtype=bool)[np.resize(columns, devices)]
    direction: Floats = np.where(np.arange(devices) // len(columns) % 2, 1.0, -1.0)[:, None]

    def scenario(name: str, description: str, fault: Callable[[np.random.Generator], faults.Fault]) -> Scenario:
        def new_fault() -> faults.Fault:
            return faults.Confined(fault(np.random.default_rng(0)), faulty, during)

        return Scenario(name, description, simulator, new_fault, faulty, during)

    return [
        scenario("missing", f"{LOST_SHARE:.0%} of readings are lost", lambda rng: faults.Dropped(LOST_SHARE, rng)),
        scenario("delayed", f"readings are {DELAY_STEPS} periods late", lambda _: faults.Delayed(DELAY_STEPS)),
        scenario("frozen", "the reading stops changing", lambda _: faults.Frozen()),
        scenario("noisy", f"noise of {NOISE:g} standard deviations", lambda rng: faults.Noisy(NOISE * spread, rng)),
        scenario(
            "spiking",
            f"{SPIKE_SHARE:.0%} of readings jump by {SPIKE:g} standard deviations",
            lambda rng: faults.Spiking(SPIKE_SHARE, SPIKE * spread, rng),
        ),
        scenario(
            "drifting",
            f"the reading drifts by {DRIFT:g} standard deviation",
            lambda _: faults.Drifting(DRIFT * spread * direction / len(during)),
        ),
    ]


def shift_scenarios(simulator: Simulator, shifts: Sequence[tuple[str, object]]) -> list[Scenario]:
    """With no `shifts`, each of the environment's parameters is moved down and up."""
    with closing(Environment(simulator)) as env:
        scalable = {name: value for name, value in env.parameters.items() if value and np.isfinite(value)}
    shifts = shifts or [
        (name, float(f"{value * factor:.6g}")) for name, value in scalable.items() for factor in (1 - SHIFT, 1 + SHIFT)
    ]
    return [
        Scenario(f"{name}={value}", "a parameter of the plant is shifted", simulator.with_arguments({name: value}))
        for name, value in shifts
    ]
