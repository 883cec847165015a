"""Finds all that people should know of right now, and puts any amount of it into one short message of plain text.

It only reads, and does so on a thread.
"""

import re
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from bumpless.app.act.devices import Devices
from bumpless.app.alarms import views
from bumpless.app.alarms.tracking import Acknowledgements
from bumpless.app.decisions.record import DeviceKey, Record
from bumpless.app.journal.journal import Event, Journal
from bumpless.app.plants.catalog import Catalog
from bumpless.errors import listed
from bumpless.plant import Plant

ITEMS_NAMED, LONGEST_ITEM = 8, 400
FULL_WIDTH = 0xFEE0  # from an ASCII sign to its wide twin, which reads the same and means nothing to any program

# What some chat or mail program takes for markup, a mention, an emoji or a link.
_ACTIVE = re.compile(r"[<>@&*~#|\\\[\]{}$^!]|(?<![^\W_])_|_(?![^\W_])|:(?=[^\s\d])|(?<=www)\.", re.IGNORECASE)

HANDOVER_PERIODS = 15
STALE_NEWS_S = 86_400  # a device that has been silent for longer has been taken out
# In intervals between messages:
PROBLEM_LASTS, CLEARED_ALARM_LASTS = 1 / 6, 20

AS_MEANT = frozenset({"idle", "local"})  # reasons for which no policy is expected to act
CONSEQUENCES = {"notify": "", "fallback": " (the fallback takes over)", "safe": " (the safe action takes over)"}

Troubles = Mapping[tuple[str | None, str], str]  # by plant, if it is one's, and topic


class Topic(NamedTuple):
    plant: str | None  # None for the service itself
    what: str


class Notice(NamedTuple):
    key: Hashable  # the same for as long as it is the same news
    topic: Topic
    item: str
    since: float  # by the wall clock


def inert(text: str) -> str:
    """Callers name devices and people give reasons. Wherever a message is shown, their words stay words on one line."""
    shortened = text if len(text) <= LONGEST_ITEM else text[:LONGEST_ITEM] + "..."
    printable = "".join(sign if sign.isprintable() else " " for sign in shortened.replace("`", "'"))
    return _ACTIVE.sub(lambda found: chr(ord(found[0]) + FULL_WIDTH), printable)


def message_lines(notices: Iterable[Notice]) -> list[str]:
    """One for each topic."""
    items = defaultdict(list)
    for notice in notices:
        items[notice.topic].append(notice.item)
    return [
        f"{inert(plant or 'The service')}: {inert(what)}: {listed(_named(own), ITEMS_NAMED)}"
        for (plant, what), own in items.items()
    ]


def message_title(notices: Iterable[Notice]) -> str:
    """It becomes a mail's header, so it holds only plants' names, which are plain."""
    return f"Bumpless: {listed(dict.fromkeys(inert(each.topic.plant or 'the service') for each in notices), 3)}"


def _named(items: list[str]) -> list[str]:
    return [*map(inert, items[:ITEMS_NAMED]), *items[ITEMS_NAMED:]]  # the rest are only counted


class Watch:
    def __init__(
        self,
        catalog: Catalog,
        devices: Devices,
        acknowledgements: Acknowledgements,
        journal: Journal,
        interval_s: float,
    ) -> None:
        self._catalog, self.devices, self._acknowledgements = catalog, devices, acknowledgements
        self._interval_s, self._started = interval_s, time.monotonic()
        self._rollbacks: dict[int, Event] = {}
        self._handovers: dict[DeviceKey, tuple[float, float | None]] = {}  # the clock at its start; when it had lasted
        self._problems: dict[tuple[str | None, str], float] = {}  # since when
        journal.follow("rollout", self._note_rollback)

    def notices(self, problems: Troubles) -> list[Notice]:
        now, as_of, records = time.time(), self.devices.as_of, self.devices.by_plant()
        plants = [served.plant for served in list(self._catalog.served.values())]
        handovers, self._handovers = self._handovers, {}
        found = [notice for plant in plants for notice in self._alarms(plant, records[plant.plant], now)]
        found += (*self._recent_rollbacks(now), *self._lasting_problems(problems, now))
        for plant in plants:
            heard = [record for record in records[plant.plant] if record.time >= as_of - plant.validity_s]
            found += self._lasting_handovers(plant, heard, handovers, now)
            if len(heard) < len(records[plant.plant]):
                found += self._silences(plant, records[plant.plant], as_of)
        return found

    def _alarms(self, plant: Plant, records: list[Record], now: float) -> Iterator[Notice]:
        topics = {rule.name: Topic(plant.plant, f"alarm {rule.name}{CONSEQUENCES[rule.then]}") for rule in plant.alarms}
        earliest = now - CLEARED_ALARM_LASTS * self._interval_s
        for device, alarm in views.standing(plant, records, self._acknowledgements):
            if alarm.acknowledged is None and (alarm.cleared is None or alarm.cleared > earliest):
                yield Notice(alarm.id, topics[alarm.name], device, alarm.changed)

    def _recent_rollbacks(self, now: float) -> Iterator[Notice]:
        for event in list(self._rollbacks.values()):
            if event.time > now - STALE_NEWS_S:
                item = f"{event.subject}, by {event.who}" + (f" ({event.why})" if event.why else "")
                yield Notice(event.id, Topic(event.plant, "rolled back"), item, event.time)

    def _lasting_problems(self, problems: Troubles, now: float) -> Iterator[Notice]:
        self._problems = {key: min(self._problems.get(key, now), now) for key in problems}
        for (plant, topic), since in self._problems.items():
            if (due := since + PROBLEM_LASTS * self._interval_s) <= now:
                yield Notice(("problem", plant, topic), Topic(plant, f"problem, {topic}"), problems[plant, topic], due)

    def _lasting_handovers(
        self, plant: Plant, records: list[Record], before: Mapping[DeviceKey, tuple[float, float | None]], now: float
    ) -> Iterator[Notice]:
        lasts_s = max(HANDOVER_PERIODS * plant.period_s, self._interval_s)
        topic = Topic(plant.plant, f"the policy has stood aside for over {_duration(lasts_s)}")
        for record in records:
            is_meant_to_act = record.source != "policy" and record.version and record.mode == "auto"
            if is_meant_to_act and AS_MEANT.isdisjoint(record.reasons):
                began, due = before.get(key := (record.plant, record.device), (record.clock, None))
                due = due or (now if record.clock - began >= lasts_s else None)
                self._handovers[key] = min(began, record.clock), due
                if due:
                    yield Notice(("handover", *key), topic, f"{record.device} ({_why(record)})", due)

    def _silences(self, plant: Plant, records: list[Record], as_of: float) -> Iterator[Notice]:
        lasts_s = plant.validity_s + self._interval_s
        if time.monotonic() - self._started < lasts_s:  # the silence may have been the service's own
            return
        topic = Topic(plant.plant, f"silent for over {_duration(lasts_s)}")
        for record in records:
            if as_of - STALE_NEWS_S < (due := record.time + lasts_s) <= as_of:
                yield Notice(("silent", record.plant, record.device), topic, record.device, due)

    def _note_rollback(self, event: Event) -> None:
        if event.action == "rollback" and event.time > time.time() - STALE_NEWS_S:
            self._rollbacks[event.id] = event


def _why(record: Record) -> str:
    return listed((reason.replace(":", " ", 1) for reason in record.reasons), 3)


def _duration(seconds: float) -> str:
    return f"{seconds // 60:.0f} min" if seconds >= 120 else f"{seconds:.3g} s"
