"""One decision, for any number of devices at once: a pure function, with no I/O and no clock.

A part that the plant file does not ask for is None, and costs nothing.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from bumpless.arrays import Codes, Flags, Floats, Floats32
from bumpless.control.alarms import Alarmed, Alarms
from bumpless.control.batch_envelope import BatchEnvelope, Confined, Whereabouts
from bumpless.control.correction import BaselineWatch, Correction
from bumpless.control.excitation import Exciter
from bumpless.control.fallback import Fallbacks, Terms
from bumpless.control.learned import Learned, LoadedVersion, PolicyOutput
from bumpless.control.screen import Columns, FrozenWatch, Idling, Screen, Screened
from bumpless.control.types import Decisions, Excitation, Excited, Inputs, Memory, Mode, Reasons, Source, Workings
from bumpless.plant import Plant
from bumpless.plant.reward import Reward


@dataclass(slots=True)
class _Step:
    """One decision in the making. Each stage of `Controller.decide` fills in its own fields."""

    inputs: Inputs
    before: Memory
    after: Memory
    elapsed_s: Floats
    at: Whereabouts
    reasons: Reasons
    own: Whereabouts  # this and `baseline` are as the controllers see them: without a test signal
    baseline: Floats | None

    screened: Screened = field(init=False)
    idle: Flags | None = None
    unsure: Flags | None = None  # active only for want of a good reading
    starting: Flags | None = None  # active again after a long time idle
    alarmed: Alarmed | None = None

    pid: Terms | None = None
    fallback: Floats | None = None
    base: Floats | None = None
    output: PolicyOutput = field(init=False)

    source: Codes = field(init=False)
    lost: Flags | None = None  # known devices with no memory
    resuming: Flags | None = None  # where a correction takes over from another source or version
    wanted: Floats = field(init=False)
    unexcited: Floats = field(init=False)  # that, before a test signal
    excited: Excited | None = None
    aimed: Floats = field(init=False)  # `wanted`, after the deadband
    confined: Confined = field(init=False)

    def workings(self) -> Workings:
        pid = self.pid.apart() if self.pid else None
        return Workings(self.own.previous, self.fallback, pid, self.unexcited, self.aimed, self.confined.unrounded)


class Controller:
    """A plant and the version assigned to some of its devices. With no version, the fallback acts."""

    def __init__(self, plant: Plant, bundle: LoadedVersion | None = None) -> None:
        self.plant = plant
        self.version = bundle.version if bundle else None
        self._screen = Screen(plant)
        self._idling = Idling(plant) if plant.active_when else None
        self._frozen = FrozenWatch(plant) if any(signal.frozen for signal in plant.state.values()) else None
        self._learned = Learned(bundle, plant) if bundle else None
        self.alarms = Alarms(plant, self.version) if plant.alarms else None
        self._fallbacks = Fallbacks(plant)
        self._envelope = BatchEnvelope(plant)
        self._rewards = _Rewards(plant, plant.reward) if plant.reward else None
        self._correction = Correction.of(plant, self._learned) if self._learned else None
        self._baselines = BaselineWatch.of(plant, self._correction) if self._correction else None

        actions, pids, imputable = len(plant.actions), len(self._fallbacks.pids.columns), len(self._screen.imputable)
        # As in `Memory`, and as they are stored. Only ever add at the end of the plant's, or of the version's.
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
            "alarms": self.alarms.memory_size if self.alarms else 0,
        }
        of_version = {
            "correction": actions if self._correction else 0,
            "baseline": self._baselines.memory_size if self._baselines else 0,
        }
        ends = list(accumulate((of_plant | of_version).values(), initial=0))
        self._memory_parts = [np.s_[:, start:end] for start, end in pairwise(ends)]
        self.plant_memory_size = ends[-1]
        self.lasting_memory_size = sum(of_plant.values())  # the leading part of that, which outlasts a version
        self.learned_memory_size = self._learned.memory_size if self._learned else 0

    def retune(self, settings: Floats) -> None:
        """As `Pids.retune`, so that a search can try many settings in one batch."""
        self._fallbacks.pids.retune(settings)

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
        return Memory(learned, *[plant_part[part] for part in self._memory_parts])

    def decide(self, inputs: Inputs, memory: Memory) -> tuple[Decisions, Memory]:
        count = len(inputs.state)
        elapsed_s = (
            np.full(count, self.plant.period_s) if inputs.elapsed_s is None else np.maximum(inputs.elapsed_s, 0.0)
        )
        at = self._envelope.locate(inputs.applied, memory.action, inputs.local)
        step = _Step(inputs, memory, memory.copy(), elapsed_s, at, Reasons(count), at, inputs.baseline)
        if inputs.excitation:
            step.own, step.baseline = self._exciter.hidden(inputs.excitation, at, inputs.baseline)

        self._screen_readings(step)
        if self.alarms and inputs.attended:
            self._watch_alarms(step, self.alarms)
        self._run_fallback(step)
        self._choose_source(step, sound=self._run_version(step))
        self._gather_wanted(step)
        if inputs.excitation:
            self._excite(step, inputs.excitation)
        self._confine(step)
        self._remember(step)

        output, state, action = step.output, step.screened.usable.table, step.confined.action
        reward = self._rewards.earned(step) if self._rewards else None
        return Decisions(
            action,
            output.proposed,
            step.wanted,
            step.source,
            output.anomaly,
            state,
            at.start,
            step.reasons,
            step.base,
            reward,
            step.alarmed and step.alarmed.changed,
            step.excited,
            step.workings() if inputs.explained else None,
        ), step.after

    @cached_property
    def _exciter(self) -> Exciter:
        return Exciter(self.plant)

    def _screen_readings(self, step: _Step) -> None:
        """Whether the unit runs, and which readings can be used."""
        inputs, after, screen, frozen = step.inputs, step.after, self._screen, None
        measured = screen.measured(inputs)
        if self._idling and (idling := self._idling.step(measured, step.elapsed_s, after)):
            step.idle, step.unsure, step.starting = idling
        if self._frozen:
            frozen = self._frozen.step(measured, step.at, step.elapsed_s, step.idle, after)

        def predict(state: Floats) -> Floats:
            return self._learned.predict(state, after.learned) if self._learned else state

        step.screened = screen.readings(inputs, step.before, step.elapsed_s, predict, step.reasons, frozen, measured)
        after.last_good, after.gap_s = step.screened.last_good, step.screened.gap_s
        if not step.at.all_follow:
            screen.explain_applied(inputs, step.at.position, step.before.action, step.reasons)

    def _watch_alarms(self, step: _Step, alarms: Alarms) -> None:
        inputs, idling = step.inputs, (step.idle, step.unsure, step.starting)
        automatic: Flags | bool = inputs.mode is None or inputs.mode == Mode.AUTO
        if inputs.local is not None:
            automatic = automatic & ~inputs.local
        step.alarmed = alarms.step(step.screened.measured, step.elapsed_s, idling, automatic, step.after, step.reasons)

    def _run_fallback(self, step: _Step) -> None:
        """A PID runs whoever acts, to be ready. The other fallbacks are asked only when they are needed."""
        if self._fallbacks.pids.columns.size:
            state = step.screened.usable.table
            step.pid = self._fallbacks.pids.terms(
                state, step.own.start, step.before, step.elapsed_s, step.idle, step.starting
            )

    def _fallback(self, step: _Step) -> Floats:
        if step.fallback is None:
            step.fallback = self._fallbacks.propose(step.screened.usable, step.own.held, step.baseline, step.pid)
        return step.fallback

    def _run_version(self, step: _Step) -> Flags:
        """The monitor and the policy. Returns the devices with nothing wrong."""
        screened, previous, learned = step.screened, step.own.previous, step.after.learned
        sound = asked = screened.clean if step.idle is None else screened.clean & ~step.idle
        if self._learned is None:
            step.output = PolicyOutput(np.full_like(previous, np.nan), np.full(len(previous), np.nan), learned)
        else:
            if self._correction:
                step.base, has_base = self._correction.base(self._fallback(step), step.before.correction)
                asked = asked & has_base
                if step.at.any_unknown and step.pid is not None and self._learned.max_correction is not None:
                    # The PID starts from its bias. Beside that, `safe` would look like a large move to answer.
                    columns, previous = self._fallbacks.pids.columns, previous.copy()
                    unknown = np.isnan(step.at.start[:, columns])
                    previous[:, columns] = np.where(unknown, step.pid.integral, previous[:, columns])
                    step.own = step.own._replace(previous=previous)
            state, imputed = screened.usable.table, screened.imputed
            step.output = self._learned.run(state, imputed, asked, previous, learned, step.reasons, step.base)
            sound = np.logical_and.reduce(np.isfinite(step.output.proposed), axis=1)
            if np.count_nonzero(sound) < len(sound):
                step.reasons.add("policy_error", asked & ~sound)
            sound &= ~(step.output.anomaly > 1)
            if response := self._learned.response:
                good = asked if imputed is None else asked & ~imputed.any(axis=1)
                cells = step.output.memory[self._learned.response_cells]
                lost = response.step(state, good, step.at, step.before.action, step.elapsed_s, cells, step.reasons)
                if lost is not None:
                    sound &= ~lost
        if self._baselines:
            sound &= ~self._baselines.step(
                self._fallback(step), step.elapsed_s, step.starting, step.after, step.reasons
            )
        return sound if step.unsure is None else sound & ~step.unsure

    def _choose_source(self, step: _Step, sound: Flags) -> None:
        inputs, reasons, recovering = step.inputs, step.reasons, step.before.recovering[:, 0]
        step.source = source = np.zeros(len(sound), np.int8)
        if np.count_nonzero(recovering) or np.count_nonzero(sound) < len(sound):
            step.lost = np.isnan(recovering)
            no_fault = sound if step.idle is None else sound | step.idle
            recovering = np.where(no_fault, np.fmax(recovering - 1, 0), self.plant.recover_after)
            step.after.recovering = recovering[:, None]
            source[(recovering > 0) | step.lost] = Source.FALLBACK
            if self._learned:
                reasons.add("recovering", sound & (recovering > 0))
        if self._learned is None:
            source.fill(Source.FALLBACK)
            reasons.add("no_policy", source.astype(bool))
        # From here on each outranks the one before. Modes and sources are ranked alike.
        if step.idle is not None:
            reasons.add("idle", step.idle)
            source[step.idle] = Source.FALLBACK
        if inputs.local is not None:
            reasons.add("local", inputs.local)
            source[inputs.local] = Source.MANUAL
        if inputs.mode is not None:
            reasons.add("mode", inputs.mode != Mode.AUTO)
            np.maximum(source, inputs.mode, out=source)
        if step.alarmed:
            np.maximum(source, step.alarmed.source, out=source)

    def _gather_wanted(self, step: _Step) -> None:
        """What each device's source asks for."""
        inputs, source, held, wanted = step.inputs, step.source, step.at.held, step.output.proposed
        if (correction := self._correction) and step.base is not None:
            by_policy = source == Source.POLICY
            step.resuming = None if inputs.shadow else correction.resuming(by_policy, step.before, step.starting)
            if step.resuming is not None:
                given = step.screened, step.own.previous, step.after.learned
                step.base, wanted = correction.reset(step.resuming, step.base, wanted, *given)
            wanted = correction.limit(wanted, step.base, by_policy, step.reasons)
        if np.count_nonzero(source):
            fallback, by_fallback = self._fallback(step), (source == Source.FALLBACK)[:, None]
            if self._idling and step.idle is not None:
                fallback = self._idling.park(step.idle, fallback)
            self._fallbacks.explain_baselines(fallback, by_fallback, step.reasons)
            wanted = np.where(by_fallback, fallback, wanted)
        if inputs.mode is not None or inputs.local is not None:
            manual = held if inputs.manual is None else np.where(np.isnan(inputs.manual), held, inputs.manual)
            if inputs.local is not None:
                manual = np.where(inputs.local[:, None], held, manual)
            wanted = np.where((source == Source.MANUAL)[:, None], manual, wanted)
        if inputs.mode is not None or step.alarmed:
            wanted = np.where((source == Source.SAFE)[:, None], self._envelope.safe, wanted)
        step.wanted = step.unexcited = wanted

    def _excite(self, step: _Step, test: Excitation) -> None:
        """A correction and the test signal share one `max_correction`."""
        reasons, lost = step.reasons, np.isnan(step.before.recovering[:, 0])
        step.excited = self._exciter.admit(test, step.screened.measured, step.source, step.idle, lost, reasons)
        step.wanted = step.wanted + step.excited.added
        if self._correction and step.base is not None:
            shared = (step.source == Source.POLICY) & step.excited.added.any(axis=1)
            unsaid = shared & ~reasons.any_of("correction_limit")
            limited = self._correction.limit(step.wanted, step.base, unsaid, reasons)
            step.wanted = np.where(shared[:, None], limited, step.wanted)

    def _confine(self, step: _Step) -> None:
        """The envelope has the last word."""
        envelope, at, source, before, after = self._envelope, step.at, step.source, step.before, step.after
        wanted, start, still_s = step.wanted, at.start, None
        if envelope.has_deadband:
            automatic = source <= Source.FALLBACK
            applies = (automatic if step.idle is None else automatic & ~step.idle)[:, None]
            if self._correction and step.base is not None:
                applies = applies & self._correction.allows(start, step.base, source)
            if step.excited:
                applies = applies & self._exciter.allows(start, step.unexcited, step.excited.added)
            wanted = envelope.apply_deadband(wanted, start, before.heading, applies)
        if step.inputs.mode is not None:
            start = np.where((step.inputs.mode == Mode.STOP)[:, None], np.nan, start)  # a stop skips the rate limit
        if envelope.saves_up:
            still_s = np.fmax(before.still_s, 0.0) + step.elapsed_s[:, None]

        step.aimed = wanted
        step.confined = action, excess, _, _ = envelope.confine(
            wanted, step.screened.measured, start, step.elapsed_s, step.reasons, at.position, still_s
        )
        after.action = action
        if still_s is not None:
            after.still_s = np.where(action == before.action, still_s, 0.0)
        if envelope.has_deadband:
            after.heading = np.sign(excess)
        if at.any_unknown or step.lost is not None:
            unknown = np.logical_or.reduce(np.isnan(at.start), axis=1)
            step.reasons.add("no_history", unknown if step.lost is None else unknown | step.lost)

    def _remember(self, step: _Step) -> None:
        """Advances the integrators, each by who acted and what the limits took off."""
        source, confined, after = step.source, step.confined, step.after
        if step.excited and (test := step.inputs.excitation):
            added, confined = self._exciter.take_out(test.last, step.unexcited, step.wanted, confined, source)
            step.excited = step.excited._replace(added=added)
        if step.pid is not None:
            after.integral = self._fallbacks.pids.next_integral(step.pid, source == Source.FALLBACK, confined)
            after.measured = step.pid.measured
        if confined.forced_safe is not None:
            source[np.logical_and.reduce(confined.forced_safe, axis=1)] = Source.SAFE
        if self._correction and step.base is not None:
            asked = step.base, step.resuming, step.unexcited
            self._correction.remember(source == Source.POLICY, *asked, confined, step.pid, step.before, after)
        if self._baselines:
            self._baselines.remember(source == Source.POLICY, after)
        if self._learned and self._learned.integrators:
            in_charge = (source == Source.POLICY) & ~step.reasons.any_of("interlock")
            after.learned = self._learned.hold_integrators(after.learned, step.output.memory, in_charge)
        else:
            after.learned = step.output.memory


