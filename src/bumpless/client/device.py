"""One device's `act`: asks the service until the deadline, and leaves the rest to its watchdog."""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import fields
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, Unpack

from bumpless.client.calls import Call, ServiceError, encode, segment
from bumpless.client.watchdog import Decision, Situation, Watchdog
from bumpless.control.reading import to_seconds
from bumpless.errors import BumplessError
from bumpless.plant import Limits, load_plant

DEFAULT_DEADLINE_S = 3.0
LIMITS_MAX_AGE_S = 60.0
FIRST_PAUSE_S = 0.02

log = logging.getLogger("bumpless.client")

State = Mapping[str, Any] | Iterable[Any]


class Extras(TypedDict, total=False):
    """What may go with a state. All but `deadline_s` are fields of `POST /act`."""

    applied: Mapping[str, float] | None
    baseline: Mapping[str, float] | None
    reward: float | None
    local: bool | None
    time: float | datetime | None  # for a service with --caller-clock; the client then goes by it too
    dry_run: bool | None
    deadline_s: float | None


class Transport(NamedTuple):
    """How a call is sent, and how the time between two tries is spent."""

    send: Callable[[Call], Awaitable[Any]]
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep

    async def with_retries(self, call: Call, deadline: float) -> Any:
        """The first try gets half the time, so that a hung connection leaves room for another."""
        pause_s, share = FIRST_PAUSE_S, 0.5
        while True:
            try:
                return await self.send(call._replace(timeout_s=max(deadline - time.monotonic(), 0.001) * share))
            except ServiceError as error:
                if not error.is_transient or time.monotonic() + pause_s >= deadline:
                    raise
            await self.sleep(pause_s)
            pause_s, share = min(pause_s * 2, 0.25), 1.0


class KnownPlant:
    """A plant's limits, from its file or as the service last gave them. Devices may share one."""

    def __init__(self, name: str, plant_file: Path | str | None = None) -> None:
        own = load_plant(Path(plant_file)) if plant_file else None
        if own and own.plant != name:
            raise BumplessError(f"{plant_file} describes the plant `{own.plant}`, not `{name}`")
        self.name = name
        self.limits: Limits | None = own  # the same object for as long as they do not change
        self.external = list(own.external) if own else []
        self.refresh_at = math.inf if own else -math.inf
        self._sent: Any = None

    async def fetch(self, transport: Transport, deadline: float) -> Limits:
        sent = await transport.with_retries(Call("GET", f"/plants/{segment(self.name)}/limits"), deadline)
        if self.limits is None or sent != self._sent:
            try:
                self.limits = Limits.model_validate({name: sent[name] for name in Limits.model_fields if name in sent})
                self.external, self._sent = list(sent.get("external", [])), sent
            except (TypeError, ValueError) as error:
                raise ServiceError(f"the plant's limits cannot be read: {error}") from None
        self.refresh_at = time.monotonic() + LIMITS_MAX_AGE_S
        return self.limits


