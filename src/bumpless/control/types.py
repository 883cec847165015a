"""What goes into a decision, what it remembers, and what comes out. A row is a device."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from operator import attrgetter
from typing import Final, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from bumpless.arrays import Codes, Flags, Floats, Floats32


class Reasons:
    """Kept as flags until someone wants words, so that a million decisions cost no million lists."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._raised: list[tuple[str, Flags, Sequence[str]]] = []

    def add(self, code: str, flags: Flags, names: Sequence[str] = ()) -> None:
        """`flags` has a row for each decision and, with several names, a column for each name."""
        if np.count_nonzero(flags):
            self._raised.append((code, flags.reshape(self._count, -1), names))

    def any_of(self, *codes: str) -> Flags:
        """The decisions that have one of these codes."""
        found = np.zeros(self._count, bool)
        for code, flags, _ in self._raised:
            if code in codes:
                found |= np.logical_or.reduce(flags, axis=1)
        return found

    def lists(self) -> list[list[str]]:
        lists: list[list[str]] = [[] for _ in range(self._count)]
        for code, flags, names in self._raised:
            labels = _labels(code, *names)
            rows, columns = flags.nonzero()
            for row, column in zip(rows.tolist(), columns.tolist()):  # noqa: B905
                lists[row].append(labels[column])
        return lists


@lru_cache(maxsize=1024)
def _labels(code: str, *names: str) -> list[str]:
    return [f"{code}:{name}" for name in names] or [code]


# From the least to the most restrictive. Arrays hold a position in these tuples.
MODES: Final = ("auto", "fallback", "manual", "stop")
SOURCES: Final = ("policy", "fallback", "manual", "safe")


class Mode:
    AUTO, FALLBACK, MANUAL, STOP = range(len(MODES))


class Source:
    POLICY, FALLBACK, MANUAL, SAFE = range(len(SOURCES))


class Excitation(NamedTuple):
    """A test signal for some of the devices."""

    signal: Floats  # to add to each action; a row of NaN for a device that is not under test
    max_error: Floats  # for each signal; infinite where there is no limit
    last: Floats  # the `added` of the device's last decision
    waiting: Flags  # likewise


class Excited(NamedTuple):
    added: Floats  # how much of the action is the test signal
    waiting: Flags  # the unit is idle, or has yet to settle after its start-up
    ended: Flags  # the test must not go on


@dataclass(slots=True)
class Inputs:
    """Columns follow the plant file's order. Only `state` is needed."""

    state: Floats  # NaN where there is no good number
    absent: Flags | None = None  # tells a reading that was not sent from one that was garbled
    age_s: Floats | None = None
    elapsed_s: Floats | None = None  # since the device's last decision; one period if not given
    applied: Floats | None = None  # NaN where not sent; infinite where garbled
    baseline: Floats | None = None  # for `external` fallbacks
    mode: Codes | None = None
    manual: Floats | None = None  # the operator's value; NaN holds the actuator where it is
    local: Flags | None = None  # a person at the panel has the actuator
    attended: bool = False  # someone can acknowledge an alarm. In training or an audit nobody can, so none is raised.
    excitation: Excitation | None = None
    shadow: bool = False  # the version only says what it would send, so no integrator is reset for it
    explained: bool = False  # someone wants the `Workings`


@dataclass(slots=True)
class Memory:
    """NaN stands for "not known yet". A part that the plant and its version have no use for has no columns."""

    learned: Floats32  # the monitor's memory, then the policy's; all zeros for a version new to the device
    recovering: Floats  # one column: clean readings still wanted before the policy resumes. NaN if memory was lost.
    action: Floats  # the last one sent
    integral: Floats  # a column for each PID fallback
    measured: Floats  # what each PID last measured
    last_good: Floats  # a column for each signal that may be imputed
    gap_s: Floats  # how long each of those has been bad
    still_s: Floats  # since each action last changed
    heading: Floats  # 1 or -1 for a move that a limit has cut short
    idle_s: Floats  # one column; NaN while the unit is active
    frozen: Floats  # a `Stillness` for each signal with `frozen`
    reward: Floats  # what the last decision's reward will need
    alarms: Floats  # see `AlarmCells`
    correction: Floats  # the last one; NaN unless this version's policy acted
    baseline: Floats  # what `BaselineWatch` keeps

    def plant_part(self) -> Floats:
        """All but `learned`, as one table."""
        return np.concatenate(_parts(self)[1:], axis=1)

    def copy(self) -> Self:
        """It shares the arrays."""
        return type(self)(*_parts(self))

    def take(self, rows: ArrayLike) -> Self:
        return type(self)(*(part[rows] for part in _parts(self)))

    def put(self, rows: ArrayLike, other: Self) -> None:
        """Gives these devices the memory in `other`. The arrays are replaced, since decisions share them."""
        for name in _PARTS:
            if (part := getattr(self, name)).size:
                part = part.copy()
                part[rows] = getattr(other, name)
                setattr(self, name, part)


_PARTS = [part.name for part in fields(Memory)]
_parts = attrgetter(*_PARTS)


class Workings(NamedTuple):
    """The values on the way to an action that only an explanation needs."""

    previous: Floats  # as the policy is told it
    fallback: Floats | None  # its output; None where nothing asked for it
    pid: tuple[Floats, Floats, Floats] | None  # proportional, integral and derivative terms; a column for each PID
    unexcited: Floats  # `wanted`, before a test signal
    aimed: Floats  # `wanted`, after the deadband
    unrounded: Floats  # the action, before it is rounded to the resolution


@dataclass(slots=True)
class Decisions:
    action: Floats  # what is sent
    proposed: Floats  # the policy's own proposal, before any guard; NaN where it made none
    wanted: Floats  # what the chosen source asked of the envelope
    source: Codes
    anomaly: Floats  # NaN where the state was not scored
    state: Floats  # as the policy and the fallback saw it: imputed where allowed, NaN where bad
    start: Floats  # where the rate limit counted from; NaN with no history
    reasons: Reasons
    base: Floats | None = None  # what a correction was added to, or what `max_correction` counted from
    reward: Floats | None = None  # by the plant file, for each device's previous decision; NaN where it earned none
    alarms_changed: Flags | None = None  # where one was raised or has cleared
    excited: Excited | None = None
    workings: Workings | None = None
