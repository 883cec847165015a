"""The tables, for SQLite and Postgres alike. Each change here needs a migration."""

from sqlalchemy import (
    CHAR,
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    Index,
    LargeBinary,
    MetaData,
    Table,
    Text,
    Uuid,
)

metadata = MetaData()
Id = Uuid(as_uuid=False).with_variant(CHAR(32), "sqlite")  # or each that is read would be parsed, to be given dashes
Time = DateTime(timezone=True)
Json = JSON(none_as_null=True)
Bytewise = Text().with_variant(Text(collation="C"), "postgresql")  # a language's order makes an index slow to fill

decisions = Table(
    "decisions",
    metadata,
    Column("id", Id, primary_key=True),
    Column("writer", Text, nullable=False),
    Column("seq", BigInteger, nullable=False),
    Column("time", Time, nullable=False),
    Column("plant", Text, nullable=False),
    Column("plant_hash", Text, nullable=False),
    Column("device", Bytewise, nullable=False),
    Column("device_group", Text),
    Column("version", Text),
    Column("source", Text, nullable=False),
    Column("reasons", Json, nullable=False),
    Column("anomaly", Double),
    Column("proposed", Json),
    Column("action", Json, nullable=False),
    Column("request", Text, nullable=False),  # text, since a request may hold NaN, which JSON columns refuse
    Column("shadow", Json),
    # The rest is what replay needs.
    Column("mode", Text, nullable=False),
    Column("manual", Json),
    Column("clock", Double, nullable=False),
    Column("elapsed_s", Double, nullable=False),
    Column("memory", LargeBinary, nullable=False),
    Column("checkpoint", LargeBinary),
    Column("memory_after", LargeBinary),  # filled by replicas, which go by it while their shared memory is down
    Column("kind", BigInteger, nullable=False),  # a hash of plant, version and source, so that one index serves all
    Column("excitation", Json),
    Index("decisions_by_kind", "kind", "id"),
    Index("decisions_by_device", "device", "kind", "id"),
    postgresql_partition_by="RANGE (id)",
)

partitions = Table(
    "partitions",
    metadata,
    Column("first_day", BigInteger, primary_key=True, autoincrement=False),
    Column("end_day", BigInteger, nullable=False),  # the first one past it
)

# The log's table of contents: what each writer stored of each kind in each partition. Times are as in ids.
spans = Table(
    "spans",
    metadata,
    Column("first_day", BigInteger, primary_key=True, autoincrement=False),  # of the partition; 0 on SQLite
    Column("kind", BigInteger, primary_key=True, autoincrement=False),
    Column("writer", Text, primary_key=True),
    Column("plant", Text, nullable=False),
    Column("version", Text),
    Column("source", Text, nullable=False),
    Column("first_ms", BigInteger, nullable=False),
    Column("last_ms", BigInteger, nullable=False),
    Column("last_seq", BigInteger, nullable=False),
    Column("lead_ms", BigInteger, nullable=False, server_default="0"),  # the most that an id is ahead of its `time`
)

# No foreign key: an outcome may arrive before its decision has shipped.
outcomes = Table(
    "outcomes",
    metadata,
    Column("id", Id, primary_key=True),
    Column("reward", Double),
    Column("not_applied", Boolean),
    Column(
        "arrival", BigInteger
    ),  # numbers its latest change in commit order: a rollout's judge reads what is new by it
    Column("reported", BigInteger),  # nanoseconds by the log's clock, which orders the reports to different replicas
    Index("outcomes_by_arrival", "arrival"),
)

# Each as it last stood: see `RaisedAlarm`. Times are seconds since 1970.
alarms = Table(
    "alarms",
    metadata,
    Column("id", Bytewise, primary_key=True),
    Column("plant", Text, nullable=False),
    Column("device", Bytewise, nullable=False),
    Column("name", Text, nullable=False),
    Column("version", Text),
    Column("raised", Double, nullable=False),
    Column("changed", Double, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("cleared", Double),
    Column("acknowledged", BigInteger),  # the id of the event
    Index("alarms_by_plant", "plant", "id"),
    Index("alarms_by_device", "device", "id"),
)

writers = Table(
    "writers",
    metadata,
    Column("writer", Text, primary_key=True),
    Column("position", BigInteger, nullable=False),  # of the last batch shipped
    Column("last_seq", BigInteger, nullable=False),
    Column("expired_seq", BigInteger, nullable=False),  # the last one that retention removed
    Column("unshared", BigInteger, nullable=False, server_default="0"),  # only 0.1.0 counted these
    Column("known_seq", BigInteger, nullable=False, server_default="0"),  # once stored, says its data folder
)

gaps = Table(
    "gaps",
    metadata,
    Column("writer", Text, primary_key=True),
    Column("first_seq", BigInteger, primary_key=True, autoincrement=False),
    Column("last_seq", BigInteger, nullable=False),
)

# Batches of the spool that could not be read. What they held can be told only from the numbers around them.
damaged_batches = Table(
    "damaged_batches",
    metadata,
    Column("writer", Text, primary_key=True),
    Column("after_seq", BigInteger, primary_key=True, autoincrement=False),
)

# One row: see `RetentionClock`.
retention_clock = Table(
    "retention_clock",
    metadata,
    Column("trusted_ms", BigInteger, nullable=False),
    Column("doubted_ms", BigInteger, nullable=False),
    Column("spared_before_ms", BigInteger, nullable=False),
    Column("spared_until_ms", BigInteger, nullable=False),
)

replicas = Table(
    "replicas",
    metadata,
    Column("writer", Text, primary_key=True),
    Column("status", Text, nullable=False),
    Column("seen", Time, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("time", Time, nullable=False),
    Column("kind", Text, nullable=False),
    Column("plant", Text),
    Column("subject", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("who", Text, nullable=False),
    Column("why", Text),
    Column("state", Json, nullable=False),
)

files = Table(
    "files",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)
