"""The training loop: act, remember, update, and now and then evaluate."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from tqdm import tqdm

from bumpless.arrays import Floats
from bumpless.control.batch_envelope import BatchEnvelope
from bumpless.control.monitor import Monitor
from bumpless.errors import BumplessError
from bumpless.plant import Plant
from bumpless.trainer.closed_loop import SELECTION_SEED, simulate
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.drivers import Candidate, Guarded
from bumpless.trainer.environments import Environment
from bumpless.trainer.expectations import Lesson
from bumpless.trainer.policy import Layout, Policy
from bumpless.trainer.replay import Replay
from bumpless.trainer.rig import Rig
from bumpless.trainer.scaling import ActionScale, Normalization, RunningMoments
from bumpless.trainer.sensors import Sensors
from bumpless.trainer.td3 import TD3


@dataclass(frozen=True)
class Evaluation:
    step: int
    mean_return: float
    broken: list[str]  # `expect` rules

    @property
    def rank(self) -> tuple[bool, float]:
        """A policy that can be promoted beats any that cannot."""
        return not self.broken, self.mean_return


class Learner:
    """`imputer` fills in the readings that `drop_rate` loses."""

    def __init__(self, env: Environment, plant: Plant, config: TrainConfig, imputer: Monitor | None = None) -> None:
        self.plant, self.config = plant, config
        self.rng, sampling, sensing, probing = np.random.default_rng(config.seed).spawn(4)
        self.layout = Layout.of(plant, config)
        bounds = BatchEnvelope(plant)
        self.scale = ActionScale(bounds.low, bounds.high)
        self.rig = Rig(env, plant, self.layout, lambda: Sensors(plant, config, imputer, sensing), config.seed)
        self.replay = Replay(min(config.buffer_size, config.steps), self.layout.width, len(plant.actions), sampling)
        self.moments = RunningMoments(self.layout.width)
        self.normalize = Normalization.none(self.layout.width)
        self.lessons = [Lesson(rule, plant, self.moments, probing) for rule in plant.expect]
        taught = plant.expect and config.expect_weight
        self.td3 = TD3(self.layout.width, len(plant.actions), config, self._expectation_penalty if taught else None)
        self.evaluations: list[Evaluation] = []

    @property
    def policy(self) -> Policy:
        return Policy(self.layout, self.normalize, self.td3.actor, self.scale)

    def learn(self, *, progress: bool = False) -> tuple[Policy, Evaluation]:
        """The best policy of the run, with the statistics of its moment."""
        config = self.config
        best: tuple[Policy, Evaluation] | None = None
        with _fast_arithmetic(), tqdm(range(1, config.steps + 1), unit="step", disable=not progress) as bar:
            for step in bar:
                self.step(warming_up=step <= config.warm_up)
                if step == config.steps or (step > config.warm_up and step % config.eval_every == 0):
                    evaluation = self.evaluate(step)
                    if best is None or evaluation.rank > best[1].rank:
                        best = replace(self.policy, actor=self.td3.actor.copy()), evaluation
                    bar.set_postfix_str(f"return {evaluation.mean_return:.5g}, best {best[1].mean_return:.5g}")
        assert best is not None
        return best

    def step(self, *, warming_up: bool) -> None:
        inputs = self.rig.inputs
        self.moments.add(inputs)
        if self.config.normalize_obs:
            self.normalize = self.moments.normalization()
        action = self._random_action() if warming_up else self._noisy_action(inputs)
        # The critics learn what comes of asking for an action, so the envelope is part of the world they model.
        self.replay.add(inputs, action, *self.rig.step(self.scale.to_plant(action)))
        if not warming_up:
            self.td3.update(self.replay.sample(self.config.batch_size, self.normalize))

    def evaluate(self, step: int) -> Evaluation:
        """With no noise, on environments of its own, through the service's decision code."""
        if not all(tensor.isfinite().all() for tensor in self.td3.actor.network.parameters):
            raise BumplessError(f"training diverged before step {step:,}: lower `lr`, or scale the rewards down")
        seeds = range(SELECTION_SEED, SELECTION_SEED + self.config.eval_episodes)
        trace = simulate(self.config, seeds, Guarded(self.plant, Candidate.of(self.plant, self.policy), len(seeds)))
        broken = [lesson.name for lesson in self.lessons if not lesson.holds(self.policy)]
        self.evaluations.append(Evaluation(step, float(trace.returns.mean()), broken))
        return self.evaluations[-1]

    def _random_action(self) -> Floats:
        return self.rng.uniform(-1, 1, len(self.plant.actions))

    def _noisy_action(self, inputs: Floats) -> Floats:
        noise = self.rng.normal(0, self.config.expl_noise, len(self.plant.actions))
        return (self.td3.actor.act(self.normalize(inputs)) + noise).clip(-1, 1)

    def _expectation_penalty(self) -> torch.Tensor:
        return self.config.expect_weight * torch.stack([lesson.penalty(self.policy) for lesson in self.lessons]).sum()


@contextmanager
def _fast_arithmetic() -> Iterator[None]:
    """Threads cost small networks more than they give, and Adam's fading moments turn into slow denormal numbers."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
