"""Off-policy evaluation: what held-out logs say of a version that never ran, and where it leaves what they cover."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from bumpless.arrays import Floats
from bumpless.control.controller import Controller
from bumpless.control.learned import LoadedVersion
from bumpless.control.types import Inputs
from bumpless.plant import Plant
from bumpless.trainer.encoding import inverse_spread
from bumpless.trainer.logs import Transitions
from bumpless.trainer.offline.experience import HELD_OUT, Experience

MOST_STEPS = 10_000

FEATURES = 500
RIDGE = 5e-4  # for each row
CAUTION = 3  # standard errors. Far from the logs Q is a guess, which must not flatter a policy
USUAL_SHARE = 0.9  # of the logged steps
HORIZONS = 3  # rounds go on for so many times 1 / (1 - gamma)
MOST_ROUNDS = 300

MOST_ROWS = 20_000
NEIGHBOURS = 3  # one alone may be a fluke
COVERED_SHARE = 0.99  # of the held-out steps count as covered
NEAREST = 0.05  # standard deviations: logs that repeat themselves exactly still cover this much around each step

FEWEST_STEPS = 500  # held out, for a value worth stating
EXAMPLES = 10
MOSTLY_COVERED = 0.8


class Choices(NamedTuple):
    action: Floats  # in each step's state
    next_action: Floats  # in the state that the logged action led to


class HeldOutSteps:
    """What a version would have done beside the logged controller. Each held-out stretch is a device."""

    def __init__(self, experience: Experience, plant: Plant) -> None:
        self._plant, self._all = plant, experience.steps
        first, stop = np.array([(each.start, each.stop) for each in experience.held_out()]).T
        stride = (stop - first).sum() // MOST_STEPS + 1
        first, stop = first[::stride], stop[::stride]
        ahead = np.arange((stop - first).max())[:, None]
        self._rows, self._running = np.minimum(first + ahead, stop - 1), first + ahead < stop
        rows = self._rows[self._running]
        self.steps = Transitions(*(each[rows] for each in self._all))
        self.logged = Choices(self.steps.action, self._all.action[rows + ~self.steps.last])

    def of(self, version: LoadedVersion | None) -> Choices:
        """Through the service's decision code. With no version, the fallback acts."""
        steps, rows, controller = self._all, self._rows, Controller(self._plant, version)
        memory, actions = controller.fresh_memory(rows.shape[1]), []
        states, applied = (
            [steps.state[rows[0]], *steps.next_state[rows]],
            [steps.previous[rows[0]], *steps.action[rows]],
        )
        for state, position in zip(states, applied, strict=True):
            decisions, memory = controller.decide(Inputs(state, applied=position), memory)
            actions.append(decisions.action)
        return Choices(np.array(actions[:-1])[self._running], np.array(actions[1:])[self._running])


class FittedQ:
    """Fitted Q evaluation (Le, Voloshin and Yue, 2019): what a policy would earn, from steps that another one took.

    Q is linear in a fixed set of random features. Each round of fitting is then a few products, with nothing to tune.
    """

    def __init__(self, steps: Transitions, gamma: float) -> None:
        self._steps, self._gamma = steps, gamma
        self._features = RandomFeatures(np.column_stack([steps.state, steps.previous, steps.action]))
        self._logged = self._features(steps.state, steps.previous, steps.action)
        self._inverse = np.linalg.inv(self._logged.T @ self._logged + RIDGE * len(steps.last) * np.eye(FEATURES))
        self._usual_error = float(np.quantile(self._standard_error(self._logged), USUAL_SHARE))
        ends = [steps.reward.min(), steps.reward.max(), *[0.0] * bool(steps.terminal.any())]
        self._least, self._most = min(ends), max(ends)

    def value(self, choices: Choices) -> float:
        """As a reward a step: the discounted mean of those to come, if the policy took over at one of the steps."""
        steps, gamma = self._steps, self._gamma
        now = self._features(steps.state, steps.previous, choices.action)
        following = self._features(steps.next_state, steps.action, choices.next_action)
        doubt_now, doubt_following = self._doubt(now), self._doubt(following)
        weights, level, misfit, span = np.zeros(FEATURES), 0.0, 0.0, 0.0
        for _ in range(min(round(HORIZONS / max(1 - gamma, 1e-9)), MOST_ROUNDS)):
            # No value can lie beyond the rewards seen, and saying so keeps the rounds from running away.
            later = (level + following @ weights - misfit * doubt_following).clip(self._least * span, self._most * span)
            targets = steps.reward + gamma * later * ~steps.terminal
            level, span = targets.mean(), 1 + gamma * span
            weights = self._inverse @ ((targets - level) @ self._logged)
            misfit = CAUTION * (targets - self._logged @ weights).std()
        values = level + now @ weights - misfit * doubt_now
        return float(np.clip(values / span, self._least, self._most).mean())

    def _doubt(self, features: Floats) -> Floats:
        """How far the standard error of Q is above that at a usual logged step, for a misfit of 1."""
        return np.maximum(self._standard_error(features) - self._usual_error, 0)

    def _standard_error(self, features: Floats) -> Floats:
        return np.asarray(np.sqrt(((features @ self._inverse) * features).sum(axis=1)))


