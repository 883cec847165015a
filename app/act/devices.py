"""What the service remembers of each device: its latest record."""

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

    def remember(self, records: Iterable[Record]) -> None:
        latest = self.latest
        for record in records:
            key = record.plant, record.device
            record.request, record.checkpoint = b"", None  # on disk by now, and no part of the device's memory
            latest[key] = record
            latest.move_to_end(key)
            if len(latest) > self._limit:
                latest.popitem(last=False)
                self.forgotten += 1

    def by_plant(self) -> defaultdict[str, list[Record]]:
        """A large fleet takes a while to go through, so call this from another thread than the event loop's."""
        grouped = defaultdict(list)
        for record in list(dict.values(self.latest)):  # copied in one step, and quicker without the order
            grouped[record.plant].append(record)
        return grouped
