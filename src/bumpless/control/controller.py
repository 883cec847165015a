"""One decision, for any number of devices at once: a pure function, with no I/O and no clock.

A part that the plant file does not ask for is None, and costs nothing.
"""

import numpy as np

from bumpless.arrays import Codes, Flags, Floats, Floats32
from bumpless.control.batch_envelope import BatchEnvelope, Confined, Whereabouts
from bumpless.control.correction import BaselineWatch, Correction
from bumpless.control.fallback import Fallbacks
from bumpless.control.learned import Learned, PolicyOutput, Version
from bumpless.control.screen import Columns, FrozenWatch, Idling, Screen, Screened
from bumpless.control.types import Decisions, Inputs, Memory, Mode, Reasons, Source
from bumpless.plant import Plant
from bumpless.plant.reward import Reward


class Controller:
    """A plant and the version assigned to some of its devices. With no version, the fallback acts."""

    def __init__(self, plant: Plant, bundle: Version | None = None) -> None:
        self.plant = plant
        self.version = bundle.version if bundle else None
        self._screen = Screen(plant)
        self._idling = Idling(plant) if plant.active_when else None
        self._frozen = FrozenWatch(plant) if any(signal.frozen for signal in plant.state.values()) else None
        self._learned = Learned(bundle, plant) if bundle else None
        self._fallbacks = Fallbacks(plant)
        self._envelope = BatchEnvelope(plant)
        self._rewards = _Rewards(plant, plant.reward) if plant.reward else None
        self._correction = Correction.of(plant, self._learned) if self._learned else None
        self._baselines = BaselineWatch.of(plant, self._correction) if self._correction else None

        actions, pids, imputable = len(plant.actions), len(self._fallbacks.pids.columns), len(self._screen.imputable)
        # The order in which they are stored. Only ever add at the end of the plant's, or of the version's.
        of_plant = {
            "recovering": 1,
            "action": actions,
            "integral": pids,
            "measured": pids,
            "last_good": imputable,
            "gap_s": imputable,
            "still_s": actions * self._envelope.saves_up,
            "heading": actions * self._envelope.has_deadband,
            "idle_s": 1 if self._idling else 0,
            "frozen": self._frozen.memory_size if self._frozen else 0,
            "reward": self._rewards.memory_size if self._rewards else 0,
        }
        of_version = {
            "correction": actions if self._correction else 0,
            "baseline": self._baselines.memory_size if self._baselines else 0,
        }
        self._memory_parts, end = {}, 0
        for name, width in (of_plant | of_version).items():
            if width:
                self._memory_parts[name] = np.s_[:, end : (end := end + width)]
        self.plant_memory_size = end
        self.lasting_memory_size = sum(of_plant.values())  # the leading part of that, which outlasts a version
        self.learned_memory_size = self._learned.memory_size if self._learned else 0

    def fresh_memory(self, devices: int = 1) -> Memory:
        """For devices that were never seen."""
        memory = self.lost_memory(devices)
        memory.recovering[:] = 0
        return memory

    def lost_memory(self, devices: int = 1) -> Memory:
        """For devices that are running, though nothing is known of them. The fallback makes their next decision."""
        memory = self.memory_from(
            np.full((devices, self.plant_memory_size), np.nan),
            np.zeros((devices, self.learned_memory_size), np.float32),
        )
        memory.gap_s[:] = 0
        return memory

    def memory_from(self, plant_part: Floats, learned: Floats32) -> Memory:
        """The reverse of `Memory.plant_part`."""
        return Memory(learned, **{name: plant_part[part] for name, part in self._memory_parts.items()})

    def decide(self, inputs: Inputs, memory: Memory) -> tuple[Decisions, Memory]:
        count, envelope, correction = len(inputs.state), self._envelope, self._correction
        reasons, after = Reasons(count), memory.copy()  # each step puts its own part of `after`
        period_s = self.plant.period_s
        elapsed_s = np.full(count, period_s) if inputs.elapsed_s is None else np.maximum(inputs.elapsed_s, 0.0)

        # 1. Screen: where the actuators are, whether the unit runs, and which readings can be used.
        at = envelope.locate(inputs.applied, memory.action, inputs.local)
        idle = unsure = starting = frozen = None
        if self._idling:
            idle, unsure, starting = self._idling.step(self._screen.measured(inputs), elapsed_s, after)
        if self._frozen:
            frozen = self._frozen.step(self._screen.measured(inputs), at, elapsed_s, idle, after)
        screened = self._screen.readings(
            inputs, memory, elapsed_s, lambda state: self._predict(state, after.learned), reasons, frozen
        )
        after.last_good, after.gap_s = screened.last_good, screened.gap_s
        self._screen.explain_applied(inputs, at.position, memory.action, reasons)

        # 2. The fallback always works its output out: a correction is built on it, and a PID must be ready.
        pids, terms, fallback, base = self._fallbacks.pids, None, None, None
        if pids.columns.size:
            terms = pids.terms(screened.usable.table, at.start, memory, elapsed_s, idle, starting)
        asked = screened.clean if idle is None else screened.clean & ~idle
        if correction:
            fallback = self._fallbacks.propose(screened.usable, at.held, inputs.baseline, terms)
            base, has_base = correction.base(fallback, memory.correction)
            asked = asked & has_base

        # 3. The monitor and the policy, and with that the source.
        learned = after.learned
        output, sound = self._run_version(screened, asked, at.previous, base, learned, reasons)
        if unsure is not None:
            sound = sound & ~unsure
        if self._baselines and fallback is not None:
            sound = sound & ~self._baselines.step(fallback, elapsed_s, starting, after, reasons)
        source, lost = self._choose(sound, idle, inputs, after, reasons)

        # 4. What that source wants.
        wanted = asks = output.proposed
        if correction and base is not None:
            resuming = correction.resuming((source == Source.POLICY) & (not inputs.shadow), memory, starting)
            base, wanted = correction.reset(resuming, base, wanted, screened, at.previous, learned)
            wanted = asks = correction.limit(wanted, base, source == Source.POLICY, reasons)
        if np.count_nonzero(source):
            if fallback is None:
                fallback = self._fallbacks.propose(screened.usable, at.held, inputs.baseline, terms)
            wanted = asks = self._wanted(source, wanted, fallback, at.held, idle, inputs, reasons)
        if envelope.has_deadband:
            applies = (source <= Source.FALLBACK)[:, None] & (True if idle is None else ~idle[:, None])
            if correction and base is not None:
                applies = applies & correction.allows(at.start, base, source)
            asks = envelope.apply_deadband(wanted, at.start, memory.heading, applies)

        # 5. The envelope has the last word.
        start = at.start if inputs.mode is None else np.where((source == Source.SAFE)[:, None], np.nan, at.start)
        still_s = np.fmax(memory.still_s, 0.0) + elapsed_s[:, None] if envelope.saves_up else None
        confined = envelope.confine(asks, screened.measured, start, elapsed_s, reasons, at.position, still_s)
        if at.any_unknown or lost is not None:
            unknown = np.logical_or.reduce(np.isnan(at.start), axis=1)
            reasons.add("no_history", unknown if lost is None else unknown | lost)
        by_fallback = source == Source.FALLBACK
        if confined.forced_safe is not None:
            source[confined.forced_safe.all(axis=1)] = Source.SAFE

        # 6. What the next decision needs to know.
        after.action, after.learned = confined.action, output.memory
        if still_s is not None:
            after.still_s = np.where(confined.action == memory.action, still_s, 0.0)
        if envelope.has_deadband:
            after.heading = np.sign(confined.excess)
        if terms is not None:
            after.integral, after.measured = pids.next_integral(terms, by_fallback, confined), terms.measured
        if correction and base is not None:
            correction.remember(source == Source.POLICY, base, resuming, wanted, confined, terms, memory, after)
        if self._baselines:
            self._baselines.remember(source == Source.POLICY, after)
        if self._learned and self._learned.integrators:
            in_charge = (source == Source.POLICY) & ~reasons.any_of("interlock")
            after.learned = self._learned.hold_integrators(learned, output.memory, in_charge)
        reward = (
            self._rewards.step(screened.measured, at, confined, elapsed_s, idle, memory, after)
            if self._rewards
            else None
        )

        state = screened.usable.table
        return Decisions(
            confined.action, output.proposed, wanted, source, output.anomaly, state, at.start, reasons, base, reward
        ), after

    def _predict(self, state: Floats, learned: Floats32) -> Floats:
        return self._learned.predict(state, learned) if self._learned else state

    def _run_version(
        self,
        screened: Screened,
        asked: Flags,
        previous: Floats,
        base: Floats | None,
        learned: Floats32,
        reasons: Reasons,
    ) -> tuple[PolicyOutput, Flags]:
        """What the version makes of the states that it is `asked` about, and the devices with nothing wrong."""
        if self._learned is None:
            return PolicyOutput(np.full_like(previous, np.nan), np.full(len(previous), np.nan), learned), asked
        output = self._learned.run(screened.usable.table, screened.imputed, asked, previous, learned, reasons, base)
        sound = np.logical_and.reduce(np.isfinite(output.proposed), axis=1)
        if np.count_nonzero(sound) < len(sound):
            reasons.add("policy_error", asked & ~sound)
        return output, sound & ~(output.anomaly > 1)

    def _choose(
        self, sound: Flags, idle: Flags | None, inputs: Inputs, after: Memory, reasons: Reasons
    ) -> tuple[Codes, Flags | None]:
        """The source, and the devices whose memory was lost."""
        source, lost = np.zeros(len(sound), np.int8), None
        if np.count_nonzero(after.recovering) or np.count_nonzero(sound) < len(sound):
            lost = np.isnan(after.recovering[:, 0])
            no_fault = sound if idle is None else sound | idle
            recovering = np.where(no_fault, np.fmax(after.recovering[:, 0] - 1, 0), self.plant.recover_after)
            after.recovering = recovering[:, None]
            source[(recovering > 0) | lost] = Source.FALLBACK
            if self._learned:
                reasons.add("recovering", sound & (recovering > 0))
        if self._learned is None:
            source[:] = Source.FALLBACK
            reasons.add("no_policy", np.ones_like(sound))
        # Modes and sources are ranked alike, so the most restrictive has the say.
        if idle is not None:
            reasons.add("idle", idle)
            source[idle] = Source.FALLBACK
        if inputs.local is not None:
            reasons.add("local", inputs.local)
            source[inputs.local] = Source.MANUAL
        if inputs.mode is not None:
            reasons.add("mode", inputs.mode != Mode.AUTO)
            source = np.maximum(source, inputs.mode)
        return source, lost

    def _wanted(
        self,
        source: Codes,
        policy: Floats,
        fallback: Floats,
        held: Floats,
        idle: Flags | None,
        inputs: Inputs,
        reasons: Reasons,
    ) -> Floats:
        if idle is not None and self._idling:
            fallback = self._idling.park(idle, fallback)
        by_fallback = (source == Source.FALLBACK)[:, None]
        self._fallbacks.explain_baselines(fallback, by_fallback, reasons)
        wanted = np.where(by_fallback, fallback, policy)
        if inputs.mode is None and inputs.local is None:
            return wanted
        manual = held if inputs.manual is None else np.where(np.isnan(inputs.manual), held, inputs.manual)
        if inputs.local is not None:
            manual = np.where(inputs.local[:, None], held, manual)
        wanted = np.where((source == Source.MANUAL)[:, None], manual, wanted)
        return np.where((source == Source.SAFE)[:, None], self._envelope.safe, wanted)


