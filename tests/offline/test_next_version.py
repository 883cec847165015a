"""A plant changes under a live version; the next one learns from the decision log, and goes through a rollout."""

import json
import os
from unittest.mock import patch

from bumpless.bundle import load_bundle
from bumpless.plant import load_plant
from bumpless.trainer.config import Simulator, TrainConfig, load_config
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.evaluation.scores import compare
from bumpless.trainer.train import train
from tests.offline.tank import PLANT_TEXT, TRACKING
from tests.support.plants import zipped
from tests.support.waiting import eventually

WATCHED_STEPS = 200  # of each device, before and after the change
ROUNDS, ROUND_STEPS = 30, 24  # of the rollout, at most
HOUR_S = 3_600
SMALL = {"steps": 1_200, "start_steps": 200, "batch_size": 64, "lr": 0.01, "final_lr": 0, "tau": 0.1, "n_step": 1}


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


def test_after_a_change_drift_is_flagged_and_the_retrained_version_wins_its_rollout(serve, tmp_path):
    folder = tmp_path / "plants" / "tank"
    folder.mkdir(parents=True)
    (folder / "plant.yaml").write_text(PLANT_TEXT + "rollout: {block_s: 8, washout_s: 4}")
    first = TrainConfig(env="Tank-v0", plant=folder / "plant.yaml", hidden_sizes=[32, 32], gamma=0.5, **SMALL)
    old = train(first).bundle

    server, plant, usual = serve(folder.parent, "--caller-clock"), load_plant(first.plant), Simulator(env="Tank-v0")
    changed = usual.with_arguments({"strength": 0.65})
    server.promote(old.name)
    (healthy := Devices(server, plant, usual, 3, 1_800_000_000)).run(WATCHED_STEPS)
    assert drift(server, plant) == "steady"
    since = server.get("/decisions", limit=1)["decisions"][0]["time"]
    (worn := Devices(server, plant, changed, 3, healthy.time + HOUR_S)).run(WATCHED_STEPS + 60)
    assert drift(server, plant) == "drifted"

    logs = {"files": f"{server.url}?since={since}", "reward": TRACKING}
    (folder / "next.yaml").write_text(
        json.dumps({"plant": "plant.yaml", "start_from": old.name, **SMALL, "logs": logs})
    )
    with patch.dict(os.environ, BUMPLESS_URL=server.url, BUMPLESS_KEY=server.key):
        new = train(load_config(folder / "next.yaml")).bundle
    before, after = (compare(changed, plant, load_bundle(each), range(20)).policy.mean_return for each in (old, new))
    assert after > 0.8 * before  # both are costs

    server.http.put(f"/policies/{new.name}", content=zipped(new)).raise_for_status()
    (everyone := Devices(server, plant, changed, 30, worn.time + HOUR_S)).run(2 * ROUND_STEPS)
    server.promote(new.name, percent=50, auto=True)
    for _ in range(ROUNDS):
        if (stage := server.get(f"/policies/{new.name}")["stage"]) in ("live", "rolled_back"):
            break
        everyone.run(ROUND_STEPS)
    assert stage == "live"
    last_step = next(each for each in server.get(f"/plants/{plant.plant}")["history"] if each["who"] == "auto")
    reward = next(each for each in last_step["state"]["evidence"]["measures"] if each["name"] == "reward")
    assert reward["difference"] > 0
