"""An `expect` rule as a claim over a box of the policy's inputs, and the search for a point that breaks it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.audit.result import Counterexample
from bumpless.audit.states import Examples, examples_of, shown_state, signal_range, wobble
from bumpless.bundle import Bundle
from bumpless.control.controller import Controller
from bumpless.control.learned import Learned
from bumpless.control.types import Inputs
from bumpless.plant import Expectation, Plant
from bumpless.plant.limits import FromSignal, Limit, Span, When
from bumpless.plant.schema import Trend

ROWS_AT_ONCE = 1024

STEPS_ALONG_SIGNAL = 53  # fifty steps across the range, and spares to be sure of both ends

ROUNDS = 8  # half the states are scattered, and the rest are spent in these
LEADS = 8  # the worst points so far, around which each round looks more closely


class PolicyInputs(NamedTuple):
    """In the plant's order and units, for devices with empty memory."""

    state: Floats
    previous: Floats
    missing: Flags
    fallback: Floats | None = None  # the base, where the policy has one


class Proposer(NamedTuple):
    """A policy as a claim sees it: a bundle's, or one that is being trained."""

    propose: Callable[[PolicyInputs], Floats]
    takes: Collection[str]  # the names of its inputs
    examples: Examples
    max_correction: Floats | None = None  # of each action, if it takes `fallback`
    memory_size: int = 0

    @classmethod
    def of(cls, plant: Plant, bundle: Bundle) -> "Proposer":
        policy, actor = Learned(replace(bundle, monitor=None), plant), bundle.actor

        def propose(given: PolicyInputs) -> Floats:
            memory = np.zeros((len(given.state), policy.memory_size), np.float32)
            return policy.propose(given.state, given.missing, given.previous, memory, given.fallback)[0]

        return cls(propose, actor.inputs, examples_of(bundle.manifest), policy.max_correction, actor.memory_size)


class Base:
    """The fallback's output under a policy, as `/act` works it out for a new device: a PID is at its bias."""

    def __init__(self, plant: Plant, policy: Proposer) -> None:
        self._controller = Controller(plant)
        self.sizes = np.array([action.max_correction or np.inf for action in plant.action.values()])
        self.corrected = np.isfinite(self.sizes) | ("fallback" in policy.takes)
        if policy.max_correction is not None:
            self.sizes = np.minimum(self.sizes, policy.max_correction)
        self.actions = list(compress(plant.actions, self.corrected))
        self._low, self._high = np.array([(action.min, action.max) for action in plant.action.values()]).T
        largest = np.minimum(self.sizes, self._high - self._low)
        self.lowest, self.highest = self._low - largest, self._high + largest

    def at(self, state: Floats, baseline: Floats) -> Floats:
        memory = self._controller.fresh_memory(len(state))
        output = self._controller.decide(Inputs(state, baseline=baseline), memory)[0].wanted
        return np.asarray(output.clip(self.lowest, self.highest))

    def whole_action(self, proposed: Floats, base: Floats) -> Floats:
        """No further from the base than a correction may be. A base may pass the bounds, and the sum stops at them."""
        whole = proposed.clip(base - self.sizes, base + self.sizes).clip(self._low, self._high)
        return np.where(self.corrected & np.isfinite(proposed), whole, proposed)


