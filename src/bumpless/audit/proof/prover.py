"""Splits a region until the bounds settle every box, the real model breaks the claim, or the work runs out."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bumpless.arrays import Floats
from bumpless.audit.claims import LimitClaim, Side, confirmed
from bumpless.audit.proof.bounds import Ceiling, Range, Relaxation, ceiling_of
from bumpless.audit.proof.network import HUGE, Layer, Linear, UnprovableError
from bumpless.audit.proof.trace import trace
from bumpless.bundle import Bundle
from bumpless.plant.limits import FromSignal

NUMBERS_AT_ONCE = 60_000  # in one layer's planes; more would leave the processor's cache
MOST_INPUTS = 256


class Budget:
    """Work is counted, in about a nanosecond each, so that a verdict is the same on any machine."""

    BACKSTOP = 10  # the clock ends a proof only if it takes this many times as long as it should

    def __init__(self, work: float) -> None:
        self._work, self._deadline = work, time.monotonic() + 1 + self.BACKSTOP * work / 1e9
        self.boxes = 0

    def spend(self, boxes: int, work: float) -> None:
        if self._work < 0 or time.monotonic() > self._deadline:
            raise UnprovableError(f"{'the work allowed' if self._work < 0 else 'time'} ran out at {self.boxes:,} boxes")
        self._work -= work
        self.boxes += boxes


class Boxes(NamedTuple):
    low: Floats
    high: Floats
    urgency: Floats  # how high the value may be in each


PerBox = TypeVar("PerBox", Boxes, Ceiling)


def _rows(table: PerBox, which: Any) -> PerBox:
    return type(table)(*(part[which] for part in table))


class Goal(NamedTuple):
    """That one value is nowhere above `most`."""

    value: Linear
    most: float


def peeled(goal: Goal, layers: Sequence[Layer]) -> Goal:
    """Moves the goal back through the final tanh or clip and its scaling, which then need no enclosing lines.

    If the new goal holds, so does the old.
    """
    value = goal.value
    reads = [(source, int(column)) for source, sizes in value.sizes.items() for column in np.flatnonzero(sizes)]
    if len(reads) != 1 or reads[0][0] == 0 or np.isinf(goal.most):
        return goal
    [(source, column)] = reads
    weight, rounding = value.weights[source][column, 0], value.relative_error * value.sizes[source][column, 0]
    if abs(weight) <= 2 * rounding:
        return goal
    room = goal.most - value.bias[0] - value.relative_error * value.bias_size[0]
    most_given = room / (abs(weight) + np.sign(room) * rounding)

    linear, activation = layers[source - 1]
    taken = linear.columns([column])
    most_taken = activation.most_taken(most_given - activation.error, column, mirrored=weight < 0)
    return peeled(Goal(taken.negated() if weight < 0 else taken, most_taken), layers)


class Prover:
    """Raises `UnprovableError` where it can give neither a proof nor a counterexample."""

    def __init__(self, claim: LimitClaim, bundle: Bundle) -> None:
        self._claim, self._actions, region = claim, bundle.actions, claim.region
        if bundle.actor.memory_size:
            raise UnprovableError("the policy has memory, which was empty in every trial")
        limits = [side.limit.signal for side in claim.sides if isinstance(side.limit, FromSignal)]
        self.signals = [name for name in region.plant.signals if name in bundle.signals or name in limits]
        # The network's inputs are the coordinates of a point that matter to the claim.
        self._inputs = [("state", name) for name in self.signals]
        self._inputs += [each for each in region.coordinates if each[0] != "state"]
        if len(self._inputs) > MOST_INPUTS:
            raise UnprovableError(f"the policy has more than {MOST_INPUTS} inputs")
        self._columns = np.array([region.coordinates.index(each) for each in self._inputs])
        self._levels = {at: region.levels[each] for at, each in enumerate(self._columns) if each in region.levels}

        names = {"state": bundle.signals, "previous": bundle.actions, "missing": bundle.signals}
        self._network = trace(
            bundle.actor.model, {kind: self._pick(kind, *names[kind]) for kind in bundle.actor.inputs}
        )
        # The model is given each number rounded to float32, which keeps their order.
        ends = (end[None, self._columns].astype(np.float32).astype(np.float64) for end in (region.low, region.high))
        self._whole = Range(*ends)
        with np.errstate(over="ignore", invalid="ignore"):
            if not all((each.largest < HUGE).all() for each in Relaxation(self._network.layers, self._whole).ranges):
                raise UnprovableError("the graph's numbers may overflow float32")

    def counterexample(self, budget: Budget) -> Floats | None:
        """None once it is proved that there is none."""
        found = (self._refute(peeled(self._goal(side), self._network.layers), budget) for side in self._claim.sides)
        return next((point for point in found if point is not None), None)

    def _pick(self, kind: str, *names: str) -> Linear:
        """These inputs as columns. One that cannot vary, such as the flag of a signal never imputed, is zero."""
        return Linear.of(0, np.array([[each == (kind, name) for name in names] for each in self._inputs], np.float64))

    def _goal(self, side: Side) -> Goal:
        value, limit = self._network.output.columns([self._actions.index(side.action)]), side.limit
        if isinstance(limit, FromSignal):
            # The rounding counted for this sum covers the reading's own, from float64 to float32.
            value, limit = value.plus(self._pick("state", limit.signal).scaled(-1)), 0.0
        return Goal(value if side.sign > 0 else value.negated(), side.sign * limit + side.allowance)

    def _refute(self, goal: Goal, budget: Budget) -> Floats | None:
        layers = self._network.layers[: max(goal.value.weights)]
        planes, widths = len(self._inputs) + 1, [len(self._inputs), *(layer.linear.width for layer in layers)]
        at_once = max(8, NUMBERS_AT_ONCE // (planes * max(widths)))
        work_per_box = 1000 + sum(widths) * (150 + 12 * planes) + self._network.size * (8 + planes) / 10
        work_per_round = 300_000 * len(widths) + 10 * self._network.size

        waiting, too_close = Boxes(*self._whole, np.zeros(1)), False
        while len(waiting.low):
            now, later = np.split(np.argsort(-waiting.urgency, kind="stable"), [at_once])
            budget.spend(len(now), len(now) * work_per_box + work_per_round + len(later) * 10 * planes)
            boxes = _rows(waiting, now)
            ceiling = ceiling_of(goal.value, Relaxation(layers, Range(boxes.low, boxes.high)))
            unsettled = ~(ceiling.peak <= goal.most)
            if unsettled.any() and (point := self._try(_rows(boxes, unsettled), ceiling.slopes[unsettled])) is not None:
                return point
            # Where only rounding keeps a box open, no split will help. Other boxes may still hold a counterexample.
            worth_splitting = unsettled & (ceiling.blame.max(axis=1) > 0)
            too_close |= bool((unsettled != worth_splitting).any())
            halves = self._halves(_rows(boxes, worth_splitting), _rows(ceiling, worth_splitting), goal)
            waiting = Boxes(*map(np.concatenate, zip(_rows(waiting, later), halves, strict=True)))
        if too_close:
            raise UnprovableError("the proposal comes within float32 rounding of the limit")
        return None

    def _try(self, boxes: Boxes, slopes: Floats) -> Floats | None:
        """Runs the real model in the middle of each box and at the corner where its plane peaks."""
        region = self._claim.region
        middles, corners = (boxes.low + boxes.high) / 2, np.where(slopes > 0, boxes.high, boxes.low)
        points = np.tile(region.low, (2 * len(middles), 1))
        points[:, self._columns] = np.concatenate([middles, corners])
        points = region.nearest(points)
        return confirmed(self._claim, points, self._claim.excess(points))

    def _halves(self, boxes: Boxes, ceiling: Ceiling, goal: Goal) -> Boxes:
        """Trims each box to where its plane is above the goal, and cuts what is left in two."""
        fall = np.maximum(2 * np.abs(ceiling.slopes), 1e-100)  # of the plane, from one end of an input to the other
        kept = np.minimum((ceiling.peak - goal.most)[:, None] / fall, 1)
        trimmed = (1 - kept) * (boxes.high - boxes.low)
        low, high = boxes.low + trimmed * (ceiling.slopes > 0), boxes.high - trimmed * (ceiling.slopes < 0)

        cut = np.arange(low.shape[1]) == (ceiling.blame * kept).argmax(axis=1)[:, None]
        # A flag or a category is cut between two whole numbers, and its ends move inward to its levels.
        middle, whole = (low + high) / 2, list(self._levels)
        middle[:, whole] = np.floor(middle[:, whole]) + 0.5
        low, high = np.vstack([low, np.where(cut, middle, low)]), np.vstack([np.where(cut, middle, high), high])
        for at, levels in self._levels.items():
            low[:, at] = np.append(levels, np.inf)[np.searchsorted(levels, low[:, at])]
            high[:, at] = np.append(-np.inf, levels)[np.searchsorted(levels, high[:, at], side="right")]
        possible = (low[:, whole] <= high[:, whole]).all(axis=1)
        return Boxes(np.minimum(low, high)[possible], high[possible], np.tile(ceiling.peak, 2)[possible])
