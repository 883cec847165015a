"""`bumpless alarms`, `acknowledge` and `notify`."""

import os
from typing import TYPE_CHECKING, Any

import click

from bumpless.cli.operate import reason_option
from bumpless.cli.remote import Report, reporting, table, with_client
from bumpless.cli.root import main
from bumpless.errors import BumplessError

if TYPE_CHECKING:
    from bumpless.client import Client


@main.command()
@click.argument("plant")
@click.option("--device", help="Of this device alone.")
@click.option("--name", help="Of this name alone.")
@click.option("--history", is_flag=True, help="Those that have ended too.")
@click.option("--limit", type=click.IntRange(1, 10_000), default=50, help="How many to list.")
@with_client
@reporting
def alarms(client: "Client", plant: str, **filters: Any) -> Report:
    """List the alarms of PLANT that are active or unacknowledged."""
    reply = client.alarms(plant, **filters)
    lines = [*alarm_counts(plant, reply["counts"]), *([alarm_table(reply["alarms"])] if reply["alarms"] else [])]
    return reply, "\n".join(lines) or "There is no alarm."


@main.command()
@click.argument("plant")
@click.argument("alarm_id", metavar="[ID]", required=False)
@click.option("--all", "everything", is_flag=True, help="Every alarm of the plant that stands now.")
@click.option("--name", help="With --all: only those of this name.")
@reason_option
@with_client
@reporting
def acknowledge(
    client: "Client", plant: str, alarm_id: str | None, everything: bool, name: str | None, reason: str | None
) -> Report:
    """Acknowledge an alarm of PLANT. A handover ends once its alarm is both clear and acknowledged."""
    if everything == bool(alarm_id) or (name and not everything):
        raise click.UsageError("give an ID from `bumpless alarms`, or else --all, which --name may narrow")
    if alarm_id is None:
        reply = client.acknowledge_all(plant, name, reason)
        return reply, f"Alarms acknowledged: {reply['acknowledged']:,}."
    reply = client.acknowledge(plant, alarm_id, reason)
    return reply, alarm_table([reply])


@main.command()
def notify() -> None:
    """Send a test message to each address in BUMPLESS_NOTIFY_URLS."""
    from bumpless.app.notify.delivery import send

    urls = os.getenv("BUMPLESS_NOTIFY_URLS", "").split()
    if not urls:
        raise BumplessError("set BUMPLESS_NOTIFY_URLS to one or more Apprise URLs, with spaces between them")
    failures = [send(url, "Bumpless: a test", "Notifications reach this address.") for url in urls]
    for number, failure in enumerate(failures, 1):
        click.echo(f"Address {number}: {failure or 'sent'}")
    if any(failures):
        raise click.exceptions.Exit(1)


def alarm_counts(plant: str, counts: list[dict[str, Any]]) -> list[str]:
    return [
        f"Alarm: {each['name']} in {plant}: {each['active']:,} active, {each['unacknowledged']:,} unacknowledged"
        + (f", {each['holding']:,} handed over" if each["holding"] else "")
        for each in counts
        if each["active"] or each["unacknowledged"]
    ]


def alarm_table(listed: list[dict[str, Any]]) -> str:
    def row(alarm: dict[str, Any]) -> tuple[object, ...]:
        state = ("active" if alarm["active"] else "clear") + (f", holds at {alarm['then']}" if alarm["holding"] else "")
        raised = alarm["raised"][:19].replace("T", " ")
        return alarm["id"], alarm["name"], alarm["device"], raised, state, alarm["acknowledged_by"]

    return table(["ID", "ALARM", "DEVICE", "RAISED", "STATE", "ACKNOWLEDGED BY"], map(row, listed))
