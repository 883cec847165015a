"""Errors whose message is written for the user."""

import shlex
import sys
from collections.abc import Iterable


class BumplessError(Exception):
    """Something the user can put right. Commands print the message alone; the service answers with `status`."""

    status = 422


class NotFoundError(BumplessError):
    status = 404


class ConflictError(BumplessError):
    status = 409


class TooLargeError(BumplessError):
    status = 413


class UnavailableError(BumplessError):
    status = 503


def missing_extra(what: str, extra: str, cause: ImportError | None = None) -> BumplessError:
    """The command adds to what is installed, so it works alike after a clone, a wheel or a git URL."""
    command = f'{shlex.quote(sys.executable)} -m pip install "bumpless[{extra}]"'
    return BumplessError(f"{what} needs the `{extra}` extra{f' ({cause})' if cause else ''}: {command}")


def listed(names: Iterable[str], most: int = 12) -> str:
    """Names for a message, cut short when there are many."""
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more if names else "none"
