"""From a config to a bundle."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import click

from bumpless.arrays import Floats
from bumpless.errors import BumplessError
from bumpless.plant import Plant
from bumpless.trainer.bundling import Bundled, make_bundle
from bumpless.trainer.config import TaskKind, TrainConfig
from bumpless.trainer.destination import prepare
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.evaluation.scores import PairedScores
from bumpless.trainer.evaluation.survey import states_without_policy
from bumpless.trainer.offline.dataset import DATASET_FILE, OfflineDataset
from bumpless.trainer.offline.ope import Estimate
from bumpless.trainer.policy.features import fit_monitor
from bumpless.trainer.policy.forecasts import fit_features
from bumpless.trainer.report import TrainingReport
from bumpless.trainer.resolve import EarlierRun, Task, resolve_config
from bumpless.trainer.run import Run, StoppedError, identity, open_run
from bumpless.trainer.td3.diagnostics import Diagnosis, diagnose
from bumpless.trainer.td3.loop import Evaluation, Learner, on_held_out_logs, on_simulator
from bumpless.trainer.td3.metrics import Row


@dataclass(frozen=True)
class Trained:
    bundle: Path
    plant_file: Path
    best: Evaluation
    scores: PairedScores | None  # on the simulator, if there is one
    estimate: Estimate | None  # from the logs, likewise
    dataset: OfflineDataset | None
    report: Path
    findings: list[Diagnosis]
    history: list[Row]
    unbroken: bool  # whether it is the run that its seed gives with no interruption

    @property
    def score(self) -> float:
        """The mean return on fresh episodes. With no simulator, the reward a step that held-out logs promise."""
        return self.scores.policy.mean_return if self.scores else self.best.mean_return


def train(
    config: TrainConfig,
    out: Path | None = None,
    version: str | None = None,
    *,
    resume: bool = False,
    progress: bool = False,
) -> Trained:
    earlier = EarlierRun.read(config.start_from) if config.start_from else None
    destination = prepare(config, out, version)
    plant = destination.plant
    config = resolve_config(config, plant, earlier)

    with open_run(destination.logs, identity(config, plant), resume=resume) as run:
        dataset = _dataset(run, config, plant, earlier, progress) if config.logs else None
        page = TrainingReport(run.folder, plant, config, dataset)
        task = Task.of(config, dataset, run.folder)
        with _learner(config, plant, task) as learner:
            if earlier:
                earlier.hand_to(learner)
            if progress and learner.layout.features:
                click.echo("\n".join(learner.layout.features.lines()), err=True)
            try:
                run.learn(learner, progress=progress)
                bundled = make_bundle(learner, task, destination, run.folder)
            except StoppedError:
                raise
            except BumplessError as error:
                report = page.failed(str(error), learner.history.rows)
                raise BumplessError(f"{error}\nThe curves so far are in {report}") from error
        run.checkpoint.unlink()
        (run.folder / DATASET_FILE).unlink(missing_ok=True)

    rows, practice_steps = learner.history.rows, learner.episode_steps or task.episode_steps
    findings = diagnose(learner.history, config, practice_steps) if task.eval_env else None
    report = page.finished(_outcome(bundled, learner.best, config), rows, findings, bundled.estimate)
    return Trained(
        bundled.folder,
        destination.plant_file,
        learner.best,
        bundled.scores,
        bundled.estimate,
        dataset,
        report,
        findings or [],
        rows,
        learner.unbroken,
    )


def _dataset(run: Run, config: TrainConfig, plant: Plant, earlier: EarlierRun | None, progress: bool) -> OfflineDataset:
    if run.resumed:
        return OfflineDataset.load(run.folder)
    dataset = OfflineDataset.of(config, plant, earlier.steps if earlier else None, run.folder)
    if progress:
        click.echo("\n".join([*dataset.lines(), ""]), err=True)
    if dataset.check and dataset.check.objection:
        refusal = f"the simulator learnt from these logs is not fit to train on: {dataset.check.objection}."
        report = TrainingReport(run.folder, plant, config, dataset).failed(refusal, [])
        raise BumplessError(
            f"{refusal}\nAdd logs in which the action is moved freely, or keep near the logged actions with "
            f"`algo: td3+bc`. The check is in {report}"
        )
    dataset.save(run.folder)
    return dataset


@contextmanager
def _learner(config: TrainConfig, plant: Plant, task: Task) -> Iterator[Learner]:
    simulator, dataset = task.eval_env, task.dataset

    @cache
    def simulated() -> list[Floats]:
        assert simulator
        return states_without_policy(simulator, plant, task.episode_steps)

    imputer = fit_monitor(plant, simulated()) if config.drop_rate else None
    features = fit_features(config.features, plant, config.seed, dataset.normal_states if dataset else simulated)
    if simulator:
        evaluator = on_simulator(plant, simulator)
    else:
        assert dataset
        evaluator = on_held_out_logs(plant, dataset.experience, config.gamma)
    with closing(Environment(task.train_env)) if task.train_env else nullcontext() as env:
        logged = dataset.for_buffer(config) if dataset else None
        learner = Learner(env, plant, config, imputer, features=features, logged=logged, evaluator=evaluator)
        if dataset and dataset.reward_scale and "reward_scale" not in config.given:
            learner.fix_reward_scale(dataset.reward_scale)
        yield learner


def _outcome(bundled: Bundled, best: Evaluation, config: TrainConfig) -> str:
    outcome, scores = f"{bundled.folder.name} is the policy of step {best.step:,}.", bundled.scores
    if not scores:
        return outcome
    where = " of the learnt simulator" if config.task is TaskKind.LEARNT_SIMULATOR else ""
    return (
        f"{outcome} On {len(scores.seeds)} fresh episodes{where} it scores {scores.policy.mean_return:.5g}, "
        f"and the fallback {scores.fallback.mean_return:.5g}."
    )
