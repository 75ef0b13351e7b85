"""The schema's upgrades, on both databases."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from alembic.config import main as alembic
from alembic.script import ScriptDirectory
from sqlalchemy import JSON, MetaData, insert, inspect, select, text
from sqlalchemy.exc import IntegrityError

from stackqual.admin.backup import dump, load, upgraded
from stackqual.core.errors import StackqualError
from stackqual.db.database import SCHEMA, Database, migrate, upgrade_to
from stackqual.db.tables import Base, LinkRow
from stackqual.resources import resource

NEXT = f"{int(SCHEMA) + 1:04}"
REBUILDS = f"""
import sqlalchemy as sa
from alembic import op

revision, down_revision = "{NEXT}", "{SCHEMA}"

def upgrade():
    with op.batch_alter_table("pulls") as pulls:
        pulls.alter_column("tries", type_=sa.Float())
"""


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Makes this a later stackqual, with one more revision."""

    def add(revision):
        folder = shutil.copytree(resource("migrations"), tmp_path / "migrations")
        (folder / "versions" / f"{NEXT}.py").write_text(revision)
        monkeypatch.setattr("stackqual.db.database.resource", lambda name: folder)
        monkeypatch.setattr("stackqual.db.database.SCHEMA", NEXT)

    return add


def populate(database):
    """Two rows in every table, the Nth referring to the Nth of its parents."""

    def value(column, n):
        moment = datetime.fromisoformat(f"2030-01-0{n}")
        samples = {int: n, float: n, bool: n == 1, str: f"é{n}", bytes: bytes(n), datetime: moment}
        return [n] if isinstance(column.type, JSON) else samples[column.type.python_type]

    with database.write() as session:
        for table in tables(session):
            rows = [{column.name: value(column, n) for column in table.columns} for n in (1, 2)]
            session.execute(insert(table), rows)


def tables(session):
    found = MetaData()
    found.reflect(session.connection(), only=lambda name, _: name in Base.metadata.tables)
    return found.sorted_tables


def contents(database):
    """Every row, with the keys and indexes of the table that is rebuilt."""
    with database.read() as session:
        rows = {
            t.name: session.execute(select(t).order_by(*t.primary_key)).all()
            for t in tables(session)
        }
        found = inspect(session.connection())
        rules = found.get_foreign_keys, found.get_indexes, found.get_unique_constraints
        return rows, {one["name"] for get in rules for one in get("pulls")}


def kind_of_tries(database):
    with database.engine.connect() as connection:
        columns = inspect(connection).get_columns("pulls")
    return next(one["type"].python_type for one in columns if one["name"] == "tries")


def test_concurrent_starts_migrate_once_to_the_models_schema(empty):
    with pytest.raises(StackqualError, match="has no tables yet; run `stackqual migrate`"):
        Database(empty, worker=True)
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(migrate, [empty] * 4))
    assert (found.count(None), found.count(SCHEMA)) == (1, 3)
    assert ScriptDirectory(resource("migrations")).get_current_head() == SCHEMA
    settings = resource("migrations").with_name("pyproject.toml")
    alembic(["-c", str(settings), "-x", f"database={empty}", "check"])


def test_an_upgrade_that_rebuilds_a_table_keeps_every_row(empty, connect, release):
    populate(old := connect(empty))
    before = contents(old)
    assert {len(rows) for rows in before[0].values()} == {2}
    release(REBUILDS)
    with pytest.raises(StackqualError, match=f"older schema {SCHEMA}; run `stackqual migrate`"):
        Database(empty, worker=True)
    new = connect(empty)
    assert (new.found, kind_of_tries(new)) == (SCHEMA, float)
    assert contents(new) == before
    with pytest.raises(IntegrityError), new.write() as session:
        session.add(LinkRow(link="to no pull", pull_id=3))


def test_an_upgrade_that_fails_changes_nothing(location, connect, release):
    old = connect(location)
    release(REBUILDS + '    op.execute("DELETE FROM nowhere")\n')
    with pytest.raises(StackqualError, match=r"cannot be opened: .*nowhere"):
        migrate(location)
    assert kind_of_tries(old) is int
    with old.read() as session:
        assert session.scalar(text("SELECT version_num FROM alembic_version")) == SCHEMA


def test_an_older_schemas_dump_is_upgraded_as_it_is_loaded(connect, release, tmp_path):
    populate(old := connect(tmp_path / "old"))
    with old.read() as session:
        dump(session, tmp_path / "dump")
    new = connect(tmp_path / "new")
    release(REBUILDS + """    op.execute("UPDATE pulls SET problem = 'upgraded'")\n""")
    with upgraded(tmp_path / "dump", SCHEMA, tmp_path) as rows, new.write() as session:
        load(session, rows)
    with old.write() as session:
        session.execute(text("UPDATE pulls SET problem = 'upgraded'"))
    assert contents(new) == contents(old)
    assert not list(tmp_path.glob("upgrading-*"))


def test_pulls_that_depended_on_another_private_repository_are_resolved_again(
    empty, connect, monkeypatch
):
    with monkeypatch.context() as older:
        older.setattr("stackqual.db.database.SCHEMA", "0001")
        older.setattr("stackqual.db.database.upgrade", lambda c: upgrade_to(c, "0001"))
        populate(old := connect(empty))
    with old.write() as session:
        session.execute(text("UPDATE repositories SET private = true, local = false"))
        session.execute(text("UPDATE pulls SET state = 'open', stale = 0"))
        session.execute(text("UPDATE links SET link = 'pull:é2#7'"))  # From é1, and from é2 itself.
    with connect(empty).read() as session:
        assert session.scalars(text("SELECT stale FROM pulls ORDER BY id")).all() == [1, 0]
        usable = "SELECT count(*) FROM tokens WHERE expires_at IS NULL AND suspended_at IS NULL"
        assert session.scalar(text(usable)) == 2


def test_a_newer_schema_is_refused(location, connect):
    with connect(location).write() as session:
        session.execute(text(f"UPDATE alembic_version SET version_num = '{NEXT}'"))
    for worker in False, True:
        with pytest.raises(StackqualError, match="written by a newer stackqual; upgrade"):
            Database(location, worker=worker)
