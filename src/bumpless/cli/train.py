"""`bumpless train` and `compare`."""

import gc
import importlib
import os
import shlex
import sys
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import click

from bumpless.cli.root import FILE, NEW_FOLDER, json_option, main, print_json
from bumpless.errors import listed, missing_extra

RUN_FAILED, STOPPED = 3, 130


def import_trainer() -> None:
    """With the garbage collector held off: it would walk all of torch's objects again and again."""
    if not all(map(find_spec, ("sklearn", "torch", "tensorboard", "tqdm"))):
        raise missing_extra("training", "train")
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


@main.command()
@click.argument("configs", nargs=-1, required=True, type=FILE)
@click.option("--vary", "varied", multiple=True, metavar="KEY=A,B", help="Try each of these values of a key.")
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a key of every config.")
@click.option("--seeds", type=click.IntRange(2), default=3, help="Runs of each config, from its `seed` on.")
@click.option("--jobs", type=click.IntRange(1), help="Runs at a time.  [default: one for each processor]")
@click.option("--ray", "cluster", metavar="ADDRESS", help="Send the runs to this Ray cluster.")
@click.option("--out", type=NEW_FOLDER, help="A folder for the runs and the report.  [default: LOG_DIR/comparison-N]")
@click.option("--resume", is_flag=True, help="Go on with the comparison in --out.")
@json_option
def compare(
    configs: tuple[Path, ...],
    varied: tuple[str, ...],
    overrides: tuple[str, ...],
    seeds: int,
    jobs: int | None,
    cluster: str | None,
    out: Path | None,
    resume: bool,
    as_json: bool,
) -> None:
    """Train each config on several seeds, and compare the returns.

    Exits with 3 if any run failed.
    """
    import_trainer()
    if cluster and jobs:
        raise click.UsageError("--jobs is for this machine: a Ray cluster does one run on each of its processors")
    if cluster and not find_spec("ray"):
        raise missing_extra("--ray", "ray")
    from bumpless.trainer.compare.plan import lay_out, variants
    from bumpless.trainer.compare.running import run_all, run_here
    from bumpless.trainer.compare.summary import ComparisonSummary

    arms = variants(configs, overrides, varied, seeds)
    folder, runs = lay_out(arms, seeds, out, resume=resume)
    if cluster:
        from bumpless.trainer.compare.cluster import run_on_cluster

        runner, where = partial(run_on_cluster, address=cluster), f"on {cluster}"
    else:
        workers = min(jobs or _processors(), len(runs))
        runner, where = partial(run_here, workers=workers), f"{workers} at a time"
    click.echo(f"{len(runs)} runs, {where}, in {folder}", err=True)
    results = []
    try:
        for result in run_all(runs, runner):
            results.append(result)
            outcome = "failed" if result.error else f"{result.score:.5g}"
            click.echo(f"{len(results)}/{len(runs)} {result.label}, seed {result.seed}: {outcome}", err=True)
    except KeyboardInterrupt:
        click.echo(f"Stopped. To go on, repeat the command with --out {shlex.quote(str(folder))} --resume.", err=True)
        raise SystemExit(STOPPED) from None

    summary, report = ComparisonSummary(list(arms), results), folder / "report.html"
    report.write_text(summary.as_html(), encoding="utf-8")
    if as_json:
        print_json({"configs": summary.as_data(), "report": str(report)})
    else:
        click.echo(f"{summary.as_text()}\nWrote {report}")
    if summary.failures:
        raise SystemExit(RUN_FAILED)


def _processors() -> int:
    """Those that this process may use, where the system says."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
