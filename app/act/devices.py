"""What the service remembers of each device: its latest record."""

import time
from collections import OrderedDict, defaultdict
from collections.abc import Iterable

from bumpless.app.decisions.record import Record

DeviceKey = tuple[str, str]  # plant and device


class Devices:
    """Past the limit, the device longest unseen is forgotten. Its next answer then says `no_history`, unless the
    request's `applied` gives the rate limit something to count from."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.latest: OrderedDict[DeviceKey, Record] = OrderedDict()
        self.forgotten = 0
        self.counted: float | None = None  # in a replica, which hears late of most devices: when it last knew of all

    @property
    def as_of(self) -> float:
        """The time at which to judge whether a device is silent."""
        return time.time() if self.counted is None else self.counted

    def remember(self, records: Iterable[Record]) -> None:
        latest = self.latest
        for record in records:
            key = record.plant, record.device
            latest[key] = record
            latest.move_to_end(key)
            if len(latest) > self._limit:
                latest.popitem(last=False)
                self.forgotten += self.counted is None  # a replica loses only its copy

    def overhear(self, records: Iterable[Record]) -> None:
        """Takes in other replicas' records, where they are news and there is room."""
        for record in records:
            known = self.latest.get(key := (record.plant, record.device))
            if known.id < record.id if known else len(self.latest) < self._limit:
                self.latest[key] = record.interned()

    def by_plant(self) -> defaultdict[str, list[Record]]:
        """A large fleet takes a while to go through, so call this from another thread than the event loop's."""
        grouped = defaultdict(list)
        for record in list(dict.values(self.latest)):  # copied in one step, and quicker without the order
            grouped[record.plant].append(record)
        return grouped
