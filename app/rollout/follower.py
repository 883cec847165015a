"""Keeps each stage's evidence in step with the log. Runs in the database process.

A look reads only what is new. After a restart the stage is read once more, a little at each look.
"""

import time
from pathlib import Path

import numpy as np

from bumpless.app.decisions.record import first_id_at
from bumpless.app.rollout import log
from bumpless.app.rollout.cells import means
from bumpless.app.rollout.evidence import Evidence
from bumpless.app.rollout.judge import judge
from bumpless.app.rollout.ledger import Baseline, Decision, Ledger, Outcome
from bumpless.app.rollout.shadow import Shadow
from bumpless.app.rollout.stage import Stage
from bumpless.app.times import moment
from bumpless.errors import UnavailableError
from bumpless.plant import Plant

READING_S = 1.0  # for each look, since shipping shares this process
BASELINE_BLOCKS = 20
BASELINE_SLICES = 200  # of the log, whichever plants they hold

_followers: dict[Stage, "Follower"] = {}


def look(url: str, stages: dict[Stage, Plant], scratch: Path) -> dict[Stage, tuple[Evidence, bool]]:
    """Each stage's evidence, and whether it takes in the whole log. Stages that are not named are forgotten."""
    for stage in _followers.keys() - stages.keys():
        _followers.pop(stage).close()
    found = {}
    for stage, plant in stages.items():
        if stage not in _followers:
            _followers[stage] = Follower(url, stage, plant, scratch)
        try:
            found[stage] = _followers[stage].look(READING_S / len(stages))
        except UnavailableError:
            raise  # a read failed, and changed nothing
        except Exception:
            _followers.pop(stage).close()  # its sums may be half made
            raise
    return found


class Follower:
    def __init__(self, url: str, stage: Stage, plant: Plant, scratch: Path) -> None:
        rollout = stage.rollout
        self._url, self._stage = url, stage
        self._arrival = log.latest_arrival(url)  # earlier outcomes are read with their decisions
        self._cursor = first_id_at(rollout.since + 0.001)  # the stage's first millisecond holds both stages' decisions
        self._ledger, self._left_out = Ledger(stage, scratch), 0
        self._shadow = Shadow(stage, plant) if rollout.in_shadow else None
        self._baseline, self._baseline_slices = Baseline(), 0
        self._baseline_cursor = None if rollout.in_shadow or stage.by_time else first_id_at(rollout.began)
        self._before = means(self._baseline.of([]))

    def look(self, reading_s: float) -> tuple[Evidence, bool]:
        deadline, behind = time.monotonic() + reading_s, True
        while behind and time.monotonic() < deadline:
            behind = self._read_baseline() if self._baseline_cursor else self._read_decisions() | self._read_outcomes()
        evidence = self._shadow.evidence(self._ledger) if self._shadow else self._judge()
        evidence.left_out, evidence.looked = self._left_out, moment(time.time())
        if behind:
            evidence.verdict = "hold"
            evidence.hold("the log is still being read")
        elif self._ledger.full:
            evidence.hold("this stage has more blocks than can be compared; a fleet this large is judged `by: device`")
        return evidence, not behind

    def close(self) -> None:
        self._ledger.close()

    def _judge(self) -> Evidence:
        new = [name for name, _ in self._ledger.units][len(self._before) :]
        self._before = np.concatenate([self._before, means(self._baseline.of(new))])
        return judge(self._stage, self._ledger.cells(), self._before)

    def _read_decisions(self) -> bool:
        stage, rollout = self._stage, self._stage.rollout
        rows, self._cursor, more = log.after(self._url, stage.plant, self._cursor, shadow=rollout.in_shadow)
        rows = [row for row in rows if row.plant_hash == stage.plant_hash]
        counted = [row for row in rows if row.mode == "auto"]
        if rollout.percent and rollout.devices:  # someone chose these, so they would bias the comparison
            counted = [row for row in counted if not rollout.names(row.device, row.device_group)]
        self._left_out += len(rows) - len(counted)
        self._ledger.add(self._decisions(counted))
        if self._shadow:
            for row in counted:
                if row.shadow and row.shadow["version"] == rollout.candidate:
                    self._shadow.add(row)
        return more

    def _read_outcomes(self) -> bool:
        outcomes, self._arrival, more = log.outcomes_from(self._url, self._arrival)
        self._ledger.revise(outcomes)
        return more

    def _read_baseline(self) -> bool:
        assert self._baseline_cursor is not None
        stage, baseline = self._stage, self._baseline
        rows, self._baseline_cursor = log.up_to(self._url, stage.plant, self._baseline_cursor)
        baseline.add(self._decisions([r for r in rows if r.mode == "auto" and r.version != stage.rollout.candidate]))
        self._baseline_slices += 1
        wanted = BASELINE_BLOCKS * stage.rules.block_length_s(stage.period_s) / stage.period_s * len(baseline.sums)
        if baseline.decisions > wanted or self._baseline_slices == BASELINE_SLICES:
            self._baseline_cursor = None
        return True

    def _decisions(self, rows: log.Rows) -> list[Decision]:
        live, candidate = self._stage.rollout.live, self._stage.rollout.candidate
        decisions = []
        for key, _, device, group, version, source, _, clock, reasons, reward, not_applied, *_ in rows:
            codes, acted = log.codes(reasons), source == "policy"
            # With no live version the control always falls back. Then only a policy's own faults count, against none.
            stood_aside = not acted if live else not codes.isdisjoint(log.OWN_FAULTS)
            flags = acted, stood_aside, not codes.isdisjoint(log.INTERVENTIONS)
            outcome = Outcome(log.raw_id(key), reward, not_applied)
            decisions.append(Decision(group or device, version == candidate, clock, flags, outcome))
        return decisions
