"""Splits a region until the bounds settle every box, the real model breaks the claim, or the work runs out."""

import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bumpless.arrays import Floats
from bumpless.audit.claims import Base, LimitClaim, Region, Side, confirmed
from bumpless.audit.proof.bounds import Ceiling, Relaxation, ValueBounds, ceiling_of
from bumpless.audit.proof.network import HUGE, Clamp, Layer, Linear, UnprovableError
from bumpless.audit.proof.trace import Network, trace
from bumpless.bundle import Bundle
from bumpless.plant.limits import Condition, FromSignal
from bumpless.plant.schema import Constant, FallbackSpec, Pid, Rules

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
    """Raises `UnprovableError` where it can give neither a proof nor a counterexample.

    `signals` are those whose ranges the proof has rested on.
    """

    def __init__(self, claim: LimitClaim, bundle: Bundle) -> None:
        self._claim, self._bundle, self._region = claim, bundle, claim.region
        region, plant = claim.region, claim.region.plant
        corrected = region.base.actions if region.base else []
        self.signals = {side.limit.signal for side in claim.sides if isinstance(side.limit, FromSignal)}
        self.signals.update(*(_signals_read(plant.fallback[name]) for name in corrected))
        # The network's inputs are the coordinates of a point that matter to the claim.
        read = self.signals.union(bundle.signals)
        self._columns = [at for at, (kind, name) in enumerate(region.coordinates) if kind != "state" or name in read]
        self._levels = {at: region.levels[each] for at, each in enumerate(self._columns) if each in region.levels}
        ends = {region.coordinates[at]: (region.low[at], region.high[at]) for at in self._columns}
        # Rules jump from value to value, so their output counts as one more input, anywhere between those.
        for name in corrected:
            if isinstance(fallback := plant.fallback[name], Rules):
                ends["fallback", name] = _values_set(fallback, region)
        self._inputs = list(ends)
        # The model is given each number rounded to float32, which keeps their order.
        self._whole = ValueBounds(*np.array(list(ends.values()), np.float32).astype(np.float64).T[:, None])
        self._base_layers = [self._base_layer(region.base)] if region.base else []

    def counterexample(self, budget: Budget) -> Floats | None:
        """None once it is proved that there is none."""
        for side in self._claim.sides:
            for goal in self._goals(side):
                if (point := self._refute(peeled(goal, self._network.layers), budget)) is not None:
                    return point
        return None

    @cached_property
    def _network(self) -> Network:
        bundle = self._bundle
        if bundle.actor.memory_size:
            raise UnprovableError("the policy has memory, which was empty in every trial")
        if len(self._inputs) > MOST_INPUTS:
            raise UnprovableError(f"the policy has more than {MOST_INPUTS} inputs")
        self.signals.update(bundle.signals)
        names = {"state": bundle.signals, "previous": bundle.actions, "missing": bundle.signals}
        given = {
            kind: self._base(*bundle.actions) if kind == "fallback" else self._pick(kind, *names[kind])
            for kind in bundle.actor.inputs
        }
        network = trace(bundle.actor.model, given, self._base_layers)
        with np.errstate(over="ignore", invalid="ignore"):
            if not all((each.largest < HUGE).all() for each in Relaxation(network.layers, self._whole).ranges):
                raise UnprovableError("the graph's numbers may overflow float32")
        return network

    def _pick(self, kind: str, *names: str) -> Linear:
        """These inputs as columns. One that cannot vary, such as the flag of a signal never imputed, is zero."""
        return Linear.of(0, np.array([[each == (kind, name) for name in names] for each in self._inputs], np.float64))

    def _base_layer(self, base: Base) -> Layer:
        """What `Base.at` works out."""
        plant = self._region.plant
        gains, offsets = np.zeros((len(plant.signals), len(plant.actions))), np.zeros(len(plant.actions))
        for column, (name, action) in enumerate(plant.action.items()):
            match plant.fallback[name]:
                case Constant(constant=value):
                    offsets[column] = value
                case Pid(pid=pid):
                    gain = pid.kp + pid.ki * min(plant.period_s, plant.validity_s)  # its first step integrates too
                    offsets[column] = action.safe if pid.bias is None else pid.bias
                    gains[plant.signals.index(pid.measure), column] -= gain
                    if isinstance(pid.target, str):
                        gains[plant.signals.index(pid.target), column] += gain
                    else:
                        offsets[column] += gain * pid.target
        output = self._pick("state", *plant.signals).times(gains).plus(Linear.constant(offsets))
        return Layer(output.plus(self._pick("fallback", *plant.actions)), Clamp(base.lowest, base.highest))

    def _base(self, *actions: str) -> Linear:
        """Scaling by one counts the rounding to float32."""
        everything = self._region.plant.actions
        return Linear.of(1, np.eye(len(everything))).columns([everything.index(name) for name in actions]).scaled(1.0)

    def _goals(self, side: Side) -> Iterator[Goal]:
        """If they all hold, so does that side."""
        plant, base = self._region.plant, self._region.base
        if base and side.action in base.actions:
            action, size = plant.action[side.action], base.sizes[plant.actions.index(side.action)]
            near, far = (action.min, action.max)[:: side.sign]
            own, nothing = self._base(side.action), self._pick("none", side.action)
            # The whole action goes no further than the bound, nor than the largest correction, whatever the network.
            furthest = [_shifted(nothing, far)] + ([_shifted(own, side.sign * size)] if size < np.inf else [])
            if self._is_plain(side, _shifted(nothing, near)) and any(self._is_plain(side, each) for each in furthest):
                return
            # Those same limits may hold it back on the wrong side.
            if not self._is_plain(side, _shifted(nothing, near)):
                yield self._goal(side, _shifted(nothing, near))
            if size < np.inf:
                yield self._goal(side, _shifted(own, -side.sign * size))
        yield self._goal(side, self._network.output.columns([self._bundle.actions.index(side.action)]))

    def _goal(self, side: Side, value: Linear) -> Goal:
        limit = side.limit
        if isinstance(limit, FromSignal):
            # The rounding counted for this sum covers the reading's own, from float64 to float32.
            value, limit = value.plus(self._pick("state", limit.signal).scaled(-1)), 0.0
        return Goal(value if side.sign > 0 else value.negated(), side.sign * limit + side.allowance)

    def _is_plain(self, side: Side, value: Linear) -> bool:
        """Whether one bound over the whole region shows that `value`, which needs no network, keeps to that side."""
        goal = peeled(self._goal(side, value), self._base_layers)
        relaxation = Relaxation(self._base_layers[: max(goal.value.weights)], self._whole)
        return bool(ceiling_of(goal.value, relaxation).peak[0] <= goal.most)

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
            ceiling = ceiling_of(goal.value, Relaxation(layers, ValueBounds(boxes.low, boxes.high)))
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
        region = self._region
        middles, corners = (boxes.low + boxes.high) / 2, np.where(slopes > 0, boxes.high, boxes.low)
        points = np.tile(region.low, (2 * len(middles), 1))
        points[:, self._columns] = np.concatenate([middles, corners])[:, : len(self._columns)]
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


def _shifted(value: Linear, by: float) -> Linear:
    return value.plus(Linear.constant(np.array([by])))


def _signals_read(fallback: FallbackSpec) -> list[str]:
    if isinstance(fallback, Pid):
        return [each for each in (fallback.pid.measure, fallback.pid.target) if isinstance(each, str)]
    return [name for rule in fallback.rules for name in rule.when] if isinstance(fallback, Rules) else []


def _values_set(fallback: Rules, region: Region) -> tuple[float, float]:
    """The least and the most that the rules may set in the region."""

    def holds(name: str, condition: Condition) -> tuple[bool, bool]:
        """Somewhere, and everywhere."""
        column = region.plant.signals.index(name)
        if condition.among:
            named = np.isin(region.levels[column], condition.positions)
            return bool(named.any()), bool(named.all())
        (above, below), low, high = condition.range, region.low[column], region.high[column]
        return high > above and low < below, low > above and high < below

    values = []
    for rule in fallback.rules:
        held = [holds(name, condition) for name, condition in rule.when.items()]
        if all(somewhere for somewhere, _ in held):
            values.append(rule.set)
        if all(everywhere for _, everywhere in held):
            break
    return min(values), max(values)
