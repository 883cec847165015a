"""Finds each of a plant's signals and actions among a log's columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bumpless.errors import BumplessError, listed
from bumpless.plant import Limits, Signal
from bumpless.tables import Column
from bumpless.trainer.logs.section import LogsSection, Source
from bumpless.trainer.logs.sheet import ACTION, STATE, Sheet
from bumpless.trainer.logs.streams import Channel


class Channels(NamedTuple):
    signals: dict[str, Channel]  # without the targets that the log does not hold
    actions: list[Channel]
    reward: Channel | None
    terminal: Channel | None

    @property
    def resampled(self) -> list[Channel]:
        return [*self.signals.values(), *self.actions, *filter(None, [self.reward])]


@dataclass(frozen=True)
class Finder:
    section: LogsSection
    source: Source
    plant: Limits

    @property
    def wanted(self) -> list[str]:
        """Every name under which a signal or an action may appear."""
        return [each for name in (*self.plant.signals, *self.plant.actions) for each in self._names(name)]

    def channels(self, sheet: Sheet) -> Channels:
        return Channels(self._signals(sheet), self._actions(sheet), self._reward(sheet), self._terminal(sheet))

    def _signals(self, sheet: Sheet) -> dict[str, Channel]:
        found = {}
        for name, signal in self.plant.state.items():
            if column := self._find(sheet, name, STATE, signal.unit, needed=name not in self.section.targets):
                found[name] = Channel(name, column, signal)
        return found

    def _actions(self, sheet: Sheet) -> list[Channel]:
        return [
            Channel(name, column, Signal(min=action.min, max=action.max), "action", action.follows_within)
            for name, action in self.plant.action.items()
            if (column := self._find(sheet, name, ACTION, action.unit, needed=True))
        ]

    def _reward(self, sheet: Sheet) -> Channel | None:
        """With no reward named, a column called `reward` serves."""
        reward, name = self.section.reward, self.section.reward_column
        if reward and not reward.column:
            return None
        column = self._find(sheet, name, "", "", needed=reward is not None)
        return Channel(name, column, Signal(), "reward") if column and (reward or column.written.any()) else None

    def _terminal(self, sheet: Sheet) -> Channel | None:
        column = _first(sheet, self.section.terminal)
        return Channel(column.name, column, Signal()) if column else None

    def _names(self, name: str) -> list[str]:
        own = self.source.columns.get(name)
        return [own] if own else [name, *self.section.columns.get(name, ())]

    def _find(self, sheet: Sheet, name: str, prefix: str, unit: str, *, needed: bool) -> Column | None:
        names = self._names(name)
        column = _first(sheet, [*(prefix + each for each in names), *names])
        if column is None and needed:
            raise BumplessError(
                f"{sheet.name} has no {'tag' if sheet.tagged else 'column'} for `{name}`. "
                f"It has: {listed(sheet.signals.names, 60)}. Name the right one under `logs.columns`."
            )
        if column and column.name not in names and units_differ(column.unit, unit):
            raise BumplessError(
                f"{sheet.name}: {column.name!r} is in {column.unit}, and the plant's `{name}` in {unit}. "
                "Convert it, or if the two are the same, give the column's whole name under `logs.columns`."
            )
        return column


def units_differ(one: str, other: str) -> bool:
    """`degC` and `°C` do not."""
    spellings = {re.sub(r"deg(rees?)?|[^a-z0-9/%]", "", unit.casefold().replace("³", "3")) for unit in (one, other)}
    return len(spellings - {""}) > 1


def _first(sheet: Sheet, names: Sequence[str]) -> Column | None:
    return next((column for name in names if (column := sheet.signals.find(name))), None)
