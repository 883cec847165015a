"""What closed-loop identification found, in a user's words; and the model that stands for the plant, with its file."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from bumpless.arrays import Flags, Floats, Indices
from bumpless.plant import Plant
from bumpless.trainer.checkpoint import State, read_state, write_checkpoint
from bumpless.trainer.logs import Transitions
from bumpless.trainer.offline.channel import Channel, stem_positions
from bumpless.trainer.offline.dynamics import Ensemble, LearntModel, ModelSpec, read_spec
from bumpless.trainer.offline.experience import spans

SHORTEST_EPISODE, LONGEST_EPISODE = 200, 750  # shorter pieces of the logs are joined
USUAL_DOUBT, LEAST_SHARE = 0.2, 0.25  # a correction shrinks in proportion as the doubt grows past the first
QUICK = 1.5  # periods
NORMAL_MEDIAN = 0.6745  # of the absolute value, in standard deviations


class Interval(NamedTuple):
    """An estimate, and the ends of its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, draws: list[float], unit: float) -> "Interval":
        low, high = np.quantile(np.multiply(draws, unit), [0.025, 0.975]).tolist()
        return cls(value * unit, min(low, value * unit), max(high, value * unit))

    def text(self, unit: str = "") -> str:
        value, low, high = (f"{float(f'{each:.3g}'):g}" for each in self)
        return f"{value}{unit} ({low} to {high})"


@dataclass(frozen=True)
class StepResponse:
    """Of a reading to an action, in their own units."""

    action: str
    reading: str
    needed: bool  # whether the action is there to control this reading
    established: bool  # whether the logs settle its sign. If not, the figures mean nothing
    integrates: bool  # it settles too slowly to tell from an integrator, so the gain is for each second
    gain: Interval
    lag_s: Interval
    delay_s: Interval
    stiction: float
    doubt: float  # of the effect's size, as a share of it
    times_s: list[float]
    step: list[list[float]]  # the answer to one more unit at each of those times: the estimate, its low and its high

    @property
    def share(self) -> float:
        """Of the usual largest correction, that such a model earns."""
        return max(USUAL_DOUBT / max(self.doubt, USUAL_DOUBT), LEAST_SHARE)

    @property
    def sign(self) -> str:
        return "raises" if self.gain.value > 0 else "lowers"

    def line(self) -> str:
        size = f"gain {self.gain.text()}, lag {self.lag_s.text(' s')}"
        if self.integrates:
            size = f"it integrates, at {self.gain.text(' a second')}"
        sticks = f"; it sticks by {self.stiction:.3g}" if self.stiction else ""
        return f"More {self.action} {self.sign} {self.reading}: {size}, delay {self.delay_s.text(' s')}{sticks}."


@dataclass(frozen=True)
class Identification:
    responses: list[StepResponse]
    largest: dict[str, float]  # correction, for each action
    objection: str | None
    test: str | None  # the command that would settle it

    @property
    def signs(self) -> dict[tuple[str, str], str]:
        """Of the effects that the run depends on."""
        return {(each.action, each.reading): each.sign for each in self.responses if each.needed}

    def lines(self) -> list[str]:
        found = [each.line() for each in self.responses if each.established]
        sizes = ", ".join(f"{name} {size:.3g}" for name, size in self.largest.items())
        return [
            *(["Identified from the logs, with 95% intervals:"] if found else []),
            *(f"  {line}" for line in found),
            *([f"The largest correction: {sizes}."] if sizes and not self.objection else []),
        ]

    def as_data(self) -> list[dict[str, object]]:
        """Each established effect."""
        return [
            {"action": each.action, "reading": each.reading, "integrates": each.integrates, "stiction": each.stiction}
            | {name: getattr(each, name)._asdict() for name in ("gain", "lag_s", "delay_s")}
            for each in self.responses
            if each.established
        ]

    def unless_too_quick(self, period_s: float) -> "Identification":
        """A controller that runs between the rows leaves much the same logs, and on a quick plant does far better."""
        quick = [e for e in self.responses if e.needed and e.lag_s.value + e.delay_s.value < QUICK * period_s]
        if self.objection or not quick:
            return self
        objection = (
            f"`{quick[0].reading}` answers `{quick[0].action}` in about one period. If your controller runs more "
            f"often than every {period_s:g} s, no policy at that period may match it, and the logs cannot show that. "
            "Shorten `period_s`, and log that often. If it does run only once a period, set `same_period: true`"
        )
        return replace(self, objection=objection)

    def narrowed(self, plant: Plant) -> Plant:
        """With the `max_correction` that the run trains within."""
        actions = {
            name: plant.action[name].model_copy(update={"max_correction": size}) for name, size in self.largest.items()
        }
        return plant.model_copy(update={"action": plant.action | actions})


