"""Each of TD3's options, off and on, on a task that needs it. About eight minutes on two cores.

python -m benchmarks.options [TRIAL ...]
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from bumpless.trainer.config import TrainConfig
from bumpless.trainer.destination import plant_for
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.evaluation.simulate import MANIFEST_SEED, Guarded, InMemoryVersion, simulate
from bumpless.trainer.td3.loop import Learner
from bumpless.trainer.td3.metrics import column

SEEDS, EPISODES = 3, 20
MORE_SEEDS = {"priority": 12, "luck": 12}  # a run of these either gets it or does not
BASE = {"hidden_sizes": [64, 64], "batch_size": 64, "layer_norm": False, "n_step": 1, "start_steps": 500}
BASE |= {"robust_updates": 0, "tau": 0.02}
BASE |= {"expl_noise": 0.1, "eval_every": 1_000_000, "eval_episodes": 1}  # the last policy stands
PENDULUM = {"env": "Pendulum-v1", "steps": 3_500}
FOLLOWER = {"env": "tests.support.tasks:Follower", "episode_steps": 100, "steps": 2_500, "gamma": 0.9}

TRIALS = {  # the task, the settings to compare, and what to measure beside the return
    "annealing": (
        {"env": "tests.support.tasks:StickyValve", "episode_steps": 20, "steps": 2_500, "start_steps": 0, "gamma": 0.9},
        [{"expl_noise": 0.1}, {"expl_noise": 0.8}, {"expl_noise": 0.8, "final_expl_noise": 0.05}],
        "late exploring",
    ),
    "hold": (
        {"env": "tests.support.tasks:Flywheel", "episode_steps": 300, "steps": 3_000, "start_steps": 1_500},
        [{}, {"noise_hold": 60}],
        None,
    ),
    "scale": (
        {**PENDULUM, "env": "tests.support.tasks:faint_pendulum"},
        [{"reward_scale": 1}, {"reward_scale": 1_000}, {}],
        None,
    ),
    "rates": (
        {**PENDULUM, "layer_norm": True, "reward_scale": 1, "n_step": 3, "steps": 3_000},
        [{"lr": 0.001}, {"lr": 0.05}, {"critic_lr": 0.05, "actor_lr": 0.001}],
        None,
    ),
    "n-step": ({**FOLLOWER, "env_args": {"late": 3}}, [{}, {"n_step": 4}], None),
    "priority": (
        {**FOLLOWER, "env_args": {"alarms": 0.005}, "gamma": 0, "batch_size": 16, "steps": 5_000},
        [{}, {"priority": 0.8}],
        None,
    ),
    "ratio": (
        {**PENDULUM, "steps": 1_400, "start_steps": 600},
        [{}, {"updates_per_step": 8}, {"updates_per_step": 8, "layer_norm": True}],
        None,
    ),
    "ensemble": (
        {**PENDULUM, "steps": 1_400, "start_steps": 600, "updates_per_step": 8},
        [{"critics": 5, "critic_subset": 2}, {"critics": 5, "critic_target": "mean"}],
        None,
    ),
    "luck": (
        {"env": "tests.support.tasks:Casino", "episode_steps": 50, "steps": 2_000, "start_steps": 1_000},
        [{}, {"critics": 10}],
        None,
    ),
    "jolts": (
        {"env": "tclab-heater", "steps": 10_000, "start_steps": 1_800, "layer_norm": True, "n_step": 2},
        [{}, {"robust_updates": 10_000}],
        None,
    ),
    "smoothness": (
        {**PENDULUM, "env": "tests.support.tasks:shaky_pendulum", "n_step": 3},
        [{}, {"smoothness": 0.3}],
        "mean move",
    ),
    "memory": (
        {
            "env": "tests.support.tasks:blind_pendulum",
            "steps": 6_000,
            "n_step": 2,
            "layer_norm": True,
            "expl_noise": 0.2,
        },
        [{}, {"recurrent": True}],
        None,
    ),
}
EXTRAS = {
    "late exploring": lambda learner, _: column(learner.history.rows, "explore_return")[1][-2:].mean(),
    "mean move": lambda _, trace: np.abs(np.diff(trace.action, axis=0)).mean(),
}


def run(settings, extra):
    config = TrainConfig(**settings)
    plant = plant_for(config, None)[0]
    learner = Learner(Environment(config.train_env), plant, config)
    policy, _ = learner.learn()
    seeds = range(MANIFEST_SEED, MANIFEST_SEED + EPISODES)
    trace = simulate(config.eval_env, seeds, Guarded(plant, InMemoryVersion.of(plant, policy), EPISODES))
    return trace.returns.mean(), extra and EXTRAS[extra](learner, trace)


def report(name, pool):
    task, arms, extra = TRIALS[name]
    seeds = range(MORE_SEEDS.get(name, SEEDS))
    runs = [[pool.submit(run, {**BASE, **task, **arm, "seed": seed}, extra) for seed in seeds] for arm in arms]
    for arm, futures in zip(arms, runs, strict=True):
        returns, extras = zip(*(future.result() for future in futures), strict=True)
        setting = ", ".join(f"`{key}: {str(value).lower()}`" for key, value in arm.items()) or "plain"
        also = f"{extra}: {np.mean(extras):.3g}" if extra else ""
        print(f"| {name} | {setting} | {np.mean(returns):.3g} ± {np.std(returns, ddof=1):.2g} | {also} |", flush=True)


if __name__ == "__main__":
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for name in sys.argv[1:] or TRIALS:
            report(name, pool)
