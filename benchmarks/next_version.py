"""The heater grows stronger under a live version, and the next one learns from the decision log.

Load does not change its figures. It takes about two minutes.
"""

import shutil
import tempfile
from importlib.resources import files
from pathlib import Path

from bumpless.trainer.config import Simulator, load_config
from bumpless.trainer.train import train
from tests.support.next_version import play
from tests.support.server import Server

REWARD = {"tracking": {"temperature": {"target": "target", "weight": 0.1}}, "moves": {"power": 0.002}}
STRENGTH = 1.5


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "plants", "heater")
        shutil.copytree(
            files("bumpless") / "policies" / "heater", folder, ignore=shutil.ignore_patterns("*-v*", "logs")
        )
        old = train(load_config(folder / "train.yaml", ["steps=10000"])).bundle
        usual, server = Simulator(env="tclab-heater"), Server(folder.parent, Path(scratch, "data"), "--caller-clock")
        changed = usual.with_arguments({"strength": STRENGTH})
        try:
            settings = {"logs": {"reward": REWARD}}
            outcome = play(server.start(), old, usual, changed, settings, watched=16, fleet=200, percent=25)
        finally:
            server.stop()

    print(f"Drift before the change: {outcome.drift_before}. After it: {outcome.drift_after}.")
    print(f"Return on the changed plant: old {outcome.old_return:.1f}, new {outcome.new_return:.1f}.")
    for step in outcome.steps:
        print(f"{step['action']}: {step['why']}")
    print(f"The new version ends as: {outcome.stage}")


if __name__ == "__main__":
    main()
