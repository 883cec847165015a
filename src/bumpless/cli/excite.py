"""`bumpless excite`."""

import re
import time
from typing import TYPE_CHECKING, Any

import click

from bumpless.cli.operate import Assignment, notes, reason_option
from bumpless.cli.remote import Report, printable, reporting, values, with_client
from bumpless.cli.root import main

if TYPE_CHECKING:
    from bumpless.client import Client

SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
PART = r"\s*(\d+(?:\.\d+)?)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)\s*"
WAIT_S = 2.0

Amounts = tuple[tuple[str, float], ...]


def _duration(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not re.fullmatch(f"(?:{PART})+", text.lower()):
        raise click.BadParameter(f"`{text}` is not a time with its unit, such as 90s, 30m, 6h, 1h30m or 2d")
    return sum(float(count) * SECONDS_IN[unit[0]] for count, unit in re.findall(PART, text.lower()))


@main.command()
@click.argument("plant")
@click.option("--device", help="Needed unless the plant has just one.")
@click.option("--size", type=Assignment(), multiple=True, metavar="ACTION=AMOUNT", help="The signal is +/- this.")
@click.option("--for", "for_s", callback=_duration, metavar="DURATION", help="Such as 30m, 6h or 2d.")
@click.option(
    "--max-error",
    type=Assignment(),
    multiple=True,
    metavar="SIGNAL=AMOUNT",
    help="End this far from the target. By default, a tenth of the signal's range.",
)
@click.option("--hold", "hold_s", callback=_duration, metavar="DURATION", help="Between two draws of the sign.")
@click.option("--seed", type=int, help="For the same signal again.")
@click.option("--wait", is_flag=True, help="Stay until enough has been learnt, or it has ended.")
@click.option("--status", is_flag=True, help="Show what has been learnt. Starts nothing.")
@click.option("--stop", is_flag=True, help="End it now.")
@reason_option
@with_client
@reporting
def excite(
    client: "Client", plant: str, size: Amounts, max_error: Amounts, wait: bool, status: bool, stop: bool, **body: Any
) -> Report:
    """Add a bounded test signal to one device's action, for logs that show too little of PLANT."""
    device, starts = body["device"], bool(size or max_error or body["for_s"] is not None)
    if starts + (status or (wait and not starts)) + stop != 1 or (starts and (not size or body["for_s"] is None)):
        raise click.UsageError("give --size and --for to start a test, or else one of --status, --wait and --stop")
    if stop:
        reply = client.stop_excitations(plant, device, body["reason"])
        return reply, f"Stopped on {', '.join(reply['devices'])}." if reply["devices"] else "None was running."
    if starts:
        reply = client.excite(plant, size=dict(size), max_error=dict(max_error), **body)
        text, device = "\n".join([_described(reply), *notes(reply)]), reply["device"]
        if not wait:
            return reply, f"{text}\nSee what it has shown with `bumpless excite {plant} --status`."
        click.echo(text, err=True)
    runs = client.excitations(plant, device)
    while wait and any(not (run["ended"] or run["progress"]["enough"]) for run in runs):
        time.sleep(WAIT_S)
        runs = client.excitations(plant, device)
    return {"excitations": runs}, "\n\n".join(map(_with_progress, runs)) or "There has been no excitation."


def _described(run: dict[str, Any]) -> str:
    what = f"+/- {values(run['size'])}, drawn every {run['hold_s']:g} s with seed {run['seed']}"
    if run["ended"]:
        return printable(f"{run['device']} was excited by {what}. It ended because {run['ended']}.")
    limit = f", or an error of {values(run['max_error'])}" if run["max_error"] else ""
    return f"{run['device']} is excited by {what}, until {run['until'][:19].replace('T', ' ')} UTC{limit}."


def _with_progress(run: dict[str, Any]) -> str:
    summary = run["progress"]["summary"]
    next_step = "" if run["ended"] else "End it with --stop. "
    advice = f"\n{next_step}Train on the decision log." if run["progress"]["enough"] else ""
    return f"{_described(run)}\n{summary[0].upper()}{summary[1:]}.{advice}"
