"""One decision, for any number of devices at once: a pure function, with no I/O and no clock."""

from itertools import accumulate, pairwise

import numpy as np

from bumpless.arrays import Codes, Flags, Floats, Floats32
from bumpless.control.batch_envelope import BatchEnvelope
from bumpless.control.fallback import Fallbacks
from bumpless.control.learned import Learned, PolicyOutput, Version
from bumpless.control.screen import Screen, Screened
from bumpless.control.types import Decisions, Inputs, Memory, Mode, Reasons, Source
from bumpless.plant import Plant


class Controller:
    """A plant and the version assigned to some of its devices. With no version, the fallback acts."""

    def __init__(self, plant: Plant, bundle: Version | None = None) -> None:
        self.plant = plant
        self.version = bundle.version if bundle else None
        self._screen = Screen(plant)
        self._learned = Learned(bundle, plant) if bundle else None
        self._fallbacks = Fallbacks(plant)
        self._envelope = BatchEnvelope(plant)

        pids, imputable = len(self._fallbacks.pids.columns), len(self._screen.imputable)
        edges = list(accumulate([0, 1, len(plant.actions), pids, pids, imputable, imputable]))
        self._memory_parts = [slice(start, end) for start, end in pairwise(edges)]
        self.plant_memory_size = edges[-1]
        self.learned_memory_size = self._learned.memory_size if self._learned else 0

    def fresh_memory(self, devices: int = 1) -> Memory:
        """For devices with no history."""
        memory = self.memory_from(
            np.full((devices, self.plant_memory_size), np.nan),
            np.zeros((devices, self.learned_memory_size), np.float32),
        )
        memory.recovering[:] = memory.gap_s[:] = 0
        return memory

    def memory_from(self, plant_part: Floats, learned: Floats32) -> Memory:
        """The reverse of `Memory.plant_part`."""
        recovering, action, integral, measured, last_good, gap_s = (plant_part[:, part] for part in self._memory_parts)
        return Memory(recovering, action, integral, measured, last_good, gap_s, learned)

    def decide(self, inputs: Inputs, memory: Memory) -> tuple[Decisions, Memory]:
        count, plant = len(inputs.state), self.plant
        reasons = Reasons(count)
        elapsed_s = np.full(count, plant.period_s) if inputs.elapsed_s is None else np.maximum(inputs.elapsed_s, 0.0)

        screened = self._screen.readings(
            inputs, memory, elapsed_s, lambda state: self._predict(state, memory.learned), reasons
        )
        start = self._screen.start(inputs.applied, memory.action, reasons)
        held, no_history = start, np.isnan(start)
        if any_new := np.count_nonzero(no_history):
            held = np.where(no_history, self._envelope.safe, start)

        output, sound = self._run(screened, held, memory.learned, reasons)
        recovering = memory.recovering[:, 0]
        if np.count_nonzero(recovering) or np.count_nonzero(sound) < count:
            recovering = np.where(sound, np.maximum(recovering - 1, 0), plant.recover_after)
        source = self._choose(sound, recovering > 0, inputs.mode, reasons)

        pids, falling_back = self._fallbacks.pids, source == Source.FALLBACK
        terms = pids.terms(screened.usable.table, start, memory, elapsed_s) if pids.columns.size else None
        wanted = output.proposed
        if np.count_nonzero(falling_back):
            proposal = self._fallbacks.propose(screened.usable, held, inputs.baseline, terms, falling_back, reasons)
            wanted = np.where(falling_back[:, None], proposal, wanted)
        limited_from = start
        if inputs.mode is not None:
            manual = held if inputs.manual is None else np.where(np.isnan(inputs.manual), held, inputs.manual)
            wanted = np.where((source == Source.MANUAL)[:, None], manual, wanted)
            stopped = (source == Source.SAFE)[:, None]
            wanted, limited_from = np.where(stopped, self._envelope.safe, wanted), np.where(stopped, np.nan, start)

        action, excess, doubt = self._envelope.confine(wanted, screened.measured, limited_from, elapsed_s, reasons)
        if any_new:
            reasons.add("no_history", np.logical_or.reduce(no_history, axis=1))
        if np.count_nonzero(forced_safe := doubt | ~np.isfinite(wanted)):
            source[forced_safe.all(axis=1)] = Source.SAFE

        integral, measured = memory.integral, memory.measured
        if terms is not None:
            integral, measured = pids.next_integral(terms, falling_back, action, excess), terms.measured
        return (
            Decisions(action, output.proposed, wanted, source, output.anomaly, screened.usable.table, start, reasons),
            Memory(recovering[:, None], action, integral, measured, screened.last_good, screened.gap_s, output.memory),
        )

    def _predict(self, state: Floats, learned: Floats32) -> Floats:
        return self._learned.predict(state, learned) if self._learned else state

    def _run(self, screened: Screened, held: Floats, learned: Floats32, reasons: Reasons) -> tuple[PolicyOutput, Flags]:
        """What the version makes of each state, and the devices with nothing wrong."""
        clean = screened.clean
        if self._learned is None:
            return PolicyOutput(np.full_like(held, np.nan), np.full(len(held), np.nan), learned), clean
        output = self._learned.run(screened.usable.table, screened.imputed, clean, held, learned, reasons)
        answered = np.logical_and.reduce(np.isfinite(output.proposed), axis=1)
        reasons.add("policy_error", clean & ~answered)
        return output, answered & ~(output.anomaly > 1)

    def _choose(self, sound: Flags, recovering: Flags, mode: Codes | None, reasons: Reasons) -> Codes:
        if self._learned is None:
            source = np.full(len(sound), Source.FALLBACK, np.int8)
            reasons.add("no_policy", np.ones_like(sound))
        else:
            source = recovering.astype(np.int8)  # a fault now also starts the count
            reasons.add("recovering", sound & recovering)
        if mode is None:
            return source
        reasons.add("mode", mode != Mode.AUTO)
        # Modes and sources are ranked alike, so the more restrictive of the two has the say.
        return np.maximum(source, mode)
