"""Keeps each stage's evidence in step with the log. Runs in a worker process.

A look reads only what is new, a slice at a time. After a restart the stage is read once more, a little at each look.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import ColumnElement, Select, Text, cast, func, select

from bumpless.app.database.connection import transaction
from bumpless.app.database.schema import decisions, outcomes
from bumpless.app.decisions.ids import first_id_at
from bumpless.app.decisions.queries import logged_inputs
from bumpless.app.rollout.evidence import ActionGap, Disagreement, Evidence, Measure, ShadowEvidence
from bumpless.app.rollout.judge import MEASURES, NO_DECISIONS, NO_REWARDS, arm, judge, too_brief
from bumpless.app.rollout.metrics import COLUMNS, REWARDED, Observation, OutcomeRow, StageMetrics, means, sums_by_unit
from bumpless.app.rollout.stages import STAGES, Rollout, Stage, place, too_few_units
from bumpless.app.times import moment
from bumpless.arrays import Floats
from bumpless.audit.words import bearing_on
from bumpless.control.screen import Screen
from bumpless.errors import UnavailableError
from bumpless.plant import Plant

READING_CPU_S, READING_S = 1.0, 5.0  # for each look, since queries share this process

_readers: dict[Stage, "EvidenceReader"] = {}

PRE_PERIOD_BLOCKS = 20  # for the average unit
PRE_PERIOD_SLICES = 200  # of the log, whichever plants they hold
PRE_PERIOD_UNITS = 250_000

MOST_CONDITIONS = 8

NOTICEABLE = 0.01  # of an action's range
LARGEST_SHOWN = 10

SLICE_ROWS, WIDE_SLICE_ROWS = 10_000, 2_000  # the second with actions and shadows, which take five times the memory
OWN_FAULTS = frozenset({"anomaly", "policy_error", "handover"})
# The plant is off, under a test signal or in a person's hands, or held by an alarm that another version raised.
NO_EVIDENCE = frozenset({"idle", "local", "excited", "inherited_handover"})
INTERVENTIONS = frozenset({"bound", "rate_limit", "interlock", "correction_limit"})

Rows = Sequence[Any]  # each begins with `_COLUMNS`

# As text, since decoding is most of the cost of reading, and the same reasons come again and again.
_COLUMNS = (
    cast(decisions.c.id, Text).label("id"),
    *decisions.c["device", "device_group", "version", "source", "mode", "clock"],
    cast(decisions.c.reasons, Text).label("reasons"),
    *outcomes.c["reward", "not_applied"],
)


def look(url: str, stages: dict[Stage, Plant], scratch: Path, until: float) -> dict[Stage, tuple[Evidence, bool]]:
    """Each stage's evidence, and whether it takes in the whole log. Stages that are not named are forgotten.

    What came after `until` is left for a later look.
    """
    for stage, plant in stages.items():
        if stage not in _readers:
            earlier = next((each for each in _readers.values() if each.stage.plant == stage.plant), None)
            _readers[stage] = EvidenceReader(url, stage, plant, scratch, earlier)
    for stage in _readers.keys() - stages.keys():
        _readers.pop(stage).close()
    found = {}
    for stage in stages:
        try:
            found[stage] = _readers[stage].look(1 / len(stages), until)
        except UnavailableError:
            raise  # a read failed, and changed nothing
        except Exception:
            _readers.pop(stage).close()  # its sums may be half made
            raise
    return found


class EvidenceReader:
    def __init__(self, url: str, stage: Stage, plant: Plant, scratch: Path, earlier: "EvidenceReader | None") -> None:
        rollout = stage.rollout
        self._url, self.stage = url, stage
        self._arrival = latest_arrival(url)  # earlier outcomes are read with their decisions
        self._cursor = first_id_at(stage.starts[0] + 0.001)  # a stage's first millisecond holds two stages' decisions
        self._conditions = Conditions(plant) if stage.by_time and plant.exogenous else None
        self._metrics, self._left_out = StageMetrics(stage, scratch), 0
        self._shadow = ShadowComparison(stage, plant) if rollout.in_shadow else None
        self._before = np.zeros((0, len(MEASURES)))
        self.pre_period: PrePeriod = PrePeriod(url, stage)
        if earlier and earlier.pre_period.key == self.pre_period.key:
            self.pre_period = earlier.pre_period

    def look(self, share: float, until: float) -> tuple[Evidence, bool]:
        """`share` is this stage's part of the time that a look may take."""
        cpu_deadline, deadline = time.thread_time() + share * READING_CPU_S, time.monotonic() + share * READING_S
        while behind := self.pre_period.read_more() or self._read_revisions() or self._read_decisions(until):
            if time.thread_time() > cpu_deadline or time.monotonic() > deadline:
                break
        evidence = self._shadow.evidence(self._metrics) if self._shadow else self._judge()
        evidence.left_out, evidence.looked = self._left_out, moment(time.time())
        if behind:
            evidence.verdict, evidence.lacking = "hold", []
            evidence.hold("the log is still being read")
        elif self._metrics.full:
            evidence.hold("this stage has more blocks than can be compared; a fleet this large is judged `by: device`")
        return evidence, not behind

    def close(self) -> None:
        self._metrics.close()

    def _judge(self) -> Evidence:
        new = [name for name, _ in self._metrics.units][len(self._before) :]
        self._before = np.concatenate([self._before, self.pre_period.of(new)])
        return judge(self.stage, self._metrics.block_sums(), self._before)

    def _read_revisions(self) -> bool:
        outcomes, self._arrival, more = revisions(self._url, self._arrival, self._cursor)
        self._metrics.revise(outcomes)
        return more

    def _read_decisions(self, until: float) -> bool:
        rollout = self.stage.rollout
        extra = ("action", "shadow", "request") if self._shadow else ("request",) if self._conditions else ()
        rows, self._cursor, more = after(self._url, self.stage.plant_hash, self._cursor, until, extra)
        counted = [row for row in rows if row.mode == "auto" and is_evidence(row.reasons)]
        if rollout.percent and rollout.devices:  # someone chose these, so they would bias the comparison
            counted = [row for row in counted if not rollout.names(row.device, row.device_group)]
        self._left_out += len(rows) - len(counted)
        conditions = self._conditions.of(counted) if self._conditions and counted else None
        self._metrics.add(to_observations(counted, rollout), conditions)
        if self._shadow:
            for row in counted:
                if row.shadow and row.shadow["version"] == rollout.candidate:
                    self._shadow.add(row)
        return more


