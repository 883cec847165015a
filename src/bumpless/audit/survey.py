"""Decides every state of a plan, and sums up: who acts, the steepest slopes and the worst states."""

import heapq
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from bumpless.arrays import Floats
from bumpless.audit.result import ActionSummary, Audit, Finding, Grid, Point, Slope, Spread, Summary, Worst
from bumpless.audit.states import Plan, most_listed, shown_state, signal_range, state_chunks
from bumpless.audit.target import FALLBACK, AuditTarget, Decided, as_grid, points
from bumpless.control.types import SOURCES, Source
from bumpless.errors import TooLargeError, listed
from bumpless.plant.schema import Pid

THREADS = 2
MAX_WORK = 5e12  # states times the bytes of the models: about half a minute

SATURATION = 0.01  # a proposal this near a bound, as a share of the action's range, is saturated
ASIDE_CODES = ("missing", "invalid", "out_of_range", "imputed", "anomaly", "policy_error", "idle")
REASON_CODES = (*ASIDE_CODES, "bound", "interlock", "correction_limit")

STEEPEST_KEPT = 20
STEP = 0.01  # of the signal's range, unless an axis has steps of its own
FINEST_STEP = 1e-4  # any finer would measure float32 rounding
MOST_TRIALS = 65_536  # each state is tried once more for each signal

WORST_KEPT = 10


def survey(target: AuditTarget, plan: Plan, findings: list[Finding], *, rows: bool = True) -> Audit:
    """With `rows`, every decision is listed, unless there are too many."""
    plant, notes = target.plant, list(_notes(target, plan))
    if rows and plan.count > most_listed(plant):
        rows = False
        notes.append(f"The states are summarized but not listed: at most {most_listed(plant):,} can be.")

    tally, slopes, worst, chunks = SurveyTotals(target), Slopes(target, plan), WorstStates(target), []
    for decided in _decide_all(target, plan):
        for observer in (tally, slopes, worst):
            observer.add(decided)
        if rows:
            chunks.append(decided)
    if slopes.probed < plan.count:
        notes.append(f"Slopes are measured from {slopes.probed:,} of the states, chosen at random.")

    return Audit(
        plant=plant.plant,
        version=target.bundle.version if target.bundle else None,
        against=target.against_name,
        count=plan.count,
        layout=plan.layout,
        notes=notes,
        summary=tally.summary(slopes.steepest(), worst.found()),
        expect=findings,
        grid=as_grid(plant, chunks) if rows else None,
    )


def list_decisions(target: AuditTarget, plan: Plan) -> Grid:
    """The rows alone, with no summary."""
    return as_grid(target.plant, list(_decide_all(target, plan)))


def _decide_all(target: AuditTarget, plan: Plan) -> Iterator[Decided]:
    model_bytes = sum(len(each.actor.model) for each in target.bundles)
    if plan.count * model_bytes > MAX_WORK:
        raise TooLargeError(f"a model of this size can be audited in at most {int(MAX_WORK / model_bytes):,} states")
    # ONNX Runtime and NumPy let go of the interpreter while they work. Only a few chunks are ever held.
    under_way: deque[Future[Decided]] = deque()
    with ThreadPoolExecutor(THREADS) as pool:
        for states in state_chunks(target.plant, plan, target.rows_at_once):
            under_way.append(pool.submit(target.decide, states))
            if len(under_way) > THREADS:
                yield under_way.popleft().result()
        yield from (future.result() for future in under_way)


