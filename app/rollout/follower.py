"""Keeps each stage's evidence in step with the log. Runs in the database process.

A look reads only what is new. After a restart the stage is read once more, a little at each look.
"""

import time
from pathlib import Path

import numpy as np

from bumpless.app.decisions.ids import first_id_at
from bumpless.app.rollout import log
from bumpless.app.rollout.baseline import Baseline
from bumpless.app.rollout.evidence import Evidence
from bumpless.app.rollout.judge import MEASURES, judge
from bumpless.app.rollout.ledger import Ledger
from bumpless.app.rollout.shadow import Shadow
from bumpless.app.rollout.stage import Stage
from bumpless.app.times import moment
from bumpless.errors import UnavailableError
from bumpless.plant import Plant

READING_CPU_S, READING_S = 1.0, 5.0  # for each look, since shipping shares this process

_followers: dict[Stage, "Follower"] = {}


def look(
    url: str, stages: dict[Stage, Plant], scratch: Path, until: float | None
) -> dict[Stage, tuple[Evidence, bool]]:
    """Each stage's evidence, and whether it takes in the whole log. Stages that are not named are forgotten.

    What came after `until` is left for a later look.
    """
    for stage, plant in stages.items():
        if stage not in _followers:
            earlier = next((each for each in _followers.values() if each.stage.plant == stage.plant), None)
            _followers[stage] = Follower(url, stage, plant, scratch, earlier, until)
    for stage in _followers.keys() - stages.keys():
        _followers.pop(stage).close()
    found = {}
    for stage in stages:
        try:
            found[stage] = _followers[stage].look(1 / len(stages), until)
        except UnavailableError:
            raise  # a read failed, and changed nothing
        except Exception:
            _followers.pop(stage).close()  # its sums may be half made
            raise
    return found


class Follower:
    def __init__(
        self, url: str, stage: Stage, plant: Plant, scratch: Path, earlier: "Follower | None", until: float | None
    ) -> None:
        rollout = stage.rollout
        self._url, self.stage = url, stage
        self._arrival = log.latest_arrival(url, until)  # earlier outcomes are read with their decisions
        self._cursor = first_id_at(rollout.since + 0.001)  # the stage's first millisecond holds both stages' decisions
        self._ledger, self._left_out = Ledger(stage, scratch), 0
        self._shadow = Shadow(stage, plant) if rollout.in_shadow else None
        self._before = np.zeros((0, len(MEASURES)))
        self.baseline: Baseline = Baseline(url, stage)
        if earlier and earlier.baseline.key == self.baseline.key:
            self.baseline = earlier.baseline

    def look(self, share: float, until: float | None) -> tuple[Evidence, bool]:
        """`share` is this stage's part of the time that a look may take."""
        cpu_deadline, deadline = time.thread_time() + share * READING_CPU_S, time.monotonic() + share * READING_S
        while behind := self.baseline.read_more() or self._read_revisions(until) or self._read_decisions(until):
            if time.thread_time() > cpu_deadline or time.monotonic() > deadline:
                break
        evidence = self._shadow.evidence(self._ledger) if self._shadow else self._judge()
        evidence.left_out, evidence.looked = self._left_out, moment(time.time())
        if behind:
            evidence.verdict, evidence.lacking = "hold", []
            evidence.hold("the log is still being read")
        elif self._ledger.full:
            evidence.hold("this stage has more blocks than can be compared; a fleet this large is judged `by: device`")
        return evidence, not behind

    def close(self) -> None:
        self._ledger.close()

    def _judge(self) -> Evidence:
        new = [name for name, _ in self._ledger.units][len(self._before) :]
        self._before = np.concatenate([self._before, self.baseline.of(new)])
        return judge(self.stage, self._ledger.cells(), self._before)

    def _read_revisions(self, until: float | None) -> bool:
        outcomes, self._arrival, more = log.revisions(self._url, self._arrival, self._cursor, until)
        self._ledger.revise(outcomes)
        return more

    def _read_decisions(self, until: float | None) -> bool:
        rollout = self.stage.rollout
        rows, self._cursor, more = log.after(
            self._url, self.stage.plant_hash, self._cursor, until, shadow=rollout.in_shadow
        )
        counted = [row for row in rows if row.mode == "auto"]
        if rollout.percent and rollout.devices:  # someone chose these, so they would bias the comparison
            counted = [row for row in counted if not rollout.names(row.device, row.device_group)]
        self._left_out += len(rows) - len(counted)
        self._ledger.add(log.to_decisions(counted, rollout))
        if self._shadow:
            for row in counted:
                if row.shadow and row.shadow["version"] == rollout.candidate:
                    self._shadow.add(row)
        return more