class Conditions:
    """Each target and disturbance, and how far it has just moved. A measurement would carry the version's effect."""

    def __init__(self, plant: Plant) -> None:
        self._plant, self._screen = plant, Screen(plant)
        self._columns = [plant.signals.index(name) for name in plant.exogenous[:MOST_CONDITIONS]]
        self._latest: dict[str, Floats] = {}  # each device's last good readings

    def of(self, rows: Rows) -> Floats:
        levels = self._screen.measured(logged_inputs(self._plant, rows)).table[:, self._columns]
        moves = np.zeros_like(levels)
        for number, row in enumerate(rows):
            last = self._latest.get(row.device, levels[number])
            levels[number] = self._latest[row.device] = np.where(np.isnan(levels[number]), last, levels[number])
            moves[number] = np.abs(levels[number] - last)
        return np.hstack([levels, np.nan_to_num(moves)])


class PrePeriod:
    """How each unit fared before the candidate reached any device. All stages of a rollout share it."""

    def __init__(self, url: str, stage: Stage) -> None:
        self._url, self._stage = url, stage
        needed = not stage.rollout.in_shadow and not stage.by_time
        self._cursor = first_id_at(stage.rollout.began) if needed else None
        self.key = self._cursor, stage.rollout.live
        self._sums: dict[str, Floats] = {}
        self._decisions = self._slices = 0

    def read_more(self) -> bool:
        """Says whether there was more to read."""
        if self._cursor is None:
            return False
        stage = self._stage
        rows, self._cursor = up_to(self._url, stage.plant, self._cursor)
        active = [row for row in rows if is_evidence(row.reasons)]
        # An earlier trial of the same version fell on the same devices.
        decisions = [each for each in to_observations(active, stage.rollout) if not each.on_candidate]
        for name, sums in sums_by_unit(decisions).items():
            self._sums[name] = self._sums.get(name, 0) + sums
        self._decisions, self._slices = self._decisions + len(decisions), self._slices + 1
        wanted = PRE_PERIOD_BLOCKS * stage.rules.block_length_s(stage.period_s) / stage.period_s * len(self._sums)
        if self._decisions > wanted or self._slices == PRE_PERIOD_SLICES or len(self._sums) > PRE_PERIOD_UNITS:
            self._cursor = None
        return True

    def of(self, names: Sequence[str]) -> Floats:
        """Their `means`."""
        absent = np.zeros(COLUMNS)
        return means(np.array([self._sums.get(name, absent) for name in names]).reshape(-1, COLUMNS))


