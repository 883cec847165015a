"""Fits a monitor on normal operation alone."""

from collections.abc import Sequence

import numpy as np

from bumpless.arrays import Floats
from bumpless.control.monitor.fitting.forecast import fit_predictor
from bumpless.control.monitor.fitting.motion import per_repeat, per_step, wander
from bumpless.control.monitor.fitting.record import prepare
from bumpless.control.monitor.fitting.regions import fit_averages, fit_states
from bumpless.control.monitor.parts import TREND_KEPT, Parts

TREND_MARGIN = 1.5


def fit_parts(episodes: Sequence[Floats], signals: Sequence[str]) -> Parts:
    record = prepare(episodes, signals)
    leeway = wander(record)
    trends = TREND_KEPT * record.faded_sum(record.steps, TREND_KEPT)
    return Parts(
        signals=tuple(signals),
        mean=record.mean,
        scale=record.scale,
        states=fit_states(record, leeway),
        averages=fit_averages(record, leeway),
        per_repeat=per_repeat(record),
        per_step=per_step(record, leeway),
        most_trend=TREND_MARGIN * np.abs(trends).max(axis=0),
        predictor=fit_predictor(record, trends),
    )
