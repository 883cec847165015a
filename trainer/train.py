"""From a config to a bundle."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import click

from bumpless.arrays import Floats
from bumpless.errors import BumplessError
from bumpless.plant import Plant
from bumpless.trainer.bundling import make_bundle
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.destination import Destination, prepare
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.evaluation.checks import check_simulator
from bumpless.trainer.evaluation.normal import states_without_policy
from bumpless.trainer.evaluation.scores import Scores
from bumpless.trainer.offline.dataset import DATASET_FILE, OfflineDataset
from bumpless.trainer.offline.ope import Estimate
from bumpless.trainer.policy.features import fit_monitor
from bumpless.trainer.policy.forecasts import fit_features
from bumpless.trainer.report import TrainingReport
from bumpless.trainer.resolve import EarlierRun, Task, resolve_config
from bumpless.trainer.run import Run, StoppedError, can_resume, identity, open_run
from bumpless.trainer.td3.apg import ApgLearner
from bumpless.trainer.td3.correction import CorrectionLearner
from bumpless.trainer.td3.diagnostics import Diagnosis, diagnose
from bumpless.trainer.td3.loop import Evaluation, Learner, on_held_out_logs, on_simulator
from bumpless.trainer.td3.metrics import Row
from bumpless.trainer.td3.probe import FallbackProbe


@dataclass(frozen=True)
class Trained:
    bundle: Path
    plant_file: Path
    best: Evaluation
    scores: Scores | None  # on the simulator, if there is one
    estimate: Estimate | None  # from the logs, likewise
    dataset: OfflineDataset | None
    report: Path
    findings: list[Diagnosis]
    history: list[Row]
    unbroken: bool  # whether it is the run that its seed gives with no interruption
    description: str  # of the policy in the bundle

    @property
    def beat_fallback(self) -> bool | None:
        """None if there was nothing to compare with."""
        return self.scores.beat_fallback if self.scores else None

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
    as_released = resume and _begun_by_release(config, destination, earlier)
    config = resolve_config(config, plant, earlier, as_released=as_released)

    with open_run(destination.logs, identity(config, plant), resume=resume) as run:
        dataset = _dataset(run, config, plant, earlier, progress) if config.logs else None
        if dataset and dataset.identification:
            plant = dataset.identification.narrowed(plant)
        task = Task.of(config, plant, dataset, run.folder)
        if progress and task.eval_env:  # now, while there is still time to stop and mend it
            for fault in check_simulator(task.eval_env, plant).faults:
                click.echo(f"Warning: {fault}", err=True)
        probe = _probe(run, config, plant, task, earlier) if config.corrects else None
        if probe and "gamma" not in config.given:
            config = config.model_copy(update={"gamma": probe.gamma})
        page = TrainingReport(run.folder, plant, config, dataset)
        with _learner(config, plant, task, probe) as learner:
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
    has_critics = task.eval_env and config.algo != "apg"
    findings = diagnose(learner.history, config, practice_steps) if has_critics else None
    description = _describe(learner)
    report = page.finished(bundled.folder.name, description, rows, findings, bundled.scores, bundled.estimate)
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
        description,
    )


def _begun_by_release(config: TrainConfig, destination: Destination, earlier: EarlierRun | None) -> bool:
    """Whether the run to resume has the defaults of 0.1.0, which knew no corrections."""
    if config.corrects or (earlier and earlier.probe):
        return False
    with suppress(BumplessError):  # a config that no such run could have had
        released = resolve_config(config, destination.plant, earlier, as_released=True)
        return can_resume(destination.logs, identity(released, destination.plant))
    return False


def _dataset(run: Run, config: TrainConfig, plant: Plant, earlier: EarlierRun | None, progress: bool) -> OfflineDataset:
    if run.resumed:
        return OfflineDataset.load(run.folder)
    dataset = OfflineDataset.of(config, plant, earlier.steps if earlier else None, run.folder)
    if progress:
        click.echo("\n".join([*dataset.lines(), ""]), err=True)
    if refusal := dataset.objection:
        report = TrainingReport(run.folder, plant, config, dataset).failed(refusal, [])
        raise BumplessError(f"{refusal}\nThe check is in {report}")
    dataset.save(run.folder)
    return dataset


def _probe(run: Run, config: TrainConfig, plant: Plant, task: Task, earlier: EarlierRun | None) -> FallbackProbe:
    if run.resumed:
        return FallbackProbe.load(run.folder)
    assert task.eval_env
    probe = (earlier and earlier.probe) or FallbackProbe.of(task.eval_env, plant, config.track, task.episode_steps)
    probe.save(run.folder)
    return probe


@contextmanager
def _learner(config: TrainConfig, plant: Plant, task: Task, probe: FallbackProbe | None) -> Iterator[Learner]:
    simulator, dataset = task.eval_env, task.dataset

    @cache
    def simulated() -> list[Floats]:
        assert simulator
        return states_without_policy(simulator, plant, task.episode_steps)

    imputer = fit_monitor(plant, simulated()) if config.drop_rate else None
    features = fit_features(config.features, plant, config.seed, dataset.normal_states if dataset else simulated)
    if probe and simulator and task.train_env:
        with ExitStack() as stack:
            envs = [stack.enter_context(closing(Environment(task.train_env))) for _ in range(config.envs or 1)]
            if config.algo == "apg":
                yield ApgLearner(envs, simulator, plant, config, probe)
            else:
                yield CorrectionLearner(envs, simulator, plant, config, probe, imputer, features)
        return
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


def _describe(learner: Learner) -> str:
    best, highest = learner.best, max(learner.evaluations, key=lambda evaluation: evaluation.mean_return)
    is_untrained = learner.config.corrects and best.step <= learner.config.warm_up
    chosen = "no correction at all" if is_untrained else f"the policy of step {best.step:,}"
    if highest.mean_return > best.mean_return:
        fault = "broke an `expect` rule" if highest.broken else "travelled too far for `max_travel`"
        return f"{chosen} (that of step {highest.step:,} earned more, but {fault})"
    return f"{chosen}, since none that was learnt did better" if is_untrained else chosen
