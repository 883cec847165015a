"""Counts kept as decisions are made, cheaply. `metrics` turns them into Prometheus's form when asked."""

from collections import Counter
from itertools import chain, groupby
from operator import attrgetter

from prometheus_client import Histogram

from bumpless.app.decisions.record import Record

MAX_DISTINCT_REASONS = 10_000
LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5)

_labels, _plant, _reasons = attrgetter("plant", "version", "source"), attrgetter("plant"), attrgetter("reasons")


class Tally:
    def __init__(self) -> None:
        self.decisions: Counter[tuple[str, str | None, str]] = Counter()
        self._reasons: dict[str, Counter[str]] = {}
        self.shed = 0
        self.batch_seconds = Histogram(
            "bumpless_batch_seconds",
            "From a batch's first request to its answers, the sync included.",
            buckets=LATENCY_BUCKETS,
            registry=None,
        )

    def count(self, records: list[Record]) -> None:
        self.decisions.update(map(_labels, records))
        for plant, own in groupby(records, _plant):
            if plant not in self._reasons or len(self._reasons[plant]) > MAX_DISTINCT_REASONS:
                self._reasons[plant] = self.reason_codes(plant)
            self._reasons[plant].update(chain.from_iterable(map(_reasons, own)))

    def reason_codes(self, plant: str) -> Counter[str]:
        """Without the names, some of which are a caller's text."""
        codes: Counter[str] = Counter()
        for reason, count in self._reasons.get(plant, {}).items():
            codes[reason.partition(":")[0]] += count
        return codes
