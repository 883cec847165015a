"""Errors whose message is written for the user."""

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


def listed(names: Iterable[str], most: int = 12) -> str:
    """Names for a message, cut short when there are many."""
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more if names else "none"
