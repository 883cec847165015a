"""`bumpless train`."""

import gc
import importlib
import shlex
import sys
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import click

from bumpless.cli.root import FILE, NEW_FOLDER, json_option, main, print_json
from bumpless.errors import BumplessError, listed


def import_trainer() -> None:
    """With the garbage collector held off: it would walk all of torch's objects again and again."""
    if not all(map(find_spec, ("sklearn", "torch", "tensorboard", "tqdm"))):
        raise BumplessError(
            "training needs PyTorch and more: install the `train` extra, as in `pip install '.[train]'`"
        )
    if "torch" not in sys.modules:
        gc.disable()
        try:
            importlib.import_module("bumpless.trainer.train")
        finally:
            gc.freeze()
            gc.enable()


@main.command()
@click.argument("config", type=FILE)
@click.option("--out", type=NEW_FOLDER, help="The plant's folder.  [default: that of `plant`, else LOG_DIR/PLANT]")
@click.option("--version", help="The bundle's name.  [default: PLANT-vN, the first that is free]")
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a key of the config.")
@click.option("--resume", is_flag=True, help="Go on with the latest unfinished run of this config.")
@json_option
def train(
    config: Path, out: Path | None, version: str | None, overrides: tuple[str, ...], resume: bool, as_json: bool
) -> None:
    """Train a TD3 policy and export it as a bundle.

    CONFIG is a YAML file. It needs only `env`, the id of a Gymnasium environment with continuous actions; or else
    `logs` and a `plant`, which `bumpless init` drafts.
    """
    from bumpless.trainer.config import load_config

    settings = load_config(config, overrides)
    import_trainer()
    from bumpless.trainer.evaluation.report import ScoresReport
    from bumpless.trainer.report import untried
    from bumpless.trainer.run import StoppedError
    from bumpless.trainer.train import train as run_training

    try:
        trained = run_training(settings, out, version, resume=resume, progress=True)
    except StoppedError as stop:
        click.echo(stop, err=True)
        raise SystemExit(stop.exit_code) from None
    if not trained.unbroken:
        click.echo(
            "The environment did not repeat the interrupted episode, so the run went on with a new one.", err=True
        )
    bundle, best, scores = trained.bundle, trained.best, trained.scores
    report = ScoresReport(bundle.name, scores) if scores else None
    verdict = report.verdict if report else untried(bundle.name)
    if as_json:
        outcome = {"version": bundle.name, "beat_fallback": trained.beat_fallback, "verdict": verdict}
        paths = {"bundle": str(bundle), "plant_file": str(trained.plant_file), "report": str(trained.report)}
        check = trained.dataset.check if trained.dataset else None
        parts = {"best": best, "held_out": trained.estimate, "simulator": check}
        results = {"scores": scores and scores.as_data()} | {
            name: part and asdict(part) for name, part in parts.items()
        }
        found = trained.dataset.identification if trained.dataset else None
        identified = {"identified": found and found.as_data()}
        print_json({**outcome, **paths, **results, **identified, "diagnosis": list(map(asdict, trained.findings))})
        return
    click.echo(f"{verdict}\nWrote {bundle}, {trained.description}.\n")
    if report:
        click.echo(f"{report.as_text()}\n")
    if trained.estimate:
        click.echo("\n".join([*trained.estimate.lines(), ""]))
    for finding in trained.findings:
        click.echo(f"Diagnosis: {finding}")
    click.echo(f"Report: {trained.report}")
    if best.broken:
        click.echo(f"Promotion will be refused: it breaks {listed(best.broken)}. Raise `expect_weight` or `steps`.")
    if b"GUESS" in trained.plant_file.read_bytes():
        click.echo(f"{trained.plant_file} is a draft. Confirm each GUESS in it before it controls anything real.")
    if trained.beat_fallback is False:
        click.echo("It can run in shadow, but needs --force to go further. More `steps` may help.")
    elif not best.broken:
        click.echo(f"Next: bumpless serve {shlex.quote(str(bundle.parent))}")
