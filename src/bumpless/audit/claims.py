"""An `expect` rule as a claim over a box of the policy's inputs, and the search for a point that breaks it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.audit.result import Counterexample
from bumpless.audit.states import Examples, examples_of, shown_state, signal_range, wobble
from bumpless.bundle import Bundle
from bumpless.control.learned import Learned
from bumpless.control.types import Reasons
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


class Proposer(NamedTuple):
    """A policy as a claim sees it: a bundle's, or one that is being trained."""

    propose: Callable[[PolicyInputs], Floats]
    takes: Collection[str]  # the names of its inputs
    examples: Examples

    @classmethod
    def of(cls, plant: Plant, bundle: Bundle) -> "Proposer":
        policy = Learned(replace(bundle, monitor=None), plant)

        def propose(given: PolicyInputs) -> Floats:
            count = len(given.state)
            clean, memory = np.ones(count, bool), np.zeros((count, policy.memory_size), np.float32)
            return policy.run(given.state, given.missing, clean, given.previous, memory, Reasons(count)).proposed

        return cls(propose, bundle.actor.inputs, examples_of(bundle.manifest))


class Region:
    """All that a policy may be given while a `when` holds, as one box.

    A point holds the plant's signals, then `previous` and the `missing` flags if the policy takes them.
    """

    def __init__(self, plant: Plant, policy: Proposer, when: When) -> None:
        self.plant, self.policy = plant, policy
        ranges = {name: signal_range(plant, policy.examples, name, when.get(name)) for name in plant.signals}
        self.guessed = {name: each for name, each in ranges.items() if each.guessed}

        takes = policy.takes
        self.previous = plant.actions if "previous" in takes else ()
        self.flagged = [name for name in policy.examples if plant.state[name].impute] if "missing" in takes else []
        ends = [(each.low, each.high) for each in ranges.values()]
        ends += [(plant.action[name].min, plant.action[name].max) for name in self.previous]
        self._first_flag = len(ends)
        ends += [(0.0, 1.0)] * len(self.flagged)
        kinds = {"state": plant.signals, "previous": self.previous, "missing": self.flagged}
        self.coordinates = [(kind, name) for kind, names in kinds.items() for name in names]
        self.low, self.high = np.array(ends).T.copy()
        # The coordinates that take only some whole numbers: flags, and the positions of categories.
        self.levels = {column: np.array([0.0, 1.0]) for column in range(self._first_flag, len(ends))}
        for name, values in plant.categories.items():
            positions = when[name].positions if name in when else range(len(values))
            self.levels[plant.signals.index(name)] = np.array(positions, np.float64)

    def nearest(self, points: Floats) -> Floats:
        """Inside the box, with each flag and category at one of its levels."""
        points = points.clip(self.low, self.high)
        for column, levels in self.levels.items():
            points[..., column] = levels[np.searchsorted((levels[:-1] + levels[1:]) / 2, points[..., column])]
        return points

    def propose(self, points: Floats) -> Floats:
        """The policy's own proposals, with empty memory, in the plant's order."""
        starts = range(0, len(points), ROWS_AT_ONCE)
        return np.concatenate([self.policy.propose(self.inputs(points[at : at + ROWS_AT_ONCE])) for at in starts])

    def describe(self, point: Floats) -> Counterexample:
        state, previous, flags = np.split(point, [len(self.plant.signals), self._first_flag])
        proposed = [value if np.isfinite(value) else None for value in self.propose(point[None])[0].tolist()]
        described = Counterexample(
            state=shown_state(self.plant, state),
            proposed=dict(zip(self.plant.actions, proposed, strict=True)),
        )
        if self.previous:
            described["previous"] = dict(zip(self.previous, previous.tolist(), strict=True))
        if self.flagged:
            described["missing"] = [name for name, flag in zip(self.flagged, flags, strict=True) if flag]
        return described

    def inputs(self, points: Floats) -> PolicyInputs:
        count, signals = len(points), self.plant.signals
        state, previous, flags = np.split(points, [len(signals), self._first_flag], axis=1)
        if not self.previous:
            previous = np.zeros((count, len(self.plant.actions)))
        imputed = np.zeros(state.shape, bool)
        imputed[:, [signals.index(name) for name in self.flagged]] = flags
        return PolicyInputs(state, previous, imputed)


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
        self.sides = [
            Side(name, sign, limit, wobble(action) if limit == bound else 0.0)
            for name, action in region.plant.action.items()
            if name in then
            for sign, limit, bound in ((-1, then[name].min, action.min), (1, then[name].max, action.max))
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
        return Violation(found, f"proposes {action} = {found['proposed'][action]:.8g}, {side} {end}")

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
