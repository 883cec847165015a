"""Which version each device of a plant gets, and the steps that change it."""

import hashlib
from typing import Self

import msgspec
from msgspec.structs import replace

STAGES = (5.0, 25.0, 50.0, 100.0)  # after shadow


def place(version: str, unit: str) -> float:
    """Where a device or group stands in the queue for a version, from 0 to 100. Each version draws a new queue."""
    return int.from_bytes(hashlib.blake2b(f"{version}/{unit}".encode(), digest_size=6).digest()) * 100 / 2**48


def place_in_time(version: str, unit: str, block: int) -> float:
    """Blocks come in pairs that stand half a queue apart. So below 50% a version never has both blocks of a pair,
    and is as likely to have the first as the second."""
    pair, second = divmod(block, 2)
    return (place(version, f"{unit}/{pair}") + 50 * second) % 100


class Rollout(msgspec.Struct, frozen=True):
    live: str | None = None
    earlier: tuple[str, ...] = ()  # what was live before, the latest last
    candidate: str | None = None  # in shadow while it reaches no device
    percent: float = 0.0
    devices: frozenset[str] = frozenset()
    auto: bool = False
    since: float = 0.0  # when this stage began
    rolled_back: frozenset[str] = frozenset()
    began: float = 0.0  # when the candidate first reached a device

    @property
    def in_shadow(self) -> bool:
        return self.candidate is not None and not self.percent and not self.devices

    def assign(self, device: str, group: str | None, block: int | None = None) -> tuple[str | None, str | None]:
        """The version that acts, and the one in shadow. `block` is given where versions alternate in time."""
        candidate, unit = self.candidate, group or device
        if candidate is None:
            return self.live, None
        if self.devices:
            if self.names(device, group):
                return candidate, None
        elif not self.percent:
            return self.live, candidate
        position = place(candidate, unit) if block is None else place_in_time(candidate, unit, block)
        return candidate if position < self.percent else self.live, None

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
        earlier = tuple(each for each in self.earlier if each != version)
        rolled_back = self.rolled_back - {version}
        if percent < 100:
            began = self.began if version == self.candidate and not self.in_shadow else now
            step = replace(self, candidate=version, percent=percent, devices=devices, auto=auto, began=began)
            return replace(step, since=now, earlier=earlier, rolled_back=rolled_back)
        earlier += (self.live,) if self.live else ()
        return type(self)(live=version, earlier=earlier, since=now, rolled_back=rolled_back)

    def without(self, version: str, now: float) -> Self:
        """After its rollback, a version does not return by the rollback of another."""
        earlier = tuple(each for each in self.earlier if each != version)
        rolled_back = self.rolled_back | {version}
        if version == self.candidate:
            return type(self)(live=self.live, earlier=earlier, since=now, rolled_back=rolled_back)
        if version == self.live:
            live = earlier[-1] if earlier else None
            return replace(self, live=live, earlier=earlier[:-1], since=now, rolled_back=rolled_back)
        return replace(self, earlier=earlier, rolled_back=rolled_back)
