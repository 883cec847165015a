"""One reading of a device's tags, judged and put in the service's terms."""

import math
from collections.abc import Mapping
from typing import Any

from bumpless.client.device import Extras
from bumpless.connect.tagmap import TagMap
from bumpless.connect.tags import Sample, Tag
from bumpless.control.envelope import FLOATS, actuator_of, position
from bumpless.errors import listed
from bumpless.plant import Limits


class Scan:
    """A tag with a problem is a bad reading. Nothing is kept from one scan to the next."""

    def __init__(self, device: TagMap, limits: Limits, samples: Mapping[Tag, Sample]) -> None:
        self._device, self._limits, self.samples = device, limits, samples
        self.values: dict[Tag, Any] = {}
        self.problems: dict[Tag, str] = {}
        for tag, sample in samples.items():
            try:
                self.values[tag] = self._judged(tag, sample)
            except ValueError as error:
                self.problems[tag] = str(error)

    @property
    def remote(self) -> bool | None:
        """None if it cannot be read."""
        tag = self._device.remote
        return True if tag is None else bool(self.values[tag]) if tag in self.values else None

    def state(self, dated: bool = True) -> dict[str, Any]:
        state: dict[str, Any] = {}
        for name, tag in self._device.read.items():
            if tag in self.problems:
                state[name] = {"value": None, "good": False}
            elif dated and (time := self.samples[tag].time) is not None:
                state[name] = {"value": self.values[tag], "time": time, "good": True}
            else:
                state[name] = self.values[tag]
        return state

    def positions(self) -> dict[str, Tag]:
        """What tells where each actuator is: its `applied`, or else the command, which the PLC keeps up to date."""
        device = self._device
        if not device.write:
            return device.baseline | device.applied
        return device.applied if device.link.driver.brokered else device.write | device.applied

    def lost_actuators(self) -> dict[Tag, str]:
        """The positions that are no start for a move."""
        lost, positions = {}, self.positions()
        for name, action in self._limits.action.items():
            if (tag := positions.get(name)) is None:
                continue
            if tag in self.problems:
                lost[tag] = self.problems[tag]
            elif math.isnan(position(FLOATS, actuator_of(action), self.values[tag])):
                lost[tag] = f"{self.values[tag]:g} is outside the action's bounds"
        return lost

    def would_jump(self, action: Mapping[str, float], since: "Scan") -> bool:
        """Whether an actuator was within a move of the action, and has gone since."""
        for name, tag in self.positions().items():
            if limit := self._limits.action.get(name):
                before, after = (abs(scan.values.get(tag, math.inf) - action[name]) for scan in (since, self))
                if before <= actuator_of(limit).astray < after:
                    return True
        return False

    def extras(self) -> Extras:
        # With no `applied` the client reports its own last action, which is false of a device that only listens.
        unknown = {} if self._device.write else dict.fromkeys(self._limits.actions, math.nan)
        applied = unknown | self._numbers(self.positions())
        return {"applied": applied or None, "baseline": self._numbers(self._device.baseline) or None}

    def _numbers(self, tags: Mapping[str, Tag]) -> dict[str, float]:
        return {name: self.values.get(tag, math.nan) for name, tag in tags.items()}

    def _judged(self, tag: Tag, sample: Sample) -> float | str:
        if sample.problem:
            raise ValueError(sample.problem)
        signal = self._limits.state.get(tag.key[1]) if tag.key[0] == "read" else None
        if sample.age_s is not None:
            max_age_s = tag.config.max_age_s or (signal and signal.max_age_s) or self._limits.validity_s
            if sample.age_s > max_age_s:
                raise ValueError(f"its last message is not from the past {max_age_s:g} s")
        value = tag.decode(sample.value)
        if signal and signal.values:
            if math.isnan(place := signal.position(value)):
                raise ValueError(f"{value!r:.40} is none of {listed(signal.values)}; name its codes in `values`")
            return signal.values[int(place)]
        if isinstance(value, str) or not math.isfinite(value):
            raise ValueError(f"{value!r:.40} is not a number")
        if tag is self._device.remote and value not in (0, 1):
            raise ValueError(f"{value:g} is neither on nor off; name its codes in `values`")
        return value
