"""From a learner's best policy to a bundle: the graph, the monitor, and how it scores."""

from dataclasses import asdict, dataclass, replace
from importlib.metadata import version as installed
from pathlib import Path

import numpy as np

from bumpless.bundle import Actor, write_bundle
from bumpless.trainer.config import episodes_in
from bumpless.trainer.destination import Destination
from bumpless.trainer.encoding import TrackingErrors
from bumpless.trainer.evaluation.integrator import with_best_integrator
from bumpless.trainer.evaluation.normal import normal_operation, with_response_check
from bumpless.trainer.evaluation.scores import Scores, compare
from bumpless.trainer.evaluation.simulate import MANIFEST_SEED, InMemoryVersion, steps_of
from bumpless.trainer.logs import Episode
from bumpless.trainer.offline.dataset import OfflineDataset
from bumpless.trainer.offline.ope import Estimate, estimate
from bumpless.trainer.policy.export import check_parity, describe_scaling, to_onnx
from bumpless.trainer.policy.features import fit_monitor
from bumpless.trainer.resolve import Task, save_for_later
from bumpless.trainer.td3.loop import Learner

MANIFEST_EPISODES, MANIFEST_STEPS = 20, 10_000  # at most


@dataclass(frozen=True)
class Bundled:
    folder: Path
    scores: Scores | None  # on a simulator
    estimate: Estimate | None  # from held-out logs


def make_bundle(learner: Learner, task: Task, destination: Destination, run: Path) -> Bundled:
    simulator, episode_steps, dataset = task.eval_env, task.episode_steps, task.dataset
    config, plant, policy = learner.config, learner.plant, learner.best_policy
    features = policy.layout.features
    seen = [*(learner.train_env.episodes() if learner.train_env else []), *(dataset.normal_states() if dataset else [])]

    exported = Actor(to_onnx(policy), len(plant.actions), policy.max_correction)
    actor, trim_rate = exported, 0.0
    if config.track and simulator and not config.corrects:  # a correction leaves integral action to its base
        actor, trim_rate = with_best_integrator(actor, plant, TrackingErrors.of(plant, config.track), simulator)
    traces = normal_operation(simulator, plant, InMemoryVersion.of(plant, actor), episode_steps) if simulator else []
    operated = [episode for trace in traces for episode in trace.episodes()]
    parity = check_parity(policy, exported, np.concatenate(seen or operated))
    monitor = (features and features.monitor) or fit_monitor(plant, seen + operated)
    monitor, reference = (
        with_response_check(plant, monitor, logged=_logged(dataset))
        if dataset
        else with_response_check(plant, monitor, traces)
    )
    served = InMemoryVersion.of(plant, actor, monitor)

    scores = None
    if simulator:
        episodes = episodes_in(MANIFEST_STEPS, episode_steps, MANIFEST_EPISODES)
        seeds = range(MANIFEST_SEED, MANIFEST_SEED + episodes)
        scores = compare(simulator.used_for("held_out"), plant, served, seeds, config.track, search_steps=config.steps)
    held_out = None
    if dataset and not dataset.identified:  # whose `scores` are of the held-out logs already
        held_out = estimate(dataset.experience, plant, served, config.gamma, dataset.drawn)

    training = {
        "config": config.portable(),
        "run": run.name,
        "best_step": learner.best.step,
        "evaluations": [asdict(evaluation) for evaluation in learner.evaluations],
        "onnx_parity": parity,
        "packages": {name: installed(name) for name in ("bumpless", "torch", "gymnasium")},
        **({"trim_rate": trim_rate} if config.track and not config.corrects else {}),
        **({"features": features.describe()} if features else {}),
        **({"simulator": asdict(dataset.check.long)} if dataset and dataset.check else {}),
        **({"identified": dataset.identification.as_data()} if dataset and dataset.identification else {}),
    }
    scored = {**(scores.as_data() if scores else {}), **({"held_out": asdict(held_out)} if held_out else {})}
    about = {"scaling": describe_scaling(policy), "training": training, "scores": scored}
    if policy.max_correction:
        about["correction"] = dict(zip(plant.actions, policy.max_correction, strict=True))

    save_for_later(run, learner, dataset.experience.steps if dataset else steps_of(traces))
    folder = destination.bundle_folder()
    examples = np.concatenate(operated or seen)
    beat_fallback = scores.beat_fallback if scores else None
    write_bundle(folder, plant, actor.model, served.monitor, examples, about, reference, beat_fallback)
    return Bundled(folder, scores, held_out)


def _logged(dataset: OfflineDataset) -> list[Episode]:
    """Rewards for drawn targets are none that the plant ever earned."""
    earned = not dataset.drawn and dataset.experience.steps.reward.any()
    return [each if earned else replace(each, rewards=None) for each in dataset.episodes()]
