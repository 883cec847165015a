"""Where a default run's processor time goes, and the memory of a full buffer.

python -m benchmarks.training_costs [ENV ...]
"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil

from bumpless.trainer import train as training
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.envs.training import EnvStep
from bumpless.trainer.td3.loop import Learner
from bumpless.trainer.td3.replay import ReplayBuffer


def buffer_mb(signals=17, actions=6, steps=1_000_000):
    """HalfCheetah's sizes."""
    before, state, action = psutil.Process().memory_info().rss, np.ones(signals), np.ones(actions)
    replay = ReplayBuffer(signals, actions, TrainConfig(env="unused", steps=steps), np.random.default_rng(0), steps)
    for _ in range(steps):
        replay.add(state, action, EnvStep(1, state, False, False))
    return (psutil.Process().memory_info().rss - before) / 1e6


def shares(env):
    seconds = Counter()

    def clocked(part, function):
        def call(*arguments):
            started = time.process_time()
            result = function(*arguments)
            seconds[part] += time.process_time() - started
            return result

        return call

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(Learner, "_try_out", clocked("evaluation", Learner._try_out)),
        patch.object(training, "make_bundle", clocked("export", training.make_bundle)),
    ):
        trained = clocked("all", training.train)(TrainConfig(env=env), Path(folder))
    parts = " | ".join(f"{seconds[part] / seconds['all']:.1%}" for part in ("evaluation", "export"))
    findings = ", ".join(finding.name for finding in trained.findings) or "none"
    print(f"| {env} | {seconds['all']:.0f} s | {parts} | {trained.score:.0f} | {findings} |", flush=True)


if __name__ == "__main__":
    print(f"A million steps of HalfCheetah take {buffer_mb():.0f} MB.\n")
    print("| Default run | Processor time | Evaluation | Export | Return | Diagnosis |\n|---|--:|--:|--:|--:|---|")
    for name in sys.argv[1:] or ["Pendulum-v1", "HalfCheetah-v5"]:
        shares(name)
