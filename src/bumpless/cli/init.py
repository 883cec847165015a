"""`bumpless init` and `example-logs`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bumpless.cli.root import FILE, NEW_FILE, NEW_FOLDER, json_option, main, print_json
from bumpless.errors import BumplessError, ConflictError

if TYPE_CHECKING:
    from bumpless.trainer.logs.draft import Draft

COLUMNS: dict[str, Any] = {"metavar": "COLUMN", "multiple": True}
LAYOUT_KEYS = "time", "time_unit_s", "timezone", "day_first", "device", "max_dropped"


@main.command()
@click.argument("tables", metavar="TABLE...", type=FILE, nargs=-1, required=True)
@click.option("--out", type=NEW_FOLDER, required=True, help="The folder for plant.yaml, train.yaml and data.html.")
@click.option("--plant", metavar="NAME", show_default="the folder's name", help="What to call the plant.")
@click.option("--action", **COLUMNS, help="A column that the controller sets. May be repeated.")
@click.option("--track", metavar="COLUMN[:LOW:HIGH]", multiple=True, help="Add a target for this reading to follow.")
@click.option("--disturbance", **COLUMNS, help="A reading that no action can move. May be repeated.")
@click.option("--active-when", metavar="COLUMN=VALUE", multiple=True, help="When the unit runs. Also COLUMN>NUMBER.")
@click.option("--period", "period_s", type=click.FloatRange(1e-6, 1e9), metavar="SECONDS", help="Between decisions.")
@click.option("--reward", metavar="COLUMN|MODULE:FUNCTION", help="What to maximize.")
@click.option("--ignore", **COLUMNS, help="Leave this column out. May be repeated.")
@click.option("--time", **COLUMNS, help="When each row was written.")
@click.option("--time-unit", "time_unit_s", type=float, metavar="SECONDS", help="In one unit of a numeric time.")
@click.option("--timezone", metavar="ZONE", help="Where times that name no zone were written, as America/Chicago.")
@click.option("--device", **COLUMNS, help="What tells devices or episodes apart. May be repeated.")
@click.option("--terminal", metavar="COLUMN", help="Set in the rows where the process itself ended.")
@click.option("--day-first/--month-first", default=None, help="How to read a date such as 01/02/2024.")
@click.option("--good", metavar="COLUMN=MARK", multiple=True, help="What marks a good value. May be repeated.")
@click.option("--max-dropped", type=float, metavar="SHARE", show_default="0.25", help="Of the rows, before refusing.")
@click.option("--force", is_flag=True, help="Replace the files if they are there.")
@json_option
def init(
    tables: tuple[Path, ...],
    out: Path,
    plant: str | None,
    good: tuple[str, ...],
    force: bool,
    as_json: bool,
    **said: Any,
) -> None:
    """Draft plant.yaml and train.yaml from logs.

    Whatever no option settles is guessed, and marked GUESS in the files.
    """
    from bumpless.plant import PLANT_FILE
    from bumpless.trainer.logs.draft import PAGE_FILE, TRAIN_FILE, Hints, draft_from_logs

    plant_file, train_file = out / PLANT_FILE, out / TRAIN_FILE
    if not force and (there := [path for path in (plant_file, train_file) if path.exists()]):
        raise BumplessError(f"{there[0]} is there already. Choose another --out, or replace it with --force.")
    plant = plant or re.sub(r"[^A-Za-z0-9._]+", "-", out.resolve().name).strip("-._")[:64] or "plant"
    layout = {key: value for key in LAYOUT_KEYS if (value := said.pop(key)) not in (None, ())}
    for column, _, mark in (each.rpartition("=") for each in good):
        if not column:
            raise BumplessError(f"--good {mark}: write COLUMN=MARK")
        layout.setdefault("quality", {}).setdefault(column, []).append(mark)
    draft = draft_from_logs(tables, Hints(plant, layout, **said), out)
    out.mkdir(parents=True, exist_ok=True)
    for name, text in draft.files.items():
        (out / name).write_text(text, encoding="utf-8")

    if as_json:
        print_json(_report(draft, out))
        return
    lines = [*draft.summary, *(f"Warning: {warning}" for warning in draft.warnings)]
    lines.append(f"Look at the data in {out / PAGE_FILE}.")
    lines.append(f"Confirm each GUESS in {plant_file} and {train_file}, then: bumpless train {train_file}")
    for line in lines:
        click.echo("".join(each if each.isprintable() else "?" for each in line))  # it holds names from the logs


def _report(draft: "Draft", out: Path) -> dict[str, object]:
    return {
        "files": [str(out / name) for name in draft.files],
        "plant": draft.plant.model_dump(mode="json", exclude_defaults=True),
        "account": draft.logs.account.report(),
        "episodes": len(draft.logs.episodes),
        "steps": draft.logs.steps,
        "left_out": draft.left_out,
        "warnings": draft.warnings,
    }


@main.command()
@click.argument("file", type=NEW_FILE)
@click.option("--days", type=click.IntRange(1, 365), default=14)
@click.option("--seed", type=click.IntRange(0), default=0, help="Of the weather, the setpoints and the noise.")
def example_logs(file: Path, days: int, seed: int) -> None:
    """Write a historian's export of a simulated heating coil under its PI, as CSV."""
    from bumpless.simulators.export import write_export

    if file.exists():
        raise ConflictError(f"{file} exists already: choose another name")
    click.echo(f"Wrote {file}: {write_export(file, days, seed):,} rows, one a minute.")
