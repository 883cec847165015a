"""Decides the requests that arrived together. It changes nothing: the desk does that, once the records are on disk."""

import math
from collections import defaultdict
from typing import Any

import msgspec

from bumpless.app.act import memory
from bumpless.app.act.devices import DeviceKey, Devices
from bumpless.app.act.inputs import to_inputs
from bumpless.app.act.question import Question
from bumpless.app.decisions.record import CHECKPOINT_EVERY, Outcome, Record, id_prefix
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.plants.modes import AUTO, FALLBACK, Modes, Setting
from bumpless.app.rollout.rollouts import Rollouts
from bumpless.control.controller import Controller
from bumpless.control.reading import to_number
from bumpless.control.types import SOURCES


class Answer(msgspec.Struct, gc=False):
    id: str | None
    action: dict[str, float]
    source: str
    version: str | None
    reasons: list[str]
    anomaly: float  # NaN is sent as null
    valid_for_s: float


class Case(msgspec.Struct, gc=False):
    """A question, with all that was looked up for it."""

    index: int
    question: Question
    last: Record | None
    clock: float
    setting: Setting
    shadow_version: str | None


class Round:
    def __init__(
        self, devices: Devices, modes: Modes, rollouts: Rollouts, writer: str, seq: int, now: float, *, logged: bool
    ) -> None:
        self._devices, self._modes, self._rollouts = devices, modes, rollouts
        self._seq, self._now, self.logged = seq, now, logged
        self._id_prefix = id_prefix(now) + writer
        self._newer: dict[DeviceKey, Record] = {}
        self.records: list[Record] = []
        self.outcomes: list[Outcome] = []

    def decide(self, questions: list[Question]) -> list[Answer]:
        answers: list[Any] = [None] * len(questions)
        for numbered in memory.in_passes(enumerate(questions), lambda entry: entry[1].key):
            groups: defaultdict[tuple[ServedPlant, str | None], list[Case]] = defaultdict(list)
            for index, question in numbered:
                case, version = self._look_up(index, question)
                if case.last is not None and question.retry_key is not None and self._is_retry(case, version):
                    answers[index] = _answer(case.last, question.served)
                else:
                    groups[question.served, version].append(case)
            for (served, version), cases in groups.items():
                records = self._decide(served, self._rollouts.controller(served, version), cases)
                for case, record in zip(cases, records, strict=True):
                    if not case.question.request.get("dry_run"):
                        self._keep(case, record)
                    answers[case.index] = _answer(record, served)
        return answers

    def _look_up(self, index: int, question: Question) -> tuple[Case, str | None]:
        key = question.key
        clock = self._now if question.caller_time is None else question.caller_time
        version, shadow = self._rollouts.assign(question.served, key[1], question.request.get("group"), clock)
        last = self._newer.get(key) or self._devices.latest.get(key)
        return Case(index, question, last, clock, self._modes.of(key), shadow), version

    def _is_retry(self, case: Case, version: str | None) -> bool:
        last, served = case.last, case.question.served
        assert last is not None
        return (
            last.retry_key == case.question.retry_key
            and abs(case.clock - last.clock) < served.plant.validity_s
            and (last.plant_hash, last.version) == (served.hash, version)
            and (last.mode, last.manual) == self._in_force(case.setting, logged="unlogged" not in last.reasons)
        )

    @staticmethod
    def _in_force(setting: Setting, *, logged: bool) -> Setting:
        """No learned action may leave without its record."""
        return FALLBACK if setting == AUTO and not logged else setting

    def _decide(self, served: ServedPlant, controller: Controller, cases: list[Case]) -> list[Record]:
        plant, version, logged = served.plant, controller.version, self.logged
        blank = memory.carried_over(controller, None) if any(case.last is None for case in cases) else b""
        before, learned, elapsed_s = [], [], []
        for case in cases:
            if (last := case.last) is None:
                before.append(blank)
            else:
                before.append(
                    last.memory_after if last.plant_hash == served.hash else memory.carried_over(controller, last)
                )
            learned.append(last.learned_after if last is not None and last.version == version else b"")
            elapsed_s.append(plant.period_s if last is None else case.clock - last.clock)
        settings = [case.setting if logged else self._in_force(case.setting, logged=False) for case in cases]

        requests, clocks = [case.question.request for case in cases], [case.clock for case in cases]
        inputs, notes = to_inputs(plant, requests, clocks, elapsed_s, settings)
        decisions, new_memory = controller.decide(inputs, memory.unpack(controller, before, learned))

        after, learned_after = memory.pack(new_memory)
        sources, anomalies = decisions.source.tolist(), decisions.anomaly.tolist()
        proposed, actions, reasons = decisions.proposed.tolist(), decisions.action.tolist(), decisions.reasons.lists()
        for row, extra in notes.items():
            reasons[row] += extra
        records = []
        for row, case in enumerate(cases):
            question, last = case.question, case.last
            # After an unlogged record, which may be lost, replay could not roll the memory forward.
            due = last is None or not learned[row] or last.since_checkpoint >= CHECKPOINT_EVERY or not logged
            since_checkpoint = (
                CHECKPOINT_EVERY if not logged else 1 if due or last is None else last.since_checkpoint + 1
            )
            if not logged:
                reasons[row].append("unlogged")
            records.append(
                Record(
                    "",
                    0,
                    self._now,
                    served.name,
                    served.hash,
                    question.key[1],
                    question.request.get("group"),
                    version,
                    SOURCES[sources[row]],
                    reasons[row],
                    anomalies[row],
                    proposed[row],
                    dict(zip(plant.actions, actions[row], strict=False)),
                    question.body,
                    question.retry_key,
                    case.shadow_version,
                    settings[row].mode,
                    settings[row].action,
                    case.clock,
                    elapsed_s[row],
                    before[row],
                    after[row],
                    learned[row] if due else None,
                    learned_after[row],
                    since_checkpoint,
                )
            )
        for row in decisions.reasons.rows_with("not_applied"):
            if (last := cases[row].last) is not None and not requests[row].get("dry_run"):
                self.outcomes.append(Outcome(last.id, None, not_applied=True))
        return records

    def _keep(self, case: Case, record: Record) -> None:
        self._seq += 1
        record.seq, record.id = self._seq, f"{self._id_prefix}{self._seq:012x}"
        self._newer[case.question.key] = record
        self.records.append(record)
        if (sent := case.question.request.get("reward")) is not None:
            if not math.isfinite(reward := to_number(sent)):
                record.reasons.append("invalid:reward")
            elif case.last is None:
                record.reasons.append("ignored:reward")
            else:
                self.outcomes.append(Outcome(case.last.id, reward))


def _answer(record: Record, served: ServedPlant) -> Answer:
    return Answer(
        record.id or None,
        record.action,
        record.source,
        record.version,
        record.reasons,
        record.anomaly,
        served.plant.validity_s,
    )
