"""A policy as a bounded correction on top of the fallback.

A PID's integral is stored with the last correction in it, and a caller's controller that tracks the actuator has it
in its output. So the fallback's output is always where the sum stands, and it takes over without a jump. The *base*
is that output less the last correction.
"""

from typing import Self

import numpy as np

from bumpless.arrays import Codes, Flags, Floats, Floats32
from bumpless.control.batch_envelope import BatchEnvelope, Confined
from bumpless.control.envelope import clip
from bumpless.control.fallback import Terms
from bumpless.control.learned import Learned
from bumpless.control.screen import Screened
from bumpless.control.types import Memory, Reasons, Source
from bumpless.plant import Plant
from bumpless.plant.schema import Pid

SECANT_STEPS = 3
LEAST_SLOPE = 0.2  # a policy that ignores its base has none


class Correction:
    def __init__(self, plant: Plant, learned: Learned, sizes: Floats, corrected: Flags) -> None:
        self._learned, self._bounds = learned, BatchEnvelope(plant)
        self._sizes, self.corrected = sizes[None], corrected[None]
        low, high = self._bounds.low[None], self._bounds.high[None]
        self._limits = np.where(np.isfinite(self._sizes), self._sizes, np.nan)
        self._largest = np.minimum(self._sizes, high - low)
        self._lowest, self._highest = low - self._largest, high + self._largest
        is_pid = np.array([isinstance(plant.fallback[name], Pid) for name in plant.actions])
        self._pids = np.flatnonzero(is_pid)
        self._corrected_pids = self.corrected[:, self._pids]
        self._tracks = self.corrected & [plant.external.get(name, False) for name in plant.actions]
        self._any_tracks = bool(self._tracks.any())
        self._absorbs = self._tracks | (self.corrected & is_pid)  # the fallback's output contains the last correction

    @classmethod
    def of(cls, plant: Plant, learned: Learned) -> Self | None:
        """None for a policy that sets the whole action with no `max_correction` on it."""
        sizes = np.array([action.max_correction or np.inf for action in plant.action.values()])
        if learned.max_correction is not None:
            return cls(plant, learned, np.minimum(sizes, learned.max_correction), np.ones(len(sizes), bool))
        return cls(plant, learned, sizes, np.isfinite(sizes)) if np.isfinite(sizes).any() else None

    def base(self, fallback: Floats, last: Floats) -> tuple[Floats, Flags]:
        """The base, and the devices that have one. Beyond the bounds by the largest correction, more is no matter."""
        base = clip(np, fallback - self._carried(last), self._lowest, self._highest)
        return base, np.logical_and.reduce(np.isfinite(fallback) | ~self.corrected, axis=1)

    def resuming(self, acting: Flags, memory: Memory, starting: Flags | None) -> Flags | None:
        """The devices that this version takes over while they run, if there are any with an integrator to reset."""
        resuming: Flags = acting & np.isnan(memory.correction[:, 0])
        if not np.count_nonzero(resuming) or not self._absorbs.any():
            return None
        resuming &= ~np.isnan(memory.action[:, 0])
        if starting is not None:
            resuming &= ~starting
        return resuming if resuming.any() else None

    def reset(
        self, rows: Flags, base: Floats, proposed: Floats, screened: Screened, previous: Floats, memory: Floats32
    ) -> tuple[Floats, Floats]:
        """A new base and proposal for `rows`, such that the sum stays where the fallback had it.

        The correction may itself depend on the base, so it is found by the secant method.
        """
        state, imputed = screened.usable.table[rows], None if screened.imputed is None else screened.imputed[rows]
        total = base[rows]

        def shortfall(correction: Floats) -> Floats:
            lowered = clip(np, total - correction, self._lowest, self._highest)
            asked = self._learned.propose(state, imputed, previous[rows], memory[rows], lowered)[0] - lowered
            return np.nan_to_num(self._clipped(asked) - correction)

        tried, missed = np.zeros_like(total), self._clipped(proposed[rows] - total)
        correction = missed
        for _ in range(SECANT_STEPS):
            missing, step = shortfall(correction), correction - tried
            slope = np.divide(missed - missing, step, out=np.ones_like(step), where=np.abs(step) > 1e-9 * self._largest)
            tried, missed = correction, missing
            correction = self._clipped(correction + missing / np.maximum(slope, LEAST_SLOPE))
        base, proposed = base.copy(), proposed.copy()
        base[rows], proposed[rows] = total - correction, np.where(self._absorbs, total, proposed[rows])
        return base, proposed

    def limit(self, proposed: Floats, base: Floats, acting: Flags, reasons: Reasons) -> Floats:
        return self._bounds.near_base(proposed, base, self._limits, acting, reasons)

    def allows(self, action: Floats, base: Floats, source: Codes) -> Flags:
        """Where the action may stay as it is. `max_correction` outranks the deadband."""
        allowed: Flags = ~(np.abs(action - base) > self._sizes) | (source != Source.POLICY)[:, None]
        return allowed

    def remember(
        self,
        acting: Flags,
        base: Floats,
        resuming: Flags | None,
        wanted: Floats,
        confined: Confined,
        terms: Terms | None,
        memory: Memory,
        after: Memory,
    ) -> None:
        """Keeps the correction, and lets each PID under it integrate its error in place of tracking the action."""
        acting = acting[:, None]
        wanted = np.where(acting, wanted, np.nan)  # what another source wants may be infinite
        correction, carried = wanted - base, self._carried(memory.correction)
        if resuming is not None:
            carried[resuming] = correction[resuming]
        if terms is not None:
            pids = self._pids
            # A graph may clip its own action, and then the envelope has nothing to take off.
            at_top = (wanted >= self._bounds.high) | (base >= self._highest)
            at_bottom = (wanted <= self._bounds.low) | (base <= self._lowest)
            held_back = np.sign(confined.excess) + at_top - at_bottom
            own = terms.integrated(held_back.take(pids, axis=1)) + (correction - carried).take(pids, axis=1)
            after.integral = np.where(acting & self._corrected_pids, own, after.integral)
        if self._any_tracks:
            # A limit first takes back the change of the correction. The rest is the caller's own loss.
            limited = wanted - confined.excess
            passed = clip(np, limited - base, np.minimum(carried, correction), np.maximum(carried, correction))
            correction = np.where(self._tracks, passed + confined.action - limited, correction)
        after.correction = np.where(acting, np.where(self.corrected, correction, 0.0), np.nan)

    def _carried(self, last: Floats) -> Floats:
        return np.where(self._absorbs & ~np.isnan(last), last, 0.0)

    def _clipped(self, correction: Floats) -> Floats:
        return np.where(self._absorbs, clip(np, correction, -self._largest, self._largest), 0.0)


