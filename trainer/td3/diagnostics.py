"""Reads a run's history for the known ways in which TD3 goes wrong, and names the knob to turn for each."""

from dataclasses import dataclass

import numpy as np

from bumpless.arrays import Floats
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.td3.metrics import EvalMetrics, History, column, loss_names


@dataclass(frozen=True)
class Diagnosis:
    name: str
    evidence: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.evidence} {self.remedy}"


class LearningCurves:
    """What the checks share. They judge the end of the run, since early stumbles are usual."""

    def __init__(self, history: History, config: TrainConfig, episode_steps: int) -> None:
        self.config, self.rows, self.highest_reward = config, history.rows, history.highest_reward
        self.last = EvalMetrics(*(self.all(name)[-1] for name in EvalMetrics._fields))
        self.horizon = 1 / (1 - config.gamma) if config.gamma < 1 else episode_steps
        self.late_from = config.steps - (config.steps - config.warm_up) / 3
        # Scales that no offset of the rewards affects: how far learning has moved each kind of return.
        self.return_range = max(np.ptp(self.all("eval_return")), 0.1 * abs(self.last.eval_return))
        self.value_range = max(np.ptp(self.all("realized_return")), 0.1 * abs(self.last.realized_return))

    def all(self, name: str) -> Floats:
        return column(self.rows, name)[1]

    def late(self, name: str) -> Floats:
        steps, values = column(self.rows, name)
        return values[steps > self.late_from]

    @property
    def late_returns(self) -> Floats:
        """From the evaluation before the last third, so that they span it."""
        return self.all("eval_return")[-len(self.late("eval_return")) - 1 :]


def uneven_critics(curves: LearningCurves) -> Diagnosis | None:
    losses = [np.median(curves.late(name)) for name in loss_names(curves.config.critic_count)]
    if max(losses) <= 5 * min(losses):
        return None
    return Diagnosis(
        "uneven_critics",
        f"Critic {np.argmax(losses) + 1} is far worse than critic {np.argmin(losses) + 1}: "
        f"its loss is {max(losses):.3g} against {min(losses):.3g}.",
        "Its units may have died: lower `critic_lr`, widen `hidden_sizes`, and use `layer_norm: true`.",
    )


def overestimation(curves: LearningCurves) -> Diagnosis | None:
    ceiling = max(curves.highest_reward, curves.highest_reward * curves.horizon)  # an episode may end after one step
    if curves.last.mean_q <= ceiling + 0.5 * max(abs(ceiling), curves.value_range):
        return None
    fixes = "" if curves.config.uses("twin_critics") else "use `algo: td3` with `twin_critics`, "
    return Diagnosis(
        "overestimation",
        f"Mean Q is {curves.last.mean_q:.4g}, but the highest reward seen could add up to {ceiling:.4g} at most.",
        f"The critics feed on their own errors: {fixes}lower `tau` or `gamma`, and use `layer_norm: true`. "
        "If rewards are tiny, leave out `reward_scale`.",
    )


def collapse(curves: LearningCurves) -> Diagnosis | None:
    steps, returns = column(curves.rows, "eval_return")
    peak = returns.argmax()
    progress, fall = returns[peak] - returns[: peak + 1].min(), returns[peak] - returns[-1]
    if progress <= curves.all("eval_spread")[peak] or fall <= progress / 2:
        return None
    return Diagnosis(
        "collapse",
        f"The return rose to {returns[peak]:.4g} by step {steps[peak]:,.0f}, and fell to {returns[-1]:.4g}.",
        "Lower `lr`, set `final_lr: 0`, or raise `buffer_size` if it is less than `steps`.",
    )


def stuck_actions(curves: LearningCurves) -> Diagnosis | None:
    """One bound only: going from end to end is often the best control."""
    if curves.last.stuck_share < 0.95:
        return None
    return Diagnosis(
        "stuck_actions",
        f"An action sits at one of its bounds in {curves.last.stuck_share:.0%} of the decisions.",
        "Unless that is truly best, lower `actor_lr`, raise `start_steps`, and keep `normalize_obs: true`.",
    )


def timidity(curves: LearningCurves) -> Diagnosis | None:
    last = curves.last
    improving = last.eval_return - curves.late_returns[0] > 0.1 * curves.return_range
    if improving or last.realized_return - last.mean_q <= max(0.5 * abs(last.realized_return), curves.value_range):
        return None
    wary = curves.config.uses("twin_critics") or curves.config.target_noise
    knobs = "lower `policy_noise` or `critic_subset`, or set `critic_target: mean`" if wary else "lower `lr` or `gamma`"
    return Diagnosis(
        "timidity",
        f"The policy has stopped improving, and its critics expect {last.mean_q:.4g} where it earns "
        f"{last.realized_return:.4g}.",
        f"They expect too little: {knobs}. If Q is still rising, raise `tau` or `steps`.",
    )


def blurred_actions(curves: LearningCurves) -> Diagnosis | None:
    last, noise = curves.last, min(curves.config.target_noise, curves.config.noise_clip)
    cost = last.smoothing_cost * (curves.horizon - 1)  # the target pays it on every step but the first
    if noise <= last.action_spread or cost <= 0.5 * curves.value_range:
        return None
    return Diagnosis(
        "blurred_actions",
        f"Target smoothing ({noise:.2g}) is wider than the policy's actions vary ({last.action_spread:.2g}), "
        f"and takes {cost:.3g} off the value of a state.",
        "Lower `policy_noise` and `noise_clip`.",
    )


def late_noise(curves: LearningCurves) -> Diagnosis | None:
    config, exploring = curves.config, curves.late("explore_return")
    harder = config.practice_args or config.drop_rate or config.max_delay
    if not config.env or harder or config.corrects or len(exploring) < 3:
        return None  # exploration's returns then say nothing of its noise
    loss = curves.late_returns.min() - exploring.mean()
    if loss <= max(curves.return_range / 3, curves.last.eval_spread, exploring.std()):
        return None
    return Diagnosis(
        "late_noise",
        f"Late in the run, episodes with exploration noise earn {exploring.mean():.4g}, "
        f"and those without {curves.late_returns.mean():.4g}.",
        "Lower `expl_noise`, or let it fall with `final_expl_noise`.",
    )


CHECKS = uneven_critics, overestimation, collapse, stuck_actions, timidity, blurred_actions, late_noise


def diagnose(history: History, config: TrainConfig, episode_steps: int) -> list[Diagnosis]:
    """For a run that has finished."""
    curves = LearningCurves(history, config, episode_steps)
    return [finding for check in CHECKS if (finding := check(curves))]
