"""Each device's latest excitation: starting it, its signal for each decision, and its end.

A decision that ends one says so in its record, and the device's records repeat that until the deadline. So the signal
stays off on a replica whose journal has yet to hear of the end, and after a kill.
"""

import time
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace
from pydantic import BaseModel, Field

from bumpless.app.decisions.record import DeviceKey, ExcitationStep, Record
from bumpless.app.journal.journal import Event, Journal
from bumpless.app.plants.catalog import Catalog, ServedPlant
from bumpless.control.excitation import FAULTS, level
from bumpless.control.types import Excited

KIND, WHO = "excitation", "auto"
CAUSES = *FAULTS, "alarm", "local", "mode", "no_history", "interlock"
FEWEST_HOLDS = 50  # below which nothing is called enough


class ExcitationPlan(msgspec.Struct, frozen=True):
    size: dict[str, float]
    max_error: dict[str, float]
    seed: int
    hold_s: float
    start: float  # this and `until` are by the clock that the device's decisions go by
    until: float
    own_clock: bool  # which is the caller's, and may run at any speed
    plant_hash: str

    def slot(self, clock: float) -> int:
        return int((clock - self.start) // self.hold_s)


class ExcitationRun(msgspec.Struct, frozen=True):
    id: int  # that of the event which started it
    plant: str
    device: str
    who: str
    plan: ExcitationPlan
    ended: str | None = None  # why
    ended_id: int | None = None
    enough: bool = False


class Excitations:
    def __init__(self, journal: Journal, catalog: Catalog, latest: Mapping[DeviceKey, Record]) -> None:
        self._journal, self._catalog, self._latest = journal, catalog, latest
        self.by_plant: dict[str, dict[str, ExcitationRun]] = {}
        self._mode_set: dict[tuple[str, str | None], int] = {}  # the id of the latest event, by plant and device
        journal.follow(KIND, self._apply)
        journal.follow("mode", self._note_mode)

    @property
    def running(self) -> list[ExcitationRun]:
        return [run for runs in self.by_plant.values() for run in runs.values() if run.ended is None]

    # For each decision

    def step(
        self, served: ServedPlant, device: str, last: Record | None, clock: float, faults: Sequence[str]
    ) -> ExcitationStep | None:
        """What goes into a device's next decision. `faults` are the service's own."""
        run, before = self.by_plant[served.name].get(device), last.excitation if last else None
        left_in = before.added if before else {}
        if run is None or (run.ended and not left_in and clock >= run.plan.until):
            return None
        plan, step = run.plan, ExcitationStep(run.id, last=left_in)
        if ended := run.ended or self._why_over(run, served, last, clock):
            step.ended = ended
        elif last is None or faults:
            step.ended = _because(faults or ["no_history"])
        elif clock < last.clock - served.plant.period_s:
            step.ended = "the clock went back"
        else:
            step.signal = {name: size * level(plan.seed, name, plan.slot(clock)) for name, size in plan.size.items()}
            step.max_error, step.was_waiting = plan.max_error, bool(before and before.waiting)
        return step

    def _why_over(
        self, run: ExcitationRun, served: ServedPlant | None, last: Record | None, clock: float | None
    ) -> str | None:
        if last and last.excitation and last.excitation.run == run.id and last.excitation.ended:
            return last.excitation.ended
        if any(self._mode_set.get((run.plant, device), 0) > run.id for device in (None, run.device)):
            return "the mode was changed"
        if served is None or served.hash != run.plan.plant_hash:
            return "the plant file was changed"
        return "it reached its deadline" if clock is not None and clock >= run.plan.until else None

    # Changes

    async def start(self, plant: str, device: str, plan: ExcitationPlan, who: str, why: str | None) -> bool:
        return await self._journal.record(KIND, plant, device, "start", who, why, plan)

    async def end(self, run: ExcitationRun, who: str, why: str) -> bool:
        return await self._journal.record(KIND, run.plant, run.device, "end", who, why, {"run": run.id})

    async def note_enough(self, run: ExcitationRun, why: str) -> None:
        await self._journal.record(KIND, run.plant, run.device, "enough", WHO, why, {"run": run.id})

    async def record_ends(self) -> None:
        """Of those that are over by themselves."""
        while over := next(filter(None, map(self._over, self.running)), None):
            await self.end(over[0], WHO, over[1])

    def _over(self, run: ExcitationRun) -> tuple[ExcitationRun, str] | None:
        served, last = self._catalog.served.get(run.plant), self._latest.get((run.plant, run.device))
        why = self._why_over(run, served, last, None if run.plan.own_clock else time.time())
        return (run, why) if why else None

    def _apply(self, event: Event) -> None:
        assert event.plant is not None
        runs, device = self.by_plant.setdefault(event.plant, {}), event.subject
        if event.action == "start":
            runs[device] = ExcitationRun(
                event.id, event.plant, device, event.who, msgspec.convert(event.state, ExcitationPlan)
            )
        elif (run := runs.get(device)) and run.id == event.state["run"]:
            if event.action == "enough":
                runs[device] = replace(run, enough=True)
            elif run.ended is None:
                runs[device] = replace(run, ended=event.why, ended_id=event.id)

    def _note_mode(self, event: Event) -> None:
        assert event.plant is not None
        self._mode_set[event.plant, event.state["device"]] = event.id


def conclude(
    steps: Sequence[ExcitationStep | None], actions: Sequence[str], excited: Excited, reasons: list[list[str]]
) -> None:
    """Notes in each step what its decision made of it."""
    for row, step in enumerate(steps):
        if step:
            step.added = {name: each for name, each in zip(actions, excited.added[row].tolist(), strict=True) if each}
            step.waiting = bool(excited.waiting[row])
            if excited.ended[row]:
                step.ended = _because([each for each in reasons[row] if each.partition(":")[0] in CAUSES])


def _because(reasons: Sequence[str]) -> str:
    return "a decision gave the reason " + ", ".join(f"`{reason}`" for reason in reasons[:5])


class ExcitedResponse(BaseModel):
    """How far a signal moves for one unit of an action's test signal, with the controller working against it."""

    action: str
    signal: str
    after_s: float = Field(description="From the start of one hold to where the response is clearest.")
    gain: float
    low: float = Field(description="Of a 95% interval.")
    high: float


class Progress(BaseModel):
    decisions: int = Field(default=0, description="Those with the signal in them.")
    holds: int = 0
    responses: list[ExcitedResponse] = Field(default_factory=list, description="The clearest for each action.")
    enough: bool = Field(default=False, description="Each action's response is known to within a quarter.")
    summary: str = ""
