"""Modes that an operator sets, for a whole plant or for one device."""

from typing import Literal, NamedTuple

from bumpless.app.journal.journal import Event, Journal
from bumpless.control.types import MODES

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
        journal.follow("mode", self._apply)

    def of(self, key: tuple[str, str]) -> Setting:
        """The more restrictive of the plant's mode and the device's own, so that a stop stops everything."""
        common, own = self._of_plants.get(key[0], AUTO), self._of_devices.get(key)
        return common if own is None or MODES.index(own.mode) < MODES.index(common.mode) else own

    def of_plant(self, plant: str) -> Setting:
        return self._of_plants.get(plant, AUTO)

    def overrides(self, plant: str) -> dict[str, Setting]:
        return {device: setting for (name, device), setting in self._of_devices.copy().items() if name == plant}

    async def set(self, plant: str, device: str | None, setting: Setting, who: str, why: str | None) -> bool:
        state = {"device": device, **setting._asdict()}
        return await self._journal.record("mode", plant, device or plant, setting.mode, who, why, state)

    async def drop_manual_actions(self, plant: str, who: str, why: str) -> None:
        """What is in manual stays so, and is held where it is."""
        for device, setting in [(None, self.of_plant(plant)), *self.overrides(plant).items()]:
            if setting.action:
                await self.set(plant, device, Setting("manual"), who, why)

    def _apply(self, event: Event) -> None:
        assert event.plant is not None
        setting, device = Setting(event.state["mode"], event.state["action"]), event.state["device"]
        if device is None:
            self._of_plants[event.plant] = setting
        elif setting == AUTO:
            self._of_devices.pop((event.plant, device), None)
        else:
            self._of_devices[event.plant, device] = setting
