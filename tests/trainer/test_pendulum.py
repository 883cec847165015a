import numpy as np
import pytest

from bumpless.trainer.config import TrainConfig
from bumpless.trainer.envs.factory import make
from bumpless.trainer.train import train

BLIND = {"env": "tests.trainer.toys:blind_pendulum", "recurrent": True, "hidden_sizes": [64, 64], "steps": 8_000}


@pytest.mark.parametrize("settings", [{"env": "Pendulum-v1", "steps": 4_000}, BLIND], ids=["plain", "velocity hidden"])
def test_pendulum_is_solved_and_scores_the_same_over_http(tmp_path, serve, settings):
    config = TrainConfig(**settings)
    train(config, tmp_path / "pendulum", "pendulum-v1")
    server = serve(tmp_path / "pendulum", "--caller-clock")
    server.promote("pendulum-v1")
    scores = server.get("/policies/pendulum-v1")["manifest"]["scores"]
    assert scores["policy"]["mean_return"] > -200

    envs = [make(config).env for _ in scores["seeds"]]
    states = [env.reset(seed=seed)[0] for env, seed in zip(envs, scores["seeds"], strict=True)]
    returns, sources = np.zeros(len(envs)), set()
    for step in range(200):
        requests = [{"device": f"d{n}", "state": state.tolist(), "time": step / 20} for n, state in enumerate(states)]
        for n, decision in enumerate(server.post("/act/batch", {"requests": requests})["decisions"]):
            states[n], reward, *_ = envs[n].step(np.array([decision["action"]["action_0"]], np.float32))
            returns[n] += reward
            sources.add(decision["source"])
    assert returns == pytest.approx(scores["policy"]["returns"], abs=0.1)
    assert sources == {"policy"}

    off_the_circle = server.act("bent", [0.0] * len(states[0]), time=0)  # every reading is in range
    assert off_the_circle["source"] == "fallback"
    assert off_the_circle["anomaly"] > 1
