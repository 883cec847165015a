"""Fits the `features` that a config asks for on past operation: forecasts, a risk score and the monitor's score."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.bundle.actor import MAX_MEMORY_SIZE, open_session
from bumpless.bundle.builder import OPSETS, Graph
from bumpless.bundle.graph import parse_graph
from bumpless.control.envelope import may_hold
from bumpless.control.screen import Columns
from bumpless.errors import BumplessError, TooLargeError
from bumpless.plant import Plant
from bumpless.plant.limits import When, check_known
from bumpless.trainer.config import Estimated, FeaturesSection, Risk
from bumpless.trainer.encoding import Normalization, OneHot
from bumpless.trainer.logs import load_logs
from bumpless.trainer.plugins import new_estimator
from bumpless.trainer.policy.features import FeatureGraph, Features, LagWindow, Skill, add_score, fit_monitor

MOST_KEPT = MAX_MEMORY_SIZE // 4  # readings; the rest is left for a recurrent policy

FEWEST_ROWS, MOST_ROWS, MOST_CELLS = 200, 25_000, 20_000_000
FEWEST_EVENTS = 10
STRETCHES, HELD_OUT_EVERY = 25, 5  # whole stretches are held out, since a row's neighbours would give it away

# A small network by default: it is smooth, so a policy can keep a trend of `expect` through it, and quick to run.
REGRESSOR, CLASSIFIER = "sklearn.neural_network:MLPRegressor", "sklearn.neural_network:MLPClassifier"
DEFAULTS = {"hidden_layer_sizes": [32, 32], "learning_rate_init": 0.005, "alpha": 0.01, "max_iter": 200, "tol": 0.001}
TRIAL_ROWS = 200  # an estimator that cannot be exported is refused before the long fit
MOST_DISAGREEMENT = 0.05  # of the targets' spread, on average; a tree may take another branch in float32
ADVICE = (
    "Run it on the caller's side instead: add its output to the plant file as a signal, and to the logs as a column, "
    "and send it with the other readings."
)


def fit_features(
    section: FeaturesSection | None, plant: Plant, seed: int, operation: Callable[[], Sequence[Floats]]
) -> Features | None:
    """`operation` gives the states of some episodes, for a section that names no logs of its own."""
    if section is None:
        return None
    _check_names(section, plant)
    window = _window(section, plant)
    episodes = [each.states for each in load_logs(section.logs, plant, seed).episodes] if section.logs else operation()

    graph, columns, skills = Graph(), {}, []
    if section.forecast or section.risk:
        predictions = Predictions(graph, window, episodes, section.horizon, seed)
        if forecast := section.forecast:
            for name in forecast.signals:
                for steps in forecast.ahead:
                    predictions.forecast(f"{name}+{steps}", forecast, plant.signals.index(name), steps)
        if risk := section.risk:
            predictions.risk("risk", risk, partial(_holds, risk.when, plant))
        columns, skills = dict(predictions.columns), predictions.skills

    monitor = score = None
    if section.anomaly or section.anomaly_penalty:
        monitor, alone = fit_monitor(plant, episodes), Graph()
        score = FeatureGraph(alone, [add_score(alone, monitor, plant)], 1, len(plant.signals))
        if section.anomaly:
            columns["anomaly"] = add_score(graph, monitor, plant)

    table = (
        FeatureGraph(graph, [*columns.values()], len(columns), len(plant.signals), window.memory_size)
        if columns
        else None
    )
    if table:
        try:
            parse_graph(table.model)
        except TooLargeError as error:
            raise TooLargeError(f"features: {error}, which no bundle may be. Choose smaller estimators.") from None
    return Features(list(columns), table, window, skills, monitor, score, section.anomaly_penalty)


def _check_names(section: FeaturesSection, plant: Plant) -> None:
    try:
        check_known(section.reads, plant.state, "signal")
        plant.check_numbers(section.forecast.signals if section.forecast else ())
        plant.check_when(section.risk.when if section.risk else {})
    except ValueError as error:
        raise BumplessError(f"features: {error}") from None


def _window(section: FeaturesSection, plant: Plant) -> LagWindow:
    if not (section.forecast or section.risk):
        return LagWindow((), OneHot(), 0)
    read = [column for column, name in enumerate(plant.signals) if name in (section.reads or plant.signals)]
    every = OneHot.of(plant)
    pairs = [pair for pair in zip(every.columns, every.positions, strict=True) if pair[0] in read]
    numeric = tuple(column for column in read if column not in every.columns)
    window = LagWindow(numeric, OneHot(*zip(*pairs, strict=True)), section.history - 1)
    if window.memory_size > MOST_KEPT:
        raise TooLargeError(
            f"features: a device would keep {window.memory_size:,} readings, and {MOST_KEPT:,} is the most. "
            "Shorten `history`, or name fewer signals in `reads`."
        )
    return window


def _holds(when: When, plant: Plant, states: Floats) -> Flags:
    readings = Columns(states, {name: column for column, name in enumerate(plant.signals)})
    return np.asarray(may_hold(np, when, readings)[0])


class Predictions:
    """`columns` names each feature's value in the graph. No feature looks more than `horizon` steps ahead."""

    def __init__(self, graph: Graph, window: LagWindow, episodes: Sequence[Floats], horizon: int, seed: int) -> None:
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
        raw = FeatureGraph(alone, [window.add_to(alone)], window.width, self._states.shape[1], window.memory_size)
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


