"""Fits a reference. Each tolerance comes from the worst stretches of healthy operation.

Readings are autocorrelated, and a short stretch of them covers only part of their range. Calibrating on whole stretches
allows for both, with no model of either.
"""

from collections.abc import Collection, Sequence

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.drift.reference import STRETCH, Reference, RewardReference
from bumpless.drift.response import BENDS, SMALLEST_SCALE, Operation, Response, basis

LARGEST_READING = 1e38
TAIL = 0.0005  # of the readings at either end, which may be glitches
RANGE_MARGIN = 0.05  # of the range's width
CONSTANT_MARGIN = 0.01  # of a value that never varied, or this much if it is 0
MOST_STRETCHES = 1_000

MOST_ROWS, MOST_CELLS = 100_000, 8_000_000  # for the model; ranges come from all the data
PIECE = 512  # rows
FOLDS = 5
RIDGES = (1e-7, 1e-5, 1e-3, 1e-1, 1e1)  # for each row

FEWEST_STEPS = 2 * STRETCH
WORST_STRETCHES = 0.995
MARGIN = 1.5
FEW_STRETCHES = 10  # the worst of so few says little of the next, so the margin is doubled
LEAST_TOLERANCE = 0.001  # of the range's width
WILD = 4  # in tolerances: no single step counts for more, unless healthy ones did


def fit_reference(
    operations: Sequence[Operation],
    signals: tuple[str, ...],
    actions: tuple[str, ...],
    categorical: Collection[str],
    targets: Collection[str],
) -> Reference:
    def readings(name: str) -> Floats:
        """A column at a time, as the data may fill much of the memory."""
        column = signals.index(name)
        return _numbers(np.concatenate([each.states[:, column] for each in operations]))

    mean, low, high = np.array([_extent(readings(name)) for name in signals]).T
    seen = {name: np.unique(readings(name)).tolist() for name in categorical}
    response = _fit_response(
        operations, high - low, np.array([name in targets for name in signals] + [False] * len(actions))
    )
    earnings = _fit_rewards(_numbers(np.concatenate([each.rewards for each in operations])))
    return Reference(signals, actions, seen, mean, low, high, response, earnings)


