"""Runs one import: wires the model, settles its units, checks parity, and writes the bundle."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from bumpless.arrays import Floats
from bumpless.bundle.actor import Actor
from bumpless.bundle.archive import sha256
from bumpless.bundle.bundle import write_bundle
from bumpless.bundle.graph import parse_graph
from bumpless.bundle.importing import parity, units
from bumpless.bundle.importing.original import Interview, Original, OriginalRunner
from bumpless.bundle.importing.parity import ParityTrial
from bumpless.bundle.importing.units import RANGE_OPTION, STATISTICS_OPTION, Statistics, StatisticsReader, Units
from bumpless.bundle.importing.wiring import ACTION_INPUTS, wire
from bumpless.bundle.importing.wrapping import Batching, RowByRow, batchings, pruned, wrap
from bumpless.control.monitor import Monitor
from bumpless.control.screen import is_idle
from bumpless.drift import Operation, Reference
from bumpless.errors import BumplessError
from bumpless.plant import Plant, Signal
from bumpless.plant.draft import Range, outline_plant, plant_name
from bumpless.plant.limits import LARGEST
from bumpless.tables import Table
from bumpless.tables.normal import without_marked, without_wild
from bumpless.tables.table import oldest_first

OTHER_UNITS = "The bundle keeps its units. For others, edit the bounds, then import again with --action-range."


class Importer:
    def __init__(self, original: Original, plant: Plant | None, interview: Interview, read: StatisticsReader) -> None:
        self._original, self._interview, self._read = original, interview, read
        self._runner = OriginalRunner(original.model, len(plant.signals) if plant else None)
        self._wiring = wire(original.model.graph, self._runner.inputs, self._runner.outputs, plant, interview)
        try:
            self._inner = pruned(original.model, self._wiring)
        except Exception as error:  # the onnx package's errors share no base class
            raise BumplessError(f"the model cannot be rewritten: {error}") from None
        parse_graph(wrap(self._inner, self._wiring, Units(), RowByRow()))  # refuses before it asks about units
        self._statistics: Statistics | None = None
        if original.checkpoint or interview.has(STATISTICS_OPTION):
            self._ask_for_statistics("A checkpoint does not record whether it was trained under VecNormalize.")

    def draft_plant(self, version: str) -> str:
        """The text of a plant file. Its bounds are in the model's units, which settles that question."""
        self._interview.answers.setdefault(RANGE_OPTION, "plant")
        count, stated = self._wiring.signals, self._interview.given(RANGE_OPTION, units.read_range)
        seen = self._own_actions(_as_signals(_signal_ranges(self._original, count)), None)[1]
        return _draft_plant(self._original, version, count, seen, stated)

    def write(self, folder: Path, plant: Plant, normal: Table | None) -> None:
        """`normal` holds one device's normal operation, for the monitor and for drift."""
        operation = None if normal is None else _operation(normal, plant, self._interview.tell)
        signals, readings = list(plant.state.values()), None if operation is None else operation.states
        states, seen = self._own_actions(signals, readings)
        action_map = units.choose_action_map(self._original, plant, seen, self._interview)
        is_open = action_map and not self._interview.has(STATISTICS_OPTION)
        if is_open and units.may_lack_normalization(self._original, self._wiring.state, states):
            self._ask_for_statistics("The model does not normalize its state, and the plant's readings are large.")

        scaling, (low, high) = Units(self._statistics, action_map), np.array(plant.bounds)
        states = parity.trial_states(signals, readings, self._statistics)
        random = np.random.default_rng(0)
        given = {role: random.uniform(low, high, (*states.shape[:2], len(low))) for role in ACTION_INPUTS}
        trial = parity.run_original(self._original, self._runner, self._wiring, scaling, states, given)
        model, found = self._wrapped_with_parity(trial, scaling, high - low)

        monitor, reference = (None, None) if operation is None else _fit_normal(operation, plant)
        about = {"scaling": scaling.describe(), "training": self._origin() | found}
        usual = states[0, : parity.DEVICES // 2]
        write_bundle(folder, plant, model, monitor, usual, about, reference)
        self._report(scaling, found)

    def _ask_for_statistics(self, why: str) -> None:
        self._statistics = units.choose_statistics(why, self._wiring.signals, self._read, self._interview)

    def _own_actions(self, signals: list[Signal], normal: Floats | None) -> tuple[Floats, Floats]:
        """Trial states, and the model's actions for them in its own units, whatever those are."""
        states = parity.trial_states(signals, normal, self._statistics)
        given = dict.fromkeys(ACTION_INPUTS, np.zeros((*states.shape[:2], self._wiring.actions)))
        scaling = Units(self._statistics)
        trial = parity.run_original(self._original, self._runner, self._wiring, scaling, states, given)
        return states, trial.actions.reshape(-1, self._wiring.actions)

    def _wrapped_with_parity(self, trial: ParityTrial, scaling: Units, ranges: Floats) -> tuple[bytes, dict[str, Any]]:
        """The first graph that does what the original does, and what to record of it."""

        def attempt(batching: Batching) -> tuple[bytes, dict[str, Any]]:
            model = wrap(self._inner, self._wiring, scaling, batching)
            worst = parity.difference(Actor(model, len(ranges)), trial, ranges)
            if not worst <= parity.TOLERANCE:
                raise BumplessError(f"the bundle would differ from the original by {worst:.2g} of an action's range")
            return model, {"parity": worst, "batched": not isinstance(batching, RowByRow)}

        *quick, sure = batchings(self._wiring)
        for batching in quick:
            with suppress(BumplessError):
                return attempt(batching)
        return attempt(sure)

    def _origin(self) -> dict[str, Any]:
        path, wiring = self._original.path, self._wiring
        return {
            "imported_from": path.name,
            "sha256": sha256(path.read_bytes()),
            "inputs": wiring.roles,
            "action": wiring.action,
        }

    def _report(self, scaling: Units, found: dict[str, Any]) -> None:
        wiring, action_map, tell = self._wiring, scaling.action_map, self._interview.tell
        if self._original.checkpoint is None:
            roles = dict.fromkeys(wiring.inputs, "(unused)") | wiring.roles
            tell(f"Inputs:  {', '.join(map('='.join, roles.items()))}")
        tell(f"State:   {'normalized with the statistics' if scaling.statistics else 'passed as it is'}")
        how = "in the plant's units"
        if action_map:
            how = f"stretched from {action_map.low:g}..{action_map.high:g} over the bounds"
        tell(f"Action:  `{wiring.action}`, {how}")
        if "fallback" in wiring.given.values():
            tell("Form:    a correction on top of the fallback; only the plant's `max_correction` bounds it")
        tell(f"Batches: {'all devices at once' if found['batched'] else 'one device at a time, as its graph demands'}")
        tell(f"Parity:  within {found['parity']:.1g} of an action's range, over {parity.STEPS * parity.DEVICES} states")


def _operation(normal: Table, plant: Plant, tell: Callable[[str], None]) -> Operation:
    """With the actions and a reward where the table has them, as they show how the plant responds."""
    normal = without_marked(normal, [*plant.signals, *plant.actions, "reward"], tell)
    actions = plant.actions if all(map(normal.find, plant.actions)) else ()
    normal = without_wild(normal, {**plant.state, **dict.fromkeys(actions, Signal())}, tell)
    operation = Operation.of_states(normal.readings(plant.state))
    if actions:
        operation = operation._replace(actions=normal.numbers(actions))
    if normal.find("reward"):
        operation = operation._replace(rewards=normal.numbers(["reward"])[:, 0])
    return operation.rows(oldest_first(normal))


def _fit_normal(operation: Operation, plant: Plant) -> tuple[Monitor, Reference]:
    """On the stretches in which the unit ran."""
    edges = np.flatnonzero(np.diff(~is_idle(plant, operation.states), prepend=False, append=False))
    running = [operation.rows(slice(*ends)) for ends in edges.reshape(-1, 2).tolist()]
    monitor = Monitor.fit([each.states for each in running], plant.signals, plant.categories)
    actions = plant.actions if operation.actions.size else ()
    reference = Reference.fit(running, plant.signals, actions, plant.categories, plant.with_role("target"))
    return monitor.with_response(reference, running, plant), reference


def _signal_ranges(original: Original, count: int) -> list[Range]:
    return list(original.checkpoint.signals) if original.checkpoint else [(-math.inf, math.inf)] * count


def _as_signals(ranges: list[Range]) -> list[Signal]:
    return [Signal(min=max(low, -LARGEST), max=min(high, LARGEST)) for low, high in ranges]


def _draft_plant(original: Original, version: str, signals: int, seen: Floats, stated: Range | None) -> str:
    """In the model's own units. `seen` holds its actions over many states, and `stated` is the user's range."""
    checkpoint, notes = original.checkpoint, [OTHER_UNITS]
    if stated:
        actions = [stated] * seen.shape[1]
    elif checkpoint:
        actions = list(checkpoint.actions)
    else:
        actions = [_around(column) for column in seen.T]
        notes.insert(
            0, f"GUESS: the bounds. On trial states the actions ran from {seen.min():.3g} to {seen.max():.3g}."
        )
    names = checkpoint.signal_names if checkpoint else None
    return outline_plant(
        plant_name(version), original.path.name, _signal_ranges(original, signals), actions, names, notes=notes
    )


def _around(actions: Floats) -> Range:
    """-1..1 where that holds them, else out to the next round number."""
    reach = float(np.abs(actions).max())
    if reach <= 1.001:
        return -1.0, 1.0
    step = 10.0 ** math.floor(math.log10(reach))
    return min(math.floor(actions.min() / step), 0) * step, max(math.ceil(actions.max() / step), 0) * step
