"""Scores a version beside its plant's fallback, on the same episodes."""

from dataclasses import dataclass

from scipy.special import stdtrit

from bumpless.arrays import Floats
from bumpless.control.learned import Version
from bumpless.plant import Plant
from bumpless.trainer.closed_loop import Trace, simulate
from bumpless.trainer.config import Simulator
from bumpless.trainer.drivers import Guarded


@dataclass(frozen=True)
class Score:
    mean_return: float
    std_return: float
    limits_broken: float  # the share of steps on which the simulator says so
    returns: list[float]

    @classmethod
    def of(cls, trace: Trace) -> "Score":
        returns = trace.returns
        return cls(float(returns.mean()), float(returns.std()), trace.share(trace.limit_broken), returns.tolist())


@dataclass(frozen=True)
class Comparison:
    seeds: list[int]
    policy: Score  # as served: behind the monitor and the envelope
    fallback: Score
    fallback_share: float  # of the decisions in the policy's episodes
    gain: float
    gain_interval: tuple[float, float]  # 95 %, from the difference on each seed

    def as_text(self) -> str:
        rows = [
            f"{name:<10}{score.mean_return:>12.5g}{score.std_return:>10.3g}{score.limits_broken:>15.2%}"
            for name, score in (("policy", self.policy), ("fallback", self.fallback))
        ]
        low, high = self.gain_interval
        return "\n".join(
            [
                f"{'':<10}{'mean return':>12}{'spread':>10}{'limits broken':>15}",
                *rows,
                f"Gain over {len(self.seeds)} episodes: {self.gain:.4g} (95% interval {low:.4g} to {high:.4g}).",
                f"{self.fallback_share:.2%} of the decisions in the policy's episodes fell back.",
            ]
        )


def compare(simulator: Simulator, plant: Plant, version: Version, seeds: range) -> Comparison:
    policy, fallback = (simulate(simulator, seeds, Guarded(plant, each, len(seeds))) for each in (version, None))
    gains = policy.returns - fallback.returns
    return Comparison(
        list(seeds), Score.of(policy), Score.of(fallback), policy.fallback_share, float(gains.mean()), interval(gains)
    )


def interval(values: Floats) -> tuple[float, float]:
    """Student's 95% interval for the mean of two or more values."""
    reach = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / len(values) ** 0.5
    return float(values.mean() - reach), float(values.mean() + reach)
