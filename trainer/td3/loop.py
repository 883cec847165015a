"""The training loop: act, remember, update, and now and then evaluate."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from tqdm import tqdm

from bumpless.arrays import Floats, Floats32
from bumpless.audit.expectations import trained_rules
from bumpless.control.monitor import Monitor
from bumpless.plant import Plant
from bumpless.trainer.checkpoint import State
from bumpless.trainer.config import Simulator, TrainConfig
from bumpless.trainer.encoding import ActionScale, Normalization, RunningMoments
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.envs.training import Sensors, TrainingEnv
from bumpless.trainer.evaluation.simulate import SELECTION_SEED, Guarded, InMemoryVersion, Trace, simulate
from bumpless.trainer.logs import Transitions
from bumpless.trainer.offline.experience import Experience
from bumpless.trainer.offline.ope import FittedQ, HeldOutSteps
from bumpless.trainer.policy.correction import Deviations
from bumpless.trainer.policy.features import Features
from bumpless.trainer.policy.networks import Policy
from bumpless.trainer.policy.observations import ObservationLayout
from bumpless.trainer.td3.agent import TD3, DivergedError
from bumpless.trainer.td3.constraints import ConstraintPenalty, constraint_loss
from bumpless.trainer.td3.exploration import ExplorationNoise
from bumpless.trainer.td3.metrics import History, Row, eval_metrics
from bumpless.trainer.td3.replay import Minibatch, ReplayBuffer

Evaluator = Callable[[Policy, TD3], Row]  # the row has at least `eval_return`

RENORMALIZE_EVERY = 20  # steps
# Critics start near 0 and move by about `lr` a weight, so values in the hundreds take them most of a run to reach.
REWARD_SIZE = 0.5  # the root mean square that rewards are scaled to, unless `reward_scale` is set
SCALING_STEPS = 1_000  # the scale is fixed after so many, or after the warm-up if that is longer
LARGEST_REWARD = 20.0  # once scaled. A larger one, such as a prize that the warm-up never won, lowers the scale
MOMENT_ROWS = 2_000  # of the logs


def play(policy: Policy, plant: Plant, simulator: Simulator, episodes: int) -> Trace:
    """With no noise, and through the service's decision code."""
    seeds = range(SELECTION_SEED, SELECTION_SEED + episodes)
    return simulate(simulator, seeds, Guarded(plant, InMemoryVersion.of(plant, policy), episodes))


def on_simulator(plant: Plant, simulator: Simulator) -> Evaluator:
    def evaluate(policy: Policy, td3: TD3) -> Row:
        return eval_metrics(play(policy, plant, simulator, td3.config.eval_episodes), policy, td3, plant)._asdict()

    return evaluate


def on_held_out_logs(plant: Plant, experience: Experience, gamma: float) -> Evaluator:
    """With no episodes to add up, the return is a reward a step."""
    held_out = HeldOutSteps(experience, plant)
    fitted = FittedQ(held_out.steps, gamma)
    return lambda policy, _: {"eval_return": fitted.value(held_out.of(InMemoryVersion.of(plant, policy)))}


@dataclass(frozen=True)
class Evaluation:
    step: int
    mean_return: float
    broken: list[str]  # `expect` rules
    restless: bool = False  # whether an action travels more than `max_travel` allows

    @property
    def rank(self) -> tuple[bool, bool, float]:
        """A policy that can be promoted beats any that cannot."""
        return not self.broken, not self.restless, self.mean_return


