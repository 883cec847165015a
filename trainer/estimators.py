"""Makes an estimator with scikit-learn's interface, which a config names as `module:callable`."""

from collections.abc import Mapping
from typing import Any

from bumpless.trainer.named import import_named


def new_estimator(name: str, arguments: Mapping[str, object], seed: int) -> Any:
    """Seeded, unless the arguments see to that."""
    estimator = import_named(name)(**arguments)
    settings = estimator.get_params() if hasattr(estimator, "get_params") else {}
    # A pipeline calls those of its steps `step__random_state`.
    if unseeded := [key for key, value in settings.items() if key.endswith("random_state") and value is None]:
        estimator.set_params(**dict.fromkeys(unseeded, seed))
    return estimator