class AsyncDevice:
    def __init__(self, transport: Transport, plant: KnownPlant, name: str, group: str | None) -> None:
        self._transport, self._plant, self._watchdog = transport, plant, Watchdog()
        self._identity = {"plant": plant.name, "device": name, **({"group": group} if group else {})}

    async def act(self, state: State, **extras: Unpack[Extras]) -> Decision:
        """An action inside the envelope, by the deadline. Once it has given one, it always does."""
        started, plant, transport = time.monotonic(), self._plant, self._transport
        allowed_s = extras.get("deadline_s")
        # Without limits there is no safe action to stand in with, so this alone may raise.
        limits = plant.limits or await plant.fetch(transport, started + (allowed_s or DEFAULT_DEADLINE_S))
        deadline = started + (allowed_s or default_deadline_s(limits.period_s))
        state = dict(state) if isinstance(state, Mapping) else list(state)
        now = self._situation(limits, state, extras, started)
        try:
            answer = _decision(await transport.with_retries(Call("POST", "/act", self._body(state, extras)), deadline))
        except ServiceError as error:
            if self._watchdog.last is None and not error.is_transient:
                raise  # a wrong key or name, found before anything depends on this loop
            log.warning("%s: %s", self._identity["device"], error)
            return self._watchdog.keep(limits, self._watchdog.stand_in(limits, str(error), now), now)

        decision = self._watchdog.check(limits, answer, now)
        is_doubtful = decision.action != answer.action and plant.refresh_at < math.inf
        if is_doubtful or started >= plant.refresh_at:
            try:
                limits = await plant.fetch(transport, deadline)  # the plant file may have changed
                decision = self._watchdog.check(limits, answer, now)
            except ServiceError as error:
                log.warning("%s: %s", self._identity["device"], error)
        return self._watchdog.keep(limits, decision, now)

    def _body(self, state: State, extras: Extras) -> bytes:
        sent = {name: value for name, value in extras.items() if value is not None and name != "deadline_s"}
        if last := self._watchdog.last:
            # The service does not know what was done without it, nor which of its answers arrived.
            sent.setdefault("applied", last.action)
            if last.id is None:
                sent.pop("reward", None)  # it would be credited to a decision that did not earn it
        return encode({**self._identity, "state": state, **sent, "request_id": secrets.token_hex(8)})

    def _situation(self, limits: Limits, state: State, extras: Extras, started: float) -> Situation:
        named = state if isinstance(state, Mapping) else dict(zip(limits.signals, state, strict=False))
        if not isinstance(state, Mapping) and len(list(state)) != len(limits.signals):
            named = {}  # no telling which reading is which
        applied, baseline = (_by_action(limits, extras.get(field)) for field in ("applied", "baseline"))
        baseline = {name: baseline.get(name) for name in self._plant.external}
        given = extras.get("time")
        epoch_s, clock_s = (time.time(), started) if given is None else (to_seconds(given),) * 2
        return Situation(named, applied, baseline, bool(extras.get("local")), epoch_s, clock_s)


class Device:
    """An `AsyncDevice` whose transport blocks. Its coroutine then never pauses, and so needs no event loop."""

    def __init__(self, send: Callable[[Call], Any], plant: KnownPlant, name: str, group: str | None) -> None:
        self._device = AsyncDevice(Transport(_blocking(send), _blocking(time.sleep)), plant, name, group)

    def act(self, state: State, **extras: Unpack[Extras]) -> Decision:
        """An action inside the envelope, by the deadline. Once it has given one, it always does."""
        try:
            self._device.act(state, **extras).send(None)
        except StopIteration as end:
            decision: Decision = end.value
        return decision


def _blocking(function: Callable[[Any], Any]) -> Callable[[Any], Awaitable[Any]]:
    async def call(argument: Any) -> Any:
        return function(argument)

    return call


def default_deadline_s(period_s: float) -> float:
    return min(DEFAULT_DEADLINE_S, period_s / 2)


def _by_action(limits: Limits, sent: Any) -> Mapping[str, Any]:
    """As the service reads it: by name, in the plant's order, or one action's bare value."""
    if isinstance(sent, Mapping):
        return sent
    values = list(sent) if isinstance(sent, Iterable) and not isinstance(sent, str) else [sent]
    return dict(zip(limits.actions, values, strict=True)) if len(values) == len(limits.actions) else {}


def _decision(reply: Any) -> Decision:
    kinds = {"action": dict, "source": str, "reasons": list, "valid_for_s": float | int}
    if not isinstance(reply, dict) or not all(isinstance(reply.get(name), kind) for name, kind in kinds.items()):
        raise ServiceError("the reply is not a decision")
    return Decision(**{field.name: reply.get(field.name) for field in fields(Decision) if field.name != "error"})  # type: ignore[arg-type]
