"""Which plant a decision belongs to. Runs in the database process."""

from collections.abc import Collection

from bumpless.app.database.connection import transaction
from bumpless.app.decisions.queries import plain_id, rows_of


def not_of_plant(url: str, plant: str, ids: Collection[str]) -> list[str]:
    with transaction(url) as connection:
        own = {plain_id(row) for row in rows_of(connection, sorted(set(ids))) if row.plant == plant}
    return sorted(set(ids) - own)
