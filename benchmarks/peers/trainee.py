"""One timed training run, in whichever library's environment this is started. It prints its marks as JSON.

The clock starts before the library is imported. It stands still while the referee scores the policy.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

STARTED = {time.perf_counter: time.perf_counter(), time.process_time: time.process_time()}
REFEREE_SEED = 5_000_000


class FinishedError(Exception):
    pass


class Referee:
    """Scores the policy without noise every so many steps, and ends the run at its target or its time limit."""

    def __init__(self, task, limit_s, clock):
        import gymnasium

        import bumpless.simulators  # noqa: F401 (registers the shipped plants)

        self.task, self.limit_s, self.clock, self.paused_s, self.marks = task, limit_s, clock, 0.0, []
        self.envs = [gymnasium.make(task["env"]) for _ in range(task["episodes"])]

    def after_step(self, step, act):
        now = self.clock()
        seconds = now - STARTED[self.clock] - self.paused_s
        if step % self.task["every"] == 0:
            score = self.score(act) if self.envs else None
            self.marks.append({"step": step, "seconds": seconds, "score": score})
            self.paused_s += self.clock() - now
            if step >= self.task["steps"] or (self.envs and score >= self.task["target"]):
                raise FinishedError
        if seconds > self.limit_s:
            raise FinishedError

    def score(self, act):
        import numpy as np

        states = {env: env.reset(seed=REFEREE_SEED + number)[0] for number, env in enumerate(self.envs)}
        total = 0.0
        while states:
            for env, action in zip(list(states), act(np.array(list(states.values()))), strict=True):
                states[env], reward, terminated, truncated, _ = env.step(action.astype(env.action_space.dtype))
                total += float(reward)
                if terminated or truncated:
                    del states[env]
        return total / len(self.envs)


def train_bumpless(env, seed, settings, referee):
    """As `bumpless train` learns, with its envelope, log and evaluations, all on the clock."""
    from bumpless.cli.train import import_trainer

    import_trainer()
    from bumpless.trainer.config import TrainConfig
    from bumpless.trainer.destination import plant_for
    from bumpless.trainer.envs.factory import Environment
    from bumpless.trainer.resolve import resolve_config
    from bumpless.trainer.run import RunLogger
    from bumpless.trainer.td3.loop import Learner

    config = TrainConfig(env=env, seed=seed, **settings)
    plant, _ = plant_for(config, None)
    config = resolve_config(config, plant)
    # A default run, but for the step at which it ends.
    config = config.model_copy(update={"steps": referee.task["steps"], "robust_updates": config.clipped_updates})
    learner = Learner(Environment(config.train_env), plant, config)
    with tempfile.TemporaryDirectory() as folder:
        logger = RunLogger(Path(folder), config.critic_count)

        def after_step():
            logger.catch_up(learner.history.rows)
            referee.after_step(learner.steps_done, lambda states: learner.policy.propose(states))

        try:
            learner.learn(after_step=after_step)
        finally:
            logger.close()


def train_peer(library, env, seed, settings, referee):
    """Stable-Baselines3 and SBX share their interface. `settings` has our names."""
    import numpy as np
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise
    from stable_baselines3.common.vec_env import VecNormalize

    envs = make_vec_env(env, seed=seed)
    if settings["normalize_obs"]:
        envs = VecNormalize(envs, norm_reward=False)
    network = {"net_arch": settings["hidden_sizes"]}
    if library == "sbx":  # Stable-Baselines3's critics have no LayerNorm
        network["layer_norm"] = settings["layer_norm"]
    zeros = np.zeros(envs.action_space.shape)
    model = __import__(library).TD3(
        "MlpPolicy",
        envs,
        learning_rate=settings["lr"],
        learning_starts=settings["start_steps"],
        batch_size=settings["batch_size"],
        tau=settings["tau"],
        gamma=settings["gamma"],
        n_steps=settings["n_step"],
        action_noise=NormalActionNoise(zeros, zeros + settings["expl_noise"]),
        policy_kwargs=network,
        seed=seed,
        device="cpu",
    )

    def act(states):
        return model.predict(envs.normalize_obs(states) if settings["normalize_obs"] else states, deterministic=True)[0]

    def after_step(*_):
        referee.after_step(model.num_timesteps, act)
        return True

    model.learn(referee.task["steps"], callback=after_step)


def main(library, task, seed, settings, limit_s, cpu_time):
    referee = Referee(task, limit_s, time.process_time if cpu_time else time.perf_counter)
    try:
        if library == "bumpless":
            train_bumpless(task["env"], seed, settings, referee)
        else:
            train_peer(library, task["env"], seed, settings, referee)
    except FinishedError:
        print(json.dumps(referee.marks))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
