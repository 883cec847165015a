"""`bumpless keys`."""

from typing import TYPE_CHECKING

import click

from bumpless.cli.remote import Report, reporting, table, with_client
from bumpless.cli.root import main

if TYPE_CHECKING:
    from bumpless.client import Client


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
@click.option("--role", type=click.Choice(["act", "view", "admin"]), required=True)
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
