"""From a config's `logs` to episodes."""

from collections.abc import Iterator

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.errors import BumplessError, listed
from bumpless.plant import Limits
from bumpless.trainer.logs.account import Account
from bumpless.trainer.logs.channels import Channels, Finder
from bumpless.trainer.logs.episodes import Episode, Logs
from bumpless.trainer.logs.gaps import GAP_PERIODS
from bumpless.trainer.logs.ordering import put_in_order
from bumpless.trainer.logs.recording import Recording
from bumpless.trainer.logs.rewards import RewardFunction, reward_function
from bumpless.trainer.logs.section import LogsSection
from bumpless.trainer.logs.sheet import Sheet
from bumpless.trainer.logs.sources import read_sheet
from bumpless.trainer.logs.streams import Channel, judge_paces, leading
from bumpless.trainer.logs.targets import Targets

STEPS_AT_ONCE = 500_000  # given to the reward function


def load_logs(section: LogsSection, plant: Limits, seed: int = 0) -> Logs:
    """`seed` settles the targets that are drawn."""
    loader = Loader(section, plant, seed)
    for source in section.sources():
        finder = Finder(section, source, plant)
        loader.add(read_sheet(section, source, plant, finder.wanted), finder)
    return loader.finish()


class Loader:
    def __init__(self, section: LogsSection, plant: Limits, seed: int = 0) -> None:
        section.check_names(plant)
        self._section, self._plant, self._random = section, plant, np.random.default_rng(seed)
        self._logs = Logs([], Account(), Targets(section.targets, plant), reward_function(section.reward, plant))
        self._not_found = {key for key in ("time", "device", "terminal") if getattr(section, key)}

    def add(self, sheet: Sheet, finder: Finder) -> None:
        account, channels = self._logs.account, finder.channels(sheet)
        self._note_found(sheet, channels.terminal)
        account.rows += sheet.rows + sum(sheet.signals.skipped.values())
        account.dropped.update(sheet.signals.skipped)
        for note in sheet.clock.notes:
            account.note(note, sheet.name)

        order = put_in_order(sheet, account)
        if not len(order.rows):
            return
        paces = judge_paces(channels.resampled, sheet, order)
        unit_s = 1.0 if sheet.clock.in_seconds else self._plant.period_s
        period, pace = self._plant.period_s / unit_s, leading(paces)
        if not pace.on_change and GAP_PERIODS * period < pace.median < np.inf:
            reason = f"rows are {pace.median * unit_s:.3g} s apart, too far for a period of {self._plant.period_s:g} s"
            account.drop(len(order.rows), reason)
            return
        max_gap = self._section.max_gap_s and self._section.max_gap_s / unit_s
        if sheet.is_decision_log:  # a decision that is not there may have been filtered out, so none is made up
            max_gap = max_gap or GAP_PERIODS * period
        recording = Recording(sheet, order, paces, period, max_gap, channels.terminal)
        self._logs.episodes.extend(self._episodes(recording, channels))
        _note_how_it_was_read(recording, account)

    def finish(self) -> Logs:
        if key := min(self._not_found, default=None):
            raise BumplessError(f"logs.{key}: no file has a column named {listed(getattr(self._section, key))}")
        if not self._logs.episodes:
            raise BumplessError(
                "\n".join(["The logs hold no whole period to learn from.", *self._logs.account.lines()])
            )
        return self._logs

    def _note_found(self, sheet: Sheet, terminal: Channel | None) -> None:
        for key in ("time", "device"):
            if sheet.is_decision_log or any(map(sheet.uses, getattr(self._section, key))):
                self._not_found.discard(key)
        if terminal:
            self._not_found.discard("terminal")

    def _episodes(self, recording: Recording, channels: Channels) -> Iterator[Episode]:
        logs, lacking = self._logs, {}
        states = np.full((len(recording.timeline.points), len(self._plant.signals)), np.nan)
        for column, name in enumerate(self._plant.signals):
            if name in channels.signals:
                states[:, column] = recording.resample(channels.signals[name])
            if name not in logs.targets.names:
                unknown = np.isnan(states[:, column])
                lacking[f"`{name}` has no good value in this period"] = unknown[:-1] | unknown[1:]
        logs.targets.fill(states, self._random)
        actions = np.column_stack([recording.resample(channel) for channel in channels.actions])
        for name, values in zip(self._plant.actions, actions.T, strict=True):
            lacking[f"`{name}` is not known for this period"] = np.isnan(values)
        rewards = recording.resample(channels.reward) if channels.reward else None
        if rewards is not None:
            lacking["this period has no reward"] = np.isnan(rewards)

        usable = recording.account_for(lacking, logs.account)
        if logs.reward:
            rewards = _computed(logs.reward, states, actions, usable)
        file, unit_s = recording.sheet.name, self._plant.period_s / recording.period
        for start, end, terminal, device, time in recording.spans(usable):
            earned = None if rewards is None else rewards[start:end]
            yield Episode(states[start : end + 1], actions[start:end], earned, terminal, file, device, time * unit_s)


def _computed(reward: RewardFunction, states: Floats, actions: Floats, usable: Flags) -> Floats:
    rewards, steps = np.full(len(actions), np.nan), np.flatnonzero(usable)
    for start in range(0, len(steps), STEPS_AT_ONCE):
        some = steps[start : start + STEPS_AT_ONCE]
        previous = actions[some - usable[some - 1]]  # at the start of an episode, its own
        rewards[some] = reward(states[some], actions[some], previous, states[some + 1])
    return rewards


def _note_how_it_was_read(recording: Recording, account: Account) -> None:
    name = recording.sheet.name
    account.gaps += recording.gaps
    if held := [channel.name for channel, pace in recording.paces.items() if pace.on_change]:
        account.note(f"Taken as stored on change, and held in between: {listed(held)}. See `on_change`.", name)
    for channel, count in recording.bad_cells.items():
        if count:
            account.bad_cells[channel.name] += count
