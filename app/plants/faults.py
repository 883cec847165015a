"""Which reasons are a device's faults, and the trace that one leaves after it has passed."""

from collections.abc import Sequence
from functools import lru_cache

from bumpless.app.decisions.record import Fault, Record
from bumpless.control.excitation import BAD_READINGS

CODES = frozenset({*BAD_READINGS, "anomaly", "no_response", "policy_error", "baseline_tracks", "not_applied"})


@lru_cache(maxsize=4096)
def is_fault(reason: str) -> bool:
    return reason.partition(":")[0] in CODES


def last_faults(lasts: Sequence[Record | None]) -> list[Fault | None]:
    """What each device's next record carries on, so that every replica knows of it, and after a restart."""
    return [None if last is None else latest_fault(last) if last.reasons else last.last_fault for last in lasts]


def latest_fault(record: Record) -> Fault | None:
    """Its own, else the one before it."""
    reason = next(filter(is_fault, record.reasons), None)
    return Fault(record.id, record.time, reason) if reason else record.last_fault