class ShadowComparison:
    """Shadow shows that a candidate runs on the plant's real states. It cannot show what its actions would earn."""

    def __init__(self, stage: Stage, plant: Plant) -> None:
        self._stage, self._plant = stage, plant
        self._ranges = {name: action.max - action.min for name, action in plant.action.items()}
        self._total, self._most = dict.fromkeys(plant.actions, 0.0), dict.fromkeys(plant.actions, 0.0)
        self._decisions = self._skipped = self._differing = self._acted = self._faults = self._live_faults = 0
        self._error: str | None = None
        self._largest: dict[str, tuple[float, Any]] = {}  # by device: the gap, and its row of the log
        self._least_shown = NOTICEABLE
        self._places: list[float] = []

    def add(self, row: Any) -> None:
        shadow: Mapping[str, Any] = row.shadow
        if "error" in shadow:
            self._skipped, self._error = self._skipped + 1, shadow["error"]
            return
        self._decisions += 1
        self._acted += shadow["source"] == "policy"
        self._faults += any_of(OWN_FAULTS, shadow["reasons"])
        self._live_faults += read_reasons(row.reasons)[0]
        widest = 0.0
        for name, sent in row.action.items():
            gap = abs(shadow["action"][name] - sent)
            self._total[name] += gap
            self._most[name] = max(self._most[name], gap)
            widest = max(widest, gap / self._ranges[name])
        self._differing += widest > NOTICEABLE
        if widest > self._least_shown and widest > self._largest.get(row.device, (0.0,))[0]:
            self._largest[row.device] = widest, row
            if len(self._largest) > LARGEST_SHOWN:
                self._least_shown, _ = self._largest.pop(min(self._largest, key=lambda name: self._largest[name][0]))

    def evidence(self, metrics: StageMetrics) -> Evidence:
        rollout, (units, _) = self._stage.rollout, metrics.block_sums().by_unit()
        count = max(self._decisions, 1)
        faults = Measure(name="fallback_rate", margin=self._stage.rules.margin.fallback_rate)
        if self._decisions:
            faults.candidate, faults.control = self._faults / count, self._live_faults / count
            faults.difference = faults.candidate - faults.control
            faults.verdict = "no_worse" if faults.difference < self._stage.rules.margin.fallback_rate else "open"
        largest = sorted(self._largest.values(), key=lambda entry: entry[0], reverse=True)
        evidence = Evidence(
            verdict="advance",
            summary=f"it ran on {self._decisions:,} decisions in shadow, and differed on {self._differing / count:.0%}",
            lacking=[],
            unit="device",
            candidate=arm(rollout.candidate, units[:0]),
            control=arm(rollout.live, units),
            measures=[faults],
            shadow=ShadowEvidence(
                decisions=self._decisions,
                skipped=self._skipped,
                error=self._error,
                differing=self._differing,
                actions={
                    name: ActionGap(mean=self._total[name] / count, largest=self._most[name]) for name in self._most
                },
                largest=[self._disagreement(row) for _, row in largest],
            ),
        )
        if not len(units):
            return evidence.hold(NO_DECISIONS)
        evidence.hold(*too_brief(self._stage, units), *self._doubts(faults), *self._too_few(metrics))
        return evidence if units[:, REWARDED].any() else evidence.hold(NO_REWARDS)

    def _doubts(self, faults: Measure) -> Iterator[str]:
        if self._skipped > self._decisions:
            yield f"the candidate was not run on {self._skipped:,} decisions, which is most of them ({self._error})"
        elif faults.verdict == "open":
            yield (
                f"the candidate would fail, or find the state anomalous, in {faults.candidate:.0%} of decisions, "
                f"against {faults.control:.0%} now; the margin is {faults.margin:.0%}"
            )
        elif self._acted < self._decisions / 2:
            yield f"the candidate's policy would make only {self._acted / self._decisions:.0%} of the decisions"

    def _too_few(self, metrics: StageMetrics) -> Iterator[str]:
        """No device is put on the candidate for a stage that could never roll it back."""
        if self._stage.rules.by == "device":
            candidate, new = self._stage.rollout.candidate or "", list(metrics.units)[len(self._places) :]
            self._places += [place(candidate, name) for name, _ in new]
            if reason := too_few_units(self._places, STAGES[0]):
                yield reason

    def _disagreement(self, row: Any) -> Disagreement:
        readings = zip(self._plant.state.items(), logged_inputs(self._plant, [row]).state[0].tolist(), strict=True)
        shadow = row.shadow["action"]
        gaps = {name: abs(shadow[name] - sent) / self._ranges[name] for name, sent in row.action.items()}
        return Disagreement(
            decision=raw_id(row.id).hex(),
            device=row.device,
            state={name: signal.shown(value) for (name, signal), value in readings},
            sent=row.action,
            shadow=shadow,
            leading=bearing_on(self._plant, gaps, [*row.reasons, *row.shadow["reasons"]], self._plant.signals),
        )


