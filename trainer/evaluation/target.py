"""Loads a bundle to be judged, with its plant and the simulator or the logs to judge it on."""

from collections import ChainMap
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bumpless.bundle import Bundle, load_bundle
from bumpless.bundle.bundle import plant_file_beside
from bumpless.control.learned import check_fits
from bumpless.errors import BumplessError
from bumpless.plant import Plant, load_plant
from bumpless.trainer.config import (
    NO_ENV,
    SIMULATOR_KEYS,
    LearntSimulator,
    Simulator,
    TrainConfig,
    TrainKeys,
    assignment,
    simulator_kind,
)
from bumpless.trainer.destination import run_folder
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.offline.dataset import log_defaults, model_spec, read_experience
from bumpless.trainer.offline.dynamics import SIMULATOR_FILE, read_spec
from bumpless.trainer.offline.ope import Estimate, estimate
from bumpless.yamlfile import validate


@dataclass(frozen=True)
class EvalTarget:
    bundle: Bundle
    plant: Plant
    simulator: Simulator

    @property
    def track(self) -> dict[str, str]:
        """The `track` of its training config, as far as this plant has the signals."""
        track = validate(TrainKeys, _recorded(self.bundle, "track"), "manifest.json").track or {}
        return {measure: target for measure, target in track.items() if {measure, target} <= self.plant.state.keys()}


def load_with_plant(path: Path, plant_file: Path | None) -> tuple[Bundle, Plant]:
    bundle, plant = load_bundle(path), load_plant(plant_file or plant_file_beside(path))
    check_fits(bundle, plant)
    return bundle, plant


def load_target(path: Path, plant_file: Path | None, env: str | None, env_args: Sequence[str] = ()) -> EvalTarget:
    """By default, the plant file beside the bundle and the environment that it was trained on."""
    bundle, plant = load_with_plant(path, plant_file)
    simulator = _simulator(path, bundle, env).with_arguments(dict(map(assignment, env_args)))
    with closing(Environment(simulator)) as trial:
        trial.check_fits(plant)
    return EvalTarget(bundle, plant, simulator.scored_by(plant))


def estimate_from_logs(bundle: Bundle, plant: Plant, config: TrainConfig) -> Estimate:
    """One config gives one horizon for every bundle, so that their values can be compared."""
    if not config.logs:
        raise BumplessError("--logs takes a training config that has `logs`")
    gamma = ChainMap(config.given, log_defaults(config, plant, config.given))["gamma"]
    experience, *_ = read_experience(config, plant)
    return estimate(experience, plant, bundle, gamma, model_spec(config, plant).drawn.columns)


def _recorded(bundle: Bundle, *keys: str) -> dict[str, Any]:
    """These keys of the bundle's training config, as far as it has them."""
    config = bundle.manifest.training.get("config")
    return {key: config[key] for key in keys if key in config} if isinstance(config, dict) else {}


def _simulator(path: Path, bundle: Bundle, env: str | None) -> Simulator:
    recorded = _recorded(bundle, *SIMULATOR_KEYS)
    if env and env != recorded.get("env"):
        return simulator_kind(env)(env=env)
    if "env" not in recorded:
        raise BumplessError(f"`{bundle.version}` does not say what it was trained on: name a simulator with --env")
    if recorded["env"] == NO_ENV:
        return validate(LearntSimulator, recorded | {"env": str(_learnt_simulator(path, bundle))}, "manifest.json")
    simulator = validate(simulator_kind(str(recorded["env"])), recorded, "manifest.json")
    if (":" in simulator.env or isinstance(simulator, LearntSimulator)) and not env:  # a bundle runs no code
        raise BumplessError(f"`{bundle.version}` names a module to import; to allow that, pass --env {simulator.env}")
    return simulator


def _learnt_simulator(path: Path, bundle: Bundle) -> Path:
    file = run_folder(path) / SIMULATOR_FILE
    if not file.is_file():
        raise BumplessError(
            f"`{bundle.version}` was learnt from logs, and there is no simulator at {file}: "
            "name one with --env, or use `bumpless evaluate --logs CONFIG`"
        )
    if (reward := read_spec(file).reward) and reward.function:
        raise BumplessError(f"the simulator's reward is `{reward.function}`; to allow importing it, pass --env {file}")
    return file
