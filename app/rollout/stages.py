"""Which version each device of a plant gets, the steps that change it, and the stages between them."""

import hashlib
from collections.abc import Collection
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from bumpless.plant.schema import RolloutRules

STAGES = (5.0, 25.0, 50.0, 100.0)  # after shadow

MIN_UNITS = 5  # in each arm, by device
GOLDEN_STEP = 0x9E3779B97F4A7C15  # the fraction of the golden ratio, in 64 bits
MOST_PASSED = 20  # earlier stages that count, by time
BY_TIME = "declare `rollout: {by: time}` in the plant file"


def place(version: str, unit: str) -> float:
    """Where a device or group stands in the queue for a version, from 0 to 100. Each version draws a new queue."""
    return int.from_bytes(hashlib.blake2b(f"{version}/{unit}".encode(), digest_size=6).digest()) * 100 / 2**48


def place_in_time(version: str, unit: str, block: int) -> float:
    """Blocks come in pairs that stand half a queue apart. So below 50% a version never has both blocks of a pair,
    and a coin gives it the first or the second.

    The pairs that it has a part in are spread evenly, by the golden ratio, which keeps step with no day or week.
    """
    pair, second = divmod(block, 2)
    turn = (place(version, unit) / 100 + pair * GOLDEN_STEP % 2**64 / 2**64) % 1
    return 50 * (turn + (second == (place(version, f"{unit}/{pair}") < 50)))


def _drawn(queue: str, unit: str, block: int | None) -> float:
    return place(queue, unit) if block is None else place_in_time(queue, unit, block)


class Rollout(msgspec.Struct, frozen=True):
    live: str | None = None
    earlier: tuple[str, ...] = ()  # what was live before, the latest last
    candidate: str | None = None  # in shadow while it reaches no device
    percent: float = 0.0
    devices: frozenset[str] = frozenset()
    auto: bool = False
    since: float = 0.0  # when this stage began, by the log's clock
    rolled_back: frozenset[str] = frozenset()
    began: float = 0.0  # when the candidate first reached a device
    passed: tuple[float, ...] = ()  # when each earlier stage began that drew lots among the same devices

    @property
    def in_shadow(self) -> bool:
        return self.candidate is not None and not self.percent and not self.devices

    @property
    def holds_out(self) -> bool:
        """Whether the plant's `holdout` applies. It rests while a candidate acts, whose control it would dilute."""
        return self.live is not None and (self.candidate is None or self.in_shadow)

    @property
    def in_use(self) -> list[str]:
        return [name for name in (self.live, self.candidate) if name]

    @property
    def acting(self) -> list[str]:
        return [name for name in self.in_use if name == self.live or not self.in_shadow]

    @property
    def at_hand(self) -> list[str]:
        """What is kept loaded, so that a rollback need not wait."""
        return [*self.in_use, *self.earlier[-1:]]

    def assign(
        self, device: str, group: str | None, block: int | None = None, holdout: float = 0
    ) -> tuple[str | None, str | None]:
        """The version that acts, and the one in shadow. `block` is given where versions alternate in time."""
        candidate, unit = self.candidate, group or device
        if holdout and self.holds_out and _drawn(f"{self.live}/holdout", unit, block) < holdout:
            return None, candidate
        if candidate is None:
            return self.live, None
        if self.devices:
            if self.names(device, group):
                return candidate, None
        elif not self.percent:
            return self.live, candidate
        return candidate if _drawn(candidate, unit, block) < self.percent else self.live, None

    def names(self, device: str, group: str | None) -> bool:
        return device in self.devices or group in self.devices

    def stage(self, version: str) -> str:
        if version == self.live:
            return "live"
        if version == self.candidate:
            return f"{self.percent:g}%" if self.percent else "devices" if self.devices else "shadow"
        if version in self.rolled_back:
            return "rolled_back"
        return "retired" if version in self.earlier else "registered"

    def next_percent(self, version: str) -> float:
        """Zero is shadow."""
        if version == self.live:
            return 100.0
        return next(stage for stage in STAGES if stage > self.percent) if version == self.candidate else 0.0

    def promoted(self, version: str, percent: float, devices: frozenset[str], auto: bool, now: float) -> Self:
        if (version, percent, devices) == (self.candidate, self.percent, self.devices):
            return replace(self, auto=auto)  # the same stage, which keeps its evidence
        rolled_back = self.rolled_back - {version}
        if percent < 100:  # a retired version that is tried again is still what a rollback returns to
            began = self.began if version == self.candidate and not self.in_shadow else now
            step = replace(self, candidate=version, percent=percent, devices=devices, auto=auto, began=began)
            goes_on = version == self.candidate and self.percent and percent and devices == self.devices
            passed = (*self.passed, self.since)[-MOST_PASSED:] if goes_on else ()
            return replace(step, since=now, passed=passed, rolled_back=rolled_back)
        earlier = tuple(each for each in (*self.earlier, self.live) if each and each != version)
        return type(self)(live=version, earlier=earlier, since=now, rolled_back=rolled_back)

    def without(self, version: str, now: float) -> Self:
        """After its rollback, a version does not return by the rollback of another."""
        earlier = tuple(each for each in self.earlier if each != version)
        rolled_back = self.rolled_back | {version}
        if version == self.candidate:
            return type(self)(live=self.live, earlier=earlier, since=now, rolled_back=rolled_back)
        if version == self.live:
            live = earlier[-1] if earlier else None
            if live == self.candidate:
                return type(self)(live=live, earlier=earlier[:-1], since=now, rolled_back=rolled_back)
            return replace(self, live=live, earlier=earlier[:-1], since=now, passed=(), rolled_back=rolled_back)
        return replace(self, earlier=earlier, rolled_back=rolled_back)


class Stage(NamedTuple):
    """When any of this changes, the evidence is read afresh."""

    plant: str
    plant_hash: str
    rollout: Rollout
    rules: RolloutRules
    period_s: float

    @property
    def by_time(self) -> bool:
        """Named devices never alternate, so a stage that has only those compares devices."""
        return self.rules.by == "time" and self.rollout.percent > 0

    @property
    def starts(self) -> tuple[float, ...]:
        """Of the stages that are evidence for this one, itself last. By time, no share changes the effect."""
        return (*self.rollout.passed, self.rollout.since) if self.by_time else (self.rollout.since,)

    @property
    def is_last(self) -> bool:
        return self.rollout.percent >= STAGES[-2]


def too_few_units(places: Collection[float], percent: float) -> str | None:
    """Why a stage cannot be judged by device, given each unit's place in the candidate's queue."""

    def smaller_arm(share: float) -> int:
        reached = sum(place < share for place in places)
        return min(reached, len(places) - reached)

    if smaller_arm(percent) >= MIN_UNITS:
        return None
    wider = next((stage for stage in STAGES[:-1] if stage > percent and smaller_arm(stage) >= MIN_UNITS), None)
    return (
        f"{percent:g}% reaches {sum(place < percent for place in places):,} of {len(places):,} devices or groups, "
        f"and a comparison needs {MIN_UNITS} on each side: {BY_TIME}"
        + (f", or promote to {wider:g}% with `auto`" if wider else "")
    )
