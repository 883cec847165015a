"""`bumpless compare`."""

import os
import shlex
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import click

from bumpless.cli.root import FILE, NEW_FOLDER, json_option, main, print_json
from bumpless.cli.train import import_trainer
from bumpless.errors import BumplessError

RUN_FAILED, STOPPED = 3, 130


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
        raise BumplessError("--ray needs the `ray` extra: install it, as in `pip install '.[train,ray]'`")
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
