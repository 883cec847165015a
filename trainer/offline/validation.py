"""Holds the simulator against logs that it has not seen, and against simpler models."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from bumpless.arrays import Floats, Indices
from bumpless.errors import BumplessError
from bumpless.trainer.encoding import inverse_spread
from bumpless.trainer.offline.dynamics import REWARD, Dynamics, Ensemble
from bumpless.trainer.offline.experience import Experience, remaining

SIMULATOR, LINEAR, NO_CHANGE, BLIND = MODELS = "simulator", "linear", "no change", "blind to the action"
STARTS, SHORT_RUN = 500, 5
EXACT = 0.01  # of an output's spread: smaller errors count as this
CLEARLY_LESS = 0.9
NUDGE = 0.05  # of an action's range, either way
NEGLIGIBLE = 0.02  # of an output's spread, for the action's whole range
AGREED = 0.8


@dataclass(frozen=True)
class Effect:
    """Of holding an action one unit higher: the mean change in an output over a rollout."""

    action: str
    output: str
    size: float
    sign: str  # raises, lowers, mixed or none


@dataclass(frozen=True)
class Errors:
    """Root mean squares, over the first `steps` of rollouts that see the logged actions but no further readings."""

    steps: int
    by_output: dict[str, dict[str, float]]  # then by model, in the output's own units
    overall: dict[str, float]  # by model: the outputs' geometric mean, in their standard deviations

    def beats(self, rival: str) -> bool:
        """Overall, and by more than chance on some output."""
        clearly = any(errors[SIMULATOR] < CLEARLY_LESS * errors[rival] for errors in self.by_output.values())
        return clearly and self.overall[SIMULATOR] < self.overall[rival]

    def lines(self) -> list[str]:
        table = [(f"Over {self.steps} steps", MODELS)] + [
            (f"  {name}", tuple(f"{errors[model]:.3g}" for model in MODELS))
            for name, errors in (*self.by_output.items(), ("overall", self.overall))
        ]
        width = max(len(name) for name, _ in table)
        return [
            f"{name:{width}}"
            + "".join(f"  {cell:>{max(len(top), 9)}}" for top, cell in zip(MODELS, cells, strict=True))
            for name, cells in table
        ]


@dataclass(frozen=True)
class Validation:
    short: Errors
    long: Errors  # of whole rollouts
    by_step: dict[str, list[float]]  # each model's overall error at each step
    effects: list[Effect]

    @property
    def objection(self) -> str | None:
        """On an unstable plant, replayed actions soon go astray while a blind model learns the logs' controller.

        So the action need only show its worth over the short or the long run.
        """
        errors = self.long.overall
        if not self.long.beats(NO_CHANGE):
            return f"its error is {errors[SIMULATOR]:.3g}, and assuming no change gives {errors[NO_CHANGE]:.3g}"
        if not (self.long.beats(BLIND) or self.short.beats(BLIND)):
            return (
                f"its error is {errors[SIMULATOR]:.3g}, and the same model blind to the action has "
                f"{errors[BLIND]:.3g}, so the logs do not show what the action does"
            )
        return None

    def contradiction(self, signs: Mapping[tuple[str, str], str]) -> str | None:
        """With these established effects, by action and output."""
        for each in self.effects:
            if (sign := signs.get((each.action, each.output))) and each.sign != sign:
                return f"more `{each.action}` {sign} `{each.output}`, and it does not show that"
        return None

    def lines(self) -> list[str]:
        effects = [
            f"More {each.action} {each.sign} {each.output} ({each.size:+.3g} for each unit)."
            for each in self.effects
            if each.sign in ("raises", "lowers")
        ]
        short = self.short.lines() if self.short.steps < self.long.steps else []
        return ["The simulator's error, on logs that it has not seen:", *short, *self.long.lines(), *effects]


class ModelValidator:
    """Member `n` of an ensemble must be the one that left out part `n`. With `rewards`, those are judged too."""

    def __init__(self, dynamics: Dynamics, experience: Experience, horizon: int, *, rewards: bool) -> None:
        self._dynamics, self._experience, self._rewards = dynamics, experience, rewards
        self._left = remaining(experience.ends_stretch)
        self._horizon = horizon
        steps, predicted = experience.steps, dynamics.view.predicted
        self._truth = self._judged(steps.next_state, steps.reward)
        self._spread = self._truth.std(axis=0)
        names = [dynamics.plant.signals[column] for column in predicted] + ["reward"] * rewards
        self._varies = inverse_spread(self._truth.mean(axis=0), self._spread) > 0
        if not self._varies.any():
            raise BumplessError("no reading ever changes in the logs, so there is nothing to simulate")
        self._names = [name for name, varies in zip(names, self._varies, strict=True) if varies]

    def check(self, ensemble: Ensemble, blind: Ensemble) -> Validation:
        models = {SIMULATOR: ensemble, LINEAR: ensemble.linear_only(), NO_CHANGE: None, BLIND: blind}
        starts = [self._starts(part) for part in range(len(blind.linear[0]))]
        rows = np.concatenate(starts)
        ahead = np.arange(min(self._horizon, self._left[rows].max()))[:, None]
        truth, reached = self._truth[self._later(rows, ahead)], (ahead < self._left[rows])[..., None]

        squares = {}  # by model: [step, output], added up over the rollouts
        for name, model in models.items():
            course = np.concatenate(list(self._rollouts(model, starts, len(ahead))), axis=1)
            squares[name] = np.square(course - truth)[..., self._varies].sum(axis=1, where=reached)
        counts = reached.sum(axis=1)
        return Validation(
            self._errors(squares, counts[:SHORT_RUN]),
            self._errors(squares, counts),
            {name: self._overall(np.sqrt(each / counts)).tolist() for name, each in squares.items()},
            list(self._effects(ensemble, rows, len(ahead))),
        )

    def _errors(self, squares: dict[str, Floats], counts: Indices) -> Errors:
        errors = {model: np.sqrt(each[: len(counts)].sum(axis=0) / counts.sum()) for model, each in squares.items()}
        return Errors(
            len(counts),
            {name: {model: float(errors[model][at]) for model in errors} for at, name in enumerate(self._names)},
            {model: float(self._overall(each)) for model, each in errors.items()},
        )

    def _overall(self, errors: Floats) -> Floats:
        """A geometric mean, so that signals which nothing predicts do not drown those that the action moves."""
        return np.asarray(np.exp(np.log(np.maximum(errors / self._spread[self._varies], EXACT)).mean(axis=-1)))

    def _starts(self, part: int) -> Indices:
        rows = np.flatnonzero((self._experience.part == part) & ~self._experience.old)
        return rows[:: len(rows) // STARTS + 1]

    def _later(self, rows: Indices, ahead: Indices | int) -> Indices:
        """Stops at the end of each row's stretch."""
        return rows + np.minimum(ahead, self._left[rows] - 1)

    def _judged(self, state: Floats, reward: Floats) -> Floats:
        signals = state[:, self._dynamics.view.predicted]
        return np.column_stack([signals, reward]) if self._rewards else signals

    def _rollouts(self, ensemble: Ensemble | None, starts: list[Indices], length: int) -> Iterator[Floats]:
        steps = self._experience.steps
        for part, rows in enumerate(starts):
            if ensemble:
                yield self._rollout(ensemble.member(part), rows, length, 0.0)
            else:
                yield np.tile(self._judged(steps.state[rows], steps.reward[rows - 1]), (length, 1, 1))

    def _rollout(self, ensemble: Ensemble, rows: Indices, length: int, extra: Floats | float) -> Floats:
        """[step, row, output], under the logged actions plus `extra`."""
        dynamics, course, judged = self._dynamics, self._dynamics.start(rows), []
        for ahead in range(length):
            now = self._later(rows, ahead)
            action = self._experience.steps.action[now] + extra
            outputs = dynamics.predict(ensemble, course, action).mean(axis=0, dtype=np.float64)
            course = dynamics.advance(course, action, outputs, now)
            judged.append(self._judged(course.state, outputs[:, REWARD]))
        return np.array(judged)

    def _effects(self, ensemble: Ensemble, rows: Indices, length: int) -> Iterator[Effect]:
        actions = self._dynamics.plant.action
        rows = rows[:: len(rows) // STARTS + 1]
        for unit, (name, action) in zip(np.eye(len(actions)), actions.items(), strict=True):
            nudge = NUDGE * (action.max - action.min)
            more, less = (self._rollout(ensemble, rows, length, way * nudge * unit) for way in (1, -1))
            sizes = (more - less).mean(axis=0)[:, self._varies] / (2 * nudge)
            least = NEGLIGIBLE * self._spread[self._varies] / (action.max - action.min)
            for output, size, floor in zip(self._names, sizes.T, least, strict=True):
                yield Effect(name, output, float(size.mean()), _sign(size, floor))


def _sign(sizes: Floats, floor: float) -> str:
    if np.abs(sizes).mean() < floor:
        return "none"
    return "raises" if np.mean(sizes > 0) >= AGREED else "lowers" if np.mean(sizes < 0) >= AGREED else "mixed"
