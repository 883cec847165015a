"""A data folder that comes from a backup or a copy cannot know what happened after that was made."""

from bumpless.app.journal.journal import Event, Journal
from bumpless.app.problems import Problems
from bumpless.errors import ConflictError

TOPIC = "restore"
ADVICE = (
    "Keys revoked since work again, and later stops, rollbacks and alarms are forgotten. "
    "Check `bumpless keys list` and `bumpless status`, then run `bumpless confirm-restore`"
)


class Restores:
    """Each is a problem, on every replica, until an admin has looked."""

    def __init__(self, journal: Journal, problems: Problems) -> None:
        self._journal, self._problems = journal, problems
        self.latest_s = 0.0  # by the log's clock; a device may have had answers between its last record and then
        self._unconfirmed: str | None = None
        journal.follow("restore", self._apply)

    async def note(self, what: str, who: str) -> bool:
        return await self._journal.record("restore", None, "data", "restore", who, what, {})

    async def confirm(self, who: str, why: str | None) -> bool:
        if self._unconfirmed is None:
            raise ConflictError("there is no restore to confirm")
        saved = await self._journal.record("restore", None, "data", "confirm", who, why, {})
        await self.show()
        return saved

    async def show(self) -> None:
        if self._unconfirmed is None:
            self._problems.clear(TOPIC)
        else:
            self._problems.report(TOPIC, f"{self._unconfirmed}. {ADVICE}")

    def _apply(self, event: Event) -> None:
        self._unconfirmed = event.why if event.action == "restore" else None
        if event.action == "restore":
            self.latest_s = event.id / 1e9
