"""Tells every process, through the database, that the service is being swept."""

import os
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
_MARK = "scheduler"
"""A file in the home, written at each beat, that names the scheduler's blob store."""
_beaten: WeakKeyDictionary[Context, float] = WeakKeyDictionary()


def beat(context: Context) -> None:
    """Call it after each sweep. Few of the calls write."""
    if context in _beaten and time.monotonic() - _beaten[context] < _EVERY_SECONDS:
        return
    if context.settings.broker_url:
        draft = context.settings.home / f"{_MARK}.new"
        draft.write_bytes(os.fsencode(str(context.blobs)))
        draft.replace(context.settings.home / _MARK)
    running = version("stackqual")
    with context.database.write() as session:
        session.merge(PulseRow(name=_SWEEP, at=database_now(session), version=running))
    _beaten[context] = time.monotonic()


def blobs_of_scheduler(context: Context) -> str | None:
    """The name of its blob store. None unless a scheduler has been beating in this home."""
    mark = context.settings.home / _MARK
    if mark.exists() and time.time() - mark.stat().st_mtime <= SILENT_SECONDS + _EVERY_SECONDS:
        return os.fsdecode(mark.read_bytes())
    return None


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
