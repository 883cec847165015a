"""`bumpless scorecard`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bumpless.cli.remote import Report, reporting, table, with_client
from bumpless.cli.root import NEW_FILE, main

if TYPE_CHECKING:
    from bumpless.client import Client


@main.command()
@click.argument("plant")
@click.option("--since", metavar="TIME", help="ISO 8601, in UTC unless it names a zone.")
@click.option("--until", metavar="TIME")
@click.option("--out", type=NEW_FILE, help="Also write it as one HTML file, which opens with no network.")
@with_client
@reporting
def scorecard(client: "Client", plant: str, out: Path | None, **window: str | None) -> Report:
    """Show what each version of PLANT did beside the fallback."""
    card = client.scorecard(plant, **window)
    if out:
        from bumpless.app.scorecard.report import write_up
        from bumpless.files import write_atomically

        write_atomically(out, write_up(card).encode())
    notes = [f"Left out as idle, local, excited, manual or stopped: {card['left_out']:,} decisions."]
    notes += [f"These are estimates, from a sample of {card['read']:,} decisions."] * card["sampled"]
    notes += [f"Wrote {out}."] * bool(out)
    versions = [_version(each) for each in card["versions"]] or ["No version acted in this time."]
    return card, "\n\n".join([*versions, "\n".join(notes)])


def _version(score: dict[str, Any]) -> str:
    heading = f"{score['version']} ({score['stage']}): {score['decisions']:,} decisions, {score['hours']:,.1f} hours"
    header = ["", "VERSION", "FALLBACK", "DIFFERENCE", *(["INTERVAL", "VERDICT"] if score["by_lot"] else [])]
    return f"{heading}\n{score['basis']}\n{table(header, (_row(each)[: len(header)] for each in score['figures']))}"


def _row(figure: dict[str, Any]) -> list[str | None]:
    def shown(part: str, sign: str = "") -> str | None:
        if (value := figure[part]) is None:
            return None
        style = ".1%" if figure["name"] == "time_in_control" else ",.0f" if 100 <= abs(value) < 1e9 else ".3g"
        return format(value, sign + style)

    label = figure["name"].replace("_", " ") + (f" of {figure['of']}" if figure["of"] else "")
    label += f" ({figure['unit']})" if figure["unit"] else ""
    interval = None if figure["low"] is None else f"{shown('low', '+')} to {shown('high', '+')}"
    return [label, shown("version"), shown("fallback"), shown("difference", "+"), interval, figure["verdict"]]
