"""One call of the controller: from questions that share a plant and a version, to their records."""

import msgspec

from bumpless.app.act.question import Question
from bumpless.app.decisions import memory
from bumpless.app.decisions.inputs import to_inputs
from bumpless.app.decisions.record import CHECKPOINT_EVERY, UNLOGGED, UNSHARED, Record
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.plants.modes import AUTO, FALLBACK, Setting
from bumpless.control.controller import Controller
from bumpless.control.types import SOURCES


class Case(msgspec.Struct, gc=False):
    """A question, with all that was looked up for it."""

    position: int
    question: Question
    group: str | None
    last: Record | None
    clock: float
    setting: Setting
    version: str | None
    shadow_version: str | None

    def repeats(self, last: Record) -> bool:
        """Whether this is a retry that the last answer still serves."""
        served = self.question.served
        setting = (
            _without_policy(self.setting) if UNLOGGED in last.reasons or UNSHARED in last.reasons else self.setting
        )
        return (
            last.retry_key == self.question.retry_key
            and abs(self.clock - last.clock) < served.plant.validity_s
            and (last.plant_hash, last.version, last.mode, last.manual) == (served.hash, self.version, *setting)
        )


def _without_policy(setting: Setting) -> Setting:
    return FALLBACK if setting == AUTO else setting


def decide_cases(
    cases: list[Case], served: ServedPlant, controller: Controller, now: float, faults: tuple[str, ...]
) -> tuple[list[Record], list[bool]]:
    """The records, not yet numbered, and which devices had not followed their last action.

    `faults` are the service's own. With any, the policy stands aside.
    """
    logged = UNLOGGED not in faults
    plant, version, names = served.plant, controller.version, served.plant.actions
    before, learned = memory.recall(controller, served.hash, [case.last for case in cases])
    elapsed_s = [plant.period_s if case.last is None else case.clock - case.last.clock for case in cases]
    settings = [_without_policy(case.setting) if faults else case.setting for case in cases]
    requests, clocks = [case.question.request for case in cases], [case.clock for case in cases]

    inputs, notes = to_inputs(plant, requests, clocks, elapsed_s, settings)
    decisions, new_memory = controller.decide(inputs, memory.unpack(controller, before, learned))

    after, learned_after = memory.pack(new_memory)
    sources, anomalies = decisions.source.tolist(), decisions.anomaly.tolist()
    proposed, actions, reasons = decisions.proposed.tolist(), decisions.action.tolist(), decisions.reasons.lists()
    for row, noted in notes.items():
        reasons[row] += noted
    records = []
    for row, case in enumerate(cases):
        question, last = case.question, case.last
        age = last.since_checkpoint % CHECKPOINT_EVERY if last is not None and learned[row] and logged else 0
        if faults:
            reasons[row] += faults
        # By position: naming them would cost as much as the rest of this loop.
        record = Record(
            "",
            0,
            now,
            served.name,
            served.hash,
            question.key[1],
            case.group,
            version,
            SOURCES[sources[row]],
            reasons[row],
            anomalies[row],
            proposed[row],
            dict(zip(names, actions[row])),  # noqa: B905
            question.body,
            question.retry_key,
            case.shadow_version,
            settings[row].mode,
            settings[row].action,
            case.clock,
            elapsed_s[row],
            before[row],
            after[row],
            None if age else learned[row],
            learned_after[row],
            age + 1 if logged else 0,  # an unlogged record may be lost, so the next one is a checkpoint too
        )
        records.append(record)
    return records, decisions.reasons.any_of("not_applied").tolist()
