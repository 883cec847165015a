"""`bumpless import`."""

import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import click

from bumpless.cli.root import FILE, NEW_FOLDER, main
from bumpless.errors import BumplessError, ConflictError, missing_extra

if TYPE_CHECKING:
    from bumpless.bundle.importing.original import Interview
    from bumpless.bundle.importing.units import Statistics


@main.command("import")
@click.argument("model", type=FILE)
@click.option("--plant", "plant_file", type=FILE, help="The plant file. By default OUT's, which is drafted if need be.")
@click.option("--version", required=True, help="The bundle's name.")
@click.option("--out", type=NEW_FOLDER, required=True, help="The bundle goes in OUT/VERSION.")
@click.option("--normal", type=FILE, help="A log of one device's normal operation, to fit the monitor on.")
@click.option(
    "--action-range", metavar="LOW..HIGH|plant", help="The model's range of actions, to stretch over the bounds."
)
@click.option(
    "--statistics",
    metavar="FILE|none",
    help="That its states were normalized with: .json, .npz or VecNormalize's .pkl.",
)
@click.option("--action-output", metavar="NAME", help="The output that is the action.")
@click.option(
    "--input",
    "inputs",
    metavar="NAME=ROLE",
    multiple=True,
    help="`state`, `previous`, `fallback`, a number, or the output that feeds it.",
)
def import_(
    model: Path,
    plant_file: Path | None,
    version: str,
    out: Path,
    normal: Path | None,
    inputs: tuple[str, ...],
    **options: str | None,
) -> None:
    """Make a bundle of MODEL: an ONNX file, or a Stable-Baselines3 TD3, DDPG or SAC checkpoint.

    The model reads the plant's signals and sets its actions in the plant file's order. What the file leaves open is
    asked for. Loading a checkpoint or a .pkl file runs code from it, so import only those you trust.
    """
    from zipfile import is_zipfile

    from bumpless.bundle.bundle import check_destination, check_version_name
    from bumpless.bundle.importing.importer import Importer
    from bumpless.bundle.importing.original import read_onnx
    from bumpless.plant import PLANT_FILE, load_plant, parse_plant
    from bumpless.tables import read_table

    check_version_name(version)
    check_destination(out / version)
    plant_file = plant_file or _resident_plant(out, version)
    plant, draft = load_plant(plant_file) if plant_file else None, None
    original = _stable_baselines().load_checkpoint(model) if is_zipfile(model) else read_onnx(model)
    importer = Importer(original, plant, _interview(inputs, options), _read_statistics)
    if plant is None:
        plant = parse_plant(draft := importer.draft_plant(version), f"the plant drafted for {model.name}")
    importer.write(out / version, plant, read_table(normal) if normal else None)

    click.echo(f"Wrote {out / version}, for the plant in {plant_file or out / PLANT_FILE}.")
    if draft:
        (out / PLANT_FILE).write_text(draft, encoding="utf-8")
        click.echo("That file is a draft: confirm each GUESS in it.")
    if normal is None:
        click.echo("It has no monitor, so the plant's ranges alone screen its states. --normal TABLE fits one.")


def _resident_plant(out: Path, version: str) -> Path | None:
    from bumpless.plant import PLANT_FILE

    if (out / PLANT_FILE).exists():
        return out / PLANT_FILE
    if version == PLANT_FILE:
        raise BumplessError(f"`{version}` cannot name a version")
    if any(out.glob(f"*/{PLANT_FILE}")):  # a plant file above them would be served in their place
        raise ConflictError(f"{out} holds a folder for each plant: give --out one of those, or a new one")
    return None


def _interview(inputs: tuple[str, ...], options: dict[str, str | None]) -> "Interview":
    from bumpless.bundle.importing.original import Interview

    given = {f"--{name.replace('_', '-')}=": value for name, value in options.items() if value is not None}
    for name, equals, role in (each.rpartition("=") for each in inputs):
        if not equals:
            raise BumplessError(f"--input takes NAME=ROLE, such as {role}=state")
        given[f"--input={name}="] = role

    def prompt(option: str) -> str:
        return str(click.prompt(option, prompt_suffix=""))

    return Interview(given, prompt if sys.stdin.isatty() else None, click.echo)


def _read_statistics(path: Path) -> "Statistics":
    from bumpless.bundle.importing.units import read_statistics

    read = _stable_baselines().load_statistics if path.suffix.lower() == ".pkl" else read_statistics
    return read(path)


def _stable_baselines() -> ModuleType:
    try:
        from bumpless.trainer import stable_baselines
    except ModuleNotFoundError as error:
        raise missing_extra("a Stable-Baselines3 file", "sb3", error) from None
    return stable_baselines
