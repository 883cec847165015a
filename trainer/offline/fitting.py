"""Fits an ensemble with scikit-learn. Each member leaves out one part of the logs, on which it can then be checked."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from threadpoolctl import threadpool_limits

from bumpless.arrays import Flags, Floats, Floats32, Indices
from bumpless.errors import BumplessError
from bumpless.trainer.config import SimulatorSection
from bumpless.trainer.encoding import inverse_spread
from bumpless.trainer.offline.dynamics import REWARD, Dynamics, Ensemble, Layer, LearntModel, ModelSpec
from bumpless.trainer.offline.experience import HELD_OUT, Experience
from bumpless.trainer.offline.validation import ModelValidator, Validation
from bumpless.trainer.plugins import new_estimator

ENOUGH_TO_CHECK = 1_500  # steps

HIDDEN_SIZES, BATCH_SIZE = (64, 64), 128
RATES = 0.01, 0.01, 0.005, 0.002, 0.0005  # of learning, one for each round
ROUND_ROWS, ROUND_PASSES = 50_000, 15  # a round ends with whichever comes first
OLD_DETAIL = 0.3  # below 1, so that what old and new logs have in common is learnt as such

TEACHER_ROWS = 10_000  # as many as TabPFN is made for


def build(
    task: ModelSpec, experience: Experience, section: SimulatorSection, seed: int
) -> tuple[LearntModel, Validation]:
    plant, view, steps = task.plant, task.view, experience.steps
    dynamics = Dynamics(plant, view, steps)
    inputs, outputs = view.inputs(steps.state, steps.action, dynamics.memories), view.outputs(steps)
    if task.reward:
        outputs[:, REWARD] = 0  # it is worked out, so the networks need not spend themselves on it
    members = range(HELD_OUT)
    # Short logs are checked on every part. With long ones, one says as much.
    checked = members[: ENOUGH_TO_CHECK * len(members) // np.count_nonzero(~experience.old) + 1]
    with threadpool_limits(1):
        ensemble, missed = fit_ensemble(inputs, outputs, experience, members, section, len(plant.actions), seed)
        inputs[:, : view.action_inputs] = 0
        blind, _ = fit_ensemble(inputs, outputs, experience, checked, section, 0, seed)
        check = ModelValidator(dynamics, experience, section.rollout_steps, rewards=not task.reward).check(
            ensemble, blind
        )
    weight = experience.weight * (experience.part != HELD_OUT)
    return LearntModel(task, ensemble, steps, missed, weight, experience.old), check


def fit_ensemble(
    inputs: Floats,
    outputs: Floats,
    experience: Experience,
    left_out: Sequence[int],
    section: SimulatorSection,
    actions: int,
    seed: int,
) -> tuple[Ensemble, Floats]:
    """A member for each part in `left_out`; and what their mean misses of each step. Actions are the first inputs."""
    mean = inputs.mean(axis=0)
    scale = inverse_spread(mean, inputs.std(axis=0))
    standard = ((inputs - mean) * scale).astype(np.float32)
    logged = _with_era(standard, experience.old, experience)

    members = []
    for part in left_out:
        rng = np.random.default_rng([seed, part])
        usable = (experience.part != part) & (experience.part != HELD_OUT)
        count = int(usable.sum())
        rows = experience.draw(usable, min(ROUND_ROWS, ROUND_PASSES * count), rng)
        questions, answers = logged[rows], outputs[rows]
        if section.estimator:
            distinct = rng.permutation(np.unique(rows))
            teacher = Teacher(section, logged[distinct], outputs[distinct], seed)
            varied = standard[rows]
            varied[::2, :actions] = rng.permutation(varied[::2, :actions])  # a learner tries other actions too
            questions = _with_era(varied, experience.old[rows], experience)
            answers = teacher.predict(questions)
        members.append(_fit_member(questions, answers, len(rows) / count, rng))

    linear, *network = map(_stacked, zip(*members, strict=True))
    unseen = [np.flatnonzero(experience.part == part) for part in left_out]
    ensemble = _tempered(Ensemble(mean, scale, linear, network), logged, outputs, unseen)
    predicted = sum(ensemble.member(index).from_standard(logged)[0] for index in range(len(members)))
    return ensemble, outputs - predicted / len(members)


def _stacked(layers: Sequence[Layer]) -> Layer:
    weights, biases = zip(*layers, strict=True)
    return np.stack(weights, dtype=np.float32), np.stack(biases, dtype=np.float32)


def _with_era(standard: Floats32, old: Flags, experience: Experience) -> Floats32:
    """Old steps get a second copy of their inputs, with which the models explain how the plant used to differ."""
    if not experience.old.any():
        return standard
    return np.column_stack([standard, old, OLD_DETAIL * standard * old[:, None]])


def _fit_member(inputs: Floats32, outputs: Floats, repeats: float, rng: np.random.Generator) -> list[Layer]:
    """The linear model, then the network's layers."""
    linear = Ridge(alpha=0.1 * repeats).fit(inputs.astype(np.float64), outputs)
    missed = outputs - linear.predict(inputs)
    # What the linear model has all but exactly must not distract the network.
    spread = np.maximum(missed.std(axis=0), 0.02 * outputs.std(axis=0))
    wanted = np.divide(missed, spread, out=np.zeros(missed.shape, np.float32), where=spread > 0)
    network = MLPRegressor(
        hidden_layer_sizes=HIDDEN_SIZES,
        batch_size=BATCH_SIZE,
        max_iter=1,
        warm_start=True,
        random_state=int(rng.integers(2**32)),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("error", "Training interrupted")  # scikit-learn would swallow Ctrl-C
        try:
            for rate in RATES:
                network.set_params(learning_rate_init=rate).fit(inputs, wanted)
        except UserWarning:
            raise KeyboardInterrupt from None
    *hidden, (weight, bias) = zip(network.coefs_, (each[None] for each in network.intercepts_), strict=True)
    return [(linear.coef_.T, linear.intercept_[None]), *hidden, (weight * spread, bias * spread)]


def _tempered(ensemble: Ensemble, standard: Floats32, outputs: Floats, unseen: list[Indices]) -> Ensemble:
    """Scales each network's output down to what proves true on unseen steps. Short logs so get a linear model."""
    agreement = size = np.zeros(outputs.shape[1])
    for index, rows in enumerate(unseen):
        member = ensemble.member(index)
        straight = member.linear_only().from_standard(standard[rows])[0]
        added = member.from_standard(standard[rows])[0] - straight
        agreement = agreement + (added * (outputs[rows] - straight)).sum(axis=0)
        size = size + np.square(added, dtype=np.float64).sum(axis=0)
    trust = (agreement / np.maximum(size, 1e-300)).clip(0, 1).astype(np.float32)
    *hidden, (weight, bias) = ensemble.network
    return replace(ensemble, network=[*hidden, (weight * trust, bias * trust)])


class Teacher:
    """An estimator that the user names, one for each output that varies. The ensemble learns from its answers.

    So the simulator is as quick to step, and as safe to store, whatever the estimator is.
    """

    def __init__(self, section: SimulatorSection, inputs: Floats32, outputs: Floats, seed: int) -> None:
        assert section.estimator
        self._name = section.estimator
        inputs, outputs = inputs[:TEACHER_ROWS], outputs[:TEACHER_ROWS]
        self._mean, self._spread = outputs.mean(axis=0), outputs.std(axis=0)
        with self._blamed():
            varying = np.flatnonzero(self._spread)
            self._estimators = {column: new_estimator(self._name, section.estimator_args, seed) for column in varying}
            for column, estimator in self._estimators.items():
                estimator.fit(inputs, (outputs[:, column] - self._mean[column]) / self._spread[column])

    def predict(self, inputs: Floats32) -> Floats:
        standard = np.zeros((len(inputs), len(self._mean)))
        with self._blamed():
            for column, estimator in self._estimators.items():
                standard[:, column] = np.reshape(estimator.predict(inputs), len(inputs))
            if not np.isfinite(standard).all():
                raise ValueError("it predicted a value that is not finite")
        return np.asarray(self._mean + self._spread * standard)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except BumplessError:
            raise
        except Exception as error:
            raise BumplessError(
                f"the estimator `{self._name}` failed: {error!r}. It needs scikit-learn's `fit` and `predict`."
            ) from error
