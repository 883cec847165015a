"""Measures how a plant behaves under its fallback, so that one set of defaults suits quick plants and slow ones."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.control.types import Source
from bumpless.errors import BumplessError
from bumpless.plant import Plant
from bumpless.trainer.checkpoint import read_state, write_checkpoint
from bumpless.trainer.config import Simulator, episodes_in
from bumpless.trainer.encoding import inverse_spread
from bumpless.trainer.evaluation.simulate import PROBE_SEED, Guarded, InMemoryVersion, Trace, simulate
from bumpless.trainer.policy.correction import CorrectionScale, Deviations, error_weights

PROBE_FILE = "probe.npz"
EPISODES, STEPS = 16, 10_000  # at most, in each of its runs
RESPONSE_STEPS = 300
HORIZONS = 10, 100  # steps: the least and the most
RESPONSE_TIMES = 3  # in a horizon
USUAL_LEAD = 0.1  # of the largest correction


@dataclass(frozen=True)
class FallbackProbe:
    horizon: float  # steps
    usual: Floats  # the size of each of the policy's `Deviations`
    mean_action: Floats
    mean_reward: float
    reward_spread: float

    @classmethod
    def of(cls, simulator: Simulator, plant: Plant, track: Mapping[str, str] | None, episode_steps: int) -> Self:
        """Runs the same episodes with no correction, and with one short pulse on each action in turn."""
        seeds = range(PROBE_SEED, PROBE_SEED + episodes_in(STEPS, episode_steps, EPISODES))
        sizes = CorrectionScale.of(plant).sizes
        middle = np.mean(plant.bounds, axis=0)

        def run(heights: Floats, step: int) -> Trace:
            pulse = Pulse(sizes.tolist(), heights, middle, step)
            return simulate(simulator, seeds, Guarded(plant, InMemoryVersion.of(plant, pulse), len(seeds)))

        calm = run(0 * sizes, 0)
        acting = _acting(calm)
        if not acting.any():
            raise BumplessError(
                f"a correction could never act on `{simulator.env}`: in every step the unit is idle, a reading is "
                f"outside its range in the plant `{plant.plant}`, or the baseline is bad"
            )
        pulsed = [run(heights, acting.sum() // len(seeds) // 4) for heights in np.diag(sizes / 2)]

        watched = _watched(plant, track, calm.state[acting])
        slowest = max(response_time(calm, trace, watched) for trace in pulsed)
        horizon = float(np.clip(RESPONSE_TIMES * slowest, *HORIZONS))
        rewards = np.concatenate([trace.reward[_acting(trace)] for trace in (calm, *pulsed)])
        usual = _usual_deviations(Deviations(plant, track, horizon), [calm, *pulsed], sizes)
        return cls(horizon, usual, calm.action[acting].mean(axis=0), float(rewards.mean()), float(rewards.std()))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**read_state(folder / PROBE_FILE))

    def save(self, folder: Path) -> None:
        write_checkpoint(folder / PROBE_FILE, {}, asdict(self))

    @property
    def gamma(self) -> float:
        return 1 - 1 / self.horizon

    @property
    def reward_scale(self) -> float:
        """It gives the return over one horizon a spread of about 1."""
        return 1 / ((self.reward_spread or abs(self.mean_reward) or 1) * float(np.sqrt(self.horizon)))


@dataclass(frozen=True)
class Pulse:
    """A correction that pushes towards the `middle` of each range in one `step`, and does nothing else."""

    max_correction: Sequence[float]
    heights: Floats
    middle: Floats
    step: int
    memory_size = 1  # the steps so far

    def act(
        self, state: Floats, previous: Floats, missing: Flags | None, memory: Floats32, fallback: Floats
    ) -> tuple[Floats, Floats32]:
        return fallback + (memory == self.step) * np.copysign(self.heights, self.middle - fallback), memory + 1


def response_time(calm: Trace, pulsed: Trace, watched: Floats) -> int:
    """The steps in which half the energy of a pulse's effect on `state @ watched` has arrived."""
    steps = min(len(calm.state), len(pulsed.state))
    both = (calm.running[:steps] & pulsed.running[:steps])[..., None]
    pushes = ((pulsed.action[:steps] - calm.action[:steps]) * both).sum(axis=2)
    effects = (pulsed.state[:steps] - calm.state[:steps]) @ watched * both
    responses = np.zeros((pushes.shape[1], RESPONSE_STEPS, watched.shape[1]))
    for device, start in enumerate((pushes != 0).argmax(axis=0)):
        effect = effects[start : start + RESPONSE_STEPS, device]
        responses[device, : len(effect)] = np.sign(pushes[start, device]) * effect
    # Only products between devices count, for a sticky valve leaves each a difference of its own that never fades.
    energy = (responses.sum(axis=0) ** 2 - (responses**2).sum(axis=0)).sum(axis=1).cumsum()
    return int(np.argmax(energy >= energy.max() / 2))


def _acting(trace: Trace) -> Flags:
    return trace.running & np.equal(trace.source, Source.POLICY)


def _watched(plant: Plant, track: Mapping[str, str] | None, states: Floats) -> Floats:
    """Weights that give the tracking errors, or with none the readings, each with a spread of 1."""
    weights = error_weights(plant, track)[0]
    weights = weights if weights.size else np.eye(len(plant.signals))
    values = states @ weights
    return weights * inverse_spread(values.mean(axis=0), values.std(axis=0))


def _usual_deviations(unscaled: Deviations, traces: Sequence[Trace], sizes: Floats) -> Floats:
    rows = []
    for trace in traces:
        memory = np.zeros((trace.state.shape[1], unscaled.memory_size), np.float32)
        for state, previous, acting in zip(trace.state[1:], trace.action, _acting(trace)[1:], strict=False):
            deviations, memory = unscaled(state, previous, previous, memory)
            rows.append(deviations[acting])
    distances = np.abs(np.sinh(np.concatenate([*rows, np.zeros((1, unscaled.width))])))
    usual = distances.mean(axis=0)
    # The error of a settled loop is the one to improve on, though some simulators settle to nothing at all.
    usual[unscaled.errors] = np.maximum(np.median(distances[:, unscaled.errors], axis=0), usual[unscaled.errors] / 20)
    usual[unscaled.leads] = USUAL_LEAD * sizes
    return np.where(usual > 0, usual, 1.0)
