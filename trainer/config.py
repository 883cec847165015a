"""A training config. It needs only `env`, or else `logs` and `plant`."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from bumpless.errors import BumplessError
from bumpless.plant import Plant
from bumpless.plant.limits import Number, Positive, When, optional
from bumpless.trainer.logs import LogsSection
from bumpless.trainer.logs.section import Names, Weight
from bumpless.yamlfile import ContradictionError, Section, parse_yaml, read_bounded, validate

MOST_FORECASTS = 32

Steps = Annotated[int, Field(ge=1, le=1_000)]
SomeSteps = Annotated[list[Steps], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]

NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
EpisodeSteps = Annotated[int, Field(ge=1, le=100_000)]
Fix = Literal["twin_critics", "target_smoothing", "delayed_actor"]
# Learning; choosing among policies and fitting the monitor; and the verdict, which alone sees held-out logs.
Use = Literal["practice", "selection", "held_out"]
NO_ENV = "logs"  # what manifests and checkpoints hold as `env` for a run that had none
NESTED = "env_args", "practice_args", "logs", "simulator", "features"  # `--set` reaches into these
SIMULATOR_KEYS = "env", "env_args", "episode_steps", "time_limit"
ROBUST_UPDATES = 20_000
FEWEST_NORMED = 3  # units of a layer under LayerNorm


class Estimated(Section):
    estimator: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = None
    estimator_args: dict[str, JsonValue] = Field(default_factory=dict)


class Forecast(Estimated):
    """Each of `signals`, so many steps `ahead`."""

    signals: Names = Field(min_length=1)
    ahead: SomeSteps = Field(default_factory=lambda: [1], min_length=1)

    @model_validator(mode="after")
    def _few_enough(self) -> Self:
        if len(self.signals) * len(self.ahead) > MOST_FORECASTS:
            raise ValueError(f"each signal and step gets a model of its own, and {MOST_FORECASTS} is the most")
        return self


class Risk(Estimated):
    """The chance that `when` will hold at some time `within` so many steps."""

    when: When = Field(min_length=1)
    within: Steps = 1


class FeaturesSection(Section):
    logs: LogsSection | None = None
    history: Steps = 8
    reads: Names = Field(default_factory=list)
    forecast: Forecast | None = None
    risk: Risk | None = None
    anomaly: bool = False
    anomaly_penalty: Weight = 0

    @model_validator(mode="after")
    def _asks_for_something(self) -> Self:
        if not (self.forecast or self.risk or self.anomaly or self.anomaly_penalty):
            raise ValueError("needs `forecast`, `risk`, `anomaly` or `anomaly_penalty`")
        return self

    @property
    def horizon(self) -> int:
        """The most steps that a feature looks ahead."""
        return max([*(self.forecast.ahead if self.forecast else ()), self.risk.within if self.risk else 0])

    def relative_to(self, folder: Path) -> "FeaturesSection":
        return self.model_copy(update={"logs": self.logs and self.logs.relative_to(folder)})


class SimulatorSection(Estimated):
    rollout_steps: int = Field(default=25, ge=1, le=1_000)
    penalty: Annotated[Number, Field(ge=0)] = 1.0


class Simulator(Section):
    """Which Gymnasium environment stands for the plant."""

    env: str = Field(min_length=1)
    env_args: dict[str, JsonValue] = Field(default_factory=dict)
    episode_steps: EpisodeSteps | None = None
    time_limit: EpisodeSteps | None = None
    plant: Plant | None = Field(default=None, exclude=True)

    def scored_by(self, plant: Plant) -> Self:
        """The plant's `reward` takes the place of the environment's own, and its idle steps earn nothing."""
        return self.model_copy(update={"plant": plant})

    def used_for(self, use: Use) -> Self:
        """Seeds keep the uses of a simulator apart, unless it replays logs."""
        return self

    def with_arguments(self, arguments: Mapping[str, object]) -> Self:
        return self.model_copy(update={"env_args": {**self.env_args, **arguments}})


class LearntSimulator(Simulator):
    """`env` is the file of a model learnt from logs. With `rollouts`, episodes are the short ones to train on."""

    rollouts: SimulatorSection | None = None
    use: Use = "held_out"  # of an identified model

    def used_for(self, use: Use) -> Self:
        return self.model_copy(update={"use": use})

    def scored_by(self, plant: Plant) -> Self:
        """It was learnt with its reward."""
        return self


def simulator_kind(env: str) -> type[Simulator]:
    """Where users name an environment, they may name a learnt simulator's file."""
    return LearntSimulator if Path(env).suffix == ".npz" else Simulator


