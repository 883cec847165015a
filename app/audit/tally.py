"""Sums up decisions as they come."""

from collections import Counter

import numpy as np

from bumpless.app.audit.result import ActionSummary, Slope, Spread, Summary, Worst
from bumpless.app.audit.subject import Decided, Subject
from bumpless.arrays import Floats
from bumpless.control.types import SOURCES

SATURATION = 0.01  # a proposal this near a bound, as a share of the action's range, is saturated
REASON_CODES = ("missing", "invalid", "out_of_range", "imputed", "anomaly", "policy_error", "bound", "interlock")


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


class Tally:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        actions = len(subject.plant.actions)
        self._count = self._enveloped = 0
        self._sources = np.zeros(len(SOURCES), int)
        self._reasons: Counter[str] = Counter()
        self._proposed, self._sent, self._difference = (RunningSpread(actions) for _ in range(3))
        self._at_min, self._at_max = np.zeros(actions), np.zeros(actions)

    def add(self, decided: Decided) -> None:
        own, low, high = decided.own, self._subject.low, self._subject.high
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
        bundle, count = self._subject.bundle, self._count
        return Summary(
            source=dict(zip(SOURCES, self._sources / count, strict=True)),
            envelope=self._enveloped / count,
            reasons={code: found / count for code, found in self._reasons.most_common()},
            outside_training=self._reasons["anomaly"] / count if bundle and bundle.monitor else None,
            actions={name: self._action(column) for column, name in enumerate(self._subject.plant.actions)},
            slopes=slopes,
            worst=worst,
        )

    def _action(self, column: int) -> ActionSummary:
        return ActionSummary(
            proposed=self._proposed.of(column),
            sent=self._sent.of(column),
            at_min=self._at_min[column] / self._count,
            at_max=self._at_max[column] / self._count,
            difference=self._difference.of(column) if self._subject.against else None,
        )
