"""Whether an action varies by itself. If the state always settles it, no log can show what another would have done."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from bumpless.arrays import Floats
from bumpless.trainer.logs.episodes import Episode, Transitions

BARELY = 0.1
MOST_STEPS = 4_000
FOLDS, NEIGHBOURS = 5, 3


def free_shares(episodes: Sequence[Episode], readings: Sequence[int]) -> Floats:
    """For each action, the share of its variation that the best of a few simple rules leaves unexplained."""
    steps = Transitions.of(_some(episodes))
    state, action = steps.state[:, readings], steps.action
    follows = np.flatnonzero(~steps.last[:-1]) + 1
    shares = []
    for values in action.T:
        inside = (values > values.min()) & (values < values.max())  # a saturated controller hides its rule
        moving = follows[inside[follows] & inside[follows - 1]]
        by_rule = [_left_by_neighbours(state, values)]
        if inside.mean() > 0.3:
            by_rule.append(_left_by_line(state[inside], values[inside]))
        if len(moving) > 0.3 * len(values) and np.mean(values[moving] != values[moving - 1]) > 0.5:
            # A PID's move is a line through the last few readings.
            recent = np.hstack([state[np.maximum(moving - back, 0)] for back in range(3)])
            by_rule.append(_left_by_line(recent, values[moving] - values[moving - 1]))
        shares.append(min(by_rule))
    return np.array(shares)


def _some(episodes: Sequence[Episode]) -> list[Episode]:
    """About `MOST_STEPS` steps, in pieces from all over the logs."""
    pieces = [(each, start) for each in episodes for start in range(0, len(each), 100)]
    chosen = pieces[:: sum(map(len, episodes)) // MOST_STEPS + 1]
    return [
        Episode(each.states[start : start + 101], each.actions[start : start + 100], None, False, "", "", 0)
        for each, start in chosen
    ]


def _share(errors: Floats, values: Floats) -> float:
    spread = np.abs(values - values.mean()).mean()
    return float(np.abs(errors).mean() / spread) if np.ptp(values) else 0.0


def _standard(state: Floats) -> Floats:
    return np.asarray((state - state.mean(axis=0)) / np.maximum(state.std(axis=0), 1e-300))


def _left_by_line(state: Floats, values: Floats) -> float:
    if len(values) < 5 * (state.shape[1] + 1):
        return 1.0
    inputs = np.column_stack([_standard(state), np.ones(len(state))])
    return _share(values - inputs @ np.linalg.lstsq(inputs, values)[0], values)


def _left_by_neighbours(state: Floats, values: Floats) -> float:
    """Neighbours come from other times: the step before is always near, in state and in action."""
    if len(values) < FOLDS * NEIGHBOURS:
        return float(np.ptp(values) > 0)
    state, fold = _standard(state), np.arange(len(values)) * FOLDS // len(values)
    guesses = np.empty(len(values))
    for held in (fold == each for each in range(FOLDS)):
        nearest = KDTree(state[~held]).query(state[held], NEIGHBOURS)[1]
        guesses[held] = np.median(values[~held][nearest], axis=1)
    return _share(values - guesses, values)
