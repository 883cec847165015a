"""What became of every row of the logs."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Account:
    rows: int = 0
    dropped: Counter[str] = field(default_factory=Counter)  # rows, by the reason
    notes: list[str] = field(default_factory=list)

    @property
    def used(self) -> int:
        return self.rows - self.dropped.total()

    def drop(self, count: int, reason: str) -> None:
        if count:
            self.dropped[reason] += int(count)

    def lines(self) -> list[str]:
        reasons = [f"  {count:,} dropped: {reason}" for reason, count in self.dropped.most_common()]
        return [f"{self.rows:,} rows read, {self.used:,} used.", *reasons, *self.notes]

    def report(self) -> dict[str, object]:
        return {"rows": self.rows, "used": self.used, "dropped": dict(self.dropped), "notes": self.notes}
