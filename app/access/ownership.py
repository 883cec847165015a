"""Which plant a decision belongs to. Runs in the database process."""

from collections.abc import Collection

from sqlalchemy import select

from bumpless.app.database.connection import transaction
from bumpless.app.database.schema import decisions
from bumpless.app.decisions.queries import plain_id


def not_of_plant(url: str, plant: str, ids: Collection[str]) -> list[str]:
    with transaction(url) as connection:
        in_partitions = decisions.c.id.between(min(ids), max(ids))
        rows = connection.execute(
            select(decisions.c.id, decisions.c.plant).where(in_partitions, decisions.c.id.in_(ids))
        )
        return sorted(set(ids) - {plain_id(row) for row in rows if row.plant == plant})
