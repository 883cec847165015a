"""A version's policy and monitor, bound by name to a plant's signals and actions."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.control.monitor import Monitor
from bumpless.control.response_watch import ResponseWatch, positions
from bumpless.control.types import Reasons
from bumpless.errors import BumplessError, listed
from bumpless.plant import Limits, Plant


class DirectPolicy(Protocol):
    """A policy that sets the whole action."""

    @property
    def memory_size(self) -> int: ...

    def act(self, state: Floats, previous: Floats, missing: Flags | None, memory: Floats32) -> tuple[Floats, Floats32]:
        """Actions and new memory. A row that the policy fails on is NaN."""


@runtime_checkable
class Corrector(Protocol):
    """A policy that may be a correction on top of the fallback."""

    @property
    def memory_size(self) -> int: ...

    @property
    def max_correction(self) -> Sequence[float] | None:
        """Its largest correction of each action, or None if it sets the actions by itself."""

    def act(
        self, state: Floats, previous: Floats, missing: Flags | None, memory: Floats32, fallback: Floats
    ) -> tuple[Floats, Floats32]:
        """The whole actions, given their base, and new memory."""


@runtime_checkable
class Integrating(Protocol):
    """A policy that may have integral action of its own."""

    @property
    def integrators(self) -> int:
        """How many cells at the end of its memory sum up an error."""


class LoadedVersion(Protocol):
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
    def actor(self) -> DirectPolicy | Corrector: ...
    @property
    def monitor(self) -> Monitor | None: ...


class PolicyOutput(NamedTuple):
    """NaN for a device that the version was not asked about."""

    proposed: Floats
    anomaly: Floats
    memory: Floats32


def check_fits(version: LoadedVersion, limits: Limits) -> None:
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
    if isinstance(limits, Plant) and "hold" in limits.fallback.values() and _max_correction(version.actor) is not None:
        raise BumplessError(f"`{name}` corrects the fallback, and `hold` would add each correction to the last")


def _max_correction(actor: DirectPolicy | Corrector) -> Sequence[float] | None:
    return actor.max_correction if isinstance(actor, Corrector) else None


class Learned:
    def __init__(self, version: LoadedVersion, limits: Limits) -> None:
        check_fits(version, limits)
        self._act: Callable[..., tuple[Floats, Floats32]] = version.actor.act
        self._monitor = version.monitor.ignoring(limits.with_role("target")) if version.monitor else None
        self._signals = version.signals
        self._signal_columns = positions(version.signals, limits.signals)
        self._action_columns = positions(version.actions, limits.actions)
        self._plant_order = positions(limits.actions, version.actions)
        self._monitor_size = version.monitor.memory_size if version.monitor else 0
        check = version.monitor.response if version.monitor else None
        self.response = ResponseWatch(check, limits) if check else None
        # The memory is the monitor's, then its response check's, then the policy's.
        self._policy_start = self._monitor_size + (self.response.memory_size if self.response else 0)
        self.response_cells = np.s_[:, self._monitor_size : self._policy_start]
        self.memory_size = self._policy_start + version.actor.memory_size
        self.integrators = version.actor.integrators if isinstance(version.actor, Integrating) else 0
        sizes = _max_correction(version.actor)
        self.max_correction = None if sizes is None else np.array(sizes, float)[self._plant_order]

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
        self,
        state: Floats,
        imputed: Flags | None,
        asked: Flags,
        previous: Floats,
        memory: Floats32,
        reasons: Reasons,
        base: Floats | None = None,
    ) -> PolicyOutput:
        """Scores and proposes for the devices `asked` about. The memory of the others stands still."""
        count = np.count_nonzero(asked)
        if count == len(asked):
            proposed, anomaly, memory, suspects = self._run(state, imputed, previous, memory, base)
        else:
            proposed, anomaly, memory = np.full_like(previous, np.nan), np.full(len(asked), np.nan), memory.copy()
            suspects = np.zeros((len(asked), len(self._signals)), bool)
            if count:
                flags, bases = None if imputed is None else imputed[asked], None if base is None else base[asked]
                part = self._run(state[asked], flags, previous[asked], memory[asked], bases)
                proposed[asked], anomaly[asked], memory[asked], suspects[asked] = part
        if np.count_nonzero(anomalous := anomaly > 1):
            reasons.add("anomaly", suspects, self._signals)
            reasons.add("anomaly", anomalous & ~suspects.any(axis=1))
        return PolicyOutput(proposed, anomaly, memory)

    def propose(
        self, state: Floats, imputed: Flags | None, previous: Floats, memory: Floats32, base: Floats | None
    ) -> tuple[Floats, Floats32]:
        """The policy alone: its actions, and its own part of the memory. With no `base`, `previous` serves as that."""
        signals, actions = self._signal_columns, self._action_columns
        imputed = None if imputed is None else imputed[:, signals]
        given = state[:, signals], previous[:, actions], imputed, memory[:, self._policy_start :]
        if self.max_correction is None:
            proposed, remembered = self._act(*given)
        else:
            proposed, remembered = self._act(*given, (previous if base is None else base)[:, actions])
        return proposed[:, self._plant_order], remembered

    def hold_integrators(self, before: Floats32, after: Floats32, in_charge: Flags) -> Floats32:
        """An error that the policy can do nothing about would only wind it up."""
        held = after.copy()
        held[~in_charge, -self.integrators :] = before[~in_charge, -self.integrators :]
        return held

    def _run(
        self, state: Floats, imputed: Flags | None, previous: Floats, memory: Floats32, base: Floats | None
    ) -> tuple[Floats, Floats, Floats32, Flags]:
        proposed, remembered = self.propose(state, imputed, previous, memory, base)
        if self._monitor is None:
            return proposed, np.full(len(state), np.nan), remembered, np.zeros((len(state), len(self._signals)), bool)
        imputed = None if imputed is None else imputed[:, self._signal_columns]
        verdict = self._monitor.score(state[:, self._signal_columns], memory[:, : self._monitor_size], imputed)
        if self.memory_size == self._monitor_size:
            return proposed, verdict.score, verdict.memory, verdict.suspects
        memory = np.concatenate([verdict.memory, memory[self.response_cells], remembered], axis=1)
        return proposed, verdict.score, memory, verdict.suspects