def sampled_steps(operations: Sequence[Operation]) -> tuple[Floats, Floats]:
    """The causes and effects that the model is fitted on, in their order."""
    terms = 1 + 2 * (operations[0].states.shape[1] + operations[0].actions.shape[1]) + BENDS
    pieces = [piece.steps() for piece in _sample(operations, min(MOST_ROWS, MOST_CELLS // terms))]
    causes, effects = (np.concatenate(part) for part in zip(*pieces, strict=True))
    return causes, effects


def _fit_response(operations: Sequence[Operation], widths: Floats, is_target: Flags) -> Response | None:
    causes, effects = sampled_steps(operations)
    if len(causes) < FEWEST_STEPS:
        return None
    _, low, high = np.array([_extent(_numbers(column)) for column in causes.T]).T
    middle, reach, bends = (low + high) / 2, (high - low) / 2, _random_bends(causes.shape[1])
    # A target moves the plant only through the action, and must not take the credit for it.
    reach[np.tile(is_target, 2)] = LARGEST_READING
    weights, errors = regress(((causes - middle) / reach).clip(-1, 1), bends, effects.clip(-widths, widths))
    tolerance = _tolerance(np.abs(_stretch_means(errors)), widths)
    return Response(middle, reach, bends, weights, _most(errors, tolerance), tolerance)


def _fit_rewards(rewards: Floats) -> RewardReference | None:
    if len(rewards) < FEWEST_STEPS:
        return None
    mean, low, high = _extent(rewards)
    shortfalls = mean - rewards.clip(low, high)
    tolerance = _tolerance(_stretch_means(shortfalls), np.array(high - low))
    return RewardReference(mean, float(tolerance), float(_most(shortfalls, tolerance)))


def _stretch_means(rows: Floats) -> Floats:
    sums = np.cumsum(rows, axis=0)
    return (sums[STRETCH:] - sums[:-STRETCH]) / STRETCH


def _tolerance(stretches: Floats, widths: Floats) -> Floats:
    margin = MARGIN * (1 + FEW_STRETCHES * STRETCH / (len(stretches) + STRETCH))
    return np.asarray(np.maximum(margin * np.quantile(stretches, WORST_STRETCHES, axis=0), LEAST_TOLERANCE * widths))


def _most(errors: Floats, tolerance: Floats) -> Floats:
    return np.asarray(np.maximum(np.quantile(np.abs(errors), 1 - TAIL, axis=0), WILD * tolerance))


def _numbers(values: Floats) -> Floats:
    return values[np.abs(values) < LARGEST_READING]


def _extent(values: Floats) -> tuple[float, float, float]:
    """The mean, and the ends of the range with a margin."""
    if not values.size:
        return 0.0, -LARGEST_READING, LARGEST_READING
    low, high = np.quantile(values, [TAIL, 1 - TAIL], method="nearest").tolist()
    margin = RANGE_MARGIN * (high - low) or CONSTANT_MARGIN * (abs(high) or 1)
    values = values.clip(low, high)
    # A few stretches show only part of where a slow signal wanders.
    stretches = np.array_split(values, min(max(len(values) // STRETCH, 3), len(values), MOST_STRETCHES))
    margin += float(np.std([each.mean() for each in stretches])) * FEW_STRETCHES / len(stretches)
    margin = max(margin, SMALLEST_SCALE / LEAST_TOLERANCE)
    return float(values.mean()), low - margin, high + margin


def _sample(operations: Sequence[Operation], most_rows: int) -> list[Operation]:
    """Pieces from all over the data, in its order."""
    pieces = [each.rows(slice(at, at + PIECE)) for each in operations for at in range(0, len(each.states), PIECE)]
    order = np.random.default_rng(0).permutation(len(pieces))
    fitting = np.cumsum([len(pieces[index].states) for index in order]) <= most_rows
    return [pieces[index] for index in np.sort(order[fitting])]


def _random_bends(causes: int) -> Floats:
    """Each is in up to three causes, and passes through a point inside their range."""
    rng, slopes = np.random.default_rng(0), np.zeros((causes, BENDS))
    for chance in (1, 0.6, 0.3):
        slopes[rng.integers(causes, size=BENDS), range(BENDS)] += rng.normal(size=BENDS) * (rng.random(BENDS) < chance)
    through = rng.uniform(-0.8, 0.8, slopes.shape)
    return np.vstack([-(slopes * through).sum(axis=0), slopes]).round(3)


def regress(scaled: Floats, bends: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Ridge regression: its weights, and its error on each row when that row's fifth of the data was left out."""
    table = np.column_stack([np.ones(len(scaled)), basis(scaled, bends)])
    centre = targets.mean(axis=0)
    targets = targets - centre
    folds = list(zip(np.array_split(table, FOLDS), np.array_split(targets, FOLDS), strict=True))
    gram, moment = table.T @ table, table.T @ targets
    others = [(gram - rows.T @ rows, moment - rows.T @ wanted) for rows, wanted in folds]

    weights, errors = np.zeros_like(moment), np.full_like(targets, np.inf)
    for ridge in RIDGES:
        penalty = ridge * len(table) * np.eye(len(gram))
        fits = (np.linalg.solve(their_gram + penalty, their_moment) for their_gram, their_moment in others)
        tried = np.concatenate([wanted - rows @ fit for (rows, wanted), fit in zip(folds, fits, strict=True)])
        better = np.square(tried).mean(axis=0) < np.square(errors).mean(axis=0)
        weights[:, better], errors[:, better] = np.linalg.solve(gram + penalty, moment[:, better]), tried[:, better]
    weights[0] += centre
    return weights, errors