class Region:
    """All that a policy may be given while a `when` holds and the plant is not idle, as one box.

    A point holds the plant's signals. Then come `previous`, each `baseline` and the `missing` flags, where they matter.
    """

    def __init__(self, plant: Plant, policy: Proposer, when: When) -> None:
        self.plant, self.policy = plant, policy
        self.base = base if (base := Base(plant, policy)).actions else None
        self.is_idle = not all(_can_both_hold(plant, name, when) for name in plant.active_when.keys() & when.keys())
        conditions = [when] if self.is_idle else [when, plant.active_when]
        ranges = {
            name: signal_range(plant, policy.examples, name, *(each.get(name) for each in conditions))
            for name in plant.signals
        }
        self.guessed = {name: each for name, each in ranges.items() if each.guessed}

        ends = {("state", name): (each.low, each.high) for name, each in ranges.items()}
        for column, (name, action) in enumerate(plant.action.items()):
            if "previous" in policy.takes:
                ends["previous", name] = action.min, action.max
            if name in base.actions and name in plant.external:
                ends["fallback", name] = base.lowest[column], base.highest[column]
        if "missing" in policy.takes:
            ends |= {("missing", name): (0.0, 1.0) for name in policy.examples if plant.state[name].impute}
        self.coordinates = list(ends)
        self.low, self.high = np.array(list(ends.values())).T.copy()
        # The coordinates that take only some whole numbers: flags, and the positions of categories.
        self.levels = {column: np.array([0.0, 1.0]) for column in self._columns("missing").values()}
        for name, values in plant.categories.items():
            allowed = (each[name].positions for each in conditions if name in each)
            positions = sorted(set[float](range(len(values))).intersection(*allowed))
            self.levels[plant.signals.index(name)] = np.array(positions, np.float64)

    def nearest(self, points: Floats) -> Floats:
        """Inside the box, with each flag and category at one of its levels."""
        points = points.clip(self.low, self.high)
        for column, levels in self.levels.items():
            points[..., column] = levels[np.searchsorted((levels[:-1] + levels[1:]) / 2, points[..., column])]
        return points

    def inputs(self, points: Floats) -> PolicyInputs:
        signals, actions = self.plant.signals, self.plant.actions
        state, missing = points[:, : len(signals)], self._table(points, "missing", signals) > 0
        base = self.base.at(state, self._table(points, "fallback", actions)) if self.base else None
        return PolicyInputs(state, self._table(points, "previous", actions), missing, base)

    def propose(self, points: Floats) -> Floats:
        """The actions that a rule judges, in the plant's order: the policy's own, or with a base the whole action."""
        actions = []
        for start in range(0, len(points), ROWS_AT_ONCE):
            proposed = self.policy.propose(given := self.inputs(points[start : start + ROWS_AT_ONCE]))
            if self.base and given.fallback is not None:
                proposed = self.base.whole_action(proposed, given.fallback)
            actions.append(proposed)
        return np.concatenate(actions)

    def describe(self, point: Floats) -> Counterexample:
        """With every input of the policy, and what it gives for them."""
        given, actions = self.inputs(point[None]), self.plant.actions
        proposed = [value if np.isfinite(value) else None for value in self.policy.propose(given)[0].tolist()]
        described = Counterexample(
            state=shown_state(self.plant, given.state[0]), proposed=dict(zip(actions, proposed, strict=True))
        )
        if self._columns("previous"):
            described["previous"] = dict(zip(actions, given.previous[0].tolist(), strict=True))
        if self.base and given.fallback is not None:
            bases = zip(actions, given.fallback[0].tolist(), strict=True)
            described["fallback"] = dict(compress(bases, self.base.corrected))
        if "missing" in self.policy.takes:
            described["missing"] = list(compress(self.plant.signals, given.missing[0]))
        if self.policy.memory_size:
            described["memory"] = [0.0] * self.policy.memory_size
        return described

    def _columns(self, kind: str) -> dict[str, int]:
        return {name: column for column, (each, name) in enumerate(self.coordinates) if each == kind}

    def _table(self, points: Floats, kind: str, names: Sequence[str]) -> Floats:
        """With zeros for the names that are no coordinate."""
        table, columns = np.zeros((len(points), len(names))), self._columns(kind)
        table[:, [names.index(name) for name in columns]] = points[:, list(columns.values())]
        return table


def _can_both_hold(plant: Plant, name: str, when: When) -> bool:
    asked, active = when[name], plant.active_when[name]
    if asked.among:
        return not set(asked.positions).isdisjoint(active.positions)
    low, high, _ = signal_range(plant, {}, name, asked, active)
    return low <= high


class Violation(NamedTuple):
    counterexample: Counterexample
    detail: str


class Side(NamedTuple):
    """One end of a `then`, which holds where `sign * (proposal - limit) <= allowance`."""

    action: str
    sign: int
    limit: Limit
    allowance: float  # nothing, unless the limit only repeats the action's own bound


