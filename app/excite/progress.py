"""Whether an excitation has shown enough, by local projections on its signal. Runs in a worker process.

A coin draws each hold's sign. So what a reading does after it, beyond chance, is its doing, whatever the controller
and the disturbances did meanwhile. Earlier readings and the other draws serve only to take out noise.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from bumpless.app.decisions.filters import Filter
from bumpless.app.decisions.queries import logged_inputs, scan
from bumpless.app.excite.excitations import FEWEST_HOLDS, ExcitationRun, ExcitedResponse, Progress
from bumpless.app.store import Store
from bumpless.arrays import Floats
from bumpless.plant import Plant

MOST_DECISIONS = 50_000  # the latest
HORIZONS = 6  # holds after a draw in which its response is looked for
LAGS = 2
MOST_SIGNALS = 8
Z = 2.0
PRECISION = 0.25  # eight standard errors, which no search over signals and horizons reaches by chance
SEEN = 4.0  # standard errors, from which a response is worth a forecast


def measure(url: str, store: Store, run: ExcitationRun) -> Progress:
    plant, plan = store.plant(run.plan.plant_hash), run.plan
    until = run.ended_id / 1e9 + 1 if run.ended_id else None
    wanted = Filter(plant=run.plant, device=run.device, since=run.id / 1e9 - 1, until=until)
    firsts: dict[int, Any] = {}  # the row of each hold
    count = 0
    for some in scan(url, wanted, newest_first=True, most=MOST_DECISIONS):
        excited = [row for row in some if "excited" in row.reasons and row.excitation["run"] == run.id]
        firsts |= {plan.slot(row.clock): row for row in excited}
        count += len(excited)
    if not firsts:
        return Progress(summary="no decision has had the signal yet")
    slots = sorted(firsts)
    rows = [firsts[slot] for slot in slots]
    places = np.diff(slots, prepend=slots[0]).clip(max=2).cumsum()  # one missed hold stands for a pause of any length
    readings = np.full((places[-1] + 1, len(plant.signals)), np.nan)
    signals = np.full((places[-1] + 1, len(plan.size)), np.nan)
    readings[places] = logged_inputs(plant, rows).state
    signals[places] = [[row.excitation["signal"][name] for name in plan.size] for row in rows]
    return assess(plant, list(plan.size), readings, signals, plan.hold_s).model_copy(update={"decisions": count})


def assess(plant: Plant, actions: list[str], readings: Floats, signals: Floats, hold_s: float) -> Progress:
    """A row is a hold: the readings at its start and the test signal during it, or NaN if it was missed."""
    holds = int(np.count_nonzero(~np.isnan(signals[:, 0])))
    found = list(_responses(plant, actions, readings, signals, hold_s))
    clearest = [max((each for each in found if each.action == name), key=_score, default=None) for name in actions]
    responses = [each for each in clearest if each]
    progress = Progress(holds=holds, responses=responses)
    weakest = min(responses, key=_score, default=None)
    if holds < FEWEST_HOLDS or weakest is None:
        progress.summary = f"too early to tell: {holds} holds of {hold_s:g} s, and it takes {FEWEST_HOLDS} or more"
    elif (score := _score(weakest)) >= Z / PRECISION:
        progress.enough = True
        progress.summary = "enough has been learnt: " + "; ".join(map(_in_words, responses))
    elif score >= SEEN:
        more = math.ceil(holds * ((Z / PRECISION / score) ** 2 - 1))
        progress.summary = f"not enough yet: {_in_words(weakest)}; about {more:,} more holds of {hold_s:g} s will do"
    else:
        progress.summary = (
            f"not enough yet: no response to `{weakest.action}` stands out after {holds:,} holds; "
            "it takes more time, a larger size or, for a slow plant, longer holds"
        )
    return progress


def _responses(
    plant: Plant, actions: list[str], readings: Floats, drawn: Floats, hold_s: float
) -> Iterator[ExcitedResponse]:
    others = readings[:, [plant.signals.index(name) for name in plant.exogenous[:MOST_SIGNALS]]]
    for name in (plant.controlled or plant.measured)[:MOST_SIGNALS]:
        own = readings[:, plant.signals.index(name), None]
        for horizon in range(1, HORIZONS + 1):
            at = np.arange(LAGS, len(readings) - horizon)
            draws = [drawn[at + shift] for shift in (*range(horizon), *range(-LAGS, 0))]
            past = [own[at - lag] for lag in range(LAGS + 1)]
            table = np.hstack([own[at + horizon], *draws, *past, others[at], others[at + horizon - 1]])
            for action, (gain, error) in zip(actions, _regress(table, len(actions)), strict=False):
                ends = {"low": gain - Z * error, "high": gain + Z * error}
                yield ExcitedResponse(action=action, signal=name, after_s=horizon * hold_s, gain=gain, **ends)


def _regress(table: Floats, count: int) -> list[tuple[float, float]]:
    """The first column on the others: so many slopes, with their standard errors (HC3). None from too few rows."""
    table = table[np.isfinite(table).all(axis=1)]
    if len(table) < 2 * table.shape[1]:
        return []
    table = table - table.mean(axis=0)
    scales = np.abs(table).max(axis=0) + 1e-9
    outcome, design = table[:, 0] / scales[0], table[:, 1:] / scales[1:]
    inverse = np.linalg.pinv(design, 1e-9)
    slopes, leverage = inverse @ outcome, np.einsum("ij,ji->i", design, inverse)
    left_out = (outcome - design @ slopes) / np.maximum(1 - leverage, 0.01)
    errors = np.sqrt(inverse**2 @ left_out**2) + 1e-6  # or rounding alone would pass for a response
    return list(zip(*((each * scales[0] / scales[1:])[:count].tolist() for each in (slopes, errors)), strict=True))


def _score(response: ExcitedResponse) -> float:
    """In standard errors."""
    return Z * abs(response.gain) / (response.high - response.gain)


def _in_words(response: ExcitedResponse) -> str:
    return (
        f"a unit of `{response.action}` moves `{response.signal}` by {response.gain:+.3g} "
        f"({response.low:+.3g} to {response.high:+.3g}) after {response.after_s:g} s"
    )
