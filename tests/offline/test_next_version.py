from bumpless.trainer.config import Simulator, TrainConfig
from bumpless.trainer.train import train
from tests.offline.tank import PLANT_TEXT, TRACKING
from tests.support.next_version import play

SMALL = {"steps": 1_200, "start_steps": 200, "batch_size": 64, "lr": 0.01, "final_lr": 0, "tau": 0.1, "n_step": 1}


def test_after_a_change_drift_is_flagged_and_the_retrained_version_wins_its_rollout(serve, tmp_path):
    folder = tmp_path / "plants" / "tank"
    folder.mkdir(parents=True)
    (folder / "plant.yaml").write_text(PLANT_TEXT + "rollout: {block_s: 8, washout_s: 4}")
    first = TrainConfig(env="Tank-v0", plant=folder / "plant.yaml", hidden_sizes=[32, 32], gamma=0.5, **SMALL)
    old = train(first).bundle

    server, usual = serve(folder.parent, "--caller-clock"), Simulator(env="Tank-v0")
    changed, settings = usual.with_arguments({"strength": 0.65}), {**SMALL, "logs": {"reward": TRACKING}}
    outcome = play(server, old, usual, changed, settings, watched=3, fleet=30, percent=50)

    assert (outcome.drift_before, outcome.drift_after) == ("steady", "drifted")
    assert outcome.new_return > 0.8 * outcome.old_return  # both are costs
    assert outcome.stage == "live"
    reward = next(each for each in outcome.steps[-1]["state"]["evidence"]["measures"] if each["name"] == "reward")
    assert reward["difference"] > 0
