"""Finds the user's own code by its name, `module:callable`."""

import importlib
import sys
from collections.abc import Callable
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
