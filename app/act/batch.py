"""Decides the requests that arrived together. It changes nothing: the batcher does, once the records are on disk."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import repeat
from operator import itemgetter
from typing import Any

import msgspec

from bumpless.app.act.parsing import ParsedRequest
from bumpless.app.alarms.tracking import Acknowledgements, AlarmTracker
from bumpless.app.decisions import ids, memory
from bumpless.app.decisions.inputs import to_excitation, to_inputs
from bumpless.app.decisions.record import (
    CHECKPOINT_EVERY,
    UNLOGGED,
    UNSHARED,
    DeviceKey,
    ExcitationStep,
    Outcome,
    Record,
)
from bumpless.app.decisions.recorder import Recorder
from bumpless.app.decisions.request import ActRequest
from bumpless.app.excite.excitations import Excitations, conclude
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.plants.faults import last_faults
from bumpless.app.plants.modes import AUTO, FALLBACK, Modes, Setting
from bumpless.app.rollout.rollouts import Rollouts
from bumpless.control.reading import to_number
from bumpless.control.types import SOURCES, Decisions

PASSES_AT_A_TIME = 50
NO_HISTORY, HOLDOUT = "no_history", "holdout"


class Answer(msgspec.Struct, gc=False):
    id: str | None
    action: dict[str, float]
    source: str
    version: str | None
    reasons: list[str]
    anomaly: float  # NaN is sent as null
    valid_for_s: float


class Doubt(Enum):
    """Why a device's latest record may not be its last."""

    COPIED = auto()  # the data folder was copied: the caller is told so, and the policy goes on
    UNSURE = auto()  # it may have had a later answer: after a backup, or from a silent replica
    LOST = auto()  # it has had answers whose records are gone, so the record says nothing


@dataclass(slots=True)
class KnownDevices:
    """What is known of a batch's devices."""

    latest: Mapping[DeviceKey, Record]
    now: float
    doubts: dict[DeviceKey, Doubt] = field(default_factory=dict)
    shared: bool = True  # False in a replica that could not hold them in Valkey


