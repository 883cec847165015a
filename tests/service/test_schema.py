from importlib.resources import files

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from bumpless.app.database.connection import engine_for, transaction, writing
from bumpless.app.database.migration import migrate
from bumpless.app.database.schema import metadata
from bumpless.errors import BumplessError
from bumpless.migrations import HEAD, VERSION_TABLE


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path, postgres):
    url = postgres.new_database() if request.param == "postgres" else f"sqlite:///{tmp_path}/log.db"
    yield url
    engine_for(url).dispose()


def test_the_migrations_give_the_schema(url):
    migrate(url)
    with transaction(url) as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []
    assert ScriptDirectory(str(files("bumpless.migrations"))).get_heads() == [HEAD]


def test_a_database_from_a_later_release_is_left_alone(url):
    migrate(url)
    with writing(url) as connection:
        connection.exec_driver_sql("UPDATE bumpless_version SET version_num = '9999'")
    with pytest.raises(BumplessError, match="from a later release"):
        migrate(url)


@pytest.mark.parametrize(
    "text",
    [
        "user:hunter2@host",
        "mysql://user:hunter2@127.0.0.1/db",
        "sqlite://",
        "postgresql://user:hunter2@127.0.0.1:port/db",
        "postgresql://user:hunter2@127.0.0.1/db?colour=red",
    ],
)
def test_an_unusable_url_is_refused_without_showing_its_password(text):
    with pytest.raises(BumplessError, match="the database URL") as refusal:
        migrate(text)
    assert "hunter2" not in str(refusal.value)
