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
from bumpless.audit.words import bearing_on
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

    tally, slopes, worst, chunks = SurveyTotals(target), Slopes(target, plan), WorstStates(target, plan), []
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
        yield "No version is audited, so the proposals are the fallback's."
    elif bundle.monitor is None:
        yield f"`{bundle.version}` has no monitor, so states outside its training data cannot be marked."
    for each in target.bundles:
        if each.actor.memory_size:
            yield f"`{each.version}` has memory. It is empty in every state here; after a history it may act otherwise."
        if "previous" in each.actor.inputs:
            stand_in = "" if each.actor.max_correction is None else "its PID's bias, else "
            yield f"`{each.version}` reads its previous action. A new device has none, so it gets {stand_in}`safe`."
    if bundle and (unread := [name for name in plant.signals if name not in bundle.signals]):
        yield f"`{bundle.version}` does not read {listed(unread)}."
    if target.needs_base and any(isinstance(each, Pid) for each in plant.fallback.values()):
        yield "A correction is shown on top of a PID at its bias. Once that has integrated, the whole action differs."
    if (external := plant.external) and target.needs_base:
        yield f"The `baseline` of {listed(external)} is here the middle of its range. Expectations try every one."
    elif external:
        whose = "The comparison is with" if target.against == FALLBACK else "Where the fallback acts, this shows"
        yield f"The fallback of {listed(external)} is external and has no value here. {whose} `safe`."
    if any(alarm.then != "notify" for alarm in plant.alarms):
        yield "No alarm is raised here. In service, one that lasts long enough takes the device from the policy."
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
        self._proposed, self._sent, self._correction, self._difference = (RunningSpread(actions) for _ in range(4))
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
        if own.base is not None:
            self._correction.add(own.proposed - own.base.astype(np.float32))  # as the model was given it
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
            correction=self._correction.of(column) if self._target.has_base else None,
            at_min=self._at_min[column] / self._count,
            at_max=self._at_max[column] / self._count,
            difference=self._difference.of(column) if self._target.against else None,
        )


class Slopes:
    """Measured from every state of a small audit, and from a random choice of the states of a large one."""

    def __init__(self, target: AuditTarget, plan: Plan) -> None:
        self._target, self._varying = target, _varying(target, plan)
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
                others = bearing_on(plant, {plant.actions[action]: 1}, [], self._varying)
                yield Slope(
                    action=plant.actions[action],
                    signal=signal,
                    slope=steepest[action],
                    relative=relative[action],
                    state=shown_state(plant, states[rows[action]]),
                    step=steps[rows[action]],
                    leading=[signal, *(name for name in others if name != signal)],
                )


class Ranking:
    """The states with the highest scores above zero. Of equals, the earliest."""

    def __init__(self, signals: int) -> None:
        self.scores, self.states = np.empty(0), np.empty((0, signals))

    def add(self, states: Floats, scores: Floats) -> None:
        contenders = scores > (self.scores[-1] if len(self.scores) == WORST_KEPT else 0)
        scores = np.concatenate([self.scores, scores[contenders]])
        kept = np.argsort(-scores, kind="stable")[:WORST_KEPT]
        self.scores, self.states = scores[kept], np.concatenate([self.states, states[contenders]])[kept]


class WorstStates:
    def __init__(self, target: AuditTarget, plan: Plan) -> None:
        self._target, self._varying = target, _varying(target, plan)
        self._rankings = {kind: Ranking(len(target.plant.signals)) for kind in Worst.model_fields}

    def add(self, decided: Decided) -> None:
        self._rankings["anomaly"].add(decided.states, np.where(decided.own.anomaly > 1, decided.own.anomaly, 0))
        for kind, gaps in self._gaps(decided).items():
            self._rankings[kind].add(decided.states, np.fmax.reduce(gaps, axis=1))

    def found(self) -> Worst:
        return Worst(**{kind: self._points(kind) if len(each.scores) else [] for kind, each in self._rankings.items()})

    def _gaps(self, decided: Decided) -> dict[str, Floats]:
        """For each ranking but that by anomaly, how far each action is off, as a share of its range."""
        own, other, low, high = decided.own, decided.against, self._target.low, self._target.high
        # A PID asks for far more than the bounds as a matter of course, and would crowd out all else.
        wanted = np.where((own.source == Source.POLICY)[:, None], own.proposed, own.wanted)
        has_no_base = (own.source == Source.POLICY)[:, None] & (own.base is None)
        wanted = np.where(has_no_base, wanted, wanted.clip(low, high))
        gaps = {"envelope": np.where(decided.enveloped, own.action - wanted, 0)}
        if other:
            gaps |= {"difference": own.action - other.action, "proposal_difference": own.proposed - other.proposed}
        return {kind: np.abs(gap) / (high - low) for kind, gap in gaps.items()}

    def _points(self, kind: str) -> list[Point]:
        plant, ranking = self._target.plant, self._rankings[kind]
        decided = self._target.decide(ranking.states)
        grid, gaps = as_grid(plant, [decided]), self._gaps(decided)
        leading = [
            bearing_on(plant, dict(zip(plant.actions, row, strict=True)), reasons, self._varying)
            for row, reasons in zip(gaps.get(kind, gaps.get("difference", gaps["envelope"])), grid.reasons, strict=True)
        ]
        return points(grid, ranking.scores.tolist(), leading)


def _varying(target: AuditTarget, plan: Plan) -> list[str]:
    return [name for name in target.plant.signals if name not in plan.layout.fixed]
