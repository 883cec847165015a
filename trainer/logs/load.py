"""From a config's `logs` to episodes: finds the plant's signals in each log, resamples them and cuts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.control.envelope import may_hold
from bumpless.errors import BumplessError, listed
from bumpless.plant import Limits, Signal
from bumpless.tables import Column
from bumpless.trainer.logs.decision_log import ACTION, LOCAL, STATE
from bumpless.trainer.logs.episodes import Episode, LoadReport, Logs, RewardFunction, Targets, reward_function
from bumpless.trainer.logs.guess import guessed_table
from bumpless.trainer.logs.read import LogFile, LogTable, log_table, open_files
from bumpless.trainer.logs.resample import Recording
from bumpless.trainer.logs.sampling import GAP_PERIODS, Kind, SignalColumn, judge_sampling, leading, put_in_order
from bumpless.trainer.logs.section import BASELINE, LogsSection

STEPS_AT_ONCE = 500_000  # given to the reward function
FEW_ROWS = 20  # so many may be lost from the shortest log


def load_logs(section: LogsSection, plant: Limits, seed: int = 0, opened: Sequence[LogFile] = ()) -> Logs:
    """`seed` settles the targets that are drawn. `opened` are the section's files, if they have been read already."""
    loader, empty = Loader(section, plant, seed), list[str]()
    own = [name for source in section.files for name in source.columns.values()]
    wanted = [*plant.signals, *plant.actions, *own, *(name for names in section.columns.values() for name in names)]
    # A config that names no marks has always had the values that bear none.
    read = partial(guessed_table, good=[""]) if section.guess else log_table
    if not section.join:
        for file in opened or open_files(section, plant):
            loader.add(read([file], wanted))
            del file  # before the next is read
    elif files := opened or list(open_files(section, plant, empty)):
        loader.add(read(files, wanted))
    for path in empty:
        loader.logs.account.note("It has no rows.", path)
    return loader.finish()


@dataclass
class Channels:
    """The plant's signals, and what else is used, among the columns of one log."""

    log: LogTable
    section: LogsSection
    plant: Limits

    def __post_init__(self) -> None:
        section, plant = self.section, self.plant
        self.signals = {
            name: SignalColumn(name, column, signal)
            for name, signal in plant.state.items()
            if (column := self._find(name, STATE, signal.unit, needed=name not in section.targets))
        }
        self.actions, self.baselines = [], {}
        for name, action in plant.action.items():
            bounds = Signal(min=action.min, max=action.max)
            if column := self._find(name, ACTION, action.unit, needed=True):
                self.actions.append(SignalColumn(name, column, bounds, "action", action.follows_within))
            column = self._find(BASELINE + name) or self._first(["baseline"] if len(plant.actions) == 1 else [])
            if column and column.written.any() and not column.unreadable:
                self.baselines[name] = SignalColumn(BASELINE + name, column, Signal(), "action")

        reward = section.reward_for(plant)  # with none named, a column called `reward` serves
        column = None if reward and not reward.column else self._find(section.reward_column, needed=bool(reward))
        is_there = column and (reward or column.written.any())
        self.reward = SignalColumn(section.reward_column, column, Signal(), "reward") if column and is_there else None
        self.terminal = self._flag(section.terminal, "reading")
        self.local = self._flag([LOCAL] if self.log.is_decision_log else section.local, "action")

    @property
    def resampled(self) -> list[SignalColumn]:
        return [*self.signals.values(), *self.actions, *filter(None, [self.reward])]

    def _flag(self, names: Sequence[str], kind: Kind) -> SignalColumn | None:
        return SignalColumn(column.name, column, Signal(), kind) if (column := self._first(names)) else None

    def _first(self, names: Sequence[str]) -> Column | None:
        return next((column for name in names if (column := self.log.signals.find(name))), None)

    def _find(self, name: str, prefix: str = "", unit: str = "", *, needed: bool = False) -> Column | None:
        log = self.log
        names = [each.source.columns[name] for each in log.files if name in each.source.columns]
        names = names or [name, *self.section.columns.get(name, ())]
        column = self._first([*(prefix + each for each in names), *names])
        if column is None and needed:
            may_join = len(self.section.sources()) > 1 and not self.section.join
            raise BumplessError(
                f"{log.name} has no {'tag' if log.source.tag else 'column'} for `{name}`. "
                f"It has: {listed(log.signals.names, 60)}. Name the right one under `logs.columns`."
                + " If the files hold different signals of the same time, set `logs.join: true`."
                * may_join
            )
        if column and not (column.name in names and column.name != column.label):
            log.signals.check_unit(column, name, unit, ", or give the whole header under `logs.columns`")
        return column


