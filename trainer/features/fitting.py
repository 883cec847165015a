"""From past operation to the features that a config asks for."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.bundle.actor import MAX_MEMORY_SIZE
from bumpless.bundle.graph import parse_graph
from bumpless.control.envelope import may_hold
from bumpless.control.screen import Columns
from bumpless.errors import BumplessError, TooLargeError
from bumpless.plant import Plant
from bumpless.plant.limits import When, check_known
from bumpless.trainer.features.anomaly import add_score
from bumpless.trainer.features.model import Features, Table
from bumpless.trainer.features.predictions import Predictions
from bumpless.trainer.features.section import FeaturesSection
from bumpless.trainer.features.window import Window
from bumpless.trainer.graph import Graph
from bumpless.trainer.logs import load_logs
from bumpless.trainer.onehot import OneHot
from bumpless.trainer.survey import fit_monitor

MOST_KEPT = MAX_MEMORY_SIZE // 4  # readings; the rest is left for a recurrent policy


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
        score = Table(alone, [add_score(alone, monitor, plant)], 1, len(plant.signals))
        if section.anomaly:
            columns["anomaly"] = add_score(graph, monitor, plant)

    table = Table(graph, [*columns.values()], len(columns), len(plant.signals), window.memory_size) if columns else None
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


def _window(section: FeaturesSection, plant: Plant) -> Window:
    if not (section.forecast or section.risk):
        return Window((), OneHot(), 0)
    read = [column for column, name in enumerate(plant.signals) if name in (section.reads or plant.signals)]
    every = OneHot.of(plant)
    pairs = [pair for pair in zip(every.columns, every.positions, strict=True) if pair[0] in read]
    numeric = tuple(column for column in read if column not in every.columns)
    window = Window(numeric, OneHot(*zip(*pairs, strict=True)), section.history - 1)
    if window.memory_size > MOST_KEPT:
        raise TooLargeError(
            f"features: a device would keep {window.memory_size:,} readings, and {MOST_KEPT:,} is the most. "
            "Shorten `history`, or name fewer signals in `reads`."
        )
    return window


def _holds(when: When, plant: Plant, states: Floats) -> Flags:
    readings = Columns(states, {name: column for column, name in enumerate(plant.signals)})
    return np.asarray(may_hold(np, when, readings)[0])
