"""From requests as they were sent to the arrays that a decision takes. Serving and replay both go through here."""

import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import starmap
from operator import itemgetter
from typing import Any

import numpy as np

from bumpless.app.decisions.record import ExcitationStep
from bumpless.app.decisions.request import ActRequest
from bumpless.arrays import Floats
from bumpless.control.reading import read, to_number
from bumpless.control.types import MODES, Excitation, Inputs
from bumpless.errors import BumplessError, listed
from bumpless.plant import Limits

MAX_IGNORED = 20

Notes = dict[int, list[str]]  # by row: reasons that only the request's own spelling shows


def check_length(plant: Limits, request: ActRequest) -> None:
    state = request["state"]
    if type(state) is list and len(state) != len(plant.signals):
        raise BumplessError(f"state: expected {len(plant.signals)} values ({listed(plant.signals)}), got {len(state)}")


def to_inputs(
    plant: Limits,
    requests: Sequence[ActRequest],
    clocks: Sequence[float],
    elapsed_s: Sequence[float],
    modes: Sequence[tuple[str, Mapping[str, float] | None]],
) -> tuple[Inputs, Notes]:
    notes: Notes = {}
    inputs = _readings(plant, requests, clocks, notes)
    inputs.elapsed_s, inputs.attended = np.array(elapsed_s), True
    inputs.applied = _actions(plant, [request.get("applied") for request in requests], "applied", notes)
    inputs.baseline = _actions(plant, [request.get("baseline") for request in requests], "baseline", notes)
    if True in (local := [request.get("local") for request in requests]):
        inputs.local = np.array(local, bool)
    if modes.count(("auto", None)) < len(modes):
        inputs.mode = np.array([MODES.index(mode) for mode, _ in modes], np.int8)
        inputs.manual = _actions(plant, [manual for _, manual in modes], "manual", {})
    return inputs, notes


def to_excitation(plant: Limits, steps: Sequence[ExcitationStep | None]) -> Excitation | None:
    if not any(step and step.takes_part for step in steps):
        return None
    count, shape = len(steps), (len(steps), len(plant.actions))
    max_error = np.full((count, len(plant.signals)), np.inf)
    test = Excitation(np.full(shape, np.nan), max_error, np.zeros(shape), np.zeros(count, bool))
    for row, step in enumerate(steps):
        if step:
            test.last[row], test.waiting[row] = [step.last.get(name, 0.0) for name in plant.actions], step.was_waiting
        if step and step.signal:
            test.signal[row] = [step.signal.get(name, 0.0) for name in plant.actions]
            max_error[row] = [step.max_error.get(name, np.inf) for name in plant.signals]
    return test


def _readings(plant: Limits, requests: Sequence[ActRequest], clocks: Sequence[float], notes: Notes) -> Inputs:
    names, count = plant.signals, len(plant.signals)
    pack, pick, all_numbers = _packer(count), _picker(names), not plant.categories
    rows, detailed = [], {}
    for row, request in enumerate(requests):
        state = request["state"]
        try:
            if all_numbers and len(state) == count:
                rows.append(pack(*pick(state)) if type(state) is dict else pack(*state))
                continue
        except (KeyError, struct.error):
            pass  # anything but a plain number for each signal is read one by one
        by_name = state if isinstance(state, dict) else dict(zip(names, state, strict=True))
        _note_unknown(by_name, plant.state, "", notes, row)
        detailed[row] = [read(by_name.get(name), signal, clocks[row]) for name, signal in plant.state.items()]
        rows.append(pack(*(reading.value for reading in detailed[row])))

    inputs = Inputs(np.frombuffer(b"".join(rows)).reshape(-1, count))
    if detailed:
        inputs.absent, inputs.age_s = np.zeros(inputs.state.shape, bool), np.zeros(inputs.state.shape)
        for row, readings in detailed.items():
            _, inputs.absent[row], inputs.age_s[row] = zip(*readings, strict=True)
    return inputs


@cache
def _packer(count: int) -> Callable[..., bytes]:
    """Takes just that many numbers, and raises for anything else."""
    return struct.Struct(f"{count}d").pack


@lru_cache(maxsize=1024)
def _picker(names: tuple[str, ...]) -> Callable[[Any], Iterable[Any]]:
    return itemgetter(*names) if len(names) > 1 else lambda values: (values[names[0]],)


def _actions(plant: Limits, sent: list[Any], field: str, notes: Notes) -> Floats | None:
    """NaN where nothing was sent, and infinite where it was no number."""
    if sent.count(None) == len(sent):
        return None
    names, rows = plant.actions, []
    try:  # the usual case: a finite number for each action by name, and no more
        table = np.frombuffer(b"".join(starmap(_packer(len(names)), map(_picker(names), sent))))
        if table.size == sum(map(len, sent)) == np.count_nonzero(np.isfinite(table)):
            return table.reshape(len(sent), -1)
    except (KeyError, TypeError, struct.error):
        pass
    for row, values in enumerate(sent):
        if isinstance(values, dict):
            _note_unknown(values, plant.action, f"{field}.", notes, row)
            values = [values.get(name) for name in names]
        elif values is None:
            values = [None] * len(names)
        elif not isinstance(values, list):
            values = [values]
        rows.append([_action(value) for value in values] if len(values) == len(names) else [math.inf] * len(names))
    return np.array(rows)


def _action(sent: Any) -> float:
    if sent is None:
        return math.nan
    number = to_number(sent)
    return number if math.isfinite(number) else math.inf


def _note_unknown(sent: Iterable[str], known: Mapping[str, object], prefix: str, notes: Notes, row: int) -> None:
    if unknown := [name for name in sent if name not in known]:
        # Postgres cannot turn \u0000 in JSON into text, so it would break the user's own queries.
        names = [name[:128].replace("\0", "\ufffd") for name in unknown[:MAX_IGNORED]]
        notes.setdefault(row, []).extend(f"ignored:{prefix}{name}" for name in names)
