"""What is written for each decision. The spool holds these as MessagePack arrays: only ever add fields at the end."""

import hashlib
from collections.abc import Iterable
from operator import itemgetter
from sys import intern
from typing import Any, Self

import msgspec

CHECKPOINT_EVERY = 32  # decisions of one device
# Reasons for which the policy stands aside: the record is not on disk; Valkey could not hold the device.
UNLOGGED, UNSHARED = "unlogged", "unshared"
_NO_PROPOSAL: list[float] = []

DeviceKey = tuple[str, str]  # plant and device


class RaisedAlarm(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One alarm of one device, from when it was raised until it is both clear and acknowledged."""

    id: str  # that of the decision which raised it, and its place in the plant file
    name: str
    version: str | None  # that was acting
    raised: float
    changed: float  # the `time` of the record that last changed it
    revision: int = 0
    cleared: float | None = None
    acknowledged: int | None = None  # the id of the event

    @property
    def has_ended(self) -> bool:
        return self.cleared is not None and self.acknowledged is not None


class ExcitationStep(msgspec.Struct, omit_defaults=True, gc=False):
    """One decision's part in an excitation. Amounts are by name, and left out where there is none."""

    run: int
    signal: dict[str, float] = {}  # as drawn; empty once the run is over
    max_error: dict[str, float] = {}
    last: dict[str, float] = {}  # `added` and `waiting`, of the decision before
    was_waiting: bool = False
    added: dict[str, float] = {}
    waiting: bool = False
    ended: str | None = None  # why

    @property
    def takes_part(self) -> bool:
        """Otherwise it only repeats that the run is over."""
        return bool(self.signal or self.last)


class Fault(msgspec.Struct, array_like=True, frozen=True, gc=False):
    decision: str
    time: float
    reason: str


class Record(msgspec.Struct, array_like=True, gc=False):
    """A device's latest record is also its memory."""

    id: str
    seq: int
    time: float  # by the wall clock, which may step back; the id's does not
    plant: str
    plant_hash: str
    device: str
    group: str | None
    version: str | None
    source: str
    reasons: list[str]
    anomaly: float  # NaN if the state was not scored
    proposed: list[float]  # in the order of `action`; NaN if the policy made no proposal
    action: dict[str, float]
    request: bytes
    retry_key: int | None  # of a request that has a `request_id`
    shadow_version: str | None
    mode: str
    manual: dict[str, float] | None
    clock: float  # the time that the decision went by: the caller's, under --caller-clock
    elapsed_s: float
    memory_before: bytes
    memory_after: bytes
    checkpoint: bytes | None  # the version's memory before, now and then; empty when it starts afresh
    learned_after: bytes
    since_checkpoint: int
    alarms: list[RaisedAlarm] | None = None  # those that stand, and those that this decision ended
    excitation: ExcitationStep | None = None
    last_fault: Fault | None = None  # of the decisions before this one

    @classmethod
    def from_columns(cls, **columns: Iterable[Any]) -> list[Self]:
        """One for each row. Naming the fields of each in turn would cost several times as much."""
        return list(map(cls, *_in_order(columns)))

    def trim(self) -> None:
        """Drops what is no part of the device's memory."""
        self.request = self.memory_before = b""
        self.proposed, self.checkpoint = _NO_PROPOSAL, None

    def interned(self) -> Self:
        """Decoding gives each record its own copy of the names that all of them share."""
        self.plant, self.plant_hash = intern(self.plant), intern(self.plant_hash)
        self.source, self.mode = intern(self.source), intern(self.mode)
        self.version = self.version and intern(self.version)
        self.since_checkpoint = 0  # so that replay never depends on what another run has yet to ship
        self.trim()
        return self


class Outcome(msgspec.Struct, array_like=True, gc=False):
    """What became of a decision. None leaves what is known as it is."""

    id: str
    reward: float | None
    not_applied: bool | None = None
    arrival: int = 0  # nanoseconds, by the log's clock; the recorder sets it
    is_default: bool = False  # the reward is the plant file's, which gives way to any that a caller sends


class SpoolBatch(msgspec.Struct, array_like=True):
    """What one sync puts on disk."""

    writer: str
    records: list[Record] = []
    outcomes: list[Outcome] = []
    lost: tuple[int, int] | None = None  # first and last sequence number
    of_replica: bool = False
    log_time: float = 0.0  # by the log's clock, which the next start sets by it
    after_loss: bool = False  # answers that were sent before this batch died unlogged with their process


_in_order = itemgetter(*Record.__struct_fields__)
encode = msgspec.msgpack.Encoder().encode
decode_batch = msgspec.msgpack.Decoder(SpoolBatch).decode
decode_record = msgspec.msgpack.Decoder(Record).decode


def retry_key_of(request: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(request, digest_size=7).digest())