class LimitClaim:
    """A `when`/`then` expectation."""

    states_per_point = 1

    def __init__(self, region: Region, then: Mapping[str, Span]) -> None:
        self.region = region
        corrected = region.base.actions if region.base else []  # a base plus its correction may just reach either bound
        self.sides = [
            Side(name, sign, limit, wobble(action) * (limit == bound or (name in corrected and limit == opposite)))
            for name, action in region.plant.action.items()
            if name in then
            for sign, limit, bound, opposite in (
                (-1, then[name].min, action.min, action.max),
                (1, then[name].max, action.max, action.min),
            )
            if limit is not None
        ]

    def excess(self, points: Floats) -> Floats:
        """Above zero where the claim fails."""
        excess: Floats = self._excess_by_side(points).max(axis=1)
        return excess

    def explain(self, point: Floats) -> Violation:
        found = self.region.describe(point)
        if None in found["proposed"].values():
            return _not_finite(found)
        action, sign, limit, _ = self.sides[self._excess_by_side(point[None]).argmax()]
        end = f"`{limit.signal}` ({found['state'][limit.signal]:g})" if isinstance(limit, FromSignal) else f"{limit:g}"
        side = "above" if sign > 0 else "below"
        proposed = found["proposed"][action]
        whole = self.region.propose(point[None])[0, self.region.plant.actions.index(action)]
        limited = "" if whole == proposed else f", which its limits make {whole:.8g}"
        return Violation(found, f"proposes {action} = {proposed:.8g}{limited}, {side} {end}")

    def limits(self, points: Floats) -> tuple[Floats, Floats]:
        """The least and the most that each action may be, infinite where the rule leaves it open."""
        plant = self.region.plant
        low, high = (np.full((len(points), len(plant.actions)), end) for end in (-np.inf, np.inf))
        for action, sign, limit, _ in self.sides:
            end = points[:, plant.signals.index(limit.signal)] if isinstance(limit, FromSignal) else limit
            (high if sign > 0 else low)[:, plant.actions.index(action)] = end
        return low, high

    def _excess_by_side(self, points: Floats) -> Floats:
        plant, proposed = self.region.plant, self.region.propose(points)
        excess, (low, high) = np.empty((len(points), len(self.sides))), self.limits(points)
        for side, (action, sign, _, allowance) in enumerate(self.sides):
            column, width = plant.actions.index(action), plant.action[action].max - plant.action[action].min
            beyond = sign * (proposed[:, column] - (high if sign > 0 else low)[:, column])
            excess[:, side] = (beyond - allowance) / width
        excess[~np.isfinite(proposed).all(axis=1)] = np.inf
        return excess


class TrendClaim:
    """A `falls` or `rises` expectation. A point stands for the whole line through it along the signal."""

    states_per_point = STEPS_ALONG_SIGNAL

    def __init__(self, region: Region, trend: Trend, *, rises: bool) -> None:
        self.region, self._trend, self._rises = region, trend, rises
        self._signal = region.plant.signals.index(trend.signal)
        self.column = region.plant.actions.index(trend.action)
        self._allowed = trend.tolerance + wobble(region.plant.action[trend.action])

    def excess(self, points: Floats) -> Floats:
        """Above zero where the claim fails."""
        excess: Floats = _climb(self._should_fall(self._lines(points))).max(axis=1) - self._allowed
        return excess

    def explain(self, point: Floats) -> Violation:
        lines = self._lines(point[None])
        values = self._should_fall(lines)[0]
        climb = _climb(values)
        end = climb.argmax()
        found = self.region.describe(lines[0, end])
        if np.isinf(climb[end]):
            return _not_finite(found)
        start = values[:end].argmin()
        found["versus"] = self.region.describe(lines[0, start])
        low, high = lines[0, [start, end], self._signal]
        return Violation(
            found,
            f"{self._trend.action} {'falls' if self._rises else 'rises'} by {climb[end]:.4g} as {self._trend.signal} "
            f"goes from {low:g} to {high:g}; the tolerance is {self._trend.tolerance:g}",
        )

    def pairs(self, points: Floats) -> tuple[Floats, Floats]:
        """The two worst points of each line. The action at the first should be no higher than at the second."""
        lines, rows = self._lines(points), np.arange(len(points))
        values = self._should_fall(lines)
        ends = _climb(values).argmax(axis=1)
        starts = np.where(np.arange(STEPS_ALONG_SIGNAL) <= ends[:, None], values, np.inf).argmin(axis=1)
        earlier, later = lines[rows, starts], lines[rows, ends]
        return (earlier, later) if self._rises else (later, earlier)

    def _lines(self, points: Floats) -> Floats:
        """Even steps from end to end that pass through the point, so that each line tries values of its own."""
        low, high = self.region.low[self._signal], self.region.high[self._signal]
        step = (high - low) / (STEPS_ALONG_SIGNAL - 3)
        first = low - step + (points[:, [self._signal]] - low) % (step or 1)
        lines = np.repeat(points[:, None], STEPS_ALONG_SIGNAL, axis=1)
        lines[:, :, self._signal] = (first + step * np.arange(STEPS_ALONG_SIGNAL)).clip(low, high)
        return lines

    def _should_fall(self, lines: Floats) -> Floats:
        """The action along each line, turned over if it should rise. NaN where a proposal is not finite."""
        proposed = self.region.propose(lines.reshape(-1, lines.shape[2]))
        values = np.where(np.isfinite(proposed).all(axis=1), proposed[:, self.column], np.nan)
        return (-values if self._rises else values).reshape(lines.shape[:2])


