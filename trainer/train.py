"""From a config to a bundle."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import click

from bumpless.errors import BumplessError
from bumpless.plant import Plant
from bumpless.trainer.bundling import Bundled, make_bundle
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.destination import prepare
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.evaluation.scores import Comparison
from bumpless.trainer.evaluation.survey import states_without_policy
from bumpless.trainer.offline.dataset import DATASET_FILE, OfflineDataset
from bumpless.trainer.offline.dynamics import SIMULATOR_FILE
from bumpless.trainer.offline.ope import Estimate
from bumpless.trainer.policy.features import fit_monitor
from bumpless.trainer.policy.forecasts import fit_features
from bumpless.trainer.report import TrainingReport
from bumpless.trainer.resolve import EarlierRun, episode_steps_of, scaled_to, settled
from bumpless.trainer.run import Run, StoppedError, identity, open_run
from bumpless.trainer.td3.diagnostics import Finding, diagnose
from bumpless.trainer.td3.loop import Evaluation, Learner, on_held_out_logs
from bumpless.trainer.td3.metrics import Row


@dataclass(frozen=True)
class Trained:
    bundle: Path
    plant_file: Path
    best: Evaluation
    scores: Comparison | None  # on the simulator, if there is one
    estimate: Estimate | None  # from the logs, likewise
    dataset: OfflineDataset | None
    report: Path
    findings: list[Finding]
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
    config = settled(config, plant, earlier)

    with open_run(destination.logs, identity(config, plant), resume=resume) as run:
        dataset = _dataset(run, config, plant, earlier, progress) if config.logs else None
        if dataset:
            config = scaled_to(config, dataset.experience.steps.reward)
        page = TrainingReport(run.folder, plant, config, dataset)
        working = _with_learnt_simulator(config, run.folder)
        episode_steps = episode_steps_of(working)
        with _learner(working, plant, dataset, episode_steps) as learner:
            if earlier:
                earlier.hand_to(learner)
            if progress and learner.layout.features:
                click.echo("\n".join(learner.layout.features.lines()), err=True)
            try:
                run.learn(learner, progress=progress)
                bundled = make_bundle(learner, config, dataset, episode_steps, destination, run.folder)
            except StoppedError:
                raise
            except BumplessError as error:
                report = page.failed(str(error), learner.history.rows)
                raise BumplessError(f"{error}\nThe curves so far are in {report}") from error
        run.checkpoint.unlink()
        (run.folder / DATASET_FILE).unlink(missing_ok=True)

    rows, practice_steps = learner.history.rows, learner.episode_steps or episode_steps
    findings = diagnose(learner.history, working, practice_steps) if episode_steps else None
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


def _with_learnt_simulator(config: TrainConfig, folder: Path) -> TrainConfig:
    """From here on it is an environment like any other."""
    if not config.learns_simulator:
        return config
    practice = {**config.practice_args, "rollouts": config.simulator.model_dump()}
    return config.model_copy(update={"env": str(folder / SIMULATOR_FILE), "practice_args": practice})


@contextmanager
def _learner(
    config: TrainConfig, plant: Plant, dataset: OfflineDataset | None, episode_steps: int
) -> Iterator[Learner]:
    simulated = cache(partial(states_without_policy, config, plant, episode_steps))
    imputer = fit_monitor(plant, simulated()) if config.drop_rate else None
    features = fit_features(config.features, plant, config.seed, dataset.normal_states if dataset else simulated)
    judge = on_held_out_logs(plant, dataset.experience, config.gamma) if dataset and not episode_steps else None
    with nullcontext() if config.clones else closing(Environment(config.practice)) as practice:
        logged = dataset.for_buffer(config) if dataset else None
        yield Learner(practice, plant, config, imputer, features=features, logged=logged, evaluator=judge)


def _outcome(bundled: Bundled, best: Evaluation, config: TrainConfig) -> str:
    outcome, scores = f"{bundled.folder.name} is the policy of step {best.step:,}.", bundled.scores
    if not scores:
        return outcome
    where = " of the learnt simulator" if config.learns_simulator else ""
    return (
        f"{outcome} On {len(scores.seeds)} fresh episodes{where} it scores {scores.policy.mean_return:.5g}, "
        f"and the fallback {scores.fallback.mean_return:.5g}."
    )
