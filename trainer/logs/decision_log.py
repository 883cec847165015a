"""The service's decision log as a table: what each device read, what was really applied, and the reward."""

import csv
import os
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx
import msgspec

from bumpless.client import Client, export
from bumpless.client.calls import DEFAULT_URL
from bumpless.errors import BumplessError, listed
from bumpless.plant import Limits
from bumpless.tables import Table, read_table
from bumpless.tables.cells import Database
from bumpless.tables.read import PARQUET_SUFFIXES, literally, view_parquet, workspace
from bumpless.trainer.logs.section import BASELINE

STATE, ACTION, EXCITATION = "state.", "action.", "excitation."  # how the log heads its columns
LOCAL = "not in control"  # the column that is set where the unit was idle, or a person had the actuator
OWN_COLUMNS = {"plant_hash", "writer", "seq", "clock", "request"}
JSON_SUFFIXES = (".jsonl", ".ndjson")
DIALECT: dict[str, Any] = {"sep": ",", "quotechar": '"', "escapechar": '"', "header": True, "auto_detect": False}
BAD_READING = ("invalid", "out_of_range", "stale", "frozen", "imputed")


def is_export(path: Path) -> bool:
    """Whether `bumpless log export` wrote this file."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        with workspace(path) as (database, _):
            return set(view_parquet(database, path)) >= OWN_COLUMNS
    if not path.is_file():  # a pipe can be read only once
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return path.suffix.lower() in JSON_SUFFIXES or set(file.readline(1 << 20).strip().split(",")) >= OWN_COLUMNS


def read_export(path: Path, plant: Limits | None) -> Table:
    with workspace(path) as (database, scratch):
        flat = path
        if path.suffix.lower() in JSON_SUFFIXES:
            with path.open("rb") as file:
                try:
                    flat = _flatten((msgspec.json.decode(line) for line in file if line.strip()), plant, scratch, path)
                except (msgspec.DecodeError, KeyError, TypeError):
                    raise BumplessError(
                        f"{path}: JSON Lines are read only as `bumpless log export` writes them"
                    ) from None
        return _as_table(database, flat, plant, scratch, path)


def read_service(url: str, plant: Limits) -> Table:
    """The URL's query holds filters, as for `GET /decisions`.

    A config may come from anyone, so it cannot choose where `BUMPLESS_KEY` goes: only `BUMPLESS_URL` does.
    """
    named, own = _address(url), _address(os.getenv("BUMPLESS_URL") or DEFAULT_URL)
    if named != own:
        raise BumplessError(
            f"logs: the config names the service at {named}, but BUMPLESS_KEY is sent only to BUMPLESS_URL, which is "
            f"{own}. If that service is yours, set BUMPLESS_URL to it."
        )
    filters = {"plant": plant.plant, **dict(parse_qsl(urlsplit(url).query))}
    name = Path(f"the decision log at {urlsplit(own).netloc}")
    with Client() as client, workspace(name) as (database, scratch):
        return _as_table(database, _flatten(client.decisions(**filters), plant, scratch, name), plant, scratch, name)


def _address(url: str) -> str:
    """One spelling for each service, with no password or query."""
    try:
        parts = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL as error:
        raise BumplessError(f"logs: a service's URL cannot be read: {error}") from None
    if parts.host == "localhost":
        parts = parts.copy_with(host="127.0.0.1")
    return f"{parts.scheme}://{parts.netloc.decode()}{parts.path.rstrip('/')}"


def _flatten(decisions: Iterable[dict[str, Any]], plant: Limits | None, scratch: Path, name: Path) -> Path:
    decisions = iter(decisions)
    if (first := next(decisions, None)) is None:
        raise BumplessError(f"{name} holds no such decision")
    shapes = [first, *([plant.model_dump()] if plant else [])]
    spread = [f"{part}.{each}" for shape in shapes for part in ("state", "action") for each in shape[part]]
    spread += [EXCITATION + each for each in first["action"]]
    with (flat := scratch / "decisions.csv").open("w", newline="", encoding="utf-8") as file:
        export.write_csv(chain([first], decisions), export.FIELDS | dict.fromkeys([*spread, "request"], ""), file)
    return flat


def _as_table(database: Database, flat: Path, plant: Limits | None, scratch: Path, name: Path) -> Table:
    is_text = flat.suffix.lower() not in PARQUET_SUFFIXES
    names = (_view_csv if is_text else view_parquet)(database, flat)
    cell = {column: f"c{place}" for place, column in enumerate(names)}
    counts = dict(database.sql(f"select {cell['plant']}, count(*) from cells group by all").fetchall())
    chosen = plant.plant if plant else min(counts, default="")
    if chosen not in counts or (plant is None and len(counts) > 1):
        raise BumplessError(
            f"{name} holds decisions of: {listed(sorted(counts))}. Export the plant's own, with --plant."
        )

    columns = {"time": f"{cell['clock']}::double", "device": cell["device"], "reward": f"{cell['reward']}::double"}
    for signal in (each.removeprefix(STATE) for each in names if each.startswith(STATE)):
        faults = ", ".join(_text(f"{code}:{signal}") for code in BAD_READING)
        is_bad = f"list_has_any(string_split({cell['reasons']}, ';'), [{faults}])"
        value = _unescaped(cell[STATE + signal]) if is_text else cell[STATE + signal]
        columns[STATE + signal] = f"if({is_bad}, null, {value})"
    actions = [each.removeprefix(ACTION) for each in names if each.startswith(ACTION)]
    for action in actions:
        in_order = plant.actions if plant else tuple(actions)
        applied, baseline = (_sent(cell["request"], key, action, in_order) for key in ("applied", "baseline"))
        if added := cell.get(EXCITATION + action):  # without the test signal, the action is the controller's own
            baseline = f"coalesce({baseline}, {cell[ACTION + action]}::double - {added}::double)"
        columns[BASELINE + action] = baseline
        is_bad = f"list_contains(string_split({cell['reasons']}, ';'), {_text(f'invalid:applied.{action}')})"
        # The next request says where the actuator went after this decision.
        went = f"lead(if({is_bad}, null, {applied})) over (partition by {cell['device']} order by {cell['id']})"
        columns[ACTION + action] = f"coalesce({went}, {cell[ACTION + action]}::double)"
    columns[LOCAL] = f"list_has_any(string_split(coalesce({cell['reasons']}, ''), ';'), ['local', 'idle'])::int"

    plain = scratch / "table.parquet"
    selected = ", ".join(f"{expression} as c{place}" for place, expression in enumerate(columns.values()))
    rows = f"select {selected} from cells log where log.{cell['plant']} = {_text(chosen)} order by log.{cell['id']}"
    database.sql(rows).write_parquet(str(plain))
    database.close()  # frees its memory before the table is read
    table = read_table(plain)
    named = [
        replace(column, name=title, is_time=title == "time")
        for column, title in zip(table.columns, columns, strict=True)
    ]
    others = sum(counts.values()) - counts[chosen]
    return Table(name, tuple(named), True, {"it is a decision of another plant": others} if others else {})


def _view_csv(database: Database, flat: Path) -> list[str]:
    with flat.open(encoding="utf-8-sig", newline="") as file:
        names = next(csv.reader(file))
    kinds = {f"c{place}": "varchar" for place in range(len(names))}
    database.read_csv(literally(flat), columns=kinds, **DIALECT).create_view("cells")
    return names


def _sent(request: str, key: str, action: str, actions: tuple[str, ...]) -> str:
    """SQL for this action's part of a request's `applied` or `baseline`: by name, by place, or alone."""
    steps = [f"/{action.replace('~', '~0').replace('/', '~1')}"]
    if action in actions:
        steps += [f"/{actions.index(action)}", *([""] if len(actions) == 1 else [])]
    numbers = [f"try_cast(json_extract({request}, {_text(f'/{key}{step}')}) as double)" for step in steps]
    return f"if(contains({request}, '\"{key}\"'), coalesce({', '.join(numbers)}), null)"


def _unescaped(cell: str) -> str:
    """SQL that takes off the mark with which a CSV keeps text from passing for a formula."""
    return f"if(starts_with({cell}, ''''), regexp_replace({cell}, '^''([-=+@])', '\\1'), {cell})"


def _text(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"
