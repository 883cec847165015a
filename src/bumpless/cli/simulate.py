"""`bumpless evaluate` and `bumpless stress`: a bundle in closed loop on a simulator. Neither needs torch."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import click

from bumpless.cli.root import FILE, NEW_FILE, json_option, main, print_json

EPISODES = click.IntRange(2, 1_000)
SHARE = click.FloatRange(0, 1)
FRESH_SEED = 4_000_000  # past the seeds that training uses
SEARCH_STEPS_AN_EPISODE = 10_000  # so that a quick look, at few episodes, has a quick search
THRESHOLD_BROKEN = 3  # 1 and 2 mean that the test did not run


def target_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--no-search", is_flag=True, help="Do not search the simulator for the best PID."),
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
@click.option("--out", type=NEW_FILE, help="Also write an HTML report, with the controllers' traces.")
@json_option
def evaluate(
    bundle: Path,
    plant: Path | None,
    env: str | None,
    env_args: tuple[str, ...],
    seed: int,
    no_search: bool,
    episodes: int,
    logs: Path | None,
    out: Path | None,
    as_json: bool,
) -> None:
    """Score a bundle beside its plant's fallback and the best PID."""
    if logs:
        if env or env_args or out:
            raise click.UsageError(
                "--logs uses no simulator, so it takes no --env or --env-arg, and has no traces for --out"
            )
        _evaluate_on_logs(bundle, plant, logs, as_json)
        return
    from bumpless.trainer.evaluation.report import ScoresReport
    from bumpless.trainer.evaluation.scores import compare
    from bumpless.trainer.evaluation.target import load_target

    target = load_target(bundle, plant, env, env_args)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
    seeds, search_steps = range(seed, seed + episodes), 0 if no_search else SEARCH_STEPS_AN_EPISODE * episodes
    scores = compare(target.simulator, target.plant, target.bundle, seeds, target.track, search_steps)
    report = ScoresReport(target.bundle.version, scores)
    if out:
        out.write_text(report.as_html(target), encoding="utf-8")
    if as_json:
        verdict = {"beat_fallback": scores.beat_fallback, "verdict": report.verdict}
        print_json({"version": report.version, **verdict, **scores.as_data(), "report": out and str(out)})
    else:
        click.echo(f"{report.verdict}\n\n{report.as_text()}" + (f"\nWrote {out}" if out else ""))


def _evaluate_on_logs(path: Path, plant_file: Path | None, config: Path, as_json: bool) -> None:
    from bumpless.trainer.config import load_config
    from bumpless.trainer.evaluation.target import estimate_from_logs, load_with_plant

    bundle, plant = load_with_plant(path, plant_file)
    estimate = estimate_from_logs(bundle, plant, load_config(config))
    if as_json:
        print_json({"version": bundle.version, **asdict(estimate)})
    else:
        click.echo("\n".join(estimate.lines()))


@main.command()
@target_options
@click.option("--episodes", type=EPISODES, help="For each scenario.  [default: 24, or one for each sensor]")
@click.option("--signal", "signals", multiple=True, help="A signal whose readings go wrong.  [default: each sensor]")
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
    no_search: bool,
    episodes: int | None,
    signals: tuple[str, ...],
    shifts: tuple[str, ...],
    out: Path | None,
    as_json: bool,
    **limits: float,
) -> None:
    """Try a bundle with faulty readings and a shifted plant.

    Runs the fallback, the best PID, the policy as served, and the bare policy. Exits with 3 if the policy as served
    breaks a threshold in any scenario, or pushes the wrong way on an error that a PID tracks.
    """
    from bumpless.trainer.config import assignment
    from bumpless.trainer.evaluation.report import StressReport
    from bumpless.trainer.evaluation.stress import Thresholds, sensors_of, stress_test
    from bumpless.trainer.evaluation.target import load_target

    thresholds = Thresholds(**limits)
    target = load_target(bundle, plant, env, env_args)
    out = out or Path(f"{target.bundle.version}-stress.html")
    out.parent.mkdir(parents=True, exist_ok=True)
    faulty = signals or sensors_of(target)
    seeds = range(seed, seed + (episodes or max(24, len(faulty))))
    search_steps = 0 if no_search else SEARCH_STEPS_AN_EPISODE * len(seeds)
    test = stress_test(target, thresholds, seeds, faulty, [assignment(shift) for shift in shifts], search_steps)
    report = StressReport(test)
    out.write_text(report.as_html(), encoding="utf-8")
    if as_json:
        print_json({**test.as_data(), "verdict": " ".join(report.verdict), "report": str(out)})
    else:
        click.echo(f"{report.as_text()}\nWrote {out}")
    if test.failures:
        raise SystemExit(THRESHOLD_BROKEN)