def _notes(target: AuditTarget, plan: Plan) -> Iterator[str]:
    plant, bundle = target.plant, target.bundle
    yield "Each state is decided as a device's first: no rate limit applies, and a fallback starts afresh."
    if plan.layout.focused:
        how = "the axes are narrowed to" if plan.states is None else "most of these states are drawn from"
        yield f"The policy acts in under half of the signals' whole ranges, so {how} where it does."
    if bundle is None:
        yield "The plant has no version, so the proposals are the fallback's."
    elif bundle.monitor is None:
        yield f"`{bundle.version}` has no monitor, so states outside its training data cannot be marked."
    for each in target.bundles:
        if each.actor.memory_size:
            yield f"`{each.version}` has memory. It is empty in every state here; after a history it may act otherwise."
        if "previous" in each.actor.inputs:
            yield f"`{each.version}` reads its previous action, which here is each action's `safe` value."
    if bundle and (unread := [name for name in plant.signals if name not in bundle.signals]):
        yield f"`{bundle.version}` does not read {listed(unread)}."
    if target.needs_base and any(isinstance(each, Pid) for each in plant.fallback.values()):
        yield "A correction is shown on top of a PID at its bias. Once that has integrated, the whole action differs."
    if (external := plant.external) and target.needs_base:
        yield f"The `baseline` of {listed(external)} is here the middle of its range. Expectations try every one."
    elif external:
        whose = "The comparison is with" if target.against == FALLBACK else "Where the fallback acts, this shows"
        yield f"The fallback of {listed(external)} is external and has no value here. {whose} `safe`."
    if guessed := [axis.signal for axis in plan.layout.axes if signal_range(plant, {}, axis.signal).guessed]:
        yield f"The plant file leaves the range of {listed(guessed)} open, so readings may lie beyond the axes."


class RunningSpread:
    """Of each column, passing over NaN."""

    def __init__(self, columns: int) -> None:
        self._min, self._max = np.full(columns, np.nan), np.full(columns, np.nan)
        self._sum, self._count = np.zeros(columns), np.zeros(columns)

    def add(self, values: Floats) -> None:
        columns = np.ascontiguousarray(values.T)  # several times quicker to reduce
        self._min = np.fmin(self._min, np.fmin.reduce(columns, axis=1))
        self._max = np.fmax(self._max, np.fmax.reduce(columns, axis=1))
        self._sum += np.nansum(columns, axis=1)
        self._count += np.isfinite(columns).sum(axis=1)

    def of(self, column: int) -> Spread:
        if not self._count[column]:
            return Spread(min=None, mean=None, max=None)
        return Spread(min=self._min[column], mean=self._sum[column] / self._count[column], max=self._max[column])


class SurveyTotals:
    def __init__(self, target: AuditTarget) -> None:
        self._target = target
        actions = len(target.plant.actions)
        self._count = self._enveloped = 0
        self._sources = np.zeros(len(SOURCES), int)
        self._reasons: Counter[str] = Counter()
        self._proposed, self._sent, self._difference = (RunningSpread(actions) for _ in range(3))
        self._at_min, self._at_max = np.zeros(actions), np.zeros(actions)

    def add(self, decided: Decided) -> None:
        own, low, high = decided.own, self._target.low, self._target.high
        self._count += len(decided.states)
        self._enveloped += int(decided.enveloped.any(axis=1).sum())
        self._sources += np.bincount(own.source, minlength=len(SOURCES))
        self._reasons += Counter({code: int(own.reasons.any_of(code).sum()) for code in REASON_CODES})
        self._proposed.add(own.proposed)
        self._sent.add(own.action)
        self._at_min += (own.proposed <= low + SATURATION * (high - low)).sum(axis=0)
        self._at_max += (own.proposed >= high - SATURATION * (high - low)).sum(axis=0)
        if decided.against:
            self._difference.add(np.abs(own.action - decided.against.action))

    def summary(self, slopes: list[Slope], worst: Worst) -> Summary:
        bundle, count = self._target.bundle, self._count
        return Summary(
            source=dict(zip(SOURCES, self._sources / count, strict=True)),
            envelope=self._enveloped / count,
            reasons={code: found / count for code, found in self._reasons.most_common()},
            outside_training=self._reasons["anomaly"] / count if bundle and bundle.monitor else None,
            actions={name: self._action(column) for column, name in enumerate(self._target.plant.actions)},
            slopes=slopes,
            worst=worst,
        )

    def _action(self, column: int) -> ActionSummary:
        return ActionSummary(
            proposed=self._proposed.of(column),
            sent=self._sent.of(column),
            at_min=self._at_min[column] / self._count,
            at_max=self._at_max[column] / self._count,
            difference=self._difference.of(column) if self._target.against else None,
        )


