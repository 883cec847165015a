"""What it takes to do without a trusted wall clock, and to say what a restored database or a damaged spool lost."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("writers", sa.Column("known_seq", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("decisions", sa.Column("excitation", sa.JSON))
    op.add_column("spans", sa.Column("lead_ms", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("outcomes", sa.Column("reported", sa.BigInteger))
    op.create_table(
        "damaged_batches",
        sa.Column("writer", sa.Text, primary_key=True),
        sa.Column("after_seq", sa.BigInteger, primary_key=True, autoincrement=False),
    )
    op.create_table(
        "retention_clock",
        sa.Column("trusted_ms", sa.BigInteger, nullable=False),
        sa.Column("doubted_ms", sa.BigInteger, nullable=False),
        sa.Column("spared_before_ms", sa.BigInteger, nullable=False),
        sa.Column("spared_until_ms", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "replicas",
        sa.Column("writer", sa.Text, primary_key=True),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("seen", sa.DateTime(timezone=True), nullable=False),
    )
    bytewise = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "alarms",
        sa.Column("id", bytewise, primary_key=True),
        sa.Column("plant", sa.Text, nullable=False),
        sa.Column("device", bytewise, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("version", sa.Text),
        sa.Column("raised", sa.Double, nullable=False),
        sa.Column("changed", sa.Double, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("cleared", sa.Double),
        sa.Column("acknowledged", sa.BigInteger),
    )
    op.create_index("alarms_by_plant", "alarms", ["plant", "id"])
    op.create_index("alarms_by_device", "alarms", ["device", "id"])
