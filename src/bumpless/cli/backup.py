"""`bumpless backup`, `restore` and `confirm-restore`."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bumpless.cli.operate import reason_option
from bumpless.cli.remote import Report, reporting, table, with_client
from bumpless.cli.root import FILE, NEW_FILE, NEW_FOLDER, main
from bumpless.cli.serve import DEFAULT_DATA, refuse_windows

if TYPE_CHECKING:
    from bumpless.app.backup.restore import Restored
    from bumpless.app.settings import Settings
    from bumpless.client import Client

data_option = click.option(
    "--data", type=NEW_FOLDER, default=DEFAULT_DATA, envvar="BUMPLESS_DATA", help="The service's data folder."
)


@main.command()
@click.argument("file", type=NEW_FILE)
@data_option
def backup(file: Path, data: Path) -> None:
    """Copy the service's keys, versions, modes, plant files, device memory and log into FILE, while it serves.

    Run it on the service's machine, with the service's BUMPLESS_DATABASE_URL if it has one.
    """
    settings = _settings(data)
    from bumpless.app.backup.take import take_backup

    manifest = take_backup(settings, file)
    click.echo(f"{file} holds the service as of {_when(manifest.taken)}, in {file.stat().st_size / 1e6:,.1f} MB.")


@main.command()
@click.argument("file", type=FILE)
@data_option
@click.option("--policies", type=NEW_FOLDER, default="policies", help="Gets the plant files, if it has none.")
@click.option("--new-keys", is_flag=True, help="Revoke every key in the backup, and make one admin key.")
def restore(file: Path, data: Path, policies: Path, new_keys: bool) -> None:
    """Bring the backup FILE back into an empty data folder, before the service is started.

    A log that was in Postgres needs an empty database, named in BUMPLESS_DATABASE_URL.
    """
    settings = _settings(data, policies)
    import asyncio

    from bumpless.app.backup.restore import restore_backup

    click.echo("\n\n".join(_report(asyncio.run(restore_backup(file, settings, new_keys=new_keys)), data)))


@main.command("confirm-restore")
@reason_option
@with_client
@reporting
def confirm_restore(client: "Client", reason: str | None) -> Report:
    """Say that the keys, modes and versions that a restore brought back have been checked."""
    return client.confirm_restore(reason), "The restore is confirmed."


def _settings(data: Path, policies: Path = Path()) -> "Settings":
    refuse_windows()
    from bumpless.app.settings import Settings

    return Settings(policies, data, database_url=os.getenv("BUMPLESS_DATABASE_URL") or None)


def _report(restored: "Restored", data: Path) -> Iterator[str]:
    yield f"{data} is as it was at {_when(restored.manifest.taken)}. It knows of nothing that happened later."
    if restored.keys:
        rows = ((key.name, key.role, key.plant or "(all)") for key in restored.keys)
        yield "These keys work again, even if they were revoked since:\n" + table(["NAME", "ROLE", "PLANT"], rows)
    else:
        yield "Every key in the backup is revoked."
    if restored.new_admin_key:
        yield f"A new admin key, {restored.new_admin_key}, is in {data / 'keys.json'}."
    header = ["PLANT", "MODE", "DEVICES WITH THEIR OWN", "LIVE", "CANDIDATE"]
    yield "A stop or a rollback that came later is undone. In force are:\n" + table(header, restored.plants)
    if restored.plant_files:
        yield "\n".join(f"{path} {outcome}." for path, outcome in restored.plant_files.items())
    yield (
        "A device that sends no `applied` gets the fallback once, with the reason `no_history`. Start the service, "
        "put right what has changed, and then run `bumpless confirm-restore`."
    )


def _when(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