class Learner:
    """Learns from practice on `env`, from `logged` steps, or from both. `imputer` fills in what `drop_rate` loses."""

    def __init__(
        self,
        env: Environment | None,
        plant: Plant,
        config: TrainConfig,
        imputer: Monitor | None = None,
        *,
        features: Features | None = None,
        deviations: Deviations | None = None,
        logged: Transitions | None = None,
        evaluator: Evaluator | None = None,
    ) -> None:
        self.plant, self.config, self._evaluator = plant, config, evaluator or on_simulator(plant, config.eval_env)
        self.episode_steps = env.episode_steps if env else None
        self.rng, sampling, sensing, probing = np.random.default_rng(config.seed).spawn(4)
        self._generators = self.rng, sampling, probing  # the env keeps track of its own
        self.layout = ObservationLayout.of(plant, config, features, deviations)
        self.scale = ActionScale(*np.array(plant.bounds))
        sensors = partial(Sensors, plant, config, imputer)
        self.train_env = TrainingEnv(env, plant, self.layout, sensors, sensing, config.seed) if env else None
        explored = min(config.buffer_size, config.steps) if env or config.corrects else 0
        capacity = explored + (len(logged.last) if logged else 0)
        self.replay = ReplayBuffer(self.layout.width, len(plant.actions), config, sampling, capacity)
        self.moments = RunningMoments(self.layout.width)
        self.normalize = Normalization.none(self.layout.width)
        self._normalizing = config.normalize_obs
        self.constraints = [ConstraintPenalty(rule, plant, self.moments, probing) for rule in trained_rules(plant)]
        taught = self.constraints and config.expect_weight
        self.td3 = TD3(self.layout.width, len(plant.actions), config, [self._constraint_loss] if taught else [])
        self._scaling_rewards = config.reward_scale is None
        self.evaluations: list[Evaluation] = []
        self.best_policy = self.policy.copy()
        self.memory = np.zeros(config.memory_cells, np.float32)
        self._noise = ExplorationNoise(len(plant.actions), config, self.rng)
        self.history = History()
        self.steps_done = 0
        self.unbroken = True  # false once a resumed run has had to drop an episode
        if logged:
            self._add_logged(logged)

    @property
    def best(self) -> Evaluation:
        return max(self.evaluations, key=lambda evaluation: evaluation.rank)

    @property
    def exploration_noise(self) -> float:
        return self.config.annealed(self.config.expl_noise, self.config.final_expl_noise, self.td3.updates)

    @property
    def policy(self) -> Policy:
        return Policy(self.layout, self.normalize, self.td3.actor, self.scale, self.td3.recurrence)

    def fix_reward_scale(self, scale: float) -> None:
        self.td3.reward_scale, self._scaling_rewards = scale, False

    def fix_normalization(self, normalize: Normalization) -> None:
        """For networks that have learnt under it already."""
        self.normalize, self._normalizing = normalize, False

    def learn(
        self, *, progress: bool = False, after_step: Callable[[], None] = lambda: None
    ) -> tuple[Policy, Evaluation]:
        """The best policy of the run, with the statistics of its moment."""
        config = self.config
        redraw_s = 0.1 if sys.stderr.isatty() else 30  # a file keeps every redrawing
        bar = tqdm(initial=self.steps_done, total=config.steps, unit="step", disable=not progress, mininterval=redraw_s)
        with _fast_arithmetic(), bar:
            for step in range(self.steps_done + 1, config.steps + 1):
                self.step(warming_up=step <= config.warm_up)
                if step == config.steps or (step > config.warm_up and step % config.eval_every == 0):
                    evaluation = self._consider(step)
                    bar.set_postfix_str(f"return {evaluation.mean_return:.5g}, best {self.best.mean_return:.5g}")
                elif step == max(config.warm_up, 1):
                    self._before_learning(step)
                elif step % config.log_every == 0:
                    self._log(step)
                bar.update()
                after_step()
        return self.best_policy, self.best

    def step(self, *, warming_up: bool) -> None:
        reward = self._collect(warming_up)
        if self._scaling_rewards and not warming_up:
            self.td3.reward_scale = self._reward_scale_after(reward)
        due = self.config.updates_by(self.steps_done + 1) - self.config.updates_by(self.steps_done)
        for _ in range(0 if warming_up or not len(self.replay) else due):
            rows, batch = self.replay.sample(self.config.batch_size, self.normalize, self.td3.updates)
            update = self.td3.update(batch)
            self.replay.learnt(rows, update.errors)
            self.history.note_update(update, self.td3.reward_scale)
        self.steps_done += 1

    def evaluate(self, step: int) -> Evaluation:
        mean_return = self._log_evaluation(step)
        broken = [constraint.name for constraint in self.constraints if not constraint.holds(self.policy)]
        self.evaluations.append(Evaluation(step, mean_return, broken))
        return self.evaluations[-1]

    def state(self) -> State:
        return {
            "steps_done": self.steps_done,
            "unbroken": self.unbroken,
            "generators": [generator.bit_generator.state for generator in self._generators],
            "rig": self.train_env and self.train_env.state(),
            "memory": self.memory,
            "noise": self._noise.state(),
            "replay": self.replay.state(),
            "history": self.history.state(),
            "moments": self.moments.state(),
            "normalize": asdict(self.normalize),
            "constraints": [constraint.points for constraint in self.constraints],
            "td3": self.td3.state(),
            "evaluations": [asdict(evaluation) for evaluation in self.evaluations],
            "best_networks": [network.dump() for network in self.best_policy.networks],
            "best_normalize": asdict(self.best_policy.normalize),
        }

    def restore(self, state: State) -> None:
        self.steps_done = state["steps_done"]
        for generator, saved in zip(self._generators, state["generators"], strict=True):
            generator.bit_generator.state = saved
        self.replay.restore(state["replay"])
        self.history.restore(state["history"])
        self.unbroken, self.memory = state["unbroken"], state["memory"]
        if self.train_env and not self.train_env.restore(state["rig"]):
            self.unbroken, self.memory = False, np.zeros_like(self.memory)
            self.replay.cut_episode()
            self.history.cut_episode()
        if "noise" in state:  # not in format 1
            self._noise.restore(state["noise"])
        self.moments.restore(state["moments"])
        self.normalize = Normalization(**state["normalize"])
        for constraint, points in zip(self.constraints, state.get("constraints", ()), strict=False):  # not in format 1
            constraint.points = points
        self.td3.restore(state["td3"])
        self.evaluations = [Evaluation(**evaluation) for evaluation in state["evaluations"]]
        for network, parameters in zip(self.best_policy.networks, state["best_networks"], strict=True):
            network.load(parameters)
        self.best_policy = replace(self.best_policy, normalize=Normalization(**state["best_normalize"]))

    def _before_learning(self, step: int) -> None:
        """The untrained policy is no candidate, but progress is measured from it."""
        self._log_evaluation(step)

    def _consider(self, step: int) -> Evaluation:
        """Evaluates the policy, and keeps it if it is the best so far."""
        evaluation = self.evaluate(step)
        if evaluation is self.best:
            self.best_policy = self.policy.copy()
        return evaluation

    def _collect(self, warming_up: bool) -> float:
        """Takes one step in the environment and stores it. Returns its reward."""
        if not (train_env := self.train_env):
            return 0.0
        inputs = train_env.inputs
        self.moments.add(inputs[None])
        if self._normalizing and (warming_up or self.steps_done % RENORMALIZE_EVERY == 0):
            self.normalize = self.moments.normalization()
        seen, next_memory = self.policy.perceive(inputs, self.memory)
        action = self._noise.uniform() if warming_up else self._noisy_action(seen)
        # The critics learn what comes of asking for an action, so the envelope is part of the world they model.
        outcome = train_env.step(self.scale.to_plant(action))
        self.replay.add(inputs, action, outcome, self.memory)
        self.memory = np.zeros_like(next_memory) if outcome.over else next_memory
        self.history.note_step(outcome)
        return outcome.reward

    def _reward_scale_after(self, reward: float) -> float:
        if self.steps_done < SCALING_STEPS or not self.td3.updates:
            return REWARD_SIZE / (self.replay.reward_size() or REWARD_SIZE)
        return min(self.td3.reward_scale, LARGEST_REWARD / abs(reward)) if reward else self.td3.reward_scale

    def _add_logged(self, logged: Transitions) -> None:
        inputs, next_inputs = self.layout.around(logged)
        action = self.scale.to_unit(logged.action).clip(-1, 1)
        reward = logged.reward - self.layout.penalty(logged.next_state)
        self.replay.add_many(inputs, action, reward, next_inputs, logged.terminal, logged.last)
        self.history.highest_reward = float(reward.max())
        self.moments.add(inputs[self.rng.permutation(len(inputs))[:MOMENT_ROWS]])
        if self._normalizing:
            self.normalize = self.moments.normalization()

    def _log_evaluation(self, step: int) -> float:
        if not all(np.isfinite(network.dump()).all() for network in self.policy.networks):
            raise DivergedError(f"the actor of step {step:,}")
        measures = self._evaluator(self.policy, self.td3)
        self._log(step, **measures)
        return measures["eval_return"]

    def _log(self, step: int, **measures: float) -> None:
        self.history.close_row(step, {"expl_noise": self.exploration_noise, **measures})

    def _noisy_action(self, seen: Floats32) -> Floats:
        return (self.td3.actor.act(seen) + self.exploration_noise * self._noise.normal()).clip(-1, 1)

    def _constraint_loss(self, _batch: Minibatch[Tensor]) -> Tensor:
        actor_steps = self.td3.updates // self.config.actor_delay
        return self.config.expect_weight * constraint_loss(self.constraints, self.policy, actor_steps)


@contextmanager
def _fast_arithmetic() -> Iterator[None]:
    """Threads cost small networks more than they give, and Adam's fading moments turn into slow denormal numbers."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        # An overflow ends as a loss that is not finite, which the update reports with its cause.
        with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
