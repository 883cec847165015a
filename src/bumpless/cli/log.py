"""`bumpless log`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from bumpless.cli.remote import Report, reporting, table, values, with_client
from bumpless.cli.root import NEW_FILE, main
from bumpless.files import atomic_path

if TYPE_CHECKING:
    from bumpless.client import Client

FORMATS = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
SIDES = ("logged", "replayed")


@main.group()
def log() -> None:
    """Read, verify, replay and export the decision log."""


def filters(command: Callable[..., Any]) -> Callable[..., Any]:
    options = [
        click.option("--plant"),
        click.option("--device"),
        click.option("--source", type=click.Choice(["policy", "fallback", "safe", "manual"])),
        click.option("--since", metavar="TIME", help="ISO 8601, in UTC unless it names a zone."),
        click.option("--until", metavar="TIME"),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@log.command()
@filters
@click.option("--version")
@click.option("--limit", type=int, default=20)
@with_client
@reporting
def show(client: "Client", **query: Any) -> Report:
    """Show the latest decisions."""
    reply = client.get("/decisions", **query)
    rows = [
        (e["id"], e["time"][:19], e["plant"], e["device"], e["source"], values(e["action"]), " ".join(e["reasons"]))
        for e in reversed(reply["decisions"])
    ]
    return reply, table(["ID", "TIME", "PLANT", "DEVICE", "SOURCE", "ACTION", "WHY"], rows)


@log.command()
@with_client
@reporting
def verify(client: "Client") -> Report:
    """Check that no decision is missing or doubled. Exits with 1 if one is, or if shipping is stuck."""
    reply = client.verify_log()
    verdict = "no gap" if reply["ok"] else "GAPS" if reply["gaps"] else "NOT UP TO DATE"
    lines = [f"{reply['decisions']:,} decisions by {reply['writers']:,} writers: {verdict}."]
    if cause := reply.get("blocked_by"):
        lines.append(f"Newer ones do not reach the database: {cause}.")
    if reply["expired"]:
        lines.append(f"{reply['expired']:,} older ones were removed by retention.")
    if reply["backlog"]:
        lines.append(f"{reply['backlog']:,} newer ones are still in the spool.")
    if reply["gaps"]:
        lines.append(table(["KIND", "WRITER", "FIRST", "LAST"], (gap.values() for gap in reply["gaps"])))
    return reply, "\n".join(lines)


@log.command()
@filters
@click.option("--version", "with_version", help="Show what this version would have done instead.")
@with_client
@reporting
def replay(client: "Client", **query: Any) -> Report:
    """Recompute stored decisions and list those that differ. Without --version, exits with 1 if any does."""
    reply = client.replay_log(**query)
    reply["ok"] = not reply["failed"] and bool(query["with_version"] or not reply["different"])
    lines = [f"{reply['replayed']:,} decisions replayed: {reply['different']:,} differ."]
    lines += [f"{count:,} could not be replayed: {error}" for error, count in reply["errors"].items()]
    if reply["differences"]:
        rows = (
            (each["id"], each["device"], *(f"{each[side]['source']} {values(each[side]['action'])}" for side in SIDES))
            for each in reply["differences"]
        )
        lines += ["", "The largest differences:", table(["ID", "DEVICE", *map(str.upper, SIDES)], rows)]
    return reply, "\n".join(lines)


@log.command()
@filters
@click.option("--version")
@click.option("--out", type=NEW_FILE, help="Without it, standard output.")
@click.option("--format", "kind", type=click.Choice(["csv", "jsonl", "parquet"]), help="Else by --out, else csv.")
@with_client
def export(client: "Client", out: Path | None, kind: str | None, **query: Any) -> None:
    """Write decisions, oldest first, as CSV, JSON Lines or Parquet."""
    from bumpless.client import export

    kind = kind or FORMATS.get(out.suffix.lower() if out else ".csv")
    if kind is None:
        raise click.UsageError(f"name a --format, or end --out in one of {', '.join(FORMATS)}")
    plants = [plant["plant"] for plant in client.get("/plants")["plants"] if query["plant"] in (None, plant["plant"])]
    columns = export.columns_for(client.status(plant)["definition"] for plant in plants)
    decisions = client.decisions(**query)

    def write_text(file: TextIO) -> None:
        export.write_csv(decisions, columns, file) if kind == "csv" else export.write_json_lines(decisions, file)

    if out is None:
        if kind == "parquet":
            raise click.UsageError("Parquet needs --out")
        write_text(sys.stdout)
        return
    with atomic_path(out) as draft:  # an export that fails must not pass for a short log
        if kind == "parquet":
            export.write_parquet(decisions, columns, draft)
        else:
            with draft.open("w", newline="", encoding="utf-8") as file:
                write_text(file)