class TaskKind(Enum):
    """What a policy is judged on while it learns."""

    SIMULATOR = auto()  # the config's `env`
    LEARNT_SIMULATOR = auto()  # a model fitted to its `logs`
    LOGS = auto()  # held-out steps of its `logs`, for the algorithms that keep near the logged actions


class TrainKeys(Section):
    """Each key by itself. `TrainConfig` adds what they mean together."""

    env: str | None = Field(default=None, min_length=1)
    env_args: dict[str, JsonValue] = Field(default_factory=dict)
    episode_steps: EpisodeSteps | None = None
    time_limit: EpisodeSteps | None = optional()  # at this step, `terminated` means only that time ran out
    algo: Literal["td3", "ddpg", "td3+bc", "bc", "apg"] = "td3"
    form: Literal["correction", "direct"] | None = None
    plant: Path | None = None
    log_dir: Path = Path("runs")
    seed: int = Field(default=0, ge=0, lt=2**32)
    device: str = Field(default="cpu", pattern=r"^(cpu|cuda(:\d{1,2})?)$")
    compile: bool = False

    logs: LogsSection | None = None
    same_period: bool = optional(False)  # the user's controller runs once a period, and no more often
    simulator: SimulatorSection = SimulatorSection()
    features: FeaturesSection | None = None
    start_from: Path | None = None
    old_share: Annotated[Number, Field(ge=0, le=0.9)] = 0.5

    steps: int = Field(default=30_000, ge=1)
    start_steps: int = Field(default=1_000, ge=0)
    expl_noise: NonNegative = 0.2
    final_expl_noise: NonNegative | None = None
    pink_noise: bool | None = None
    noise_hold: Steps | None = None  # the most steps for which one action's noise stays as it is
    buffer_size: int = Field(default=1_000_000, ge=1, le=100_000_000)
    batch_size: int = Field(default=128, ge=1, le=65_536)
    updates_per_step: Annotated[Number, Field(gt=0, le=100)] = 1
    n_step: int = Field(default=2, ge=1, le=100)
    priority: Share = 0.0
    priority_correction: Share = 0.4
    robust_updates: int | None = Field(default=None, ge=0)

    hidden_sizes: list[Annotated[int, Field(ge=1, le=2_048)]] = Field(default=[128, 128], min_length=1, max_length=8)
    normalize_obs: bool = True
    layer_norm: bool = True
    reward_scale: Positive | None = None
    lr: Positive = 0.001
    actor_lr: Positive | None = None
    critic_lr: Positive | None = None
    final_lr: NonNegative | None = None
    gamma: Share = 0.99
    tau: Annotated[Number, Field(gt=0, le=1)] = 0.02
    smoothness: NonNegative = 0.0
    saturation_cost: NonNegative | None = None
    bc_alpha: Positive = 2.5

    # For a correction.
    envs: int | None = Field(default=None, ge=1, le=256)
    max_travel: Annotated[Number, Field(ge=1)] | None = None  # times the fallback's
    spread: Share | None = None  # of the actuators' gain, lag and delay

    recurrent: bool = False
    memory_size: int = Field(default=16, ge=1, le=1_024)
    memory_window: int = Field(default=4, ge=1, le=200)

    twin_critics: bool | None = None
    critics: int = Field(default=2, ge=2, le=20)
    critic_subset: int | None = Field(default=None, ge=1)
    critic_target: Literal["min", "mean"] = "min"
    target_smoothing: bool | None = None
    policy_noise: NonNegative = 0.2
    noise_clip: NonNegative = 0.5
    delayed_actor: bool | None = None
    policy_delay: int = Field(default=2, ge=1)

    practice_args: dict[str, JsonValue] = Field(default_factory=dict)
    previous: bool | None = None
    track: dict[str, str] | None = None  # readings, and the signals that they should follow
    expect_weight: NonNegative = 5.0
    drop_rate: Annotated[Number, Field(ge=0, le=0.5)] = 0.0
    max_delay: int = Field(default=0, ge=0, le=1_000)

    log_every: int = Field(default=250, ge=1)
    eval_every: int = Field(default=2_500, ge=1)
    eval_episodes: int = Field(default=10, ge=1, le=1_000)


