"""From logs of past operation to episodes at the plant's period. Nothing here needs torch."""

from bumpless.trainer.logs.account import Account
from bumpless.trainer.logs.episodes import Episode, Logs, Transitions
from bumpless.trainer.logs.loading import load_logs
from bumpless.trainer.logs.rewards import RewardFunction, reward_function
from bumpless.trainer.logs.section import LogsSection, Names, Reward, Target, Weight
from bumpless.trainer.logs.targets import Targets

__all__ = [
    "Account",
    "Episode",
    "Logs",
    "LogsSection",
    "Names",
    "Reward",
    "RewardFunction",
    "Target",
    "Targets",
    "Transitions",
    "Weight",
    "load_logs",
    "reward_function",
]
