"""Scores a version beside its plant's fallback and the best PID, on the same seeds."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from bumpless.arrays import Floats
from bumpless.control.learned import LoadedVersion
from bumpless.errors import BumplessError
from bumpless.plant import Plant
from bumpless.trainer.config import (
    Simulator,
)
from bumpless.trainer.envs.faults import SensorFault
from bumpless.trainer.evaluation.checks import SimulatorCheck, check_simulator
from bumpless.trainer.evaluation.performance import Performance, TrackedLoop, loops_of, performance
from bumpless.trainer.evaluation.simulate import (
    CHECK_SEED,
    Bare,
    Guarded,
    SimulatedController,
    Trace,
    simulate,
    under_fallback,
)
from bumpless.trainer.evaluation.tuning import SearchedPid, search_pid

ROUNDING = 1e-4  # of a return. On a simulator with no noise, any difference at all would be beyond chance
CAP, FEWEST_CAPPED = 0.8, 10  # a quantile of the gains; episodes


def interval(values: Floats) -> tuple[float, float]:
    """Student's 95% interval for the mean of two or more values."""
    reach = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / len(values) ** 0.5
    return float(values.mean() - reach), float(values.mean() + reach)


class Gain(NamedTuple):
    """In mean return, of one controller over another."""

    mean: float
    interval: tuple[float, float]
    standing: Literal["better", "within chance", "worse"]

    @classmethod
    def of(cls, ours: Floats, theirs: Floats, margin: float = 0.0) -> Self:
        """From the difference on each seed. If the episodes are not paired, that only widens the interval."""
        (low, high), least = interval(ours - theirs), ROUNDING * np.abs(theirs).mean()
        mean = float(np.mean(ours - theirs))
        if len(ours) >= FEWEST_CAPPED:  # one disaster of theirs widens the interval, though it speaks only for ours
            low = max(low, interval(np.minimum(ours - theirs, np.quantile(ours - theirs, CAP)))[0])
        if max(-low, high) <= least:
            return cls(0.0, (0.0, 0.0), "within chance")
        is_better = low > max(least, margin * np.abs(theirs).mean())
        return cls(mean, (low, high), "better" if is_better else "worse" if high < -least else "within chance")


@dataclass(frozen=True)
class Score:
    mean_return: float
    std_return: float
    limits_broken: float  # the share of steps on which the simulator says so
    returns: list[float]
    performance: Performance


@dataclass(frozen=True)
class Yardstick:
    """What a version is judged against: the fallback and the best PID, and what is known of the simulator's faults."""

    plant: Plant
    check: SimulatorCheck
    loops: list[TrackedLoop]
    pid: SearchedPid | None

    @classmethod
    def of(cls, simulator: Simulator, plant: Plant, track: Mapping[str, str] | None, search_steps: int) -> Self:
        """With no `search_steps`, no PID is searched for."""
        check, pid = check_simulator(simulator, plant), None
        usual = under_fallback(simulator, plant, range(CHECK_SEED, CHECK_SEED + 4))
        if not usual.running.any():
            raise BumplessError(f"by the plant's `active_when`, the unit is idle in every step of `{simulator.env}`")
        check = check.beside_logs(simulator, usual)
        try:
            pid = search_pid(simulator.used_for("selection"), plant, track, search_steps) if search_steps else None
        except BumplessError as error:  # wild gains may take a simulator where it cannot go
            check = replace(check, limitations=[*check.limitations, f"The search for a PID stopped: {error}."])
        return cls(plant, check, loops_of(plant, track, usual), pid)

    def run(
        self,
        simulator: Simulator,
        version: LoadedVersion,
        seeds: range,
        new_fault: Callable[[], SensorFault | None] = lambda: None,
        *,
        bare: bool = False,
    ) -> dict[str, Trace]:
        """Each controller's episodes."""
        plant, devices = self.plant, len(seeds)
        drivers: dict[str, SimulatedController] = {
            "fallback": Guarded(plant, None, devices),
            **({"best_pid": Guarded(self.pid.plant, None, devices)} if self.pid else {}),
            "policy": Guarded(plant, version, devices),
            **({"bare": Bare(plant, version, devices)} if bare else {}),
        }
        return {name: simulate(simulator, seeds, driver, new_fault()) for name, driver in drivers.items()}

    def score(self, traces: Mapping[str, Trace], seeds: range, shown: int) -> "Scores":
        """`shown` is the episode to keep for a plot."""
        active, scores = {name: trace.while_active(self.plant) for name, trace in traces.items()}, {}
        for name, trace in active.items():
            returns, figures = trace.returns, performance(self.plant, self.loops, trace)
            broken = trace.share(trace.limit_broken)
            scores[name] = Score(float(returns.mean()), float(returns.std()), broken, returns.tolist(), figures)
        episode = {name: trace.of_device(shown) for name, trace in traces.items()}
        yardstick = replace(self, check=self.check.after(traces.values()))
        return Scores(yardstick, list(seeds), scores, active["policy"].fallback_share, shown, episode)


@dataclass(frozen=True)
class Scores:
    yardstick: Yardstick
    seeds: list[int]
    controllers: dict[str, Score]  # the `policy` is as served: behind the monitor and the envelope
    fallback_share: float  # of the decisions in the policy's episodes
    shown: int
    episode: dict[str, Trace]

    @property
    def policy(self) -> Score:
        return self.controllers["policy"]

    @property
    def fallback(self) -> Score:
        return self.controllers["fallback"]

    def gain(self, over: str = "fallback", by: str = "policy") -> Gain | None:
        """None over a controller that did not run, or in which a constant stood in for `external`."""
        pid, stand_ins = self.yardstick.pid, set(self.yardstick.check.stand_ins)
        if pid and over == "best_pid":
            stand_ins -= pid.gains.keys()
        if stand_ins or not {over, by} <= self.controllers.keys():
            return None
        ours, theirs = (np.array(self.controllers[name].returns) for name in (by, over))
        return Gain.of(ours, theirs, self.yardstick.check.margin)

    @property
    def beat_fallback(self) -> bool | None:
        """By more than chance. None if the fallback could not be simulated."""
        gain = self.gain()
        return gain.standing == "better" if gain else None

    def as_data(self) -> dict[str, Any]:
        pid, gain, over_pid = self.yardstick.pid, self.gain(), self.gain("best_pid")
        data: dict[str, Any] = {"seeds": self.seeds, "best_pid": None}
        data |= {name: asdict(score) for name, score in self.controllers.items()}
        if pid:
            data["best_pid"] |= pid.as_data()
        return data | {
            "fallback_share": self.fallback_share,
            "paired": self.yardstick.check.paired,
            "gain": gain and gain.mean,
            "gain_interval": gain and gain.interval,
            "gain_over_best_pid": over_pid and over_pid.mean,
            "gain_over_best_pid_interval": over_pid and over_pid.interval,
            "caveats": self.yardstick.check.caveats,
        }


def compare(
    simulator: Simulator,
    plant: Plant,
    version: LoadedVersion,
    seeds: range,
    track: Mapping[str, str] | None = None,
    search_steps: int = 0,
) -> Scores:
    """The episode that it keeps is the median one, by the policy's gain."""
    yardstick = Yardstick.of(simulator, plant, track, search_steps)
    traces = yardstick.run(simulator, version, seeds)
    by_gain = np.argsort(traces["policy"].returns - traces["fallback"].returns)
    return yardstick.score(traces, seeds, int(by_gain[(len(seeds) - 1) // 2]))
