"""Fits forecasts and a risk score on windows of past readings, and adds them to a graph."""

from collections.abc import Callable, Sequence

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.bundle.actor import open_session
from bumpless.errors import BumplessError
from bumpless.trainer.features.model import Skill, Table
from bumpless.trainer.features.section import Estimated, Risk
from bumpless.trainer.features.window import Window
from bumpless.trainer.graph import Graph
from bumpless.trainer.scaling import Normalization

FEWEST_ROWS, MOST_ROWS, MOST_CELLS = 200, 25_000, 20_000_000
FEWEST_EVENTS = 10
STRETCHES, HELD_OUT_EVERY = 25, 5  # whole stretches are held out, since a row's neighbours would give it away


class Predictions:
    """`columns` names each feature's value in the graph. No feature looks more than `horizon` steps ahead."""

    def __init__(self, graph: Graph, window: Window, episodes: Sequence[Floats], horizon: int, seed: int) -> None:
        self._graph, self._seed, self._states = graph, seed, np.concatenate(episodes)
        self.columns: dict[str, str] = {}
        self.skills: list[Skill] = []

        lengths = np.array([len(episode) for episode in episodes])
        ends = lengths.cumsum()
        rows = np.flatnonzero(np.arange(ends[-1]) + horizon < ends.repeat(lengths))
        if len(rows) < FEWEST_ROWS:
            raise BumplessError(
                f"features: {len(rows):,} readings have {horizon} more after them in their episode, "
                f"and a model needs {FEWEST_ROWS}"
            )
        most = min(len(rows), MOST_ROWS, MOST_CELLS // window.width)
        self._rows = rows = np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))
        self._held_out = np.arange(most) * STRETCHES // most % HELD_OUT_EVERY == HELD_OUT_EVERY - 1

        # The estimators are fitted on rows from the graph itself.
        alone = Graph()
        raw = Table(alone, [window.add_to(alone)], window.width, self._states.shape[1], window.memory_size)
        memory = window.memory_at(self._states, rows, (ends - lengths)[ends.searchsorted(rows, "right")])
        table, _ = raw(self._states[rows], memory)
        normalize = Normalization.of(table.mean(axis=0, dtype=np.float64), table.std(axis=0, dtype=np.float64))
        self._table, self._row = normalize(table), normalize.add_to(graph, window.add_to(graph))

    def forecast(self, feature: str, asked: Estimated, column: int, steps: int) -> None:
        """The estimator learns the change from now, in units of its spread."""
        change = self._states[self._rows + steps, column] - self._states[self._rows, column]
        graph, spread = self._graph, float(change.std()) or 1.0
        standard, errors = self._fit(feature, asked, change / spread)
        graph.add(f"{standard}.change", "Mul", standard, spread)
        now = graph.columns(f"{standard}.now", "state", [column])
        self.columns[feature] = graph.add(f"{standard}.level", "Add", now, f"{standard}.change")
        self.skills.append(Skill(feature, spread * _rms(errors), "no change", _rms(change[self._held_out])))

    def risk(self, feature: str, asked: Risk, holds: Callable[[Floats], Flags]) -> None:
        so_far = holds(self._states).cumsum()
        comes = so_far[self._rows + asked.within] > so_far[self._rows]
        fitted = comes[~self._held_out]
        if min(fitted.sum(), (~fitted).sum()) < FEWEST_EVENTS:
            raise BumplessError(
                f"features: the risk's `when` follows {fitted.sum():,} of {len(fitted):,} readings. "
                f"A model needs {FEWEST_EVENTS} that it follows and {FEWEST_EVENTS} that it does not."
            )
        self.columns[feature], errors = self._fit(feature, asked, comes)
        self.skills.append(Skill(feature, _rms(errors), "its usual rate", _rms(comes[self._held_out] - fitted.mean())))

    def _fit(self, feature: str, asked: Estimated, targets: Floats | Flags) -> tuple[str, Floats]:
        """The prediction's name in the graph, and its errors on the held-out rows."""
        from bumpless.trainer.features.estimating import fit_exported  # scikit-learn takes a second to import

        try:
            model = fit_exported(asked, self._seed, self._table[~self._held_out], targets[~self._held_out])
        except BumplessError as error:
            raise BumplessError(f"features: for `{feature}`, {error}") from None
        session = open_session(model)
        predicted = session.run(None, {session.get_inputs()[0].name: self._table[self._held_out]})[-1][:, -1]
        name = f"estimator_{len(self.skills)}"
        outputs = self._graph.include(name, model, self._row)
        return self._graph.columns(name, outputs[-1], [-1]), predicted - targets[self._held_out]


def _rms(errors: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))