class _Rewards:
    """Works each decision's reward out once the next readings have come.

    It remembers the action before that decision, and the targets that the decision had. NaN if it earns nothing.
    """

    def __init__(self, plant: Plant, reward: Reward) -> None:
        self._reward, self._validity_s = reward, plant.validity_s
        self._actions = {name: column for column, name in enumerate(plant.actions)}
        self._targets = {name: len(plant.actions) + place for place, name in enumerate(dict.fromkeys(reward.targets))}
        self.memory_size = len(self._actions) + len(self._targets)

    def step(
        self,
        readings: Columns,
        at: Whereabouts,
        confined: Confined,
        elapsed_s: Floats,
        idle: Flags | None,
        memory: Memory,
        after: Memory,
    ) -> Floats:
        """The reward of the decision before this one. Readings that come after it has expired are not its doing."""
        state, previous = Columns(memory.reward, self._targets), Columns(memory.reward, self._actions)
        earned = self._reward(state, Columns(memory.action, self._actions), previous, readings)
        before = np.where(np.isnan(memory.action), at.start, memory.action)
        before = np.where(np.isnan(before), confined.action, before)
        after.reward = np.column_stack([before, *(readings[name] for name in self._targets)])
        if idle is not None:
            after.reward[idle] = np.nan
        return np.where(np.isnan(memory.reward[:, 0]) | (elapsed_s > self._validity_s), np.nan, earned)
