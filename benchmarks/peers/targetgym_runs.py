"""The runs of `benchmarks/targetgym.py`, in the environment that has TargetGym. Imports are not on the clock."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from target_gym.provenance import load_recorded_baselines
from target_gym.registry import REGISTRY
from targetgym_plants import TargetGym

from bumpless.bundle import load_bundle
from bumpless.plant import load_plant
from bumpless.trainer.config import load_config
from bumpless.trainer.evaluation.simulate import Command, Guarded, simulate
from bumpless.trainer.train import train

PLANTS = ["hvac", "ph_neutralization", "boiler_drum", "four_tank"]
EPISODES = range(10)


def write_config(name, folder):
    """What a user would say: the bounds, which signals are targets, and which readings follow them."""
    env, model = TargetGym(name), REGISTRY[name].make_env()
    pairs = zip(np.ravel(model.obs_value_index), np.ravel(model.obs_target_index), strict=True)
    track = {f"signal_{reading}": f"signal_{target}" for reading, target in pairs}
    signals = [f"signal_{index}" for index in range(env.observation_space.shape[0])]
    actions = [f"action_{index}" for index in range(env.action_space.shape[0])]
    plant = {
        "plant": name.replace("_", "-"),
        "period_s": 1,
        "state": {signal: {"role": "target"} if signal in track.values() else {} for signal in signals},
        "action": {action: {"min": -1, "max": 1, "safe": 0} for action in actions},
        "fallback": dict.fromkeys(actions, "external"),
    }
    config = {
        "env": "targetgym_plants:TargetGym",
        "env_args": {"name": name},
        "episode_steps": env.max_episode_steps,
        "plant": "plant.yaml",
        "track": track,
    }
    (folder / "plant.yaml").write_text(json.dumps(plant))
    (folder / "train.yaml").write_text(json.dumps(config))
    return folder / "train.yaml"


def travel(trace):
    return np.abs(np.diff(trace.action, axis=0))[trace.running[1:]].mean()


def peer_driver(algorithm, name, seed, cpu_s):
    """At its defaults, with normalized observations as its guide advises, and TD3 with the usual noise."""
    import stable_baselines3
    from stable_baselines3.common.noise import NormalActionNoise
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env = VecNormalize(DummyVecEnv([lambda: TargetGym(name)]), norm_reward=False)
    zeros = np.zeros(env.action_space.shape)
    noise = NormalActionNoise(zeros, zeros + 0.1) if algorithm == "TD3" else None
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", env, action_noise=noise, seed=seed)
    end = time.process_time() + cpu_s
    model.learn(10**9, callback=lambda *_: time.process_time() < end)

    def drive(readings, _baseline):
        action = model.predict(env.normalize_obs(readings), deterministic=True)[0]
        return Command(action, np.zeros(len(readings), np.int8))

    return drive


def measure(name, seed, options, folder):
    """Prints a row for each learner, and gives the share of the gap that each closed."""
    config = load_config(write_config(name, folder), [f"seed={seed}", *options.set])
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    trained = train(config)
    wall_s, cpu_s = time.perf_counter() - wall_s, time.process_time() - cpu_s

    plant, recorded = load_plant(config.plant), load_recorded_baselines()[name]
    pid = simulate(config.eval_env, EPISODES, Guarded(plant, None, len(EPISODES)))
    np.testing.assert_allclose(pid.returns.mean(), np.mean(recorded["pid_returns"]), rtol=0.005)
    mpc_return, pid_return = np.mean(recorded["mpc_returns"]), pid.returns.mean()
    drivers = {"Bumpless": Guarded(plant, load_bundle(trained.bundle), len(EPISODES))}
    drivers |= {f"SB3 {each}": peer_driver(each, name, seed, cpu_s) for each in ("SAC", "TD3") if options.peers}
    closed = {}
    for learner, driver in drivers.items():
        trace = simulate(config.eval_env, EPISODES, driver)
        closed[learner] = (trace.returns.mean() - pid_return) / (mpc_return - pid_return)
        print(
            f"| {name} | {learner} | {seed} | {pid_return:.1f} | {trace.returns.mean():.1f} | {mpc_return:.1f} "
            f"| {closed[learner]:.0%} | {travel(trace) / travel(pid):.2f} | {trace.fallback_share:.1%} "
            f"| {cpu_s:.0f} | {wall_s:.0f} |",
            flush=True,
        )
    return closed


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("plants", nargs="*", default=PLANTS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    print("| plant | learner | seed | PID | return | MPC | gap closed | travel / PID's | fell back | CPU s | wall s |")
    print("|---" * 11 + "|")
    runs = []
    for seed in options.seeds:
        for name in options.plants:
            with tempfile.TemporaryDirectory() as folder:
                runs.append(measure(name, seed, options, Path(folder)))
    for learner in runs[0]:
        shares = [min(run[learner], 1) for run in runs]
        print(f"{learner}: {np.mean(shares):.0%} of the gap closed, counting none above 100%; least {min(shares):.0%}")


if __name__ == "__main__":
    main()
