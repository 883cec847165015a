"""Fits a monitor on normal operation alone."""

from collections.abc import Mapping, Sequence

import numpy as np

from bumpless.arrays import Floats
from bumpless.control.monitor.fitting.forecast import fit_predictor
from bumpless.control.monitor.fitting.motion import per_repeat, per_step, wander
from bumpless.control.monitor.fitting.record import check_shapes, prepare
from bumpless.control.monitor.fitting.regions import fit_averages, fit_states
from bumpless.control.monitor.indicators import Indicators
from bumpless.control.monitor.parts import TREND_KEPT, Parts

TREND_MARGIN = 1.5
RAREST_VALUE = 3.0  # standard deviations: however seldom a category's value was seen, it lies no further out


def fit_parts(episodes: Sequence[Floats], signals: Sequence[str], value_counts: Mapping[str, int]) -> Parts:
    check_shapes(episodes, signals, width=sum(value_counts.get(name, 1) for name in signals))
    indicators = Indicators(signals, value_counts)
    if value_counts:
        episodes = [indicators.expand(episode) for episode in episodes if len(episode)]
    record = prepare(episodes, [signals[signal] for signal in indicators.signal_of.tolist()])

    # A category may stand still, switch at once, and stay at any value that was seen. It does not wander.
    is_number = ~indicators.is_indicator
    leeway = wander(record) * np.outer(is_number, is_number)
    farthest = np.abs(record.rows).max(axis=0) * indicators.is_indicator
    for_rare_values = np.diag(np.maximum((farthest / RAREST_VALUE) ** 2 - 1, 0))
    for_staying = np.diag((10 * farthest) ** 2)
    trends = TREND_KEPT * record.faded_sum(record.steps, TREND_KEPT)
    return Parts(
        signals=tuple(signals),
        value_counts=dict(value_counts),
        mean=record.mean,
        scale=record.scale,
        states=fit_states(record, leeway + for_rare_values),
        averages=fit_averages(record, leeway + for_staying),
        per_repeat=per_repeat(record) * is_number,
        per_step=per_step(record, leeway),
        most_trend=TREND_MARGIN * np.abs(trends).max(axis=0),
        predictor=fit_predictor(record, trends),
    )
