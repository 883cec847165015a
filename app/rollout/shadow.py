"""Where a candidate in shadow differs from what was sent, and whether it may go on to act."""

from collections.abc import Iterator, Mapping
from typing import Any

from bumpless.app.decisions.logged import logged_inputs
from bumpless.app.rollout.cells import REWARDED
from bumpless.app.rollout.evidence import ActionGap, Disagreement, Evidence, Measure, ShadowEvidence
from bumpless.app.rollout.judge import NO_DECISIONS, NO_REWARDS, arm, too_brief
from bumpless.app.rollout.ledger import Ledger
from bumpless.app.rollout.log import OWN_FAULTS, any_of, raw_id, read_reasons
from bumpless.app.rollout.rollout import STAGES, place
from bumpless.app.rollout.stage import Stage, too_few_units
from bumpless.plant import Plant

NOTICEABLE = 0.01  # of an action's range
LARGEST_SHOWN = 10


class Shadow:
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

    def evidence(self, ledger: Ledger) -> Evidence:
        rollout, (units, _) = self._stage.rollout, ledger.cells().by_unit()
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
        evidence.hold(*too_brief(self._stage, units), *self._doubts(faults), *self._too_few(ledger))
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

    def _too_few(self, ledger: Ledger) -> Iterator[str]:
        """No device is put on the candidate for a stage that could never roll it back."""
        if self._stage.rules.by == "device":
            candidate, new = self._stage.rollout.candidate or "", list(ledger.units)[len(self._places) :]
            self._places += [place(candidate, name) for name, _ in new]
            if reason := too_few_units(self._places, STAGES[0]):
                yield reason

    def _disagreement(self, row: Any) -> Disagreement:
        readings = zip(self._plant.state.items(), logged_inputs(self._plant, [row]).state[0].tolist(), strict=True)
        return Disagreement(
            decision=raw_id(row.id).hex(),
            device=row.device,
            state={name: signal.shown(value) for (name, signal), value in readings},
            sent=row.action,
            shadow=row.shadow["action"],
        )
