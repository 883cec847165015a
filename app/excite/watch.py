"""Looks at what each excitation has shown, and puts it on record once that is enough."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from bumpless.app.decisions.link import DatabaseLink
from bumpless.app.decisions.record import DeviceKey, Record
from bumpless.app.excite.excitations import FEWEST_HOLDS, ExcitationRun, Excitations, Progress
from bumpless.app.store import Store
from bumpless.app.workers.worker import WorkerModule
from bumpless.errors import UnavailableError

if TYPE_CHECKING:
    from bumpless.app.excite import progress
else:
    progress = WorkerModule("bumpless.app.excite.progress")

GROWTH = 1.1  # of an excitation between two looks
NOTICEABLE_GROWTH = 1.01


class Finding(NamedTuple):
    run: ExcitationRun
    slot: int
    progress: Progress


class ExcitationWatch:
    def __init__(
        self, excitations: Excitations, latest: Mapping[DeviceKey, Record], database: DatabaseLink, store: Store
    ) -> None:
        self._excitations, self._latest, self._database, self._store = excitations, latest, database, store
        self._due: dict[int, float] = {}  # by run: the hold at which to look again
        self._found: dict[DeviceKey, Finding] = {}

    async def shown(self, run: ExcitationRun) -> Progress:
        """An excitation can be shown with the database down."""
        try:
            return await self._measure(run)
        except UnavailableError as error:
            return Progress(enough=run.enough, summary=f"the log cannot be read now: {error}")

    async def look(self) -> None:
        for run in self._excitations.running:
            last = self._latest.get((run.plant, run.device))
            if last and not run.enough and (slot := run.plan.slot(last.clock)) >= self._due.get(run.id, FEWEST_HOLDS):
                with suppress(UnavailableError):  # shipping reports it
                    found, self._due[run.id] = await self._measure(run), slot * GROWTH
                    if found.enough:
                        await self._excitations.note_enough(run, found.summary)

    async def _measure(self, run: ExcitationRun) -> Progress:
        """A long one takes seconds to read, and is asked about every few. So a finding stands until more is known."""
        last, known = self._latest.get(key := (run.plant, run.device)), self._found.get(key)
        slot = run.plan.slot(last.clock) if last else 0
        if known and known.run == run and (run.ended or known.slot <= slot < int(known.slot * NOTICEABLE_GROWTH)):
            return known.progress
        is_whole = await self._database.own_shipped()
        await self._database.wait_for_shipping()
        found = await self._database.read(progress.measure, self._store, run)
        if is_whole:
            self._found[key] = Finding(run, slot, found)
        return found
