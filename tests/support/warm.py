"""Imported by the process that commands are forked from, so that none of them repeats this."""

from sqlalchemy.orm import configure_mappers

from stackqual.store import database, tables  # noqa: F401
from tests.support import schema

configure_mappers()
schema.statements()
database._upgrade = schema.upgrade