def fit_exported(asked: Estimated, seed: int, rows: Floats32, targets: Floats | Flags) -> bytes:
    """The model's last output is a table, whose last column is the prediction or the chance of a true target."""
    # By rank, so that the trial has both kinds of a flag.
    trial = targets.argsort()[np.linspace(0, len(rows) - 1, TRIAL_ROWS).astype(int)]
    trial[:10], trial[-10:] = trial[0], trial[-1]
    _exported(asked, seed, rows[trial], targets[trial])
    return _exported(asked, seed, rows, targets)


def _exported(asked: Estimated, seed: int, rows: Floats32, targets: Floats | Flags) -> bytes:
    from sklearn.exceptions import ConvergenceWarning  # a second to import, and most runs have no use for it

    classifies = isinstance(asked, Risk)
    name = asked.estimator or (CLASSIFIER if classifies else REGRESSOR)
    arguments = asked.estimator_args if asked.estimator else DEFAULTS | asked.estimator_args
    try:
        estimator = new_estimator(name, arguments, seed)
        # The held-out error says more than a warning about convergence does.
        with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            estimator.fit(rows, targets.astype(int) if classifies else targets)
            tried = rows[:: max(len(rows) // TRIAL_ROWS, 1)]
            expected = estimator.predict_proba(tried)[:, -1] if classifies else np.ravel(estimator.predict(tried))
    except BumplessError:
        raise
    except Exception as error:  # the user's code may raise anything
        needs = f"scikit-learn's `fit` and `{'predict_proba' if classifies else 'predict'}`"
        raise BumplessError(f"the estimator `{name}` failed: {error!r}. It needs {needs}.") from None
    try:
        return _converted(estimator, tried, expected, float(targets.std()), classifies=classifies)
    except Exception as error:  # the converters' errors share no base class
        cause = str(error).strip().split("\n")[0][:200].rstrip(".")
        raise BumplessError(f"the estimator `{name}` cannot be exported to ONNX ({cause}). {ADVICE}") from None


def _converted(estimator: Any, rows: Floats32, expected: Floats, spread: float, *, classifies: bool) -> bytes:
    from skl2onnx import to_onnx

    options = {"zipmap": False} if classifies else None
    model: bytes = to_onnx(estimator, rows[:1], options=options, target_opset=OPSETS).SerializeToString()
    given = parse_graph(model).graph.input[0].name
    found = open_session(model).run(None, {given: rows})[-1][:, -1]
    if not np.abs(found - expected).mean() <= MOST_DISAGREEMENT * spread + 1e-4:
        raise ValueError("the exported model predicts otherwise")
    return model
