"""Ways for readings to go wrong. Each is called once a step with the true states, a row a device."""

from collections import deque
from collections.abc import Callable

import numpy as np

from bumpless.arrays import Flags, Floats

SensorFault = Callable[[Floats], Floats]
MEAN_OUTAGE_STEPS = 3


class Dropped:
    """Loses a `rate` of the readings, in outages of a few steps."""

    def __init__(self, rate: float, rng: np.random.Generator) -> None:
        self._ending = 1 / MEAN_OUTAGE_STEPS
        self._starting = self._ending * rate / (1 - rate)
        self.out: Flags = np.array(False)
        self._rng = rng

    def __call__(self, state: Floats) -> Floats:
        self.out = self._rng.random(state.shape) < np.where(self.out, 1 - self._ending, self._starting)
        return np.where(self.out, np.nan, state)


class Delayed:
    def __init__(self, steps: int) -> None:
        self._recent: deque[Floats] = deque(maxlen=steps + 1)

    def __call__(self, state: Floats) -> Floats:
        self._recent.append(state)
        return self._recent[0]


class Stuck:
    """Repeats the first reading."""

    def __init__(self) -> None:
        self._stuck: Floats | None = None

    def __call__(self, state: Floats) -> Floats:
        if self._stuck is None:
            self._stuck = state
        return self._stuck


class Noisy:
    def __init__(self, size: Floats, rng: np.random.Generator) -> None:
        self._size, self._rng = size, rng

    def __call__(self, state: Floats) -> Floats:
        return state + self._size * self._rng.normal(size=state.shape)


class Spiking:
    def __init__(self, rate: float, size: Floats, rng: np.random.Generator) -> None:
        self._chances, self._size, self._rng = [rate / 2, 1 - rate, rate / 2], size, rng

    def __call__(self, state: Floats) -> Floats:
        signs: Floats = self._rng.choice([-1.0, 0.0, 1.0], state.shape, p=self._chances)
        return state + self._size * signs


class Drifting:
    def __init__(self, per_step: Floats) -> None:
        self._per_step, self._steps = per_step, 0

    def __call__(self, state: Floats) -> Floats:
        self._steps += 1
        return state + self._steps * self._per_step


class Localized:
    """Another fault, on some readings and during some steps only."""

    def __init__(self, fault: SensorFault, where: Flags, during: range) -> None:
        self._fault, self._where, self._during = fault, where, during
        self._step = -1

    def __call__(self, state: Floats) -> Floats:
        self._step += 1
        return np.where(self._where, self._fault(state), state) if self._step in self._during else state
