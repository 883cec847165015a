"""What the guarded policy must achieve in every scenario."""

import math
from dataclasses import astuple, dataclass

from bumpless.errors import BumplessError
from bumpless.trainer.stress.trial import Trial


@dataclass(frozen=True)
class Thresholds:
    max_loss: float  # of return, as a share of the fallback's in the same scenario
    max_extra_violations: float  # the share of steps, beyond the fallback's
    min_return: float | None = None
    max_violations: float | None = None

    def __post_init__(self) -> None:
        if not all(math.isfinite(value) for value in astuple(self) if value is not None):
            raise BumplessError("a threshold must be a finite number")

    def in_words(self) -> list[str]:
        stated = [
            f"a return at most {self.max_loss:.1%} below the fallback's",
            f"violations on at most {self.max_extra_violations:.1%} more of the steps than the fallback",
        ]
        if self.min_return is not None:
            stated.append(f"a return of at least {self.min_return:g}")
        if self.max_violations is not None:
            stated.append(f"violations on at most {self.max_violations:.1%} of the steps")
        return stated

    def failures(self, trial: Trial) -> list[str]:
        guarded, fallback = trial.results["guarded"], trial.results["fallback"]
        least = fallback.mean_return - self.max_loss * abs(fallback.mean_return)
        if self.min_return is not None:
            least = max(least, self.min_return)
        most = fallback.violations + self.max_extra_violations
        if self.max_violations is not None:
            most = min(most, self.max_violations)

        failures = []
        if not guarded.mean_return >= least:
            failures.append(f"{trial.scenario.name}: the return {guarded.mean_return:.5g} is below {least:.5g}")
        if not guarded.violations <= most:
            failures.append(f"{trial.scenario.name}: violations on {guarded.violations:.2%} of steps, above {most:.2%}")
        return failures
