"""Modes that an operator sets, for a whole plant or for one device."""

from collections import defaultdict
from typing import Literal, NamedTuple

from bumpless.app.journal.journal import Event, Journal
from bumpless.control.types import MODES
from bumpless.errors import ConflictError

ModeName = Literal["auto", "fallback", "manual", "stop"]


class Setting(NamedTuple):
    mode: ModeName
    action: dict[str, float] | None = None  # in manual mode; an action left out is held where it is


AUTO, FALLBACK = Setting("auto"), Setting("fallback")


class Modes:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._of_plants: dict[str, Setting] = {}
        self._of_devices: dict[tuple[str, str], Setting] = {}
        self._past: defaultdict[tuple[str, str | None], list[Event]] = defaultdict(list)  # those that took effect
        journal.follow("mode", self._apply)

    def of(self, key: tuple[str, str]) -> Setting:
        """The more restrictive of the plant's mode and the device's own, so that a stop stops everything."""
        common, own = self._of_plants.get(key[0], AUTO), self._of_devices.get(key)
        return common if own is None or MODES.index(own.mode) < MODES.index(common.mode) else own

    def of_plant(self, plant: str) -> Setting:
        return self._of_plants.get(plant, AUTO)

    def overrides(self, plant: str) -> dict[str, Setting]:
        return {device: setting for (name, device), setting in self._of_devices.copy().items() if name == plant}

    def set_by(self, plant: str, device: str | None) -> Event | None:
        """The change that gave the plant, or the device, its own mode."""
        return next(reversed(self._past.get((plant, device), [])), None)

    def revision(self, plant: str, device: str | None) -> str:
        """Changes with the plant's mode and, for a device, with its own too."""
        return "-".join(str(event.id) for event in self._bearing_on(plant, device)) or "0"

    def check_revision(self, plant: str, device: str | None, seen: str | None) -> None:
        if seen not in (None, self.revision(plant, device)):
            latest = max(self._bearing_on(plant, device), key=lambda event: event.id, default=None)
            raise ConflictError(f"the mode has changed meanwhile{_how(latest)}. Nothing was changed")

    async def set(self, plant: str, device: str | None, setting: Setting, who: str, why: str | None) -> bool:
        before = self.set_by(plant, device)
        state = {"device": device, **setting._asdict(), "follows": before.id if before else 0}
        return await self._journal.record("mode", plant, device or plant, setting.mode, who, why, state)

    async def drop_manual_actions(self, plant: str, who: str, why: str) -> None:
        """What is in manual stays so, and is held where it is."""
        for device, setting in [(None, self.of_plant(plant)), *self.overrides(plant).items()]:
            if setting.action:
                await self.set(plant, device, Setting("manual"), who, why)

    def _bearing_on(self, plant: str, device: str | None) -> list[Event]:
        return [event for each in dict.fromkeys([None, device]) if (event := self.set_by(plant, each))]

    def _apply(self, event: Event) -> None:
        """Two replicas may each set a mode before hearing of the other's. Then a stop wins, in either order."""
        assert event.plant is not None
        past = self._past[event.plant, (device := event.state["device"])]
        while past and past[-1].id >= event.id:
            past.pop()
        is_stopped_unseen = (
            past and past[-1].action == "stop" and event.state.get("follows", past[-1].id) != past[-1].id
        )
        if event.action == "stop" or not is_stopped_unseen:
            past.append(event)
        setting = Setting(past[-1].state["mode"], past[-1].state["action"])
        if device is None:
            self._of_plants[event.plant] = setting
        elif setting == AUTO:
            self._of_devices.pop((event.plant, device), None)
        else:
            self._of_devices[event.plant, device] = setting


def _how(event: Event | None) -> str:
    if event is None:
        return ""
    return f": `{event.who}` set `{event.subject}` to {event.action}" + (f" ({event.why})" if event.why else "")
