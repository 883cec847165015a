"""Decides the requests that arrived together. It changes nothing: the desk does that, once the records are on disk."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec

from bumpless.app.act.cases import Case, decide_cases
from bumpless.app.act.question import Question
from bumpless.app.decisions import memory
from bumpless.app.decisions.ids import id_prefix
from bumpless.app.decisions.record import DeviceKey, Outcome, Record
from bumpless.app.decisions.recorder import Recorder
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.plants.modes import Modes
from bumpless.app.rollout.rollouts import Rollouts
from bumpless.control.reading import to_number

PASSES_AT_A_TIME = 50


class Answer(msgspec.Struct, gc=False):
    id: str | None
    action: dict[str, float]
    source: str
    version: str | None
    reasons: list[str]
    anomaly: float  # NaN is sent as null
    valid_for_s: float


class Round:
    def __init__(
        self,
        lasts: Mapping[DeviceKey, Record],
        modes: Modes,
        rollouts: Rollouts,
        recorder: Recorder,
        now: float,
        faults: tuple[str, ...],
    ) -> None:
        self._lasts, self._modes, self._rollouts = lasts, modes, rollouts
        self._seq, self._now, self._faults = recorder.seq, now, faults
        self.log_time = recorder.clock.now(now)
        self._id_prefix = id_prefix(self.log_time) + recorder.writer
        self._newer: dict[DeviceKey, Record] = {}
        self.records: list[Record] = []
        self.outcomes: list[Outcome] = []

    async def decide(self, questions: list[Question]) -> list[Answer]:
        answers: list[Any] = [None] * len(questions)
        for number, positions in enumerate(memory.in_passes([question.key for question in questions]), 1):
            if number % PASSES_AT_A_TIME == 0:
                await asyncio.sleep(0)  # one device's long history must not keep a stop waiting
            groups: defaultdict[tuple[ServedPlant, str | None], list[Case]] = defaultdict(list)
            for position in positions:
                case = self._look_up(position, question := questions[position])
                if question.retry_key is not None and case.last is not None and case.repeats(case.last):
                    answers[position] = _answer(case.last, question.served.plant.validity_s)
                else:
                    groups[question.served, case.version].append(case)
            for (served, version), cases in groups.items():
                controller, valid_for_s = self._rollouts.controller(served, version), served.plant.validity_s
                records, not_applied = decide_cases(cases, served, controller, self._now, self._faults)
                for case, record, was_not_applied in zip(cases, records, not_applied, strict=True):
                    if not case.question.request.get("dry_run"):
                        self._keep(case, record, was_not_applied)
                    answers[case.position] = _answer(record, valid_for_s)
        return answers

    def _look_up(self, position: int, question: Question) -> Case:
        key, group = question.key, question.request.get("group")
        clock = self._now if question.caller_time is None else question.caller_time
        version, shadow = self._rollouts.assign(question.served, key[1], group, clock)
        last = self._newer.get(key) or self._lasts.get(key)
        return Case(position, question, group, last, clock, self._modes.of(key), version, shadow)

    def _keep(self, case: Case, record: Record, not_applied: bool) -> None:
        """Numbers the record, and notes what its request tells of the decision before."""
        record.seq = self._seq = self._seq + 1
        record.id = self._id_prefix + record.seq.to_bytes(6).hex()
        self._newer[case.question.key] = record
        self.records.append(record)

        reward = case.question.request.get("reward")
        if reward is not None and not math.isfinite(reward := to_number(reward)):
            record.reasons.append("invalid:reward")
            reward = None
        if reward is not None or not_applied:
            if case.last is None:
                record.reasons.append("ignored:reward")
            else:
                self.outcomes.append(Outcome(case.last.id, reward, not_applied or None))


def _answer(record: Record, valid_for_s: float) -> Answer:
    return Answer(
        record.id or None, record.action, record.source, record.version, record.reasons, record.anomaly, valid_for_s
    )
