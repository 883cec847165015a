"""An estimator that the user names. The simulator's own models then learn from its answers.

So the simulator is as quick to step, and as safe to store, whatever the estimator is.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from bumpless.arrays import Floats, Floats32
from bumpless.errors import BumplessError
from bumpless.trainer.estimators import new_estimator
from bumpless.trainer.surrogate.section import SimulatorSection

MOST_ROWS = 10_000  # as many as TabPFN is made for


class Teacher:
    """One estimator for each output that varies, since many take only one."""

    def __init__(self, section: SimulatorSection, inputs: Floats32, outputs: Floats, seed: int) -> None:
        assert section.estimator
        self._name = section.estimator
        inputs, outputs = inputs[:MOST_ROWS], outputs[:MOST_ROWS]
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