class BaselineWatch:
    """Notices a caller's controller that follows our corrections undeclared: each would then be added to the last.

    Such a baseline moves by our *lead* over it, step after step, less what its own feedback takes off. So does one
    that happens to ramp, and suspicion only pauses the corrections. It tracks if it slows by that lead in the pause,
    follows again after it, and slows again in a second pause: noise may do one of these, but seldom all three.
    """

    CELLS = 7  # for each action: the baseline, its move, its jitter, our lead, suspicion, pauses failed, time aside
    SMALLEST_LEAD, LARGE_LEAD = 0.001, 0.04  # of the range
    JITTER_KEPT = 0.9
    ENOUGH = 5  # points of suspicion, of which no single step gives so many
    CREDIT = -10  # for a ramp that was found to be the baseline's own
    AFTER_A_FAILED_PAUSE = 2  # one sudden step of following is then enough
    ASIDE_PERIODS = 500

    def __init__(self, plant: Plant, names: list[str]) -> None:
        self._columns = [plant.actions.index(name) for name in names]
        self._low, self._high = np.array([(plant.action[name].min, plant.action[name].max) for name in names]).T
        self._aside_s = self.ASIDE_PERIODS * plant.period_s
        self.memory_size = self.CELLS * len(names)

    @classmethod
    def of(cls, plant: Plant, correction: Correction) -> Self | None:
        corrected = dict(zip(plant.actions, correction.corrected[0], strict=True))
        names = [name for name, tracks in plant.external.items() if corrected[name] and not tracks]
        return cls(plant, names) if names else None

    def step(
        self, fallback: Floats, elapsed_s: Floats, starting: Flags | None, after: Memory, reasons: Reasons
    ) -> Flags:
        """The devices on which the policy must stand aside."""
        last, last_move, jitter, lead, suspicion, failed, aside_s = self._cells(after)
        baseline = clip(np, fallback[:, self._columns], self._low, self._high)
        move, jitter = baseline - last, np.fmax(jitter, 0.0)
        change = move - np.nan_to_num(last_move)
        followed, quickened = move / lead, change / lead  # NaN where there was no lead

        follows = (followed > 0.4) & (followed < 1.35) & (np.abs(lead) > 2 * jitter)
        is_large = np.abs(lead) >= self.LARGE_LEAD * (self._high - self._low)
        points = 1.0 + (is_large | (np.abs(followed - 1) < 0.1)) + 2.0 * (quickened > 0.5)
        on_trial = suspicion >= self.ENOUGH
        slowed, unmoved = on_trial & (quickened < -0.5) & (quickened > -1.6), ~follows & ~np.isnan(lead)
        suspicion = np.where(follows, np.nan_to_num(suspicion) + points, np.where(unmoved, 0.0, suspicion))
        suspicion = np.where(on_trial, np.where(slowed, self.AFTER_A_FAILED_PAUSE, self.CREDIT), suspicion)
        paused = suspicion >= self.ENOUGH

        aside_s = np.where(slowed & (failed > 0), self._aside_s, aside_s - elapsed_s[:, None])
        failed = np.where(on_trial | unmoved, slowed, failed)
        if starting is not None:
            aside_s = np.where(starting[:, None], 0.0, aside_s)
        suspicion = np.where(aside_s > 0, 0.0, suspicion)
        jitter = self.JITTER_KEPT * jitter + (1 - self.JITTER_KEPT) * np.fmax(np.abs(change), 0.0)
        after.baseline = np.hstack([baseline, move, jitter, np.where(paused, lead, np.nan), suspicion, failed, aside_s])
        aside: Flags = np.logical_or.reduce(paused | (aside_s > 0), axis=1)
        reasons.add("baseline_tracks", aside)
        return aside

    def remember(self, acting: Flags, after: Memory) -> None:
        baseline, _, _, lead, *_ = self._cells(after)  # views of what `step` has just made
        ahead = after.action[:, self._columns] - baseline
        counts = acting[:, None] & (np.abs(ahead) >= self.SMALLEST_LEAD * (self._high - self._low))
        lead[counts] = ahead[counts]

    def _cells(self, memory: Memory) -> Floats:
        return memory.baseline.reshape(len(memory.baseline), self.CELLS, -1).swapaxes(0, 1)
