"""The tutorial's commands, as the manual has them."""

import glob
import re
import shlex
from pathlib import Path

import numpy as np

from bumpless.plant import Plant
from bumpless.trainer.config import Simulator
from bumpless.trainer.evaluation.scores import load_with_plant
from bumpless.trainer.evaluation.simulate import Guarded, simulate

ROOT = Path(__file__).parents[2]
LOGS = ROOT.parent / "shared" / "data" / "tclab"
TUNED_PI = {"Q1": {"pid": {"measure": "T1", "target": "T1_target", "kp": 14, "ki": 0.15}}}


def commands():
    """By their verb. The one that is not `bumpless` is under `curl`."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8"), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    return {line.removeprefix("bumpless ").split()[0]: line for line in lines}


def arguments(line):
    """As a shell gives them to `bumpless`."""
    return [each for word in shlex.split(line)[1:] for each in (sorted(glob.glob(word)) if "*" in word else [word])]  # noqa: PTH207


def tracking_errors(folder, episodes):
    """On the simulated board: the mean errors of the bundle and of the tuned PI, and the share that fell back."""
    bundle, plant = load_with_plant(folder, None)
    tuned = Plant.model_validate({**plant.model_dump(by_alias=True), "fallback": TUNED_PI})
    policy, pi = (
        simulate(Simulator(env="tclab-heater"), range(episodes), driver)
        for driver in (Guarded(plant, bundle, episodes), Guarded(tuned, None, episodes))
    )
    errors = (np.abs(trace.state[1:, :, 0] - trace.state[:-1, :, 1]).mean() for trace in (policy, pi))
    return *errors, policy.fallback_share
