"""From logs of past operation to episodes at the plant's period. Nothing here needs torch."""

from bumpless.trainer.logs.episodes import (
    Episode,
    LoadReport,
    Logs,
    RewardFunction,
    Targets,
    Transitions,
    reward_function,
)
from bumpless.trainer.logs.load import load_logs
from bumpless.trainer.logs.section import LoggedReward, LogsSection, Names, Target, Weight

__all__ = [
    "Episode",
    "LoadReport",
    "LoggedReward",
    "Logs",
    "LogsSection",
    "Names",
    "RewardFunction",
    "Target",
    "Targets",
    "Transitions",
    "Weight",
    "load_logs",
    "reward_function",
]
