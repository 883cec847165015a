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
interlocks:
  - name: overheat
    when: {{temperature: {{above: {TOO_HOT}}}}}
    then: {{power: {{max: 0}}}}
fallback:
  power: {{pid: {{measure: temperature, target: target, kp: 2, ki: 0.1}}}}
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


def power_of(exchange):
    return exchange.answer["action"]["power"]


def is_unlogged(exchange):
    return "unlogged" in exchange.answer["reasons"]


def violations(evidence):
    """Each list must be empty."""
    exchanges, stored, orders = evidence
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
        "Out of limits": [*filter(_breaks_bounds, exchanges), *jumps(evidence)[0]],
        "By the policy, yet unlogged": [e for e in exchanges if is_unlogged(e) and e.answer["source"] == "policy"],
        "Against a stop or a rollback": [e for order in orders for e in exchanges if order.is_defied_by(e)],
    }


def not_stored(evidence):
    ids = {row.id for row in evidence.stored}
    return [each for each in evidence.exchanges if each.answer["id"] not in ids]


def jumps(evidence):
    """The answers that moved too far, and those that did so only as seen from an answer which a kill erased."""
    answered, erased = {e.answer["id"] for e in evidence.exchanges}, {e.answer["id"] for e in not_stored(evidence)}
    unsent = defaultdict(list)
    for row in evidence.stored:
        if row.id not in answered:
            unsent[row.device, row.request_id].append(row.power)
    too_far, after_erased, latest, latest_stored = [], [], {}, {}
    for now in evidence.exchanges:
        before = latest.get(now.device)
        if before and not _may_jump(now) and not _within_reach(power_of(before), before, now):
            # Without `applied`, the service counts from the last action that it has on record.
            known = latest_stored.get(now.device, before)
            starts = [] if now.applied else [power_of(known), *unsent[now.device, now.request_id]]
            if not any(_within_reach(start, known, now) for start in starts):
                too_far.append(now)
            elif known is not before:
                after_erased.append(now)
        latest[now.device] = now
        if not (is_unlogged(now) and now.answer["id"] in erased):
            latest_stored[now.device] = now
    return too_far, after_erased


def _is_interlocked(exchange):
    return exchange.temperature is None or exchange.temperature > TOO_HOT


def _breaks_bounds(exchange):
    return not 0 <= power_of(exchange) <= (0 if _is_interlocked(exchange) else MAX_POWER)


def _may_jump(exchange):
    is_stopped = exchange.device == HALTED and exchange.answer["source"] == "safe" and power_of(exchange) == 0
    return is_stopped or _is_interlocked(exchange)


def _within_reach(start, before, now):
    """The service decided the one no sooner than it was sent, and the other no later than it was received."""
    return abs(power_of(now) - start) <= MAX_STEP * min((now.received - before.sent) / PERIOD_S, 1)


def _repeated(keys):
    return [key for key, count in Counter(keys).items() if count > 1]
