"""Fits one estimator, and turns it into an ONNX model that a bundle may hold."""

import warnings
from typing import Any

import numpy as np
from skl2onnx import to_onnx
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.bundle.actor import open_session
from bumpless.bundle.graph import parse_graph
from bumpless.errors import BumplessError
from bumpless.trainer.estimators import new_estimator
from bumpless.trainer.features.section import Estimated, Risk
from bumpless.trainer.graph import OPSETS

# A small network by default: it is smooth, so a policy can keep a trend of `expect` through it, and quick to run.
REGRESSOR, CLASSIFIER = "sklearn.neural_network:MLPRegressor", "sklearn.neural_network:MLPClassifier"
DEFAULTS = {"hidden_layer_sizes": [32, 32], "learning_rate_init": 0.005, "alpha": 0.01, "max_iter": 200, "tol": 0.001}
TRIAL_ROWS = 200  # an estimator that cannot be exported is refused before the long fit
MOST_DISAGREEMENT = 0.05  # of the targets' spread, on average; a tree may take another branch in float32
ADVICE = (
    "Run it on the caller's side instead: add its output to the plant file as a signal, and to the logs as a column, "
    "and send it with the other readings."
)


def fit_exported(asked: Estimated, seed: int, rows: Floats32, targets: Floats | Flags) -> bytes:
    """The model's last output is a table, whose last column is the prediction or the chance of a true target."""
    # By rank, so that the trial has both kinds of a flag.
    trial = targets.argsort()[np.linspace(0, len(rows) - 1, TRIAL_ROWS).astype(int)]
    trial[:10], trial[-10:] = trial[0], trial[-1]
    _exported(asked, seed, rows[trial], targets[trial])
    return _exported(asked, seed, rows, targets)


def _exported(asked: Estimated, seed: int, rows: Floats32, targets: Floats | Flags) -> bytes:
    classifies = isinstance(asked, Risk)
    name = asked.estimator or (CLASSIFIER if classifies else REGRESSOR)
    arguments = asked.estimator_args if asked.estimator else DEFAULTS | asked.estimator_args
    try:
        estimator = new_estimator(name, arguments, seed)
        # The held-out error says more than a warning about convergence does.
        with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            estimator.fit(rows, targets.astype(int) if classifies else targets)
            tried = rows[:: max(len(rows) // TRIAL_ROWS, 1)]
            expected = estimator.predict_proba(tried)[:, -1] if classifies else np.ravel(estimator.predict(tried))
    except BumplessError:
        raise
    except Exception as error:  # the user's code may raise anything
        needs = f"scikit-learn's `fit` and `{'predict_proba' if classifies else 'predict'}`"
        raise BumplessError(f"the estimator `{name}` failed: {error!r}. It needs {needs}.") from None
    try:
        return _converted(estimator, tried, expected, float(targets.std()), classifies=classifies)
    except Exception as error:  # the converters' errors share no base class
        cause = str(error).strip().split("\n")[0][:200].rstrip(".")
        raise BumplessError(f"the estimator `{name}` cannot be exported to ONNX ({cause}). {ADVICE}") from None


def _converted(estimator: Any, rows: Floats32, expected: Floats, spread: float, *, classifies: bool) -> bytes:
    options = {"zipmap": False} if classifies else None
    model: bytes = to_onnx(estimator, rows[:1], options=options, target_opset=OPSETS).SerializeToString()
    given = parse_graph(model).graph.input[0].name
    found = open_session(model).run(None, {given: rows})[-1][:, -1]
    if not np.abs(found - expected).mean() <= MOST_DISAGREEMENT * spread + 1e-4:
        raise ValueError("the exported model predicts otherwise")
    return model