class TrainConfig(TrainKeys):
    @model_validator(mode="after")
    def _check_logs_agree(self) -> Self:
        if not (self.env or self.logs):
            raise ContradictionError("is required, unless there are `logs` to learn from", "env")
        if self.logs and not self.plant:
            raise ContradictionError("need a `plant` to say what they hold; `bumpless init` drafts one", "logs")
        if self.logs and self.recurrent:
            raise ContradictionError("needs the memories of a policy that acted, which `logs` lack", "recurrent")
        if self.simulator != SimulatorSection() and self.task is not TaskKind.LEARNT_SIMULATOR:
            raise ContradictionError("is learnt only from `logs`, with no `env`, for TD3 or DDPG", "simulator")
        for key in ("drop_rate", "max_delay", "practice_args"):
            if self.logs and self.clones and getattr(self, key):
                raise ContradictionError(f"acts on a simulator, and `algo: {self.algo}` practises on none", key)
        if self.corrects and self.clones:
            raise ContradictionError(f"a correction needs a simulator, and `algo: {self.algo}` uses none", "form")
        return self

    @model_validator(mode="after")
    def _check_options_agree(self) -> Self:
        for fix in get_args(Fix):
            if self.algo == "ddpg" and self.uses(fix):
                raise ContradictionError("DDPG has none of TD3's fixes: use `algo: td3` and turn the others off", fix)
        for key in ("critics", "critic_subset", "critic_target"):
            if not self.uses("twin_critics") and getattr(self, key) != TrainKeys.model_fields[key].default:
                raise ContradictionError("there is one critic with `algo: ddpg` or `twin_critics: false`", key)
        if self.critic_subset and self.critic_subset > self.critics:
            raise ContradictionError(f"cannot be more than `critics`, which is {self.critics}", "critic_subset")
        if "layer_norm" in self.model_fields_set and self.layer_norm and min(self.hidden_sizes) < FEWEST_NORMED:
            raise ContradictionError(
                f"leaves next to nothing of a layer with fewer than {FEWEST_NORMED} units", "layer_norm"
            )
        if self.n_step > self.buffer_size:
            raise ContradictionError(f"cannot be more than `buffer_size`, which is {self.buffer_size}", "n_step")
        for key in ("memory_size", "memory_window"):
            if not self.recurrent and getattr(self, key) != TrainKeys.model_fields[key].default:
                raise ContradictionError("a policy has memory only with `recurrent: true`", key)
        return self

    def uses(self, fix: Fix) -> bool:
        asked: bool | None = getattr(self, fix)
        return self.algo != "ddpg" if asked is None else asked

    @property
    def critic_count(self) -> int:
        return self.critics if self.uses("twin_critics") else 1

    @property
    def target_noise(self) -> float:
        return self.policy_noise if self.uses("target_smoothing") else 0.0

    @property
    def actor_delay(self) -> int:
        return self.policy_delay if self.uses("delayed_actor") else 1

    @property
    def memory_cells(self) -> int:
        return self.memory_size if self.recurrent else 0

    @property
    def clones(self) -> bool:
        """Whether the actor keeps near the logged actions, and so practises on no simulator."""
        return self.algo in ("td3+bc", "bc")

    @property
    def corrects(self) -> bool:
        return self.form == "correction"

    @property
    def task(self) -> TaskKind:
        if self.env:
            return TaskKind.SIMULATOR
        return TaskKind.LOGS if self.clones else TaskKind.LEARNT_SIMULATOR

    @property
    def value_weight(self) -> float:
        """What the critic's opinion counts for, against the logged action."""
        return 0.0 if self.algo == "bc" else self.bc_alpha

    @property
    def warm_up(self) -> int:
        """Steps that only explore. A short budget still leaves half for learning."""
        return 0 if self.logs and self.clones else min(self.start_steps, self.steps // 2)

    @property
    def updates(self) -> int:
        return max(self.updates_by(self.steps), 1)

    def updates_by(self, step: int) -> int:
        return int(max(step - self.warm_up, 0) * self.updates_per_step)

    @property
    def clipped_updates(self) -> int:
        """By default a run's second half at least has no clipping, so that rare costs come to count in full."""
        return min(ROBUST_UPDATES, self.updates // 2) if self.robust_updates is None else self.robust_updates

    @property
    def eval_env(self) -> Simulator:
        """The `env` as it stands, on which a policy is judged."""
        assert self.env
        return simulator_kind(self.env)(**{key: getattr(self, key) for key in SIMULATOR_KEYS})

    @property
    def train_env(self) -> Simulator:
        """The `env` as the learner explores it."""
        return self.eval_env.with_arguments(self.practice_args)

    @property
    def given(self) -> dict[str, Any]:
        """The keys that were set, as against those left at their defaults."""
        return {key: getattr(self, key) for key in self.model_fields_set}

    def portable(self, *, changes_only: bool = False) -> dict[str, JsonValue]:
        """Without its paths, which mean nothing elsewhere."""
        paths: dict[str, Any] = {"plant": True, "log_dir": True, "start_from": True}
        paths |= {"logs": {"files"}, "features": {"logs": {"files"}}}
        return self.model_dump(mode="json", exclude=paths, exclude_defaults=changes_only) | {"env": self.env or NO_ENV}

    def annealed(self, first: float, final: float | None, updates: int) -> float:
        """On a straight line from the run's first update to its last. With no `final`, it stays."""
        if final is None:
            return first
        return first + (final - first) * updates / self.updates


def episodes_in(steps: int, episode_steps: int, most: int) -> int:
    """As many as fit in `steps`, but no fewer than a third of `most`."""
    return min(max(steps // episode_steps, most // 3), most)


def load_config(path: Path, overrides: Sequence[str] = ()) -> TrainConfig:
    """Paths in the file are relative to the file, and those in `overrides` to the working folder."""
    document = parse_yaml(read_bounded(path), str(path))
    if isinstance(document, dict):
        for key in ("plant", "start_from"):
            if isinstance(document.get(key), str):
                document[key] = str(path.parent / document[key])
        for override in overrides:
            _apply(override, document)
    config = validate(TrainConfig, document, str(path))
    given = {override.partition("=")[0].removesuffix(".files").removesuffix(".logs") for override in overrides}
    sections = {key: getattr(config, key) for key in {"logs", "features"} - given}
    return config.model_copy(update={key: each.relative_to(path.parent) for key, each in sections.items() if each})


def assignment(text: str) -> tuple[str, object]:
    """`KEY=VALUE` from a command line, with the value in YAML."""
    key, equals, value = text.partition("=")
    if not equals:
        raise BumplessError(f"expected KEY=VALUE, not `{text}`")
    return key, parse_yaml(value, f"the value of `{key}`")


def _apply(override: str, document: dict[str, object]) -> None:
    key, value = assignment(override)
    section, dot, inner = key.partition(".")
    if section == "logs" and isinstance(files := document.get(section), str | list):
        document[section] = {"files": files}
    if dot and section in NESTED and isinstance(keys := document.setdefault(section, {}), dict):
        keys[inner] = value
    else:
        validate(TrainKeys, {key: value}, f"--set {key}")  # alone, so that the file is not blamed
        document[key] = value
