"""Runs on the connection that stackqual opened, or on ``alembic -x database=FILE_OR_URL``."""

from typing import Literal

from alembic import context
from sqlalchemy import URL, Connection, NullPool, TypeDecorator, create_engine

from stackqual.db.postgres import parse_url
from stackqual.db.tables import Base


def render(kind: str, item: object, _context: object) -> str | Literal[False]:
    """Write our column types as plain ones, so that a revision stays the same when ours change."""
    return f"sa.{item.impl!r}" if kind == "type" and isinstance(item, TypeDecorator) else False


def migrate(connection: Connection) -> None:
    context.configure(
        connection=connection,
        target_metadata=Base.metadata,
        render_as_batch=True,
        render_item=render,
    )
    with context.begin_transaction():
        context.run_migrations()


if given := context.config.attributes.get("connection"):
    migrate(given)
else:
    database = context.get_x_argument(as_dictionary=True)["database"]
    url = parse_url(database) if "://" in database else URL.create("sqlite", database=database)
    with create_engine(url, poolclass=NullPool).begin() as opened:
        migrate(opened)
