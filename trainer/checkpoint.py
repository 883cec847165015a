"""A run's state in one file: JSON, and the arrays that it refers to. Reading one runs no code."""

import json
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from bumpless.errors import BumplessError
from bumpless.files import atomic_writer

FORMAT = 2  # format 1 differs only in the points kept for `expect` rules, which are searched for again
State = dict[str, Any]  # JSON values, arrays and tensors, nested freely. Tensors come back as arrays.


def write_checkpoint(path: Path, about: State, state: State) -> None:
    """All or nothing: a crash half way leaves the last checkpoint as it was."""
    arrays: dict[str, Any] = {}

    def set_aside(array: Any) -> dict[str, str]:
        name = f"array_{len(arrays)}"
        arrays[name] = array if isinstance(array, np.ndarray) else array.numpy(force=True)  # importing no torch
        return {"$array": name}

    texts = {"about": json.dumps({"format": FORMAT, **about}), "state": json.dumps(state, default=set_aside)}
    arrays |= {name: np.array(text.encode()) for name, text in texts.items()}
    with atomic_writer(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_about(path: Path) -> State:
    """What the run is, without loading its arrays."""
    about = _read(path, "about")
    if about.get("format") not in range(1, FORMAT + 1):
        raise BumplessError(f"{path} has format {about.get('format')}, and this release reads up to {FORMAT}")
    return about


def read_state(path: Path) -> State:
    return _read(path, "state")


def _read(path: Path, part: str) -> State:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            state: State = json.loads(
                arrays[part].item(), object_hook=lambda node: arrays[node["$array"]] if "$array" in node else node
            )
    except (BadZipFile, EOFError, KeyError, ValueError) as error:
        raise BumplessError(f"{path} is damaged, or is no checkpoint: {error}") from None
    return state
