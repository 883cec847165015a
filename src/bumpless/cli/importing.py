"""`bumpless import`."""

from pathlib import Path

import click

from bumpless.cli.root import FILE, NEW_FOLDER, main


@main.command("import")
@click.argument("model", type=FILE)
@click.option("--plant", "plant_file", type=FILE, required=True, help="The plant file.")
@click.option("--version", required=True, help="The bundle's name.")
@click.option("--out", type=NEW_FOLDER, required=True, help="The bundle goes in OUT/VERSION.")
@click.option("--normal", type=FILE, help="A table of normal operation, in time order, to fit the monitor on.")
def import_(model: Path, plant_file: Path, version: str, out: Path, normal: Path | None) -> None:
    """Wrap an ONNX MODEL as a bundle.

    It must map the plant's signals to its actions, in the plant file's order and in engineering units.
    """
    from bumpless.bundle.bundle import check_version_name
    from bumpless.bundle.importing import import_model
    from bumpless.plant import load_plant
    from bumpless.tables import read_table

    check_version_name(version)
    plant = load_plant(plant_file)
    import_model(model, plant, out / version, read_table(normal).numbers(plant.signals) if normal else None)
    click.echo(f"Wrote {out / version}.")
    if normal is None:
        click.echo("It has no monitor, so the plant's ranges alone screen its states. --normal TABLE fits one.")
