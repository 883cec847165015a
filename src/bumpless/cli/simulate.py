"""`bumpless evaluate` and `bumpless stress`: a bundle in closed loop on a simulator. Neither needs torch."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import click

from bumpless.cli.root import FILE, NEW_FILE, json_option, main, print_json

EPISODES = click.IntRange(2, 1_000)
SHARE = click.FloatRange(0, 1)
FRESH_SEED = 4_000_000  # past the seeds that training uses
THRESHOLD_BROKEN = 3  # 1 and 2 mean that the test did not run


def target_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--seed", type=click.IntRange(0), default=FRESH_SEED, help="The first episode's seed."),
        click.option(
            "--env-arg", "env_args", multiple=True, metavar="NAME=VALUE", help="An argument for the environment."
        ),
        click.option(
            "--env", help="A Gymnasium environment, or a simulator.npz.  [default: the one it was trained on]"
        ),
        click.option("--plant", type=FILE, help="[default: the plant.yaml beside the bundle]"),
        click.argument("bundle", type=click.Path(exists=True, path_type=Path)),
    ):
        command = option(command)
    return command


@main.command()
@target_options
@click.option("--episodes", type=EPISODES, default=50)
@click.option("--logs", type=FILE, metavar="CONFIG", help="Judge it on this training config's held-out logs instead.")
@json_option
def evaluate(
    bundle: Path,
    plant: Path | None,
    env: str | None,
    env_args: tuple[str, ...],
    seed: int,
    episodes: int,
    logs: Path | None,
    as_json: bool,
) -> None:
    """Score a bundle beside its plant's fallback."""
    if logs:
        if env or env_args:
            raise click.UsageError("--logs uses no simulator, so it takes no --env or --env-arg")
        _evaluate_on_logs(bundle, plant, logs, as_json)
        return
    from bumpless.trainer.evaluation.scores import compare, load_target

    target = load_target(bundle, plant, env, env_args)
    scores = compare(target.simulator, target.plant, target.bundle, range(seed, seed + episodes))
    if as_json:
        print_json({"version": target.bundle.version, **asdict(scores), "caveats": target.caveats})
    else:
        click.echo("\n".join([scores.as_text(), *target.caveats]))


def _evaluate_on_logs(path: Path, plant_file: Path | None, config: Path, as_json: bool) -> None:
    from bumpless.trainer.config import load_config
    from bumpless.trainer.evaluation.scores import estimate_from_logs, load_with_plant

    bundle, plant = load_with_plant(path, plant_file)
    estimate = estimate_from_logs(bundle, plant, load_config(config))
    if as_json:
        print_json({"version": bundle.version, **asdict(estimate)})
    else:
        click.echo("\n".join(estimate.lines()))


@main.command()
@target_options
@click.option("--episodes", type=EPISODES, help="For each scenario.  [default: 24, or one for each signal]")
@click.option("--signal", "signals", multiple=True, help="A signal whose readings go wrong.  [default: all]")
@click.option("--shift", "shifts", multiple=True, metavar="NAME=VALUE", help="A shifted plant.  [default: each by 20%]")
@click.option("--max-loss", type=click.FloatRange(0), default=0.1, help="Return lost, as a share of the fallback's.")
@click.option("--max-extra-violations", type=SHARE, default=0.02, help="Share of steps, beyond the fallback's.")
@click.option("--min-return", type=float, help="The least mean return.")
@click.option("--max-violations", type=SHARE, help="The largest share of steps with a violation.")
@click.option("--out", type=NEW_FILE, help="The HTML report.  [default: VERSION-stress.html]")
@json_option
def stress(
    bundle: Path,
    plant: Path | None,
    env: str | None,
    env_args: tuple[str, ...],
    seed: int,
    episodes: int | None,
    signals: tuple[str, ...],
    shifts: tuple[str, ...],
    out: Path | None,
    as_json: bool,
    **limits: float,
) -> None:
    """Try a bundle with faulty readings and a shifted plant.

    Runs the bare policy, the guarded policy and the fallback alone. Exits with 3 if the guarded policy breaks a
    threshold in any scenario.
    """
    from bumpless.trainer.config import assignment
    from bumpless.trainer.evaluation.scores import load_target
    from bumpless.trainer.evaluation.stress import Thresholds, run_trials
    from bumpless.trainer.evaluation.stress_report import StressReport

    thresholds = Thresholds(**limits)
    target = load_target(bundle, plant, env, env_args)
    out = out or Path(f"{target.bundle.version}-stress.html")
    out.parent.mkdir(parents=True, exist_ok=True)
    seeds = range(seed, seed + (episodes or max(24, len(signals or target.plant.signals))))
    trials = run_trials(target, seeds, signals, [assignment(shift) for shift in shifts])
    report = StressReport(target, seeds, thresholds, list(trials))
    out.write_text(report.as_html(), encoding="utf-8")
    if as_json:
        print_json({**report.as_data(), "report": str(out)})
    else:
        click.echo(f"{report.as_text()}\nWrote {out}")
    if report.failures:
        raise SystemExit(THRESHOLD_BROKEN)