class _Rewards:
    """Works each decision's reward out once the next readings have come.

    It remembers the action before that decision, and the targets that the decision had. NaN if it earns nothing.
    """

    def __init__(self, plant: Plant, reward: Reward) -> None:
        self._reward, self._validity_s = reward, plant.validity_s
        self._actions = {name: column for column, name in enumerate(plant.actions)}
        self._targets = {name: len(plant.actions) + place for place, name in enumerate(dict.fromkeys(reward.targets))}
        self._target_columns = np.array([plant.signals.index(name) for name in self._targets], int)
        self.memory_size = len(self._actions) + len(self._targets)

    def earned(self, step: _Step) -> Floats:
        """By the decision before this one. Readings that come after it has expired are not its doing."""
        kept, last, readings = step.before.reward, step.before.action, step.screened.measured
        state, previous = Columns(kept, self._targets), Columns(kept, self._actions)
        earned = self._reward(state, Columns(last, self._actions), previous, readings)

        moved_from = last
        if np.count_nonzero(np.isnan(last)):
            moved_from = np.where(np.isnan(last), step.at.start, last)
            moved_from = np.where(np.isnan(moved_from), step.confined.action, moved_from)
        step.after.reward = np.concatenate([moved_from, readings.table.take(self._target_columns, axis=1)], axis=1)
        if step.idle is not None:
            step.after.reward[step.idle] = np.nan
        return np.where(np.isnan(kept[:, 0]) | (step.elapsed_s > self._validity_s), np.nan, earned)