class RandomFeatures:
    """Ramps in random directions, each bent at a logged row, and centred on those rows."""

    def __init__(self, rows: Floats) -> None:
        rng, scale = np.random.default_rng(0), inverse_spread(rows.mean(axis=0), rows.std(axis=0))
        directions = rng.normal(size=(len(scale), FEATURES)) * (rng.random((len(scale), FEATURES)) < 3 / len(scale))
        self._directions = scale[:, None] * directions
        self._bends = (rng.choice(rows, FEATURES).T * self._directions).sum(axis=0)
        self._mean = self._ramps(rows).mean(axis=0)

    def __call__(self, *parts: Floats) -> Floats:
        return np.asarray(self._ramps(np.column_stack(parts)) - self._mean)

    def _ramps(self, rows: Floats) -> Floats:
        return np.asarray(np.maximum(rows @ self._directions - self._bends, 0))


class Coverage:
    """`ignored` are columns of the state that no log holds, such as a drawn target."""

    def __init__(self, experience: Experience, ignored: Sequence[int]) -> None:
        steps = experience.steps
        self._columns = np.setdiff1d(np.arange(steps.state.shape[1]), ignored)
        pairs = np.column_stack([steps.state[:, self._columns], steps.action])
        self._unit = np.maximum(pairs.std(axis=0), 1e-6 * np.abs(pairs).max(axis=0) + 1e-30)
        # However many signals there are, the actions weigh as much as all of them.
        self._unit *= np.sqrt(
            [len(self._columns)] * len(self._columns) + [steps.action.shape[1]] * steps.action.shape[1]
        )
        known, unseen = (
            pairs[rows] / self._unit for rows in (experience.part != HELD_OUT, experience.part == HELD_OUT)
        )
        self._tree = KDTree(known[:: len(known) // MOST_ROWS + 1])
        self._usual = max(
            np.quantile(self._distance(unseen[:: 10 * len(unseen) // MOST_ROWS + 1]), COVERED_SHARE), NEAREST
        )

    def score(self, state: Floats, action: Floats) -> Floats:
        """Above 1 is not covered."""
        return np.asarray(self._distance(np.column_stack([state[:, self._columns], action]) / self._unit) / self._usual)

    def _distance(self, points: Floats) -> Floats:
        return np.asarray(self._tree.query(points, [NEIGHBOURS])[0][:, 0])


@dataclass(frozen=True)
class Uncovered:
    state: dict[str, float | str | None]
    action: dict[str, float]
    logged_action: dict[str, float]
    distance: float  # from the logs, where 1 is the edge of what they cover


@dataclass(frozen=True)
class Estimate:
    steps: int
    values: dict[str, float]  # the reward a step of `policy`, `fallback` and `logged controller`, if it can be told
    uncovered_share: float
    uncovered: list[Uncovered]  # the farthest

    def lines(self) -> list[str]:
        values = ", ".join(f"{name} {value:.4g}" for name, value in self.values.items())
        afar = self.values and self.uncovered_share > 1 - MOSTLY_COVERED
        return [
            f"Reward a step, by fitted Q evaluation on {self.steps:,} held-out steps: {values}."
            if values
            else f"Fitted Q evaluation needs {FEWEST_STEPS} held-out steps with rewards, which these logs lack.",
            f"In {self.uncovered_share:.1%} of the held-out states, the policy takes an action that the logs "
            "do not cover.",
            *(["So they cannot vouch for it, and it may earn far more than its figure."] if afar else []),
        ]


def estimate(
    experience: Experience, plant: Plant, version: LoadedVersion, gamma: float, drawn: Sequence[int]
) -> Estimate:
    """`drawn` are the columns of targets."""
    shadow = HeldOutSteps(experience, plant)
    steps, choices = shadow.steps, shadow.of(version)
    values = {}
    if len(steps.last) >= FEWEST_STEPS and np.ptp(steps.reward):
        fitted = FittedQ(steps, gamma)
        everyone = {"policy": choices, "fallback": shadow.of(None), "logged controller": shadow.logged}
        if plant.external:  # logs hold no `baseline`, and a constant in its place is no controller to compare with
            del everyone["fallback"]
        values = {name: fitted.value(each) for name, each in everyone.items()}

    distance = Coverage(experience, drawn).score(steps.state, choices.action)
    farthest = [
        Uncovered(
            {
                name: plant.state[name].shown(value)
                for name, value in zip(plant.signals, steps.state[row].tolist(), strict=True)
            },
            dict(zip(plant.actions, choices.action[row].tolist(), strict=True)),
            dict(zip(plant.actions, steps.action[row].tolist(), strict=True)),
            float(distance[row]),
        )
        for row in np.argsort(-distance)[:EXAMPLES]
        if distance[row] > 1
    ]
    return Estimate(len(distance), values, float(np.mean(distance > 1)), farthest)
