"""`bumpless example-logs`."""

from pathlib import Path

import click

from bumpless.cli.root import NEW_FILE, main
from bumpless.errors import ConflictError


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
