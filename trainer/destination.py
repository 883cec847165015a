"""Where a training run's bundle goes, and under which plant. All of it is settled before the first step."""

import math
import re
import tempfile
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from bumpless.bundle.archive import read_files
from bumpless.bundle.bundle import check_destination, read_manifest
from bumpless.control.monitor.fitting import MOST_SIGNALS
from bumpless.errors import BumplessError, ConflictError, TooLargeError
from bumpless.plant import PLANT_FILE, Plant, load_plant, parse_plant
from bumpless.plant.draft import outline_plant, plant_name
from bumpless.plant.limits import LARGEST, SLUG
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.envs.factory import Environment

LOGS = "logs"


@dataclass(frozen=True)
class Destination:
    plant: Plant
    folder: Path
    version: str | None

    @property
    def plant_file(self) -> Path:
        return self.folder / PLANT_FILE

    @property
    def logs(self) -> Path:
        return self.folder / LOGS

    def bundle_folder(self) -> Path:
        """With no version asked for, the first name that is free now: a run beside this one may have finished."""
        numbered = (self.folder / f"{self.plant.plant[:56]}-v{number}" for number in count(1))
        return self.folder / self.version if self.version else next(path for path in numbered if not path.exists())


def prepare(config: TrainConfig, out: Path | None, version: str | None) -> Destination:
    """Leaves a folder that can be served once the bundle is in it. A plant file that is there is never changed."""
    folder = out or _usual_folder(config)
    resident = folder / PLANT_FILE
    source = config.plant or (resident if resident.exists() else None)
    plant, text = plant_for(config, source)

    if resident.exists():
        if load_plant(resident) != plant:
            raise ConflictError(f"{resident} differs from {source}, and would serve the bundle: choose another --out")
        if not config.plant and plant.plant != plant_name(config.eval_env.env):
            raise ConflictError(
                f"{folder} holds the plant `{plant.plant}`: choose another --out, "
                f"or add `--set plant={resident}` if `{config.env}` simulates it"
            )
    elif any(folder.glob(f"*/{PLANT_FILE}")):
        raise ConflictError(f"{folder} holds a folder for each plant: use --out {folder / plant.plant}")

    if version is not None and (Path(version).name != version or version in ("", PLANT_FILE, LOGS)):
        raise BumplessError(f"`{version}` cannot name a version: it must be a new folder's name")
    destination = Destination(plant, folder, version)
    check_destination(destination.bundle_folder())

    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()  # a folder that cannot be written must not cost a whole run
    if not resident.exists():
        resident.write_bytes(text)
    return destination


def plant_for(config: TrainConfig, source: Path | None) -> tuple[Plant, bytes]:
    """The plant and its text: from `source`, else drafted from the environment. Raises unless it can be trained."""
    if source:
        plant, text = _load(source), source.read_bytes()
    else:
        with closing(Environment(config.eval_env)) as env:
            text = draft_plant(env).encode()
        plant = parse_plant(text, f"the plant drafted for `{config.env}`")
    for simulator in (config.eval_env, config.train_env) if config.env else ():
        with closing(Environment(simulator)) as env:
            env.check_fits(plant)
    if len(plant.signals) > MOST_SIGNALS:
        raise TooLargeError(
            f"a monitor takes at most {MOST_SIGNALS} signals, and `{plant.plant}` has {len(plant.signals)}"
        )
    if config.drop_rate and not any(signal.impute for signal in plant.state.values()):
        raise BumplessError("`drop_rate` needs a signal with `impute: true`: any other gap goes to the fallback")
    return plant, text


def run_folder(bundle: Path) -> Path:
    """That of the run which wrote the bundle, if the two are still side by side."""
    if not bundle.exists():
        raise BumplessError(f"{bundle} does not exist")
    name = read_manifest(read_files(bundle)).training.get("run")
    if not isinstance(name, str) or not re.fullmatch(SLUG, name):
        raise BumplessError(f"{bundle} names no training run")
    return bundle.resolve().parent / LOGS / name


def _load(path: Path) -> Plant:
    if not path.is_file():
        raise BumplessError(f"the plant file {path} does not exist")
    return load_plant(path)


def _usual_folder(config: TrainConfig) -> Path:
    if config.plant is None:
        return config.log_dir / plant_name(config.eval_env.env)
    if config.plant.name == PLANT_FILE:
        return config.plant.parent
    return config.log_dir / _load(config.plant).plant


def draft_plant(env: Environment) -> str:
    actions = list(zip(env.action_low.tolist(), env.action_high.tolist(), strict=True))
    if not all(-LARGEST <= low < high <= LARGEST for low, high in actions):
        raise BumplessError(f"`{env.name}` leaves an action unbounded or fixed; name a `plant` that gives the bounds")
    signals = list(zip(env.state_low.tolist(), env.state_high.tolist(), strict=True))
    step_s = getattr(env.model, "dt", None)
    period_s = float(step_s) if isinstance(step_s, int | float) and 0 < step_s < math.inf else 1.0
    env.reset(0)
    name, origin = plant_name(env.name), "the environment's spaces"
    has_baseline = not any(map(math.isnan, env.baseline))
    return outline_plant(name, origin, signals, actions, env.signal_names, period_s, has_baseline=has_baseline)