class Slopes:
    """Measured from every state of a small audit, and from a random choice of the states of a large one."""

    def __init__(self, target: AuditTarget, plan: Plan) -> None:
        self._target = target
        self._signals = target.bundle.signals if target.bundle else target.plant.signals
        self._axes = {axis.signal: axis for axis in plan.layout.axes}
        self.probed = min(plan.count, MOST_TRIALS // len(self._signals))
        self._chosen = np.zeros(plan.count, bool)
        self._chosen[np.random.default_rng(0).choice(plan.count, self.probed, replace=False)] = True
        self._states: list[Floats] = []
        self._proposed: list[Floats] = []

    def add(self, decided: Decided) -> None:
        chosen, self._chosen = np.split(self._chosen, [len(decided.states)])
        self._states.append(decided.states[chosen])
        self._proposed.append(decided.own.proposed[chosen])

    def steepest(self) -> list[Slope]:
        states, proposed = np.concatenate(self._states), np.concatenate(self._proposed)
        slopes = (slope for signal in self._signals for slope in self._along(signal, states, proposed))
        return heapq.nlargest(STEEPEST_KEPT, slopes, key=lambda slope: abs(slope.relative))

    def _along(self, signal: str, states: Floats, proposed: Floats) -> Iterator[Slope]:
        """The steepest slope of each action."""
        target, plant, axis = self._target, self._target.plant, self._axes.get(signal)
        low, high, _ = signal_range(plant, target.examples, signal)
        if low == high or signal in plant.categories:
            return
        step = (axis.high - axis.low) / (axis.count - 1) if axis and axis.count else STEP * (high - low)
        step = max(step, FINEST_STEP * (high - low))
        column, end = plant.signals.index(signal), min(axis.high, high) if axis else high
        steps = np.where(states[:, column] + step <= end, step, -step)
        moved = states.copy()
        moved[:, column] += steps
        slopes = np.nan_to_num((target.propose(moved) - proposed) / steps[:, None])

        rows = np.abs(slopes).argmax(axis=0)
        steepest = slopes[rows, np.arange(len(rows))]
        relative = steepest * (high - low) / (target.high - target.low)
        for action in np.argsort(-np.abs(relative))[:STEEPEST_KEPT]:
            if steepest[action]:
                yield Slope(
                    action=plant.actions[action],
                    signal=signal,
                    slope=steepest[action],
                    relative=relative[action],
                    state=shown_state(plant, states[rows[action]]),
                    step=steps[rows[action]],
                )


class Ranking:
    """The states with the highest scores above zero. Of equals, the earliest."""

    def __init__(self, target: AuditTarget) -> None:
        self._target = target
        self._scores, self._states = np.empty(0), np.empty((0, len(target.plant.signals)))

    def add(self, states: Floats, scores: Floats) -> None:
        contenders = scores > (self._scores[-1] if len(self._scores) == WORST_KEPT else 0)
        scores = np.concatenate([self._scores, scores[contenders]])
        kept = np.argsort(-scores, kind="stable")[:WORST_KEPT]
        self._scores, self._states = scores[kept], np.concatenate([self._states, states[contenders]])[kept]

    def points(self) -> list[Point]:
        if not len(self._scores):
            return []
        return points(as_grid(self._target.plant, [self._target.decide(self._states)]), self._scores.tolist())


class WorstStates:
    def __init__(self, target: AuditTarget) -> None:
        self._low, self._high = target.low, target.high
        self._rankings = {kind: Ranking(target) for kind in Worst.model_fields}

    def add(self, decided: Decided) -> None:
        own, other = decided.own, decided.against
        # A PID asks for far more than the bounds as a matter of course, and would crowd out all else.
        wanted = np.where((own.source == Source.POLICY)[:, None], own.proposed, own.wanted)
        has_no_base = (own.source == Source.POLICY)[:, None] & (own.base is None)
        wanted = np.where(has_no_base, wanted, wanted.clip(self._low, self._high))
        scores = {
            "envelope": self._largest_share(np.where(decided.enveloped, own.action - wanted, 0)),
            "anomaly": np.where(own.anomaly > 1, own.anomaly, 0),
        }
        if other:
            scores["difference"] = self._largest_share(own.action - other.action)
            scores["proposal_difference"] = self._largest_share(own.proposed - other.proposed)
        for kind, score in scores.items():
            self._rankings[kind].add(decided.states, score)

    def found(self) -> Worst:
        return Worst(**{kind: ranking.points() for kind, ranking in self._rankings.items()})

    def _largest_share(self, gaps: Floats) -> Floats:
        largest: Floats = np.fmax.reduce(np.abs(gaps) / (self._high - self._low), axis=1)
        return largest