Claim = LimitClaim | TrendClaim


def claim_of(rule: Expectation, plant: Plant, policy: Proposer) -> Claim:
    region = Region(plant, policy, rule.when)
    if trend := rule.falls or rule.rises:
        return TrendClaim(region, trend, rises=rule.rises is not None)
    return LimitClaim(region, rule.then)


def _climb(values: Floats) -> Floats:
    """How far each value lies above the lowest before it, so that many small rises add up."""
    return np.nan_to_num(values - np.minimum.accumulate(values, axis=-1), nan=np.inf)


def _not_finite(found: Counterexample) -> Violation:
    return Violation(found, "the proposal is not a finite number")


def search(claim: Claim, states: int) -> tuple[Floats | None, int]:
    """The worst point in about so many states, if it breaks the claim, and how many were tried. Always the same."""
    count = states // claim.states_per_point
    points, excess = worst_points(claim, count, np.random.default_rng(0))
    return confirmed(claim, points, excess), (count // 2 + count // 2 // ROUNDS * ROUNDS) * claim.states_per_point


def worst_points(
    claim: Claim, count: int, random: np.random.Generator, suspects: Floats | None = None, rounds: int = ROUNDS
) -> tuple[Floats, Floats]:
    """Points and their excess, the worst first. Half of `count` are scattered; the rest close in on the worst.

    `suspects` are tried too: a narrow breach is seldom drawn twice, so training hands back the worst of its last call.
    """
    region = claim.region
    points = scatter(region, count // 2, random)
    points = points if suspects is None else np.concatenate([region.nearest(suspects), points])
    excess = claim.excess(points)
    for halvings in np.linspace(2, ROUNDS + 1, rounds) if rounds > 1 else [5]:
        leads = np.argsort(-excess, kind="stable")[:LEADS]
        centres = points[np.resize(leads, max(1, count // 2 // rounds))]
        reach = (region.high - region.low) / 2**halvings
        nearby = region.nearest(centres + reach * random.standard_normal(centres.shape))
        points, excess = np.concatenate([points, nearby]), np.concatenate([excess, claim.excess(nearby)])
    order = np.argsort(-excess, kind="stable")
    return points[order], excess[order]


def confirmed(claim: Claim, points: Floats, excess: Floats) -> Floats | None:
    """The worst point, in the roundest numbers that break the claim when tried alone, as a reader would try them."""
    if excess.max() <= 0:
        return None
    worst = points[excess.argmax()]
    for point in (*(_rounded(claim.region, worst, digits) for digits in (3, 6)), worst):
        if claim.excess(point[None])[0] > 0:
            return np.asarray(point)
    return None


def scatter(region: Region, count: int, random: np.random.Generator) -> Floats:
    """The policy's examples, and points in the box. Many lie on its faces, where networks go furthest."""
    shares = random.random((count, len(region.low)))
    pushed_out = random.random(shares.shape) < np.linspace(-1, 1, count)[:, None]
    points = region.low + np.where(pushed_out, shares.round(), shares) * (region.high - region.low)
    for column, name in enumerate(region.plant.signals):
        seen = region.policy.examples.get(name, ())[: count // 4]
        points[: len(seen), column] = seen
    return region.nearest(points)


def _rounded(region: Region, point: Floats, digits: int) -> Floats:
    """To so many digits of each range, stepping back in from an end that a `when` excludes."""
    width = region.high - region.low
    scale = 10.0 ** (digits - 1 - np.floor(np.log10(np.where(width > 1e-30, width, 1.0))))
    steps = np.round(point * scale)
    steps += (steps / scale < region.low).astype(int) - (steps / scale > region.high)
    return region.nearest(steps / scale)