class Loader:
    def __init__(self, section: LogsSection, plant: Limits, seed: int = 0) -> None:
        section.check_names(plant)
        self._section, self._plant, self._random = section, plant, np.random.default_rng(seed)
        reward = reward_function(section.reward_for(plant), plant)
        self.logs = Logs([], LoadReport(), Targets(section.targets, plant), reward)
        self._not_found = {key for key in ("terminal", "local") if getattr(section, key)}

    def add(self, log: LogTable) -> None:
        report, channels = self.logs.account, Channels(log, self._section, self._plant)
        self._not_found -= {key for key in ("terminal", "local") if getattr(channels, key)}
        report.rows += log.rows + sum(log.signals.skipped.values())
        report.dropped.update(log.signals.skipped)
        for note in dict.fromkeys([*(note for each in log.files for note in each.notes), *log.notes]):
            report.note(note, log.name)

        order = put_in_order(log, report)
        if not len(order.rows):
            return
        sampling = judge_sampling(channels.resampled, log, order, self._section.guess)
        unit_s = 1.0 if log.clock.in_seconds else self._plant.period_s
        period, stats = self._plant.period_s / unit_s, leading(sampling)
        if not stats.on_change and GAP_PERIODS * period < stats.median < np.inf:
            reason = f"rows are {stats.median * unit_s:.3g} s apart, too far for a period of {self._plant.period_s:g} s"
            report.drop(len(order.rows), reason)
            return
        max_gap = (max_gap_s := log.source.max_gap_s) and max_gap_s / unit_s
        if log.is_decision_log:  # a decision that is not there may have been filtered out, so none is made up
            max_gap = max_gap or GAP_PERIODS * period
        recording = Recording(log, order, sampling, period, max_gap, channels.terminal, self._plant.active_when)
        self.logs.episodes.extend(self._episodes(recording, channels))
        _note_how_it_was_read(recording, report)

    def finish(self) -> Logs:
        episodes, report = self.logs.episodes, self.logs.account
        if key := min(self._not_found, default=None):
            raise BumplessError(f"logs.{key}: no file has a column named {listed(getattr(self._section, key))}")
        if not episodes:
            raise BumplessError("\n".join(["The logs hold no whole period to learn from.", *report.lines()]))
        if report.lost > FEW_ROWS and (share := report.lost / (report.lost + report.used)) > self._section.max_dropped:
            refusal = f"{share:.0%} of the rows cannot be used, so the logs are probably misread."
            advice = "Put the cause right. To learn from the rest anyway, raise `logs.max_dropped` (--max-dropped)."
            raise BumplessError("\n".join([refusal, *report.lines(), advice]))
        lowest = np.min([each.states.min(axis=0) for each in episodes], axis=0)
        highest = np.max([each.states.max(axis=0) for each in episodes], axis=0)
        for name, low, high in zip(self._plant.signals, lowest, highest, strict=True):
            if low == high and name not in self._plant.active_when:
                report.note(f"`{name}` never varied, so the logs cannot show what to do at another value of it.")
        return self.logs

    def _episodes(self, recording: Recording, channels: Channels) -> Iterator[Episode]:
        logs, plant, log = self.logs, self._plant, recording.log
        unwanted, lacking = {}, {}
        states = np.full((len(recording.timeline.points), len(plant.signals)), np.nan)
        for column, name in enumerate(plant.signals):
            if name in channels.signals:
                states[:, column] = recording.resample(channels.signals[name])
            if name not in logs.targets.names:
                lacking[f"`{name}` has no good value in this period"] = _at_either_end(np.isnan(states[:, column]))
        logs.targets.fill(states, self._random)
        actions = np.column_stack([recording.resample(channel) for channel in channels.actions])
        for name, values in zip(plant.actions, actions.T, strict=True):
            lacking[f"`{name}` is not known for this period"] = np.isnan(values)
        rewards = recording.resample(channels.reward) if channels.reward else None
        if rewards is not None:
            lacking["this period has no reward"] = np.isnan(rewards)

        # These have no say in how the others are resampled.
        beside = [*channels.resampled, *channels.baselines.values()]
        sampling = judge_sampling(beside, log, recording.order, self._section.guess) if channels.baselines else {}
        baseline = np.full(actions.shape, np.nan) if channels.baselines else None
        for name, channel in channels.baselines.items():
            assert baseline is not None
            baseline[:, plant.actions.index(name)] = recording.resample(channel, sampling[channel])
        if plant.active_when:
            is_active, _ = may_hold(np, plant.active_when, dict(zip(plant.signals, states.T, strict=True)))
            unwanted["the unit was idle"] = _at_either_end(~is_active)
        if channels.local:
            held = replace(leading(recording.sampling), on_change=True)
            unwanted["the controller did not have the actuator"] = recording.resample(channels.local, held) > 0

        usable = recording.account_for(unwanted, lacking, logs.account)
        if logs.reward:
            rewards = _computed(logs.reward, states, actions, usable)
        for start, end, terminal, device, time in recording.spans(usable):
            earned, wanted = (None if each is None else each[start:end] for each in (rewards, baseline))
            seen, start_s = states[start : end + 1], time * (plant.period_s / recording.period)
            yield Episode(seen, actions[start:end], earned, terminal, log.name, device, start_s, wanted)


