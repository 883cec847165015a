"""The decision log, and the copy of the journal."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "decisions",
        sa.Column("id", sa.Uuid, primary_key=True),
        sa.Column("writer", sa.Text, nullable=False),
        sa.Column("seq", sa.BigInteger, nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("plant", sa.Text, nullable=False),
        sa.Column("plant_hash", sa.Text, nullable=False),
        sa.Column("device", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("device_group", sa.Text),
        sa.Column("version", sa.Text),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("reasons", sa.JSON, nullable=False),
        sa.Column("anomaly", sa.Double),
        sa.Column("proposed", sa.JSON),
        sa.Column("action", sa.JSON, nullable=False),
        sa.Column("request", sa.Text, nullable=False),
        sa.Column("shadow", sa.JSON),
        sa.Column("mode", sa.Text, nullable=False),
        sa.Column("manual", sa.JSON),
        sa.Column("clock", sa.Double, nullable=False),
        sa.Column("elapsed_s", sa.Double, nullable=False),
        sa.Column("memory", sa.LargeBinary, nullable=False),
        sa.Column("checkpoint", sa.LargeBinary),
        sa.Column("memory_after", sa.LargeBinary),
        sa.Column("kind", sa.BigInteger, nullable=False),
        postgresql_partition_by="RANGE (id)",
    )
    op.create_index("decisions_by_kind", "decisions", ["kind", "id"])
    op.create_index("decisions_by_device", "decisions", ["device", "kind", "id"])
    op.create_table(
        "partitions",
        sa.Column("first_day", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("end_day", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "spans",
        sa.Column("first_day", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("kind", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("writer", sa.Text, primary_key=True),
        sa.Column("plant", sa.Text, nullable=False),
        sa.Column("version", sa.Text),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("first_ms", sa.BigInteger, nullable=False),
        sa.Column("last_ms", sa.BigInteger, nullable=False),
        sa.Column("last_seq", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "outcomes",
        sa.Column("id", sa.Uuid, primary_key=True),
        sa.Column("reward", sa.Double),
        sa.Column("not_applied", sa.Boolean),
        sa.Column("arrival", sa.BigInteger),
    )
    op.create_index("outcomes_by_arrival", "outcomes", ["arrival"])
    op.create_table(
        "writers",
        sa.Column("writer", sa.Text, primary_key=True),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("last_seq", sa.BigInteger, nullable=False),
        sa.Column("expired_seq", sa.BigInteger, nullable=False),
        sa.Column("unshared", sa.BigInteger, nullable=False, server_default="0"),
    )
    op.create_table(
        "gaps",
        sa.Column("writer", sa.Text, primary_key=True),
        sa.Column("first_seq", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("last_seq", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "events",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("plant", sa.Text),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("who", sa.Text, nullable=False),
        sa.Column("why", sa.Text),
        sa.Column("state", sa.JSON, nullable=False),
    )
    op.create_table(
        "files",
        sa.Column("hash", sa.Text, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
