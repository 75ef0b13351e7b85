"""Reads that take one statement, for the routes that scripts poll."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import JSON, ColumnElement, Executable, Row, func
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from stackqual.store.database import Database


def read_one(
    database: Database, statement: Executable, values: Mapping[str, object]
) -> Row[*tuple[Any, ...]] | None:
    """One statement is a snapshot by itself, so PostgreSQL is spared BEGIN and ROLLBACK.

    Build the statement once: that costs more than running it.
    """
    options = None if database.is_sqlite else {"isolation_level": "AUTOCOMMIT"}
    with database.read() as session:
        return session.connection(execution_options=options).execute(statement, values).first()


class Gathered(FunctionElement[list[list[Any]] | None]):
    """An aggregate: these columns of every row, in no order."""

    type = JSON()
    inherit_cache = True


@compiles(Gathered)
def _gathered(element: Gathered, compiler: SQLCompiler, **options: Any) -> str:
    found: ColumnElement[Any] = func.json_agg(func.json_build_array(*element.clauses))
    if compiler.dialect.name == "sqlite":
        found = func.json_group_array(func.json_array(*element.clauses))
    return compiler.process(found, **options)
