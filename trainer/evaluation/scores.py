"""Scores a version beside its plant's fallback, on the same episodes."""

from collections import ChainMap
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from scipy.special import stdtrit

from bumpless.arrays import Floats
from bumpless.bundle import Bundle, load_bundle
from bumpless.control.learned import Version, check_fits
from bumpless.errors import BumplessError
from bumpless.plant import PLANT_FILE, Plant, load_plant
from bumpless.trainer.config import (
    NO_ENV,
    SIMULATOR_KEYS,
    LearntSimulator,
    Simulator,
    TrainConfig,
    assignment,
    simulator_kind,
)
from bumpless.trainer.destination import run_folder
from bumpless.trainer.envs.factory import Environment, without_baseline
from bumpless.trainer.evaluation.simulate import Guarded, Trace, simulate
from bumpless.trainer.offline.dataset import log_defaults, model_spec, read_experience
from bumpless.trainer.offline.dynamics import SIMULATOR_FILE, read_spec
from bumpless.trainer.offline.ope import Estimate, estimate
from bumpless.yamlfile import validate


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
class PairedScores:
    seeds: list[int]
    policy: Score  # as served: behind the monitor and the envelope
    fallback: Score
    fallback_share: float  # of the decisions in the policy's episodes
    gain: float
    gain_interval: tuple[float, float]  # 95 %, from the difference on each seed

    @property
    def beat_fallback(self) -> bool:
        """By more than chance."""
        return self.gain_interval[0] > 0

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


def compare(simulator: Simulator, plant: Plant, version: Version, seeds: range) -> PairedScores:
    policy, fallback = (simulate(simulator, seeds, Guarded(plant, each, len(seeds))) for each in (version, None))
    policy, fallback = policy.while_active(plant), fallback.while_active(plant)
    gains = policy.returns - fallback.returns
    return PairedScores(
        list(seeds), Score.of(policy), Score.of(fallback), policy.fallback_share, float(gains.mean()), interval(gains)
    )


def interval(values: Floats) -> tuple[float, float]:
    """Student's 95% interval for the mean of two or more values."""
    reach = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / len(values) ** 0.5
    return float(values.mean() - reach), float(values.mean() + reach)


@dataclass(frozen=True)
class EvalTarget:
    bundle: Bundle
    plant: Plant
    simulator: Simulator

    @property
    def caveats(self) -> list[str]:
        learnt = ["The simulator was learnt from logs, so it may flatter a policy that was trained on it."]
        return learnt * isinstance(self.simulator, LearntSimulator) + [
            f"The fallback of `{name}` is external and cannot be simulated, so it stands at its safe value."
            for name in without_baseline(self.simulator, self.plant)
        ]


def load_with_plant(path: Path, plant_file: Path | None) -> tuple[Bundle, Plant]:
    bundle = load_bundle(path)
    plant_file = plant_file or path.resolve().parent / PLANT_FILE
    if not plant_file.is_file():
        raise BumplessError(f"there is no {PLANT_FILE} beside {path}: name one with --plant")
    plant = load_plant(plant_file)
    check_fits(bundle, plant)
    return bundle, plant


def load_target(path: Path, plant_file: Path | None, env: str | None, env_args: Sequence[str] = ()) -> EvalTarget:
    """By default, the plant file beside the bundle and the environment that it was trained on."""
    bundle, plant = load_with_plant(path, plant_file)
    simulator = _simulator(path, bundle, env).with_arguments(dict(map(assignment, env_args)))
    with closing(Environment(simulator)) as trial:
        trial.check_fits(plant)
    return EvalTarget(bundle, plant, simulator.scored_by(plant))


def estimate_from_logs(bundle: Bundle, plant: Plant, config: TrainConfig) -> Estimate:
    """One config gives one horizon for every bundle, so that their values can be compared."""
    if not config.logs:
        raise BumplessError("--logs takes a training config that has `logs`")
    gamma = ChainMap(config.given, log_defaults(config, plant, config.given))["gamma"]
    experience, _ = read_experience(config, plant)
    return estimate(experience, plant, bundle, gamma, model_spec(config, plant).drawn.columns)


def _simulator(path: Path, bundle: Bundle, env: str | None) -> Simulator:
    config = bundle.manifest.training.get("config")
    recorded = {key: config[key] for key in SIMULATOR_KEYS if key in config} if isinstance(config, dict) else {}
    if env and env != recorded.get("env"):
        return simulator_kind(env)(env=env)
    if "env" not in recorded:
        raise BumplessError(f"`{bundle.version}` does not say what it was trained on: name a simulator with --env")
    if recorded["env"] == NO_ENV:
        return validate(LearntSimulator, recorded | {"env": str(_learnt_simulator(path, bundle))}, "manifest.json")
    simulator = validate(simulator_kind(str(recorded["env"])), recorded, "manifest.json")
    if (":" in simulator.env or isinstance(simulator, LearntSimulator)) and not env:  # a bundle runs no code
        raise BumplessError(f"`{bundle.version}` names a module to import; to allow that, pass --env {simulator.env}")
    return simulator


def _learnt_simulator(path: Path, bundle: Bundle) -> Path:
    file = run_folder(path) / SIMULATOR_FILE
    if not file.is_file():
        raise BumplessError(
            f"`{bundle.version}` was learnt from logs, and there is no simulator at {file}: "
            "name one with --env, or use `bumpless evaluate --logs CONFIG`"
        )
    if (reward := read_spec(file).reward) and reward.function:
        raise BumplessError(f"the simulator's reward is `{reward.function}`; to allow importing it, pass --env {file}")
    return file
