"""`bumpless audit`: review a bundle with no service running."""

from pathlib import Path
from typing import Literal

import click

from bumpless.cli.root import FILE, NEW_FILE, json_option, main

VIOLATED = 3  # the exit status; click takes 1 and 2 for errors


@main.command()
@click.argument("bundle_path", metavar="BUNDLE", type=click.Path(exists=True, path_type=Path))
@click.option("--plant", "plant_path", type=FILE, show_default="plant.yaml beside the bundle", help="The plant file.")
@click.option("--axis", multiple=True, metavar="SIGNAL[:LOW:HIGH][:COUNT]", help="Sweep a signal. May be repeated.")
@click.option("--fix", multiple=True, metavar="SIGNAL:VALUE", help="Hold a signal. May be repeated.")
@click.option(
    "--others",
    type=click.Choice(["fixed", "swept"]),
    show_default="fixed, or swept with no --axis",
    help="What the signals not named do.",
)
@click.option("--sample", type=click.IntRange(min=1), help="This many space-filling states in place of a grid.")
@click.option(
    "--focus/--no-focus",
    default=None,
    show_default="only with no --axis, --others or --sample",
    help="Look mostly where the policy acts.",
)
@click.option("--states", type=FILE, help="A table of visited states, with a column for each signal.")
@click.option("--against", metavar="BUNDLE|fallback", help="Compare with another bundle, or with the fallback.")
@click.option("--effort", type=click.IntRange(1, 1000), default=1, help="Multiplies the work allowed for proofs.")
@click.option("--out", type=NEW_FILE, show_default="VERSION-audit.html", help="Where the report goes.")
@json_option
def audit(
    bundle_path: Path,
    plant_path: Path | None,
    axis: tuple[str, ...],
    fix: tuple[str, ...],
    others: Literal["fixed", "swept"] | None,
    sample: int | None,
    focus: bool | None,
    states: Path | None,
    against: str | None,
    effort: int,
    out: Path | None,
    as_json: bool,
) -> None:
    """Review what a bundle would do, and write one HTML report.

    Exits with status 3 if the bundle violates one of the plant's expectations.
    """
    from bumpless.audit.expectations import judge_expectations
    from bumpless.audit.focus import focused
    from bumpless.audit.report import write_up
    from bumpless.audit.states import plan_sweep, plan_visited
    from bumpless.audit.survey import survey
    from bumpless.audit.target import FALLBACK, Against, AuditTarget
    from bumpless.audit.words import as_text, lines_of
    from bumpless.bundle import archive, load_bundle
    from bumpless.bundle.bundle import plant_file_beside
    from bumpless.plant import load_plant
    from bumpless.tables import read_table

    if states and (axis or fix or others or sample or focus):
        raise click.UsageError("--states cannot be combined with --axis, --fix, --others, --sample or --focus.")
    plant_path = plant_path or plant_file_beside(bundle_path)
    plant, bundle = load_plant(plant_path), load_bundle(bundle_path)
    other: Against = None
    if against:
        other = FALLBACK if against == FALLBACK else load_bundle(Path(against))
    target = AuditTarget(plant, bundle, other)
    if states:
        plan = plan_visited(plant, read_table(states).readings(plant.state))
    else:
        plan = focused(target, plan_sweep(plant, bundle.manifest, axis, fix, others, sample, focus))

    result = survey(target, plan, judge_expectations(plant, bundle, effort=effort), rows=as_json)
    hashes = {
        "bundle": archive.sha256(archive.zip_files(archive.read_files(bundle_path))),
        "plant file": archive.sha256(plant_path.read_bytes()),
    }
    out = out or Path(f"{bundle.version}-audit.html")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(write_up(target, result, hashes), encoding="utf-8")

    if as_json:
        click.echo(result.model_dump_json())
    else:
        acting = ", ".join(f"{source} {share:.1%}" for source, share in result.summary.source.items() if share)
        click.echo(f"{result.count:,} states: {acting}; the envelope intervenes in {result.summary.envelope:.1%}")
        for finding in result.expect:
            click.echo(f"{finding.verdict:<9} {finding.name}: {finding.detail}")
            for label, values in lines_of(finding.counterexample) if finding.counterexample else ():
                click.echo(f"{'':<9} {label}: {as_text(values, finding.leading)}")
    click.echo(f"Report: {out}", err=as_json)
    if any(finding.verdict == "violated" for finding in result.expect):
        raise SystemExit(VIOLATED)
