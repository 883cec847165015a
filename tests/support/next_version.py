"""A plant changes under a live version; the next one learns from the decision log, and goes through a rollout."""

import json
import os
from typing import NamedTuple
from unittest.mock import patch

from bumpless.bundle import load_bundle
from bumpless.plant import load_plant
from bumpless.trainer.config import load_config
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.evaluation.scores import compare
from bumpless.trainer.train import train
from tests.support.plants import zipped
from tests.support.waiting import eventually

WATCHED_STEPS = 200  # of each device, before and after the change
ROUNDS, ROUND_STEPS = 30, 24  # of the rollout, at most


class Outcome(NamedTuple):
    drift_before: str
    drift_after: str
    old_return: float  # on the changed plant
    new_return: float
    stage: str
    steps: list[dict]  # of the rollout


class Devices:
    """Simulators that call the service, a period apart, and pass on each reward."""

    def __init__(self, server, plant, simulator, count, start_s):
        self._server, self._plant, self.time = server, plant, start_s
        self._envs = [Environment(simulator) for _ in range(count)]
        self._told = [{"state": env.reset(seed).tolist()} for seed, env in enumerate(self._envs)]

    def run(self, steps):
        for _ in range(steps):
            self.time += self._plant.period_s
            requests = [{"device": f"d{at}", "time": self.time, **told} for at, told in enumerate(self._told)]
            for at, answer in enumerate(self._server.post("/act/batch", {"requests": requests})["decisions"]):
                state, reward, *_ = self._envs[at].model.step([*answer["action"].values()])
                self._told[at] = {"state": state.tolist(), "reward": reward}
        self._server.drain()


def drift(server, plant):
    """Once it takes in the latest decision."""
    latest = server.get("/decisions", limit=1)["decisions"][0]["time"]
    eventually(lambda: (server.get(f"/plants/{plant.plant}")["drift"] or {}).get("until") == latest, timeout_s=120)
    return server.get(f"/plants/{plant.plant}")["drift"]["verdict"]


def play(server, old, usual, changed, settings, *, watched, fleet, percent):
    """`old` is a bundle that the server has. `settings` join the config of the next."""
    plant, hour_s = load_plant(old.parent / "plant.yaml"), 3_600
    server.promote(old.name)
    (healthy := Devices(server, plant, usual, watched, 1_800_000_000)).run(WATCHED_STEPS)
    before, since = drift(server, plant), server.get("/decisions", limit=1)["decisions"][0]["time"]
    (worn := Devices(server, plant, changed, watched, healthy.time + hour_s)).run(WATCHED_STEPS + 60)
    after = drift(server, plant)

    logs = {"files": f"{server.url}?since={since}", **settings.get("logs", {})}
    config = old.parent / "next.yaml"
    config.write_text(json.dumps({"plant": "plant.yaml", "start_from": old.name, **settings, "logs": logs}))
    with patch.dict(os.environ, BUMPLESS_URL=server.url, BUMPLESS_KEY=server.key):
        new = train(load_config(config)).bundle
    returns = [compare(changed, plant, load_bundle(each), range(20)).policy.mean_return for each in (old, new)]

    server.http.put(f"/policies/{new.name}", content=zipped(new)).raise_for_status()
    (everyone := Devices(server, plant, changed, fleet, worn.time + hour_s)).run(2 * ROUND_STEPS)
    server.promote(new.name, percent=percent, auto=True)
    for _ in range(ROUNDS):
        if (stage := server.get(f"/policies/{new.name}")["stage"]) in ("live", "rolled_back"):
            break
        everyone.run(ROUND_STEPS)
    history = server.get(f"/plants/{plant.plant}")["history"][::-1]
    return Outcome(before, after, *returns, stage, [each for each in history if each["who"] == "auto"])
