"""Writes decisions as JSON Lines, CSV or Parquet, in constant memory."""

import csv
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

import msgspec

from bumpless.text import as_text

LoggedDecisions = Iterable[dict[str, Any]]

# With the type that Parquet gives each.
FIELDS = {
    "id": "VARCHAR",
    "time": "TIMESTAMPTZ",
    "plant": "VARCHAR",
    "device": "VARCHAR",
    "group": "VARCHAR",
    "version": "VARCHAR",
    "source": "VARCHAR",
    "mode": "VARCHAR",
    "reasons": "VARCHAR",
    "anomaly": "DOUBLE",
    "reward": "DOUBLE",
    "not_applied": "BOOLEAN",
    "clock": "DOUBLE",
    "plant_hash": "VARCHAR",
    "writer": "VARCHAR",
    "seq": "BIGINT",
}
# Each with its section of the plant file.
SPREAD = {"state": "state", "proposed": "action", "action": "action", "excitation": "action"}


def columns_for(definitions: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """A column for each signal and action of these plant files. `other` takes those of earlier ones, as JSON."""
    plants = list(definitions)
    spread = [f"{field}.{name}" for field, section in SPREAD.items() for plant in plants for name in plant[section]]
    named = [f"state.{name}" for plant in plants for name, signal in plant["state"].items() if signal.get("values")]
    return FIELDS | dict.fromkeys(spread, "DOUBLE") | dict.fromkeys([*named, "other", "shadow", "request"], "VARCHAR")


def write_json_lines(decisions: LoggedDecisions, file: TextIO) -> None:
    file.writelines(_json(decision) + "\n" for decision in decisions)


def write_csv(decisions: LoggedDecisions, columns: Mapping[str, str], file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(columns)
    for row in _flat(decisions, columns):
        writer.writerow([as_text(cell) if isinstance(cell, str) else cell for cell in row])


def write_parquet(decisions: LoggedDecisions, columns: Mapping[str, str], path: Path) -> None:
    import duckdb

    # By position until the last step: DuckDB would take two names that differ only in case for one.
    staged = {f"c{position}": kind for position, kind in enumerate(columns.values())}
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch, duckdb.connect() as database:
        lines = Path(scratch, "rows.jsonl")
        with lines.open("w", encoding="utf-8") as file:
            write_json_lines((dict(zip(staged, row, strict=True)) for row in _flat(decisions, columns)), file)
        table = database.read_json(str(lines), columns=staged, format="newline_delimited")
        named = [duckdb.ColumnExpression(key).alias(name) for key, name in zip(staged, columns, strict=True)]
        table.select(*named).write_parquet(str(path))


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _flat(decisions: LoggedDecisions, columns: Mapping[str, str]) -> Iterator[list[Any]]:
    for decision in decisions:
        spread = {f"{field}.{name}": value for field in SPREAD for name, value in (decision.get(field) or {}).items()}
        other = {name: value for name, value in spread.items() if name not in columns}
        as_json = {"other": other, "shadow": decision["shadow"], "request": decision["request"]}
        row = decision | spread | {name: _json(value) if value else None for name, value in as_json.items()}
        row["reasons"] = ";".join(decision["reasons"])
        yield [row.get(name) for name in columns]
