"""A bundle's manifest; loading a bundle, which checks it; and writing one."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from bumpless.arrays import Floats
from bumpless.bundle.actor import Actor, time_limit
from bumpless.bundle.archive import ACTOR, MANIFEST, MONITOR, REFERENCE, Files, check_json_sizes, read_files, sha256
from bumpless.control.monitor import Monitor
from bumpless.drift import Reference
from bumpless.errors import BumplessError, ConflictError
from bumpless.files import write_folder
from bumpless.plant import PLANT_FILE, Limits
from bumpless.plant.limits import MAX_ACTIONS, MAX_SIGNALS, SLUG, Name, Positive, Slug

FORMAT = 2  # adds `correction` and `beat_fallback`
MAX_EXAMPLES = 256

EXAMPLES = 16
REPLAY_LIMIT_S = 5.0
DECISION_LIMIT_S = 0.1
# Processors and batch sizes round float32 differently. This is a share of the largest example action.
REPLAY_TOLERANCE = 1e-3


class Example(BaseModel):
    """A state and its action, for a device with no missing readings and empty memory. `previous` is its base too."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    state: list[float]
    previous: list[float]
    action: list[float]


class Manifest(BaseModel):
    """manifest.json: what a bundle is, where it came from, and how to tell that it still behaves."""

    model_config = ConfigDict(frozen=True)

    format: int
    version: Slug
    plant: Slug
    signals: list[Name] = Field(min_length=1, max_length=MAX_SIGNALS)
    actions: list[Name] = Field(min_length=1, max_length=MAX_ACTIONS)
    categories: dict[Name, list[str]] = Field(default_factory=dict)  # the graph reads a value as its position here
    correction: dict[Name, Positive] | None = None  # the most that it adds to the fallback's output, by action
    beat_fallback: bool | None = None  # None if the two were never compared
    files: dict[str, str]  # SHA-256 by file name
    scaling: dict[str, Any] = Field(default_factory=dict)  # for the record: the graph applies it
    training: dict[str, Any] = Field(default_factory=dict)
    scores: dict[str, Any] = Field(default_factory=dict)
    examples: list[Example] = Field(min_length=1, max_length=MAX_EXAMPLES)

    @property
    def knows_direction(self) -> bool:
        """Whether it was taught to answer each reading the way that the plant's PID does, and so is held to that."""
        return self.format >= 2 and "run" in self.training

    @property
    def max_correction(self) -> list[float] | None:
        """In the order of `actions`."""
        return [self.correction[name] for name in self.actions] if self.correction else None

    @model_validator(mode="before")
    @classmethod
    def _known_format(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("format", FORMAT) not in range(1, FORMAT + 1):
            raise ValueError(f"it has format {data['format']}, and this release reads formats 1 to {FORMAT}")
        return data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        signals, actions = len(self.signals), len(self.actions)
        if len(set(self.signals)) < signals or len(set(self.actions)) < actions:
            raise ValueError("a signal or an action is named twice")
        if self.correction is not None and set(self.correction) != set(self.actions):
            raise ValueError("`correction` needs a size for each action, and for nothing else")
        if any((len(e.state), len(e.previous), len(e.action)) != (signals, actions, actions) for e in self.examples):
            raise ValueError(f"each example needs {signals} signals and {actions} actions")
        return self


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    actor: Actor
    monitor: Monitor | None
    reference: Reference | None = None  # of its training data, to tell drift by

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def plant(self) -> str:
        return self.manifest.plant

    @property
    def signals(self) -> Sequence[str]:
        return self.manifest.signals

    @property
    def actions(self) -> Sequence[str]:
        return self.manifest.actions

    @property
    def categories(self) -> Mapping[str, Sequence[str]]:
        return self.manifest.categories


def load_bundle(path: Path) -> Bundle:
    """From a folder or a zip file."""
    try:
        return open_bundle(read_files(path))
    except BumplessError as error:
        raise type(error)(f"{path}: {error}") from None


def plant_file_beside(bundle: Path) -> Path:
    path = bundle.resolve().parent / PLANT_FILE
    if not path.is_file():
        raise BumplessError(f"there is no {PLANT_FILE} beside {bundle}: name the plant file with --plant")
    return path


def open_bundle(files: Files, *, vetted: bool = False) -> Bundle:
    """Checks the hashes and the graph and replays the examples. A `vetted` graph has passed its checks before."""
    manifest = read_manifest(files)
    if not vetted:
        from bumpless.bundle.graph import parse_graph  # the deciding process does without the onnx package

        parse_graph(files[ACTOR])
    monitor = Monitor.from_json(files[MONITOR]) if MONITOR in files else None
    if monitor and list(monitor.signals) != manifest.signals:
        raise BumplessError("the monitor and the manifest name different signals")
    if monitor and monitor.response and list(monitor.response.actions) != manifest.actions:
        raise BumplessError("the monitor and the manifest name different actions")
    reference = Reference.from_json(files[REFERENCE]) if REFERENCE in files else None
    if reference and (list(reference.signals) != manifest.signals or set(reference.actions) - set(manifest.actions)):
        raise BumplessError("the reference and the manifest name different signals or actions")
    bundle = Bundle(manifest, Actor(files[ACTOR], len(manifest.actions), manifest.max_correction), monitor, reference)
    _replay_examples(bundle)
    if not vetted:
        _check_speed(bundle)
    return bundle


def read_manifest(files: Files) -> Manifest:
    check_json_sizes(files)
    for name in (MANIFEST, ACTOR):
        if name not in files:
            raise BumplessError(f"the bundle has no {name}")
    try:
        manifest = Manifest.model_validate_json(files[MANIFEST])
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{step}: " for step in first["loc"])
        raise BumplessError(f"{MANIFEST}: {place}{first['msg'].removeprefix('Value error, ')}") from None
    for name in sorted((files.keys() | manifest.files.keys()) - {MANIFEST}):
        if name not in files:
            raise BumplessError(f"the bundle has no {name}")
        if manifest.files.get(name) != sha256(files[name]):
            raise BumplessError(f"{name} does not match its hash in the manifest")
    return manifest


def check_version_name(name: str) -> None:
    if not re.fullmatch(SLUG, name):
        raise BumplessError(f"`{name}` cannot name a version: use up to 64 letters, digits, `.`, `_` and `-`")


def check_destination(folder: Path) -> None:
    """Raises unless a bundle can be written to `folder`, whose name is the version."""
    check_version_name(folder.name)
    if folder.exists():
        raise ConflictError(f"{folder} exists, and a version never changes: choose another name")


def write_bundle(
    folder: Path,
    plant: Limits,
    model: bytes,
    monitor: Monitor | None,
    example_states: Floats,
    about: Mapping[str, Mapping[str, Any]],
    reference: Reference | None = None,
    beat_fallback: bool | None = None,
) -> Bundle:
    """Writes the version named by `folder`, whole or not at all.

    The model reads the plant's signals and sets its actions, in the plant's order.
    `about` holds the manifest's `correction`, `scaling`, `training` and `scores`.
    """
    check_destination(folder)
    files = {ACTOR: model} | {
        name: part.to_json() for name, part in {MONITOR: monitor, REFERENCE: reference}.items() if part
    }
    manifest = Manifest(
        format=FORMAT,
        version=folder.name,
        plant=plant.plant,
        signals=list(plant.signals),
        actions=list(plant.actions),
        categories={name: list(values) for name, values in plant.categories.items()},
        files={name: sha256(content) for name, content in files.items()},
        beat_fallback=beat_fallback,
        examples=_examples(Actor(model, len(plant.actions)), plant, example_states),
        **{section: dict(values) for section, values in about.items()},
    )
    files[MANIFEST] = manifest.model_dump_json(indent=1).encode() + b"\n"
    bundle = open_bundle(files)
    write_folder(folder, files)
    return bundle


def _examples(actor: Actor, plant: Limits, states: Floats) -> list[Example]:
    states = states[np.linspace(0, len(states) - 1, min(EXAMPLES, len(states))).astype(int)].astype(np.float64)
    low, high = np.array(plant.bounds)
    previous = np.linspace(low, high, len(states))
    actions = _run(actor, states, previous)
    if not np.isfinite(actions).all():
        state = states[~np.isfinite(actions).all(axis=1)][0]
        raise BumplessError(f"the model's action is not finite for the state {state.tolist()}")
    rows = zip(states.tolist(), previous.tolist(), actions.tolist(), strict=True)
    return [Example(state=state, previous=last, action=action) for state, last, action in rows]


def _run(actor: Actor, states: Floats, previous: Floats) -> Floats:
    with time_limit(REPLAY_LIMIT_S) as options:
        return actor.run(states, previous, options=options)[0]


def _replay_examples(bundle: Bundle) -> None:
    examples = bundle.manifest.examples
    states, previous, expected = (
        np.array([getattr(example, part) for example in examples]) for part in ("state", "previous", "action")
    )
    tolerance = REPLAY_TOLERANCE * np.abs(expected).max(axis=0) + 1e-5
    # One row alone as well: a device's action must not depend on who else is in the batch.
    for rows in (slice(None), slice(1), slice(-1, None)):
        actions = _run(bundle.actor, states[rows], previous[rows])
        wrong = ~(np.abs(actions - expected[rows]) <= tolerance).all(axis=1)
        if wrong.any():
            row = wrong.argmax()
            raise BumplessError(
                f"the model does not repeat its examples: for the state {states[rows][row].tolist()} "
                f"it gives {actions[row].tolist()}, not {expected[rows][row].tolist()}"
            )


def _check_speed(bundle: Bundle) -> None:
    example = bundle.manifest.examples[0]
    started = time.thread_time()  # not the wall clock: a busy machine is not the model's fault
    _run(bundle.actor, np.array([example.state]), np.array([example.previous]))
    if time.thread_time() - started > DECISION_LIMIT_S:
        raise BumplessError(f"the model takes more than {DECISION_LIMIT_S:g} s for one state")