class IdentifiedChannel(NamedTuple):
    """A channel, where it lies, and other values that it may as well have."""

    action: int
    reading: int
    channel: Channel
    draws: Floats  # [draw, (push, rate, delay)]


@dataclass(frozen=True)
class IdentifiedModel:
    task: ModelSpec
    links: list[IdentifiedChannel]
    steps: Transitions
    held_out: Flags
    starts_up: Flags  # the first step after the unit was idle
    unlogged: Indices  # which of the task's targets the logs lack, as those of a step test do

    @cached_property
    def pieces(self) -> dict[bool, list[slice]]:
        """The unbroken runs of steps that are held out, and of those that are not."""
        every = spans(self.steps.last | (self.held_out != np.roll(self.held_out, -1)))
        return {held: [each for each in every if self.held_out[each.start] == held] for held in (False, True)}

    @cached_property
    def episode_steps(self) -> int:
        """At most."""
        longest = max(each.stop - each.start for each in self.pieces[False])
        return min(max(longest, 2 * SHORTEST_EPISODE), LONGEST_EPISODE)

    @cached_property
    def stems(self) -> list[Floats]:
        """For each link, where the logged actions put its valve."""
        low, high = np.array([(action.min, action.max) for action in self.task.plant.action.values()]).T
        shares = ((self.steps.action - low) / (high - low)).clip(0, 1).T
        return [
            stem_positions(shares[action], channel.band, channel.slip) if channel.band else shares[action]
            for action, _, channel, _ in self.links
        ]

    @cached_property
    def noise(self) -> Floats:
        """Each signal's standard deviation, by the usual size of its second differences."""
        changes = (self.steps.next_state - self.steps.state)[~self.held_out]
        return np.asarray(np.median(np.abs(np.diff(changes, axis=0)), axis=0) / (NORMAL_MEDIAN * np.sqrt(6)))

    @cached_property
    def readings(self) -> list[int]:
        """The columns of the numbers that are not targets."""
        plant = self.task.plant
        given = {*plant.categories, *plant.with_role("target"), *self.task.drawn.names}
        return [column for column, name in enumerate(plant.signals) if name not in given]

    @cached_property
    def travel(self) -> Floats:
        """Each action's mean move under the logged controller. Infinite if the logs lack its targets."""
        moves = np.abs(self.steps.action - self.steps.previous)[~self.held_out].mean(axis=0)
        return np.asarray(moves + (np.inf if len(self.unlogged) else 0))

    @cached_property
    def response_steps(self) -> float:
        return max(min(link.channel.lag, 40) + link.channel.dead_time for link in self.links)

    def save(self, path: Path) -> None:
        links = [link._replace(channel=asdict(link.channel)) for link in self.links]  # type: ignore[arg-type]
        state = {
            "links": links,
            "steps": self.steps,
            "held_out": self.held_out,
            "starts_up": self.starts_up,
            "unlogged": self.unlogged,
        }
        write_checkpoint(path, {"task": self.task.model_dump(mode="json", by_alias=True)}, state)

    @classmethod
    def of(cls, task: ModelSpec, state: State) -> Self:
        links = [
            IdentifiedChannel(action, reading, Channel(**channel), draws)
            for action, reading, channel, draws in state["links"]
        ]
        return cls(task, links, Transitions(*state["steps"]), state["held_out"], state["starts_up"], state["unlogged"])


def load_model(path: Path) -> LearntModel | IdentifiedModel:
    """Every simulated device asks for it, so the latest is kept."""
    return _load(path.resolve(), path.stat().st_mtime_ns if path.is_file() else 0)


@lru_cache(maxsize=1)
def _load(path: Path, _modified: int) -> LearntModel | IdentifiedModel:
    task, state = read_spec(path), read_state(path)
    if "links" in state:
        return IdentifiedModel.of(task, state)
    return LearntModel(task, Ensemble(**state.pop("ensemble")), Transitions(**state.pop("steps")), **state)
