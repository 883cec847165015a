"""A version's policy and monitor, bound by name to a plant's signals and actions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.control.monitor import Monitor
from bumpless.control.types import Reasons
from bumpless.errors import BumplessError, listed
from bumpless.plant import Limits


class Policy(Protocol):
    @property
    def memory_size(self) -> int: ...

    def act(self, state: Floats, previous: Floats, missing: Flags | None, memory: Floats32) -> tuple[Floats, Floats32]:
        """Actions and new memory. A row that the policy fails on is NaN."""


class Version(Protocol):
    """What a decision needs of a bundle."""

    @property
    def version(self) -> str: ...
    @property
    def plant(self) -> str: ...
    @property
    def signals(self) -> Sequence[str]: ...
    @property
    def actions(self) -> Sequence[str]: ...
    @property
    def categories(self) -> Mapping[str, Sequence[str]]: ...
    @property
    def actor(self) -> Policy: ...
    @property
    def monitor(self) -> Monitor | None: ...


class PolicyOutput(NamedTuple):
    """NaN for a device with a bad reading."""

    proposed: Floats
    anomaly: Floats
    memory: Floats32


def check_fits(version: Version, limits: Limits) -> None:
    name = version.version
    if version.plant != limits.plant:
        raise BumplessError(f"`{name}` was made for the plant `{version.plant}`, not for `{limits.plant}`")
    if lacking := [signal for signal in version.signals if signal not in limits.state]:
        raise BumplessError(f"`{name}` reads signals that the plant lacks: {listed(lacking)}")
    for signal in version.signals:
        # The policy knows a value by its position, so in another order it would take one for another.
        learned, declared = (tuple(each.categories.get(signal, ())) for each in (version, limits))
        if learned != declared:
            raise BumplessError(
                f"`{name}` knows these values of `{signal}`: {listed(learned)}. The plant has: {listed(declared)}"
            )
    if set(version.actions) != set(limits.actions):
        raise BumplessError(f"`{name}` sets {listed(version.actions)}, but the plant has {listed(limits.actions)}")


class Learned:
    def __init__(self, version: Version, limits: Limits) -> None:
        check_fits(version, limits)
        self._actor, self._monitor, self._signals = version.actor, version.monitor, version.signals
        self._signal_columns = _positions(version.signals, limits.signals)
        self._action_columns = _positions(version.actions, limits.actions)
        self._plant_order = _positions(limits.actions, version.actions)
        self._monitor_size = version.monitor.memory_size if version.monitor else 0
        self.memory_size = self._monitor_size + version.actor.memory_size

    def predict(self, state: Floats, memory: Floats32) -> Floats:
        """The state with the NaN cells filled in that the monitor knows."""
        if self._monitor is None:
            return state
        filled = state.copy()
        filled[:, self._signal_columns] = self._monitor.fill(
            state[:, self._signal_columns], memory[:, : self._monitor_size]
        )
        return filled

    def run(
        self, state: Floats, imputed: Flags | None, clean: Flags, previous: Floats, memory: Floats32, reasons: Reasons
    ) -> PolicyOutput:
        """Scores and proposes for the clean devices. The memory of the others stands still."""
        count = np.count_nonzero(clean)
        if count == len(clean):
            output, suspects = self._run(state, imputed, previous, memory)
        else:
            output = PolicyOutput(np.full_like(previous, np.nan), np.full(len(clean), np.nan), memory.copy())
            suspects = np.zeros((len(clean), len(self._signals)), bool)
            if count:
                flags = None if imputed is None else imputed[clean]
                part, suspects[clean] = self._run(state[clean], flags, previous[clean], memory[clean])
                output.proposed[clean], output.anomaly[clean], output.memory[clean] = part
        if np.count_nonzero(anomalous := output.anomaly > 1):
            reasons.add("anomaly", suspects, self._signals)
            reasons.add("anomaly", anomalous & ~suspects.any(axis=1))
        return output

    def _run(
        self, state: Floats, imputed: Flags | None, previous: Floats, memory: Floats32
    ) -> tuple[PolicyOutput, Flags]:
        state = state[:, self._signal_columns]
        imputed = None if imputed is None else imputed[:, self._signal_columns]
        watched, remembered = memory[:, : self._monitor_size], memory[:, self._monitor_size :]
        if self._monitor is None:
            anomaly, suspects = np.full(len(state), np.nan), np.zeros(state.shape, bool)
        else:
            verdict = self._monitor.score(state, watched, imputed)
            anomaly, suspects, watched = verdict.score, verdict.suspects, verdict.memory
        proposed, remembered = self._actor.act(state, previous[:, self._action_columns], imputed, remembered)
        memory = np.concatenate([watched, remembered], axis=1) if remembered.size else watched
        return PolicyOutput(proposed[:, self._plant_order], anomaly, memory), suspects


def _positions(names: Sequence[str], among: Sequence[str]) -> slice | list[int]:
    """A slice where the order is the same, since that copies nothing."""
    return slice(None) if tuple(names) == tuple(among) else [among.index(name) for name in names]
