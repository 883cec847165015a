"""A bundle to be judged, with its plant and the simulator to judge it on."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from bumpless.bundle import Bundle, load_bundle
from bumpless.control.learned import check_fits
from bumpless.errors import BumplessError
from bumpless.plant import Plant, load_plant
from bumpless.trainer.config import Simulator, assignment
from bumpless.trainer.destination import PLANT_FILE
from bumpless.trainer.environments import Environment
from bumpless.yamlfile import validate


@dataclass(frozen=True)
class Subject:
    bundle: Bundle
    plant: Plant
    simulator: Simulator

    @property
    def caveats(self) -> list[str]:
        return [
            f"The fallback of `{name}` is external and cannot be simulated, so it stands at its safe value."
            for name, fallback in self.plant.fallback.items()
            if fallback == "external"
        ]


def load_subject(path: Path, plant_file: Path | None, env: str | None, env_args: Sequence[str] = ()) -> Subject:
    """By default, the plant file beside the bundle and the environment that it was trained on."""
    bundle = load_bundle(path)
    plant_file = plant_file or path.resolve().parent / PLANT_FILE
    if not plant_file.is_file():
        raise BumplessError(f"there is no {PLANT_FILE} beside {path}: name one with --plant")
    plant = load_plant(plant_file)
    check_fits(bundle, plant)
    simulator = _simulator(bundle, env).with_arguments(dict(map(assignment, env_args)))
    with closing(Environment(simulator)) as trial:
        trial.check_fits(plant)
    return Subject(bundle, plant, simulator)


def _simulator(bundle: Bundle, env: str | None) -> Simulator:
    config = bundle.manifest.training.get("config")
    recorded = {key: config[key] for key in Simulator.model_fields if key in config} if isinstance(config, dict) else {}
    if env and env != recorded.get("env"):
        return Simulator(env=env)
    if "env" not in recorded:
        raise BumplessError(f"`{bundle.version}` does not say what it was trained on: name a simulator with --env")
    simulator = validate(Simulator, recorded, "manifest.json")
    if ":" in simulator.env and not env:  # Gymnasium imports what stands before the colon, and a bundle runs no code
        raise BumplessError(f"`{bundle.version}` names a module to import; to allow that, pass --env {simulator.env}")
    return simulator
