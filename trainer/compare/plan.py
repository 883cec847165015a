"""Which runs an experiment is made of, and where they go. All of it is checked before the first one starts."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path

from bumpless.errors import BumplessError, ConflictError, TooLargeError
from bumpless.trainer.config import TrainConfig, assignment, load_config
from bumpless.trainer.destination import plant_for
from bumpless.trainer.run import identity, new_folder

MOST_RUNS = 1_000
PLAN = "plan.json"


@dataclass(frozen=True)
class Job:
    label: str
    config: TrainConfig
    folder: Path


def variants(
    paths: Sequence[Path], overrides: Sequence[str], varied: Sequence[str], seeds: int
) -> dict[str, TrainConfig]:
    """Each file with each combination of the `varied` keys, under a name that tells it from the others."""
    choices = [_choices(text) for text in varied]
    if (runs := len(paths) * prod(map(len, choices)) * seeds) > MOST_RUNS:
        raise TooLargeError(f"that is {runs:,} runs, and a comparison takes at most {MOST_RUNS:,}")
    stems_differ = len({path.stem for path in paths}) == len(paths)
    configs = {}
    for path, chosen in product(paths, product(*choices)):
        file = [path.stem if stems_differ else str(path)] if len(paths) > 1 or not chosen else []
        if (label := " ".join([*file, *chosen])) in configs:
            raise BumplessError(f"`{label}` is given twice")
        configs[label] = load_config(path, [*overrides, *chosen])
    return configs


def lay_out(configs: dict[str, TrainConfig], seeds: int, out: Path | None, *, resume: bool) -> tuple[Path, list[Job]]:
    """Seed by seed, so that an experiment which is stopped has something of every config."""
    plan = json.dumps({label: _checked(config) for label, config in configs.items()}, indent=1)
    if resume:
        if not out or not (out / PLAN).is_file():
            raise BumplessError("--resume needs --out, with the folder of an earlier comparison")
        if _settings((out / PLAN).read_text(encoding="utf-8")) != _settings(plan):
            raise ConflictError(f"{out} compares other configs or plants: {out / PLAN} has them")
    elif out and out.exists() and any(out.iterdir()):
        raise ConflictError(f"{out} is not empty: choose another --out, or add --resume")

    folder = out or new_folder(next(iter(configs.values())).log_dir, "comparison")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / PLAN).write_text(plan, encoding="utf-8")
    jobs = []
    for offset, (number, (label, config)) in product(range(seeds), enumerate(configs.items(), start=1)):
        name, seed = re.sub(r"[^A-Za-z0-9.]+", "-", f"{number} {label}")[:60].strip("-."), config.seed + offset
        jobs.append(Job(label, config.model_copy(update={"seed": seed}), folder / name / f"seed-{seed}"))
    return folder, jobs


def _settings(plan: str) -> object:
    """Without the keys that are not set, so that one which a later release adds makes no difference."""
    try:
        return [
            (label, {key: value for key, value in each["config"].items() if value is not None})
            for label, each in json.loads(plan).items()
        ]
    except (ValueError, KeyError, TypeError, AttributeError):  # it is no plan
        return None


def _choices(text: str) -> list[str]:
    """`KEY=A,B` as `KEY=A` and `KEY=B`."""
    key, equals, listing = text.partition("=")
    values = assignment(f"{key}=[{listing}]")[1] if equals else None
    if not values or not isinstance(values, list):
        raise BumplessError(f"expected KEY=VALUE,VALUE, not `{text}`")
    if key == "seed":
        raise BumplessError("every config runs on several seeds already: use --seeds, and `--set seed=N` for the first")
    return [f"{key}={_as_yaml(value)}" for value in values]


def _as_yaml(value: object) -> str:
    plain_word = isinstance(value, str) and value.isidentifier() and assignment(f"key={value}")[1] == value
    return str(value) if plain_word else json.dumps(value, default=str, ensure_ascii=False)


def _checked(config: TrainConfig) -> object:
    return identity(config, plant_for(config, config.plant)[0])
