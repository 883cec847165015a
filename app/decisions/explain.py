"""How one logged decision was made. Every value comes from deciding it again, with the code that first did."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from pydantic import BaseModel, Field

from bumpless.app.decisions.ids import ms_of
from bumpless.app.decisions.inputs import to_inputs
from bumpless.app.decisions.record import Record
from bumpless.app.decisions.request import parse_request
from bumpless.app.decisions.rerun import Controllers, Recomputed, Rerun, version_run
from bumpless.app.journal.journal import Event
from bumpless.app.journal.views import EventView
from bumpless.arrays import Floats
from bumpless.control.envelope import allowed_move
from bumpless.control.fallback import first_that_holds
from bumpless.control.screen import Columns
from bumpless.control.types import Decisions
from bumpless.errors import BumplessError
from bumpless.plant import Plant
from bumpless.plant.schema import Pid, Rules

Values = dict[str, float | None]


class Steps(BaseModel):
    state: Values = Field(description="After screening: imputed where allowed, null where bad.")
    wanted: Values = Field(description="What the chosen source asked of the envelope.")
    start: Values = Field(description="Where the rate limit counted from.")
    base: Values | None = Field(default=None, description="What a correction was added to.")


class PidTerms(BaseModel):
    proportional: float | None
    integral: float | None
    derivative: float | None


class Workings(BaseModel):
    """A value that could not be worked out, for want of a reading, is null."""

    age_s: dict[str, float] = Field(description="Of each reading that came with a time of its own.")
    previous: Values = Field(description="The previous action, as the policy is told it.")
    fallback: Values | None = Field(description="The fallback's output, if it was asked for.")
    pid: dict[str, PidTerms] = Field(description="The terms of each PID fallback's output.")
    rule: dict[str, int | None] = Field(description="The first of each action's fallback `rules` to hold, from 0.")
    unexcited: Values = Field(description="`wanted`, before a test signal was added.")
    aimed: Values = Field(description="`wanted`, after the deadband.")
    applied: Values | None = Field(description="Where the request said that the actuators were.")
    max_move: Values = Field(description="What the rate limit allows in the time since the last decision.")
    unrounded: Values = Field(description="`aimed`, after the rate limit, the interlocks and the bounds.")
    action: Values = Field(description="That, rounded. It is the action that was sent, if the decision replays.")


class Causes(BaseModel):
    mode: EventView | None = Field(description="The change that set the mode, unless that is `auto`.")
    excitation: EventView | None = Field(description="The start of the test that the device was under.")


def causes_of(record: Record, events: Sequence[Event]) -> Causes:
    """Events and decisions take their ids from one clock."""
    end = (ms_of(record.id) + 1) * 1_000_000
    own = [event for event in events if event.plant == record.plant]
    latest = {event.state["device"]: event for event in own if event.kind == "mode" and event.id < end}
    settings = filter(None, (latest.get(record.device), latest.get(None)))
    mode = next((event for event in settings if event.state["mode"] == record.mode != "auto"), None)
    run = record.excitation.run if record.excitation and record.excitation.takes_part else None
    test = next((event for event in own if event.id == run), None)
    return Causes(mode=EventView.of(mode) if mode else None, excitation=EventView.of(test) if test else None)


def explain(described: dict[str, Any], history: list[Record], controllers: Controllers) -> bytes:
    """Adds the steps between request and action. `history` ends with the decision, and rebuilds the policy's memory."""
    *_, (record, result) = Rerun(explained=True).run(history, controllers)
    found: dict[str, Any] = {"steps": None, "workings": None, "definition": None}
    if isinstance(result, Recomputed):
        plant = controllers(record.plant_hash, None).plant
        found["steps"] = _steps(plant, result.among).model_dump(exclude_defaults=True)
        found["workings"] = _workings(plant, record, result).model_dump()
        found["definition"] = plant.model_dump(mode="json", by_alias=True)
    cause = _why_not_run(record, controllers) if isinstance(result, Recomputed) else str(result)
    return msgspec.json.encode({**described, **found, "cannot_run": cause})


def _named(names: Sequence[str], table: Floats) -> Values:
    """A device's decisions are made one after another, so each table has one row."""
    [values] = table.tolist()
    return {name: value if math.isfinite(value) else None for name, value in zip(names, values, strict=True)}


def _steps(plant: Plant, decisions: Decisions) -> Steps:
    return Steps(
        state=_named(plant.signals, decisions.state),
        wanted=_named(plant.actions, decisions.wanted),
        start=_named(plant.actions, decisions.start),
        base=None if decisions.base is None else _named(plant.actions, decisions.base),
    )


def _workings(plant: Plant, record: Record, result: Recomputed) -> Workings:
    found = result.among.workings
    assert found is not None
    inputs, _ = to_inputs(plant, [parse_request(record.request)], [record.clock], [record.elapsed_s], modes=[])
    ages = {} if inputs.age_s is None else _named(plant.signals, inputs.age_s)
    max_step = np.array([[action.max_step or np.nan for action in plant.action.values()]])
    pids = [name for name in plant.actions if isinstance(plant.fallback[name], Pid)]
    terms = [_named(pids, table) for table in found.pid or ()]
    return Workings(
        age_s={name: age for name, age in ages.items() if age},
        previous=_named(plant.actions, found.previous),
        fallback=None if found.fallback is None else _named(plant.actions, found.fallback),
        pid={
            name: PidTerms(proportional=terms[0][name], integral=terms[1][name], derivative=terms[2][name])
            for name in pids
        },
        rule=dict(_rules_that_held(plant, result.among.state)),
        unexcited=_named(plant.actions, found.unexcited),
        aimed=_named(plant.actions, found.aimed),
        applied=None if inputs.applied is None else _named(plant.actions, inputs.applied),
        max_move=_named(plant.actions, allowed_move(np, max_step, record.elapsed_s, plant.period_s)),
        unrounded=_named(plant.actions, found.unrounded),
        action={**result.action},
    )


def _rules_that_held(plant: Plant, state: Floats) -> Iterator[tuple[str, int | None]]:
    readings = Columns(state, {name: column for column, name in enumerate(plant.signals)})
    for name, fallback in plant.fallback.items():
        if isinstance(fallback, Rules):
            place = first_that_holds(fallback.rules, readings, range(len(fallback.rules))).item()
            yield name, None if math.isnan(place) else int(place)


def _why_not_run(record: Record, controllers: Controllers) -> str | None:
    """Of a version that the device was assigned, and that took no part. None if it loads now."""
    try:
        if record.version != version_run(record):
            controllers(record.plant_hash, record.version)
    except (BumplessError, OSError) as error:
        return str(error)
    return None
