"""Runs on the connection that stackqual opened, or on ``alembic -x database=FILE``."""

from alembic import context
from sqlalchemy import Connection, create_engine

from stackqual.store.tables import Base


def migrate(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=Base.metadata, render_as_batch=True)
    with context.begin_transaction():
        context.run_migrations()


if given := context.config.attributes.get("connection"):
    migrate(given)
else:
    database = context.get_x_argument(as_dictionary=True)["database"]
    with create_engine(f"sqlite:///{database}").begin() as opened:
        migrate(opened)
