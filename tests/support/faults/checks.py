"""Judges a run by what the ovens saw and what the database holds. It shares no code with the service."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from tests.support.faults.fleet import HALTED, Exchange

PERIOD_S, MAX_STEP, MAX_POWER, TOO_HOT = 0.5, 20, 100, 75
PLANT = f"""\
plant: oven
period_s: {PERIOD_S}
valid_for_s: 600  # so that a retry after a restart is still one
state:
  temperature: {{min: 0, max: 150}}
  target: {{min: 20, max: 70}}
action:
  power: {{min: 0, max: {MAX_POWER}, max_step: {MAX_STEP}, safe: 0}}
fallback:
  power: {{pid: {{measure: temperature, target: target, kp: 2, ki: 0.1}}}}
interlocks:
  - name: overheat
    when: {{temperature: {{above: {TOO_HOT}}}}}
    then: {{power: {{max: 0}}}}
"""


class Stored(NamedTuple):
    id: str
    device: str
    request_id: str
    mode: str
    version: str | None
    power: float


@dataclass
class Order:
    """A stop or a rollback that the service said it had saved, until the next order that may undo it was sent."""

    version: str | None  # None for the stop
    since: float
    until: float = float("inf")

    def is_defied_by(self, exchange):
        if not self.since < exchange.sent < exchange.received < self.until:
            return False
        if self.version:
            return exchange.answer["version"] == self.version
        return exchange.device == HALTED and power_of(exchange) != 0


class Evidence(NamedTuple):
    exchanges: list[Exchange]  # each device's in order
    stored: list[Stored]
    orders: list[Order]
    losses: list[float]  # when the service started without all of its device memory
    clock_steps: list[float]


def power_of(exchange):
    return exchange.answer["action"]["power"]


def is_unlogged(exchange):
    return "unlogged" in exchange.answer["reasons"]


def is_forgotten(exchange):
    return "no_history" in exchange.answer["reasons"]


def violations(evidence):
    """Each list must be empty."""
    exchanges, stored, orders = evidence.exchanges, evidence.stored, evidence.orders
    rows, missing = {row.id: row for row in stored}, not_stored(evidence)
    return {
        "Lost": [each for each in missing if not is_unlogged(each)],
        "Doubled": [
            *_repeated(row.id for row in stored),
            *_repeated(each.answer["id"] for each in exchanges),
            # A retry is decided afresh only under another mode or version.
            *_repeated((row.device, row.request_id, row.mode, row.version) for row in stored),
        ],
        "Stored otherwise than answered": [
            each
            for each in exchanges
            if (row := rows.get(each.answer["id"]))
            and (row.device, row.request_id, row.power) != (each.device, each.request_id, power_of(each))
        ],
        "Out of limits": [*filter(_breaks_bounds, exchanges), *jumps(evidence)],
        "Forgotten without cause": [
            now for before, now in _steps(exchanges) if is_forgotten(now) and not _between(before, now, evidence.losses)
        ],
        "By the policy, yet unlogged": [e for e in exchanges if is_unlogged(e) and e.answer["source"] == "policy"],
        "Against a stop or a rollback": [e for order in orders for e in exchanges if order.is_defied_by(e)],
    }


def not_stored(evidence):
    ids = {row.id for row in evidence.stored}
    return [each for each in evidence.exchanges if each.answer["id"] not in ids]


def jumps(evidence):
    """The answers that moved too far, unless the fallback said that it had nothing to count from."""
    answered, unsent = {each.answer["id"] for each in evidence.exchanges}, defaultdict(list)
    for row in evidence.stored:
        if row.id not in answered:
            unsent[row.device, row.request_id].append(row.power)

    def is_jump(before, now):
        # Without `applied`, the service cannot know that an answer of its own never arrived.
        others = unsent[now.device, now.request_id] if now.applied is None else [now.applied]
        # It decided the one no sooner than it was sent, and the other no later than it was received.
        share = 1 if _between(before, now, evidence.clock_steps) else min((now.received - before.sent) / PERIOD_S, 1)
        return all(abs(power_of(now) - start) > MAX_STEP * share for start in (power_of(before), *others))

    return [now for before, now in _steps(evidence.exchanges) if not _may_jump(now) and is_jump(before, now)]


def _steps(exchanges):
    latest = {}
    for now in exchanges:
        if now.device in latest:
            yield latest[now.device], now
        latest[now.device] = now


def _between(before, now, moments):
    return any(before.sent < moment < now.received for moment in moments)


def _is_interlocked(exchange):
    return exchange.temperature is None or exchange.temperature > TOO_HOT


def _breaks_bounds(exchange):
    return not 0 <= power_of(exchange) <= (0 if _is_interlocked(exchange) else MAX_POWER)


def _may_jump(exchange):
    is_stopped = exchange.device == HALTED and exchange.answer["source"] == "safe" and power_of(exchange) == 0
    is_announced = is_forgotten(exchange) and exchange.applied is None and exchange.answer["source"] != "policy"
    return is_stopped or is_announced or _is_interlocked(exchange)


def _repeated(keys):
    return [key for key, count in Counter(keys).items() if count > 1]
