"""Decides the requests that arrived together. It changes nothing: the batcher does, once the records are on disk."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import msgspec

from bumpless.app.act.parsing import ParsedRequest
from bumpless.app.decisions import ids, memory
from bumpless.app.decisions.inputs import to_inputs
from bumpless.app.decisions.record import CHECKPOINT_EVERY, UNLOGGED, UNSHARED, DeviceKey, Outcome, Record
from bumpless.app.decisions.recorder import Recorder
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.plants.modes import AUTO, FALLBACK, Modes, Setting
from bumpless.app.rollout.rollouts import Rollouts
from bumpless.control.reading import to_number
from bumpless.control.types import SOURCES, Decisions

PASSES_AT_A_TIME = 50
NO_HISTORY = "no_history"


class Answer(msgspec.Struct, gc=False):
    id: str | None
    action: dict[str, float]
    source: str
    version: str | None
    reasons: list[str]
    anomaly: float  # NaN is sent as null
    valid_for_s: float


@dataclass(slots=True)
class History:
    """What is known of a batch's devices."""

    latest: Mapping[DeviceKey, Record]
    now: float
    lost: Collection[DeviceKey] = ()  # have had answers whose records are gone, so `latest` says nothing of them
    unsure: Collection[DeviceKey] = ()  # may have had a later answer from a replica that cannot be asked
    shared: bool = True  # False in a replica that could not hold them in Valkey


class DecisionContext(msgspec.Struct, gc=False):
    """A request, with all that was looked up for it."""

    position: int
    request: ParsedRequest
    group: str | None
    last: Record | None
    clock: float
    setting: Setting
    version: str | None
    shadow_version: str | None

    @property
    def is_retry(self) -> bool:
        retry_key = self.request.retry_key
        return retry_key is not None and self.last is not None and self.last.retry_key == retry_key

    def is_served_by(self, last: Record) -> bool:
        """Whether a retry gets the same answer again."""
        served, setting = self.request.served, self.setting
        if last.mode == "fallback" and not {UNLOGGED, UNSHARED, NO_HISTORY}.isdisjoint(last.reasons):
            setting = _without_policy(setting)
        is_alike = (last.plant_hash, last.version, last.mode, last.manual) == (served.hash, self.version, *setting)
        return is_alike and abs(self.clock - last.clock) < served.plant.validity_s