class DecisionContext(msgspec.Struct, gc=False):
    """A request, with all that was looked up for it."""

    position: int
    request: ParsedRequest
    group: str | None
    last: Record | None
    clock: float
    elapsed_s: float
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

    def __init__(
        self,
        history: KnownDevices,
        modes: Modes,
        acknowledgements: Acknowledgements,
        rollouts: Rollouts,
        excitations: Excitations,
        recorder: Recorder,
    ) -> None:
        self._history, self._modes, self._acknowledgements, self._rollouts = history, modes, acknowledgements, rollouts
        self._excitations = excitations
        self.logged, self.log_time = recorder.healthy, recorder.clock.now(history.now)
        self._faults = [UNSHARED] * (not history.shared) + [UNLOGGED] * (not self.logged)
        self._id_prefix, self._seq = ids.id_prefix(self.log_time) + recorder.writer, recorder.seq
        self._newer: dict[DeviceKey, Record] = {}
        self.records: list[Record] = []
        self.outcomes: list[Outcome] = []

    async def decide(self, requests: list[ParsedRequest]) -> list[Answer]:
        answers: list[Any] = [None] * len(requests)
        passes = memory.in_passes([request.key for request in requests])
        for number, positions in enumerate(passes, 1):
            if number % PASSES_AT_A_TIME == 0:
                await asyncio.sleep(0)  # one device's long history must not keep a stop waiting
            groups: defaultdict[tuple[ServedPlant, str | None], list[DecisionContext]] = defaultdict(list)
            for position in positions:
                context = self._look_up(position, request := requests[position])
                if request.retry_key and (last := context.last) and context.is_retry and context.is_served_by(last):
                    (answers[position],) = _answers([last], request.served)
                else:
                    groups[request.served, context.version].append(context)
            for (served, version), contexts in groups.items():
                records = self._decide_group(served, version, contexts)
                for context, answer in zip(contexts, _answers(records, served), strict=True):
                    answers[context.position] = answer
                self.records += (kept := [record for record in records if record.seq])
                if number < len(passes):
                    self._newer.update({(record.plant, record.device): record for record in kept})
        return answers

    def _look_up(self, position: int, request: ParsedRequest) -> DecisionContext:
        history, key, group = self._history, request.key, request.fields.get("group")
        clock = history.now if request.caller_time is None else request.caller_time
        version, shadow_version = self._rollouts.assign(request.served, key[1], group, clock)
        last = None if history.doubts and history.doubts.get(key) is Doubt.LOST else history.latest.get(key)
        if self._newer:
            last = self._newer.get(key, last)
        elapsed_s, setting = request.served.plant.period_s if last is None else clock - last.clock, self._modes.of(key)
        return DecisionContext(position, request, group, last, clock, elapsed_s, setting, version, shadow_version)

    def _decide_group(self, served: ServedPlant, version: str | None, contexts: list[DecisionContext]) -> list[Record]:
        """One call of the controller, for requests that share a plant and a version."""
        plant, controller, history = served.plant, self._rollouts.controller(served, version), self._history
        requests, lasts = [each.request for each in contexts], [each.last for each in contexts]
        keys, fields = [each.key for each in requests], [each.fields for each in requests]
        clocks, elapsed_s = [each.clock for each in contexts], [each.elapsed_s for each in contexts]
        settings = [each.setting for each in contexts]
        doubts = self._doubts(keys, fields) if history.doubts else {}
        if self._faults or doubts:
            aside = [self._faults or doubts.get(row) is Doubt.UNSURE for row in range(len(keys))]
            settings = [_without_policy(own) if must else own for own, must in zip(settings, aside, strict=True)]
        if served.other_scales:  # an action from under such a plant file means nothing now
            lasts = [None if last and last.plant_hash in served.other_scales else last for last in lasts]

        lost = [row for row, doubt in doubts.items() if doubt is Doubt.LOST]
        before, learned = memory.recall(controller, served.hash, lasts, lost)
        inputs, notes = to_inputs(plant, fields, clocks, elapsed_s, settings)
        steps: Sequence[ExcitationStep | None] = ()
        if served.name in self._excitations.by_plant:
            steps = [
                self._excitations.step(served, key[1], last, clock, self._faults + [NO_HISTORY] * (row in doubts))
                for row, (key, last, clock) in enumerate(zip(keys, lasts, clocks, strict=True))
            ]
            inputs.excitation = to_excitation(plant, steps)
        old_memory, alarms = memory.unpack(controller, before, learned), None
        if controller.alarms:
            known = [context.last or history.latest.get(context.request.key) for context in contexts]
            alarms = AlarmTracker(controller, self._acknowledgements, known, history.now)
            afresh = (row for row, last in enumerate(lasts) if last is None or last.plant_hash != served.hash)
            if alarms.recall(old_memory, afresh):
                before, _ = memory.pack(old_memory)
        decisions, new_memory = controller.decide(inputs, old_memory)
        after, learned_after = memory.pack(new_memory)

        reasons = decisions.reasons.lists()
        if decisions.excited:
            conclude(steps, plant.actions, decisions.excited, reasons)
        if version is None and self._rollouts.of(served.name).live:
            reasons = [[*own, HOLDOUT] for own in reasons]
        for row, noted in notes.items():
            reasons[row] += noted
        for row in doubts:
            reasons[row] += [NO_HISTORY] * (NO_HISTORY not in reasons[row])
        if self._faults:
            reasons = [own + self._faults for own in reasons]
        seqs = self._number(fields)
        self._note_outcomes(contexts, seqs, [each.get("reward") for each in fields], decisions, reasons)
        checkpoints, since_checkpoint = self._checkpoints(lasts, learned)
        records = Record.from_columns(
            id=[self._id_prefix + seq.to_bytes(6).hex() if seq else "" for seq in seqs],
            seq=seqs,
            time=repeat(history.now),
            plant=repeat(served.name),
            plant_hash=repeat(served.hash),
            device=map(itemgetter(1), keys),
            group=[each.group for each in contexts],
            version=repeat(controller.version),
            source=map(SOURCES.__getitem__, decisions.source.tolist()),
            reasons=reasons,
            anomaly=decisions.anomaly.tolist(),
            proposed=decisions.proposed.tolist(),
            action=map(dict, map(zip, repeat(plant.actions), decisions.action.tolist())),
            request=[each.body for each in requests],
            retry_key=[each.retry_key for each in requests],
            shadow_version=[each.shadow_version for each in contexts],
            mode=map(itemgetter(0), settings),
            manual=map(itemgetter(1), settings),
            clock=clocks,
            elapsed_s=elapsed_s,
            memory_before=before,
            memory_after=after,
            checkpoint=checkpoints,
            learned_after=learned_after,
            since_checkpoint=since_checkpoint,
            alarms=repeat(None),
            excitation=steps or repeat(None),
            last_fault=last_faults([each.last for each in contexts]),
        )
        if alarms:
            changed = decisions.alarms_changed
            alarms.record(records, [] if changed is None else changed.nonzero()[0].tolist(), new_memory)
        return records

    def _doubts(self, keys: Sequence[DeviceKey], fields: Sequence[ActRequest]) -> dict[int, Doubt]:
        """By row. `applied` makes up for any doubt but a lost memory, and so does a decision earlier in this batch."""
        return {
            row: doubt
            for row, key in enumerate(keys)
            if (doubt := self._history.doubts.get(key))
            and key not in self._newer
            and (doubt is Doubt.LOST or fields[row].get("applied") is None)
        }

    def _number(self, fields: Sequence[ActRequest]) -> list[int]:
        """A dry run gets 0."""
        seq = self._seq
        seqs = [0 if each.get("dry_run") else (seq := seq + 1) for each in fields]
        self._seq = seq
        return seqs

    def _checkpoints(
        self, lasts: Sequence[Record | None], learned: list[bytes]
    ) -> tuple[Sequence[bytes | None], Iterable[int]]:
        """The version's memory of each device where a checkpoint is due, and the count of decisions since the last.

        Replay finds the decisions in between by their ids, which it could not across a wrong date.
        """
        if not (self.logged and any(learned)):
            return learned, repeat(int(self.logged))  # an unlogged record may be lost, so the next is a checkpoint too
        earliest, latest = self._history.now - ids.MAX_LEAD_S, self._history.now + ids.MAX_LEAD_S
        counts = [
            last.since_checkpoint % CHECKPOINT_EVERY + 1 if own and last and earliest < last.time < latest else 1
            for last, own in zip(lasts, learned)  # noqa: B905
        ]
        return [own if count == 1 else None for count, own in zip(counts, learned)], counts  # noqa: B905

    def _note_outcomes(
        self,
        contexts: list[DecisionContext],
        seqs: list[int],
        rewards: list[Any],
        decisions: Decisions,
        reasons: list[list[str]],
    ) -> None:
        """What each request tells of its device's decision before. A retry has told that already, of another."""
        not_applied = decisions.reasons.any_of("not_applied").tolist()
        if decisions.reward is None and rewards.count(None) == len(rewards) and not any(not_applied):
            return
        defaults = repeat(math.nan) if decisions.reward is None else decisions.reward.tolist()
        rows = zip(contexts, seqs, rewards, defaults, not_applied, reasons)  # noqa: B905
        for context, seq, sent, default, was_not_applied, own in rows:
            reward: Any = default if sent is None else to_number(sent)
            if not seq or (context.request.retry_key and context.is_retry):
                continue
            if not math.isfinite(reward):
                reward = None
                if sent is not None:
                    own.append("invalid:reward")
            if reward is None and not was_not_applied:
                continue
            if context.last is None:
                own.append("ignored:reward")
            else:
                self.outcomes.append(Outcome(context.last.id, reward, was_not_applied or None, is_default=sent is None))


def _without_policy(setting: Setting) -> Setting:
    return FALLBACK if setting == AUTO else setting


def _answers(records: list[Record], served: ServedPlant) -> list[Answer]:
    valid_for_s = served.plant.validity_s
    return [
        Answer(each.id or None, each.action, each.source, each.version, each.reasons, each.anomaly, valid_for_s)
        for each in records
    ]
