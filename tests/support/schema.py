"""A new SQLite database gets the SQL that the migrations came to, without Alembic's work."""

from functools import cache

from sqlalchemy import create_engine

from stackqual.db.database import upgrade_to


@cache
def statements():
    engine = create_engine("sqlite://")
    with engine.begin() as connection:
        upgrade_to(connection, "head")
        # In the order of their making, by which SQLite chooses between equal indexes.
        made = "SELECT sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%' ORDER BY rowid"
        found = connection.exec_driver_sql(made).scalars().all()
        dump = connection.connection.driver_connection.iterdump()
        rows = [line for line in dump if line.startswith("INSERT")]
    engine.dispose()
    return [*found, *rows]


def upgrade(connection):
    is_sqlite = connection.dialect.name == "sqlite"
    if is_sqlite and not connection.exec_driver_sql("SELECT count(*) FROM sqlite_master").scalar():
        for statement in statements():
            connection.exec_driver_sql(statement)
    else:
        upgrade_to(connection, "head")
