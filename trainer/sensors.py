"""What the learner is told of the state: late and with gaps if the config asks, filled in as the service would."""

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.control.controller import Controller
from bumpless.control.monitor import Monitor
from bumpless.control.screen import Screen
from bumpless.control.types import Inputs, Reasons
from bumpless.plant import Plant
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.faults import Delayed, Dropped


class Sensors:
    """One device's readings through one episode. Readings are dropped only where there is a `monitor` to fill them."""

    def __init__(self, plant: Plant, config: TrainConfig, monitor: Monitor | None, rng: np.random.Generator) -> None:
        self._delay = Delayed(int(rng.integers(config.max_delay + 1)))
        self._gaps = Gaps(plant, config.drop_rate, monitor, rng) if monitor else None

    def read(self, state: Floats) -> tuple[Floats, Flags | None]:
        """The readings, and which of them were filled in."""
        late = self._delay(state)
        return self._gaps.read(late) if self._gaps else (late, None)


class Gaps:
    def __init__(self, plant: Plant, rate: float, monitor: Monitor, rng: np.random.Generator) -> None:
        self._drop = Dropped(rate, rng)
        self._droppable = np.array([signal.impute for signal in plant.state.values()])
        self._screen, self._monitor = Screen(plant), monitor
        self._period_s = np.array([plant.period_s])
        self._memory = Controller(plant).fresh_memory()
        self._memory.learned = np.zeros((1, monitor.memory_size), np.float32)

    def read(self, state: Floats) -> tuple[Floats, Flags]:
        memory, monitor = self._memory, self._monitor
        sent = Inputs(np.where(self._droppable, self._drop(state), state)[None])
        screened = self._screen.readings(
            sent, memory, self._period_s, lambda readings: monitor.fill(readings, memory.learned), Reasons(1)
        )
        memory.last_good, memory.gap_s = screened.last_good, screened.gap_s
        # The service would not ask the policy about a reading that stays bad, so here it simply comes back.
        usable = np.where(np.isnan(screened.usable.table), state, screened.usable.table)
        memory.learned = monitor.score(usable, memory.learned, screened.imputed).memory
        return usable[0], np.zeros(len(state), bool) if screened.imputed is None else screened.imputed[0]