def raw_id(text: str) -> bytes:
    return bytes.fromhex(text.replace("-", ""))


def any_of(codes: frozenset[str], reasons: list[str]) -> bool:
    return any(reason.partition(":")[0] in codes for reason in reasons)


@lru_cache(maxsize=1024)
def read_reasons(stored: str) -> tuple[bool, bool]:
    """Whether the version was at fault, and whether the envelope intervened."""
    reasons = msgspec.json.decode(stored)
    return any_of(OWN_FAULTS, reasons), any_of(INTERVENTIONS, reasons)


@lru_cache(maxsize=1024)
def is_evidence(stored: str) -> bool:
    return not any_of(NO_EVIDENCE, msgspec.json.decode(stored))


def to_observations(rows: Rows, rollout: Rollout) -> list[Observation]:
    found, live, candidate = [], rollout.live, rollout.candidate
    for key, device, group, version, source, _, clock, reasons, reward, not_applied, *_ in rows:
        acted, (at_fault, intervened) = source == "policy", read_reasons(reasons)
        at_fault = at_fault or (version is not None and '"no_policy"' in reasons)  # it does not load, or fit
        # With no live version the control always falls back. Then only a policy's own faults count, against none.
        flags = acted, not acted if live else at_fault, intervened
        found.append(
            Observation(raw_id(key), reward, not_applied, group or device, version == candidate, clock, *flags)
        )
    return found


def after(url: str, plant_hash: str, cursor: str, until: float, extra: Sequence[str]) -> tuple[Rows, str, bool]:
    """The rows of one plant file in the next slice of the log, the cursor after them, and whether more follows."""
    ids = select(decisions.c.id).where(decisions.c.id > cursor, decisions.c.id < first_id_at(until))
    with transaction(url) as connection:
        full = connection.scalar(ids.order_by(decisions.c.id).offset(WIDE_SLICE_ROWS if extra else SLICE_ROWS).limit(1))
        end = full or connection.scalar(ids.order_by(decisions.c.id.desc()).limit(1)) or cursor
        query = _between(cursor, end, *(decisions.c[name] for name in extra)).where(
            decisions.c.plant_hash == plant_hash
        )
        return connection.execute(query).all(), end, full is not None


def up_to(url: str, plant: str, cursor: str) -> tuple[Rows, str | None]:
    """A plant's rows in auto mode, going back in time. The cursor is None at the start of the log."""
    ids = select(decisions.c.id).where(decisions.c.id <= cursor).order_by(decisions.c.id.desc())
    with transaction(url) as connection:
        start = connection.scalar(ids.offset(SLICE_ROWS).limit(1))
        query = _between(start or "0" * 32, cursor).where(decisions.c.plant == plant, decisions.c.mode == "auto")
        return connection.execute(query).all(), start


def latest_arrival(url: str) -> int:
    with transaction(url) as connection:
        return connection.scalar(select(func.max(outcomes.c.arrival))) or 0


def revisions(url: str, arrival: int, cursor: str) -> tuple[list[OutcomeRow], int, bool]:
    """What has become of the decisions up to a cursor since an arrival, where to go on from, and if more follows."""
    latest = latest_arrival(url)
    query = select(cast(outcomes.c.id, Text), *outcomes.c["reward", "not_applied", "arrival"])
    query = query.where(outcomes.c.arrival.between(arrival, latest), outcomes.c.id <= cursor)
    with transaction(url) as connection:
        rows = connection.execute(query.order_by(outcomes.c.arrival).limit(SLICE_ROWS)).all()
    found = [OutcomeRow(raw_id(key), reward, not_applied) for key, reward, not_applied, _ in rows]
    more = len(rows) == SLICE_ROWS
    return found, rows[-1].arrival if more else latest, more


def _between(start: str, end: str, *extra: ColumnElement[Any]) -> Select[Any]:
    # The outcomes' own range keeps Postgres from reading that whole table for a hash join.
    joined = (outcomes.c.id == decisions.c.id) & (outcomes.c.id > start) & (outcomes.c.id <= end)
    query = select(*_COLUMNS, *extra).select_from(decisions.outerjoin(outcomes, joined))
    return query.where(decisions.c.id > start, decisions.c.id <= end).order_by(decisions.c.id)
