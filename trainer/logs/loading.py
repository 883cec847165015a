"""From a config's `logs` to episodes."""

import numpy as np

from bumpless.errors import BumplessError
from bumpless.plant import Limits
from bumpless.tables import read_table
from bumpless.trainer.logs.account import Account
from bumpless.trainer.logs.episodes import Episode, Logs
from bumpless.trainer.logs.rewards import reward_function
from bumpless.trainer.logs.section import LogsSection
from bumpless.trainer.logs.targets import Targets


def load_logs(section: LogsSection, plant: Limits, seed: int = 0) -> Logs:
    targets, reward = Targets(section.targets, plant), reward_function(section.reward, plant)
    account, episodes, random = Account(), [], np.random.default_rng(seed)
    for source in section.files:
        for path in section.paths(source):
            table = read_table(path)
            account.rows += len(table)

            def find(*names):
                found = next((name for name in names if name in table.names), None)
                return None if found is None else table.numbers([found])[:, 0]

            def signal(name):
                found = find(source.columns.get(name), name, *section.columns.get(name, ()))
                if found is None and name not in targets.names:
                    raise BumplessError(f"{path} has no column for `{name}`")
                return np.full(len(table), np.nan) if found is None else found

            time = find(source.columns.get("time"), *section.time, *(c.name for c in table.columns if c.is_time))
            time = np.arange(len(table)) * plant.period_s if time is None else time
            device, ends = find(*section.device, "device", "episode"), find(*section.terminal)
            device = np.zeros(len(table)) if device is None else device
            logged = None if reward else find(section.reward.column if section.reward else "reward")
            all_states, all_actions = (np.column_stack(list(map(signal, n))) for n in (plant.signals, plant.actions))
            for each in np.unique(device):
                rows = np.flatnonzero(device == each)
                grid = np.arange(time[rows[0]], time[rows[-1]] + 1e-6, plant.period_s)
                at = rows[np.searchsorted(time[rows], grid + 1e-6) - 1]
                states = targets.fill(all_states[at], random)
                actions = np.add.reduceat(all_actions[rows], np.searchsorted(rows, at))[:-1]
                actions /= np.maximum(np.diff(np.searchsorted(rows, at)), 1)[:, None]
                previous = np.concatenate([actions[:1], actions[:-1]])
                rewards = None if logged is None else logged[at[:-1]]
                if reward:
                    rewards = reward(states[:-1], actions, previous, states[1:])
                terminal = ends is not None and bool(ends[at[-2:]].any())
                episodes.append(Episode(states, actions, rewards, terminal, str(path), f"{each:g}", grid[0]))
    return Logs(episodes, account, targets, reward)