def _at_either_end(points: Flags) -> Flags:
    return points[:-1] | points[1:]


def _computed(reward: RewardFunction, states: Floats, actions: Floats, usable: Flags) -> Floats:
    rewards, steps = np.full(len(actions), np.nan), np.flatnonzero(usable)
    for start in range(0, len(steps), STEPS_AT_ONCE):
        some = steps[start : start + STEPS_AT_ONCE]
        previous = actions[some - usable[some - 1]]  # at the start of an episode, its own
        rewards[some] = reward(states[some], actions[some], previous, states[some + 1])
    return rewards


def _note_how_it_was_read(recording: Recording, report: LoadReport) -> None:
    log = recording.log
    report.gaps += recording.gaps
    if held := [channel.name for channel, stats in recording.sampling.items() if stats.on_change]:
        report.note(f"Taken as stored on change, and held in between: {listed(held)}. See `on_change`.", log.name)
    for channel, count in recording.bad_cells.items():
        if not count:
            continue
        report.bad_cells[channel.name] += count
        numbers, (low, high) = channel.column.numbers, channel.range
        outside = np.nan_to_num(np.maximum(channel.accepted[0] - numbers, numbers - channel.accepted[1]))
        if not channel.signal.values and outside[cell := int(outside.argmax())] > 0:
            when = log.clock.shown(log.clock.times[log.rows_of[channel.column][cell] if log.rows_of else cell])
            more = f", and {others:,} more" if (others := np.count_nonzero(outside > 0) - 1) else ""
            wild = f"`{channel.name}` of {numbers[cell]:g} at {when}{more}"
            report.note(f"Set aside, as outside {low:g}..{high:g}: {wild}.", log.name)
