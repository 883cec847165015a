"""Keeps the states that a reviewer should look at first."""

import numpy as np

from bumpless.app.audit.listing import as_grid, points
from bumpless.app.audit.result import Point, Worst
from bumpless.app.audit.subject import Decided, Subject
from bumpless.arrays import Floats
from bumpless.control.types import Source

KEPT = 10


class Ranking:
    """The states with the highest scores above zero. Of equals, the earliest."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._scores, self._states = np.empty(0), np.empty((0, len(subject.plant.signals)))

    def add(self, states: Floats, scores: Floats) -> None:
        contenders = scores > (self._scores[-1] if len(self._scores) == KEPT else 0)
        scores = np.concatenate([self._scores, scores[contenders]])
        kept = np.argsort(-scores, kind="stable")[:KEPT]
        self._scores, self._states = scores[kept], np.concatenate([self._states, states[contenders]])[kept]

    def points(self) -> list[Point]:
        if not len(self._scores):
            return []
        return points(as_grid(self._subject.plant, [self._subject.decide(self._states)]), self._scores.tolist())


class WorstStates:
    def __init__(self, subject: Subject) -> None:
        self._low, self._high = subject.low, subject.high
        self._rankings = {kind: Ranking(subject) for kind in Worst.model_fields}

    def add(self, decided: Decided) -> None:
        own, other = decided.own, decided.against
        # A PID asks for far more than the bounds as a matter of course, and would crowd out all else.
        wanted = np.where((own.source == Source.POLICY)[:, None], own.wanted, own.wanted.clip(self._low, self._high))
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
