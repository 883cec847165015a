"""A training config. Only `env` is needed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from bumpless.errors import BumplessError
from bumpless.plant.limits import Number, Positive
from bumpless.yamlfile import Section, parse_yaml, read_bounded, validate

NonNegative = Annotated[Number, Field(ge=0)]


class Simulator(Section):
    """Which Gymnasium environment stands for the plant."""

    env: str = Field(min_length=1)
    env_args: dict[str, JsonValue] = Field(default_factory=dict)
    episode_steps: int | None = Field(default=None, ge=1, le=100_000)

    def with_arguments(self, arguments: Mapping[str, object]) -> "Simulator":
        return self.model_copy(update={"env_args": {**self.env_args, **arguments}})


class TrainConfig(Simulator):
    algo: Literal["td3"] = "td3"
    plant: Path | None = None
    log_dir: Path = Path("runs")
    seed: int = Field(default=0, ge=0, lt=2**32)

    steps: int = Field(default=30_000, ge=1)
    start_steps: int = Field(default=1_000, ge=0)
    expl_noise: NonNegative = 0.1
    buffer_size: int = Field(default=1_000_000, ge=1, le=100_000_000)
    batch_size: int = Field(default=128, ge=1, le=65_536)

    hidden_sizes: list[Annotated[int, Field(ge=1, le=2_048)]] = Field(default=[128, 128], min_length=1, max_length=8)
    normalize_obs: bool = True
    lr: Positive = 0.001
    final_lr: NonNegative | None = None
    gamma: Annotated[Number, Field(ge=0, le=1)] = 0.99
    tau: Annotated[Number, Field(gt=0, le=1)] = 0.02
    policy_noise: NonNegative = 0.2
    noise_clip: NonNegative = 0.5
    policy_delay: int = Field(default=2, ge=1)

    practice_args: dict[str, JsonValue] = Field(default_factory=dict)
    previous: bool | None = None
    expect_weight: NonNegative = 5.0
    drop_rate: Annotated[Number, Field(ge=0, le=0.5)] = 0.0
    max_delay: int = Field(default=0, ge=0, le=1_000)

    eval_every: int = Field(default=2_500, ge=1)
    eval_episodes: int = Field(default=10, ge=1, le=1_000)

    @property
    def warm_up(self) -> int:
        """Steps of random actions. A short budget still leaves half for learning."""
        return min(self.start_steps, self.steps // 2)

    @property
    def practice(self) -> Simulator:
        """Where the learner explores. It is judged on the environment as it stands."""
        return self.with_arguments(self.practice_args)

    def portable(self) -> dict[str, JsonValue]:
        """Without its paths, which mean nothing elsewhere."""
        return self.model_dump(mode="json", exclude={"plant", "log_dir"})

    def lr_after(self, updates: int) -> float:
        if self.final_lr is None:
            return self.lr
        return self.lr + (self.final_lr - self.lr) * updates / (self.steps - self.warm_up)


def load_config(path: Path, overrides: Sequence[str] = ()) -> TrainConfig:
    """A `plant` in the file is relative to the file."""
    document = parse_yaml(read_bounded(path), str(path))
    if isinstance(document, dict):
        if isinstance(document.get("plant"), str):
            document["plant"] = str(path.parent / document["plant"])
        for override in overrides:
            _apply(override, document)
    return validate(TrainConfig, document, str(path))


def assignment(text: str) -> tuple[str, object]:
    """`KEY=VALUE` from a command line, with the value in YAML."""
    key, equals, value = text.partition("=")
    if not equals:
        raise BumplessError(f"expected KEY=VALUE, not `{text}`")
    return key, parse_yaml(value, f"the value of `{key}`")


def _apply(override: str, document: dict[str, object]) -> None:
    key, value = assignment(override)
    if key.startswith("env_args.") and isinstance(arguments := document.setdefault("env_args", {}), dict):
        arguments[key.removeprefix("env_args.")] = value
    else:
        validate(TrainConfig, {"env": "any", key: value}, f"--set {key}")  # alone, so that the file is not blamed
        document[key] = value
