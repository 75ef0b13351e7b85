import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from stackqual.domain.errors import StackqualError
from stackqual.resources import resource
from stackqual.store.database import SCHEMA, Database
from stackqual.store.tables import Base
from stackqual.store.tables.access import TokenRow


def test_the_migrations_give_the_models_schema(tmp_path):
    with closing(Database(tmp_path / "db")) as database, database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
    assert ScriptDirectory(resource("migrations")).get_current_head() == SCHEMA


def test_a_newer_schema_is_refused(tmp_path):
    Database(tmp_path / "db").close()
    with closing(sqlite3.connect(tmp_path / "db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StackqualError, match="newer stackqual"):
        Database(tmp_path / "db")


def test_a_file_that_is_no_database_is_named_and_kept(tmp_path):
    (tmp_path / "db").write_text("something else entirely")
    with pytest.raises(StackqualError, match="db cannot be opened: file is not a database"):
        Database(tmp_path / "db")
    assert (tmp_path / "db").read_text() == "something else entirely"


def test_writers_on_separate_connections_lose_no_update(tmp_path):
    def count(database):
        with closing(database):
            for _ in range(25):
                with database.write() as session:
                    row = session.get_one(TokenRow, 1)
                    row.role = str(int(row.role) + 1)

    with closing(Database(tmp_path / "db")) as database:
        with database.write() as session:
            session.add(TokenRow(id=1, name="n", role="0", sha256=""))
        with ThreadPoolExecutor() as pool:
            list(pool.map(count, [Database(tmp_path / "db") for _ in range(4)]))
        with database.read() as session:
            assert session.get_one(TokenRow, 1).role == "100"