class DecisionBatch:
    """While it is not `logged`, or its history is not shared, the policy stands aside."""

    def __init__(self, history: History, modes: Modes, rollouts: Rollouts, recorder: Recorder) -> None:
        self._history, self._modes, self._rollouts = history, modes, rollouts
        self.logged, self.log_time = recorder.healthy, recorder.clock.now(history.now)
        self._faults = [UNSHARED] * (not history.shared) + [UNLOGGED] * (not self.logged)
        self._id_prefix, self._seq = ids.id_prefix(self.log_time) + recorder.writer, recorder.seq
        self._newer: dict[DeviceKey, Record] = {}
        self.records: list[Record] = []
        self.outcomes: list[Outcome] = []

    async def decide(self, requests: list[ParsedRequest]) -> list[Answer]:
        answers: list[Any] = [None] * len(requests)
        for number, positions in enumerate(memory.in_passes([request.key for request in requests]), 1):
            if number % PASSES_AT_A_TIME == 0:
                await asyncio.sleep(0)  # one device's long history must not keep a stop waiting
            groups: defaultdict[tuple[ServedPlant, str | None], list[DecisionContext]] = defaultdict(list)
            for position in positions:
                context = self._look_up(position, request := requests[position])
                if request.retry_key and (last := context.last) and context.is_retry and context.is_served_by(last):
                    answers[position] = _answer(last, request.served.plant.validity_s)
                else:
                    groups[request.served, context.version].append(context)
            for (served, version), contexts in groups.items():
                valid_for_s = served.plant.validity_s
                for context, record in zip(contexts, self._decide_group(served, version, contexts), strict=True):
                    answers[context.position] = _answer(record, valid_for_s)
                    if record.seq:
                        self._newer[context.request.key] = record
                        self.records.append(record)
        return answers

    def _look_up(self, position: int, request: ParsedRequest) -> DecisionContext:
        history, key, group = self._history, request.key, request.fields.get("group")
        clock = history.now if request.caller_time is None else request.caller_time
        version, shadow_version = self._rollouts.assign(request.served, key[1], group, clock)
        last = self._newer.get(key) or (None if key in history.lost else history.latest.get(key))
        return DecisionContext(position, request, group, last, clock, self._modes.of(key), version, shadow_version)

    def _decide_group(self, served: ServedPlant, version: str | None, contexts: list[DecisionContext]) -> list[Record]:
        """One call of the controller, for requests that share a plant and a version."""
        plant, controller, history = served.plant, self._rollouts.controller(served, version), self._history
        requests, lasts = [each.request for each in contexts], [each.last for each in contexts]
        clocks = [each.clock for each in contexts]
        elapsed_s = [plant.period_s if each.last is None else each.clock - each.last.clock for each in contexts]
        lost, unsure = self._rows_among(history.lost, requests), self._rows_among(history.unsure, requests)
        unsure = [row for row in unsure if requests[row].fields.get("applied") is None]
        settings = [_without_policy(each.setting) if self._faults else each.setting for each in contexts]
        for row in unsure:
            settings[row] = _without_policy(settings[row])
        if served.other_scales:  # an action from under such a plant file means nothing now
            lasts = [None if last and last.plant_hash in served.other_scales else last for last in lasts]

        before, learned = memory.recall(controller, served.hash, lasts, lost)
        inputs, notes = to_inputs(plant, [request.fields for request in requests], clocks, elapsed_s, settings)
        decisions, new_memory = controller.decide(inputs, memory.unpack(controller, before, learned))
        after, learned_after = memory.pack(new_memory)

        reasons = decisions.reasons.lists()
        for row, noted in notes.items():
            reasons[row] += noted
        for row in unsure:
            reasons[row] += [NO_HISTORY] * (NO_HISTORY not in reasons[row])
        if self._faults:
            reasons = [own + self._faults for own in reasons]
        seqs = self._number(requests)
        self._note_outcomes(contexts, seqs, decisions, reasons)
        ages = self._checkpoint_ages(lasts, learned)
        return Record.from_columns(
            id=[self._id_prefix + seq.to_bytes(6).hex() if seq else "" for seq in seqs],
            seq=seqs,
            time=repeat(history.now),
            plant=repeat(served.name),
            plant_hash=repeat(served.hash),
            device=[request.key[1] for request in requests],
            group=[each.group for each in contexts],
            version=repeat(controller.version),
            source=map(SOURCES.__getitem__, decisions.source.tolist()),
            reasons=reasons,
            anomaly=decisions.anomaly.tolist(),
            proposed=decisions.proposed.tolist(),
            action=map(dict, map(zip, repeat(plant.actions), decisions.action.tolist())),
            request=[request.body for request in requests],
            retry_key=[request.retry_key for request in requests],
            shadow_version=[each.shadow_version for each in contexts],
            mode=[setting.mode for setting in settings],
            manual=[setting.action for setting in settings],
            clock=clocks,
            elapsed_s=elapsed_s,
            memory_before=before,
            memory_after=after,
            checkpoint=[None if age else own for age, own in zip(ages, learned, strict=True)],
            learned_after=learned_after,
            # An unlogged record may be lost, so the next one is a checkpoint too.
            since_checkpoint=[age + 1 for age in ages] if self.logged else repeat(0),
        )

    def _rows_among(self, devices: Collection[DeviceKey], requests: list[ParsedRequest]) -> list[int]:
        """Of those that this batch has not decided yet."""
        if not devices:
            return []
        return [row for row, each in enumerate(requests) if each.key in devices and each.key not in self._newer]

    def _number(self, requests: list[ParsedRequest]) -> list[int]:
        """A dry run gets 0."""
        seq = self._seq
        seqs = [0 if request.fields.get("dry_run") else (seq := seq + 1) for request in requests]
        self._seq = seq
        return seqs

    def _checkpoint_ages(self, lasts: list[Record | None], learned: list[bytes]) -> list[int]:
        """Decisions since each device's last checkpoint, or 0 where one is due.

        Replay finds the decisions in between by their ids, which it could not across a wrong date.
        """
        earliest, latest = self._history.now - ids.MAX_LEAD_S, self._history.now + ids.MAX_LEAD_S
        return [
            last.since_checkpoint % CHECKPOINT_EVERY
            if own and last and self.logged and earliest < last.time < latest
            else 0
            for last, own in zip(lasts, learned, strict=True)
        ]

    def _note_outcomes(
        self, contexts: list[DecisionContext], seqs: list[int], decisions: Decisions, reasons: list[list[str]]
    ) -> None:
        """What each request tells of its device's decision before. A retry has told that already, of another."""
        not_applied = decisions.reasons.any_of("not_applied").tolist()
        defaults = [math.nan] * len(contexts) if decisions.reward is None else decisions.reward.tolist()
        for row, context in enumerate(contexts):
            sent = context.request.fields.get("reward")
            number = defaults[row] if sent is None else to_number(sent)
            if (sent is None and math.isnan(number) and not not_applied[row]) or not seqs[row] or context.is_retry:
                continue
            reward = number if math.isfinite(number) else None
            if reward is None and sent is not None:
                reasons[row].append("invalid:reward")
            if reward is None and not not_applied[row]:
                continue
            if context.last is None:
                reasons[row].append("ignored:reward")
            else:
                outcome = Outcome(context.last.id, reward, not_applied[row] or None, is_default=sent is None)
                self.outcomes.append(outcome)


def _without_policy(setting: Setting) -> Setting:
    return FALLBACK if setting == AUTO else setting


def _answer(record: Record, valid_for_s: float) -> Answer:
    return Answer(
        record.id or None, record.action, record.source, record.version, record.reasons, record.anomaly, valid_for_s
    )
