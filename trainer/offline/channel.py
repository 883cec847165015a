"""The way from one action to one reading: a valve that may stick and curve, dead time, and two lags."""

import math
from collections import deque
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bumpless.arrays import Floats

SLOWEST = 1e-4  # a rate that stands for an integrator


@dataclass(frozen=True)
class Channel:
    """Times are in periods, and the action is a share of its range.

    In each step the reading gains `push` times the action, and loses the share `rate` of what it has gained. Unlike
    the gain and the lag, these two stay finite as a plant comes near to an integrator.
    """

    push: float
    rate: float
    delay: float = 0.0
    second_pole: float = 0.0
    curve: float = 0.0  # the logarithm of the gain at the top of the range over that at the bottom
    lead: float = 0.0  # the share that goes round the second lag. Below zero, the response starts the wrong way
    band: float = 0.0  # the valve stays put until it is asked to be so far away,
    slip: float = 0.0  # and then jumps this share of the band
    centre: float = 0.5  # where the curve's slope is 1

    @property
    def gain(self) -> float:
        return self.push / self.rate

    @property
    def lag(self) -> float:
        """With half of the second lag, by Skogestad's half rule."""
        return _time_constant(1 - self.rate) + self._second_lag / 2

    @property
    def dead_time(self) -> float:
        """With the other half, and the time lost to an inverse response."""
        return self.delay + self._second_lag * max(0.5 - self.lead, 0)

    @property
    def _second_lag(self) -> float:
        return self.second_pole / (1 - self.second_pole)

    def curved(self, position: Any) -> Any:
        """Of a float or an array."""
        if abs(self.curve) < 1e-9:
            return position - self.centre
        return (math.e ** (self.curve * (position - self.centre)) - 1) / self.curve

    def slower_first(self) -> Self:
        """The same response, with the longer of its lags as the first."""
        if self.second_pole <= 1 - self.rate or (self.rate == 1 and self.lead):
            return self
        rate, pole = 1 - self.second_pole, 1 - self.rate
        lead = self.lead and self.lead * self.second_pole * self.rate / (pole * rate)
        return replace(self, push=self.gain * rate, rate=rate, second_pole=pole, lead=lead)


class Running:
    """A channel one step at a time. It runs in every simulated step, so it keeps to plain floats."""

    def __init__(self, channel: Channel, position: float) -> None:
        """At rest, with the valve at `position`."""
        self.channel, self._stem = channel, position
        whole, self._part = divmod(channel.delay, 1)
        self._line = deque([channel.curved(position)] * (int(whole) + 2), int(whole) + 2)
        self._inner = self.output = 0.0

    def arriving(self, command: float) -> float:
        """What comes out of the valve and the dead time in this step."""
        channel, gap, line = self.channel, command - self._stem, self._line
        if not 0 < command < 1:
            self._stem = command
        elif abs(gap) > channel.band:
            self._stem = command - math.copysign(channel.band * (1 - channel.slip), gap)
        line.append(channel.curved(self._stem))
        return float(line[1] + self._part * (line[0] - line[1]))

    def advance(self, drive: float) -> float:
        """The lags' output, after a step of this input."""
        channel = self.channel
        self._inner += (drive - self._inner) * (1 - channel.second_pole)
        self.output += channel.push * (self._inner + channel.lead * (drive - self._inner)) - channel.rate * self.output
        return self.output


def step_response(channel: Channel, steps: int) -> Floats:
    """To a small step about the usual position, for each unit of it."""
    running = Running(replace(channel, curve=0.0, band=0.0, centre=0.0), 0.0)
    return np.array([0.0, *(running.advance(running.arriving(1.0)) for _ in range(steps))])


def stem_positions(commands: Floats, band: Any, slip: Any) -> Floats:
    """As `Running` moves a sticking valve, for many `commands` [..., step]. At either end it is driven home."""
    stem = commands[..., 0] + 0 * band
    stems = np.empty((commands.shape[-1], *stem.shape))
    for step, command in enumerate(np.moveaxis(commands, -1, 0)):
        gap, free = command - stem, (command > 0) & (command < 1)
        stems[step] = stem = np.where(abs(gap) > band * free, command - np.sign(gap) * band * free * (1 - slip), stem)
    return np.moveaxis(stems, 0, -1)


def _time_constant(pole: float) -> float:
    return -1 / math.log(pole) if pole > 0 else 0.0
