"""From a config to a bundle."""

from contextlib import closing
from dataclasses import asdict, dataclass
from importlib.metadata import version as installed
from pathlib import Path

import numpy as np

from bumpless.bundle import Actor, write_bundle
from bumpless.errors import BumplessError
from bumpless.trainer.closed_loop import MANIFEST_SEED
from bumpless.trainer.config import TrainConfig, episodes_in
from bumpless.trainer.destination import Destination, prepare
from bumpless.trainer.diagnosis import Finding, diagnose
from bumpless.trainer.drivers import Candidate
from bumpless.trainer.environments import Environment
from bumpless.trainer.evaluation import Comparison, compare
from bumpless.trainer.export import check_parity, describe_scaling, to_onnx
from bumpless.trainer.history import Row
from bumpless.trainer.learning import Evaluation, Learner
from bumpless.trainer.report import write_report
from bumpless.trainer.run import open_run
from bumpless.trainer.stopping import StoppedError
from bumpless.trainer.survey import fit_monitor, survey

MANIFEST_EPISODES, MANIFEST_STEPS = 20, 10_000  # at most


@dataclass(frozen=True)
class Trained:
    bundle: Path
    plant_file: Path
    best: Evaluation
    scores: Comparison
    report: Path
    findings: list[Finding]
    history: list[Row]
    unbroken: bool  # whether it is the run that its seed gives with no interruption


def train(
    config: TrainConfig,
    out: Path | None = None,
    version: str | None = None,
    *,
    resume: bool = False,
    progress: bool = False,
) -> Trained:
    with closing(Environment(config)) as env, closing(Environment(config.practice)) as practice:
        config = config.sized_for(env.episode_steps)
        destination = prepare(config, env, out, version)
        plant = destination.plant
        practice.check_fits(plant)
        imputer = fit_monitor(plant, survey(config, plant, None, env.episode_steps)) if config.drop_rate else None
        learner = Learner(practice, plant, config, imputer)
        with open_run(destination.logs, learner, resume=resume) as run:
            try:
                run.learn(progress=progress)
                bundle, scores = _export(learner, destination, env.episode_steps)
            except StoppedError:
                raise
            except BumplessError as error:
                report = write_report(run.folder, learner, str(error), None)
                raise BumplessError(f"{error}\nThe curves so far are in {report}") from error
            run.checkpoint.unlink()

    findings = diagnose(learner.history, config, practice.episode_steps)
    outcome = (
        f"{bundle.name} is the policy of step {learner.best.step:,}. On {len(scores.seeds)} fresh episodes it scores "
        f"{scores.policy.mean_return:.5g}, and the fallback {scores.fallback.mean_return:.5g}."
    )
    report = write_report(run.folder, learner, outcome, findings)
    return Trained(
        bundle, destination.plant_file, learner.best, scores, report, findings, learner.history.rows, learner.unbroken
    )


def _export(learner: Learner, destination: Destination, episode_steps: int) -> tuple[Path, Comparison]:
    config, plant, policy = learner.config, learner.plant, learner.best_policy
    actor = Actor(to_onnx(policy), len(plant.actions))
    explored = learner.rig.episodes()
    parity = check_parity(policy, actor, np.concatenate(explored))
    operated = survey(config, plant, Candidate.of(plant, actor), episode_steps)
    monitor = fit_monitor(plant, explored + operated)
    seeds = range(MANIFEST_SEED, MANIFEST_SEED + episodes_in(MANIFEST_STEPS, episode_steps, MANIFEST_EPISODES))
    scores = compare(config, plant, Candidate.of(plant, actor, monitor), seeds)

    training = {
        "config": config.portable(),
        "best_step": learner.best.step,
        "evaluations": [asdict(evaluation) for evaluation in learner.evaluations],
        "onnx_parity": parity,
        "packages": {name: installed(name) for name in ("bumpless", "torch", "gymnasium")},
    }
    about = {"scaling": describe_scaling(policy), "training": training, "scores": asdict(scores)}
    folder = destination.bundle_folder()
    write_bundle(folder, plant, actor.model, monitor, np.concatenate(operated), about)
    return folder, scores
