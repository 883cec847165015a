"""`bumpless push`, `promote`, `rollback`, `sign-off`, `mode` and `keys`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bumpless.cli.remote import Report, reporting, table, values, with_client
from bumpless.cli.root import main

if TYPE_CHECKING:
    from bumpless.client import Client


class Assignment(click.ParamType[tuple[str, float]]):
    name = "NAME=VALUE"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, float]:
        name, _, number = value.rpartition("=")
        with suppress(ValueError):
            if name:
                return name, float(number)
        raise click.BadParameter(f"`{value}` is not NAME=VALUE with a number", ctx, param)


reason_option = click.option("--reason", help="Why; it goes on record.")


@main.command()
@click.argument("bundle", type=click.Path(exists=True, path_type=Path))
@with_client
@reporting
def push(client: "Client", bundle: Path) -> Report:
    """Upload BUNDLE, a folder or a zip. It reaches no device until it is promoted."""
    from bumpless.bundle import archive
    from bumpless.bundle.bundle import read_manifest

    files = archive.read_files(bundle)
    reply = client.push(read_manifest(files).version, archive.zip_files(files))
    return reply, f"{reply['version']} is on the service for {reply['plant']}, at the stage {reply['stage']}."


@main.command()
@click.argument("version")
@click.option("--shadow", is_flag=True, help="Log what it would do, and let it reach no device.")
@click.option("--percent", type=float, help="Share of the devices.")
@click.option("--device", "devices", multiple=True, help="A device or group, by name. May be repeated.")
@click.option("--auto", is_flag=True, help="Go on from here by evidence.")
@click.option("--from", "from", metavar="STAGE", help="Refuse unless it is at this stage.")
@click.option("--force", is_flag=True, help="Overrule a failed expectation. Needs --reason.")
@reason_option
@with_client
@reporting
def promote(client: "Client", version: str, **options: Any) -> Report:
    """Promote VERSION; with no option, to the next of shadow, 5, 25, 50 and 100 %."""
    step = client.promote(version, **options | {"devices": options["devices"] or None})
    reach = f"reaches {step['devices_reached']:,} of {step['devices_known']:,} known devices"
    return step, "\n".join([f"{version} is at the stage {step['stage']}, and {reach}.", *notes(step)])


@main.command()
@click.argument("version")
@reason_option
@with_client
@reporting
def rollback(client: "Client", version: str, reason: str | None) -> Report:
    """Take VERSION off its devices. They return to the previous live version, else to the fallback."""
    step = client.rollback(version, reason)
    successor = step["rollout"]["live"] or "the fallback"
    text = f"{version} is rolled back; {step['devices_reached']:,} known devices return to {successor}."
    return step, "\n".join([text, *notes(step)])


@main.command("sign-off")
@click.argument("version")
@click.option("--note", required=True, help="What was reviewed, and what was found.")
@with_client
@reporting
def sign_off(client: "Client", version: str, note: str) -> Report:
    """Sign VERSION off. It holds for this bundle under the plant file as it is now."""
    return client.sign_off(version, note), f"{version} is signed off."


@main.command()
@click.argument("plant")
@click.argument("mode", type=click.Choice(["auto", "fallback", "manual", "stop"], case_sensitive=False))
@click.option("--device", help="For this device alone.")
@click.option("--action", "actions", type=Assignment(), multiple=True, help="In manual mode; the rest are held.")
@reason_option
@with_client
@reporting
def mode(client: "Client", plant: str, mode: str, actions: tuple[tuple[str, float], ...], **options: Any) -> Report:
    """Set who controls PLANT."""
    reply = client.set_mode(plant, mode, action=dict(actions) or None, **options)
    text = f"{reply['device'] or plant} is in {mode} mode" + (f" at {values(reply['action'])}" if actions else "")
    overruled = f", but the plant's {reply['in_force']} mode outranks that" if reply["in_force"] != mode else ""
    return reply, "\n".join([f"{text}{overruled}.", *notes(reply)])


def notes(step: dict[str, Any]) -> list[str]:
    return [f"Note: {note}." for note in step.get("notes", [])]


@main.group()
def keys() -> None:
    """List, make and revoke keys."""


@keys.command("list")
@with_client
@reporting
def list_keys(client: "Client") -> Report:
    """List the keys by name."""
    reply = client.get("/keys")
    rows = ((key["name"], key["role"], key["plant"] or "(all)", key["created"][:10]) for key in reply["keys"])
    return reply, table(["NAME", "ROLE", "PLANT", "MADE"], rows)


@keys.command()
@click.argument("name")
@click.option("--role", type=click.Choice(["act", "view", "operator", "admin"]), required=True)
@click.option("--plant", help="The one plant that the key is for. Without it, every plant.")
@with_client
@reporting
def create(client: "Client", name: str, role: str, plant: str | None) -> Report:
    """Make a key and print it, this once. NAME is what the history shows."""
    reply = client.create_key(name, role, plant)
    return reply, reply["key"]


@keys.command()
@click.argument("name")
@with_client
@reporting
def revoke(client: "Client", name: str) -> Report:
    """Revoke a key, with effect at once."""
    return client.revoke_key(name), f"{name} is revoked."
