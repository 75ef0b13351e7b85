"""Tells every process, through the database, that the service is being swept."""

import time
from importlib.metadata import version
from weakref import WeakKeyDictionary

from sqlalchemy.orm import Session

from stackqual.services.context import Context
from stackqual.store.columns import database_now
from stackqual.store.tables.upkeep import PulseRow

SILENT_SECONDS = 60
_EVERY_SECONDS = 5
_SWEEP = "sweep"
_beaten: WeakKeyDictionary[Context, float] = WeakKeyDictionary()


def beat(context: Context) -> None:
    """Call it after each sweep. Few of the calls write."""
    if context in _beaten and time.monotonic() - _beaten[context] < _EVERY_SECONDS:
        return
    running = version("stackqual")
    with context.database.write() as session:
        session.merge(PulseRow(name=_SWEEP, at=database_now(session), version=running))
    _beaten[context] = time.monotonic()


def seconds_since_sweep(session: Session) -> float | None:
    row = session.get(PulseRow, _SWEEP)
    return max(0, (database_now(session) - row.at).total_seconds()) if row else None


def version_of_service(context: Context) -> str | None:
    """None unless it is being swept."""
    with context.database.read() as session:
        age = seconds_since_sweep(session)
        if age is None or age > SILENT_SECONDS:
            return None
        return session.get_one(PulseRow, _SWEEP).version
