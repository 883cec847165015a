"""Finds the user's own code by its name, `module:callable`: an environment, a reward or an estimator."""

import importlib
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from bumpless.errors import BumplessError


def import_module(name: str) -> ModuleType:
    """An installed module, or one in the current folder."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)  # last, so that no file of the user's hides an installed package
    return importlib.import_module(name)


def import_named(name: str) -> Callable[..., Any]:
    module, _, attribute = name.partition(":")
    try:
        found: Callable[..., Any] | None = getattr(import_module(module), attribute, None)
    except ImportError as error:
        raise BumplessError(f"cannot import `{name}`: {error}") from None
    if not callable(found):
        raise BumplessError(f"`{module}` has no function or class called `{attribute}`")
    return found


def new_estimator(name: str, arguments: Mapping[str, object], seed: int) -> Any:
    """Seeded, unless the arguments see to that."""
    estimator = import_named(name)(**arguments)
    settings = estimator.get_params() if hasattr(estimator, "get_params") else {}
    # A pipeline calls those of its steps `step__random_state`.
    if unseeded := [key for key, value in settings.items() if key.endswith("random_state") and value is None]:
        estimator.set_params(**dict.fromkeys(unseeded, seed))
    return estimator
