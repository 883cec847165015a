"""The defaults of a run that has only logs to learn from."""

from bumpless.plant import Plant
from bumpless.plant.schema import Pid
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.offline.study import task_of
from bumpless.trainer.tracking import can_track

# Logs are few and plants small beside the tasks that the other defaults must serve.
FOR_LOGS = {
    "steps": 10_000,
    "start_steps": 1_000,
    "hidden_sizes": [64, 64],
    "batch_size": 128,
    "layer_norm": False,
    "n_step": 1,
    "robust_updates": 0,
    "expl_noise": 0.1,
    "lr": 0.003,
    "final_lr": 0.0,
    "tau": 0.02,
    "policy_noise": 0.05,
    "eval_every": 5_000,
}
GAMMA, TRACKING_GAMMA = 0.97, 0.9  # a far horizon blurs the last degree of error


def with_log_defaults(config: TrainConfig, plant: Plant) -> TrainConfig:
    config = config.with_defaults({"track": _tracked(config, plant)})
    if not config.has_env and not config.learns_simulator:
        # Choosing among policies by an estimate would favour the one that fools it most, so the last one stands.
        config = config.with_defaults({"eval_every": config.with_defaults(FOR_LOGS).steps})
    return config.with_defaults({**FOR_LOGS, "gamma": TRACKING_GAMMA if config.track else GAMMA})


def _tracked(config: TrainConfig, plant: Plant) -> dict[str, str]:
    """The targets of the PID fallbacks and of the logs."""
    loops = [each.pid for each in plant.fallback.values() if isinstance(each, Pid)]
    pairs = {each.measure: each.target for each in loops if isinstance(each.target, str)}
    pairs |= {each.measure: name for name, each in task_of(config, plant).targets.items()}
    return {name: target for name, target in pairs.items() if name in plant.state and can_track(plant, target)}
